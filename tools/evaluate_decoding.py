"""usage: python -m tools.evaluate_decoding --dataset KIND=PATH [--crashes N] [--negatives N] [--codec hevc]

Compares the default decoding with --nofast, clip by clip, and prints a Markdown table. A seeded sample of the
clips of 720 lines or more is re-encoded near the lowest bit rate, and with the longest GOP, at which the
default skips the loop filter. The original clips show how much the re-encoding alone changes. Needs ffmpeg.
"""

import math
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
from absl import flags

from crash_tf.cli.dataset_flags import read_flagged_datasets
from crash_tf.cli.main import run_command
from crash_tf.core.errors import CrashTfError
from crash_tf.core.parallel import map_jobs
from crash_tf.datasets.clip import Clip
from crash_tf.datasets.reader import ClipReader
from crash_tf.evaluation.matching import ScoredClip, match_events, sum_negative_seconds
from crash_tf.scoring.model import Model
from crash_tf.scoring.model_directory import resolve_model_directory
from crash_tf.scoring.pipeline import collect_series, score_frames
from crash_tf.video.reader import open_track
from crash_tf.video.shortcuts import MAX_GOP_FRAMES, MIN_BITS_PER_PIXEL, MIN_FAST_HEIGHT
from tools.benchmark_inputs import ENCODERS, run_ffmpeg
from tools.benchmark_timing import format_table_line

CRASHES = flags.DEFINE_integer("crashes", 150, "The maximum number of clips with a crash.", 0)
NEGATIVES = flags.DEFINE_integer("negatives", 30, "The maximum number of clips without a crash.", 0)
CODEC = flags.DEFINE_enum(
    "codec", "H.264", list(ENCODERS), "The codec of the re-encoded clips.", case_sensitive=False
)
MODEL = flags.DEFINE_string("model", None, "A model directory to use instead of the bundled model.")
SEED = flags.DEFINE_integer("seed", 0, "The seed of the sample.")

MAX_SECONDS = 10.0
"""Of a clip without a crash."""
BIT_RATE_MARGIN = 1.15
"""The rate control may undershoot on a short clip."""


def iterate_large_clips(clips: Sequence[Clip]) -> Iterator[tuple[Clip, float]]:
    """Yields each clip of MIN_FAST_HEIGHT lines or more, with its pixels per second."""
    for clip in (clip for clip in clips if clip.path.is_file()):
        track = open_track(clip.path)
        with track.container:
            # Some codecs state the frame size only in their first frame.
            frame = next(track.container.decode(track.stream))
        if min(frame.height, frame.width) >= MIN_FAST_HEIGHT:
            yield clip, frame.height * frame.width * track.rate


def score_clip(model: Model, clip: Clip, fast: bool | None, max_seconds: float) -> ScoredClip:
    reader = ClipReader(clip, 1, fast)
    frames = takewhile(lambda frame: frame.time < max_seconds, reader.frames())
    series = collect_series(score_frames(model, frames)).add_gaps(reader.gaps)
    return ScoredClip(clip.name, clip.group, clip.source, clip.crashes, float(series.times[-1]), series, 0.0)


def score_variants(model: Model, codec: str, sampled: tuple[Clip, float]) -> list[ScoredClip]:
    """Returns the re-encoded clip with exact and with default decoding, and the original clip."""
    clip, pixel_rate = sampled
    bit_rate = BIT_RATE_MARGIN * MIN_BITS_PER_PIXEL[codec.lower().replace(".", "")] * pixel_rate
    seconds = min(clip.duration or math.inf, math.inf if clip.crashes else MAX_SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        encoded = replace(clip, path=Path(directory, "clip.mp4"), offset=0.0, duration=None)
        run_ffmpeg(
            *("-ss", clip.offset, *(("-t", seconds) if seconds < math.inf else ()), "-i", clip.path, "-an"),
            *("-pix_fmt", "yuv420p", "-c:v", *ENCODERS[codec], "-g", MAX_GOP_FRAMES, "-threads", 1),
            *("-b:v", round(bit_rate), encoded.path),
        )
        variants = (encoded, False), (encoded, None), (clip, False)
        return [score_clip(model, variant, fast, seconds) for variant, fast in variants]


def compute_peak_log_odds(clips: Sequence[ScoredClip]) -> np.ndarray:
    peaks = np.clip([clip.series.scores.max() for clip in clips], 1e-6, 1 - 1e-6)
    return np.log(peaks / (1 - peaks))


def describe_variant(
    model: Model, clips: Sequence[ScoredClip], exact: Sequence[ScoredClip]
) -> dict[str, str]:
    """Returns the table's cells by row name. Changes are relative to `exact`."""
    cells = {}
    for setting, threshold in model.info.thresholds.items():
        results = [[match_events(clip, threshold) for clip in variant] for variant in (clips, exact)]
        is_found, was_found = (
            np.array([event is not None for result in variant for _, event in result.matches], bool)
            for variant in results
        )
        gained_count, lost_count = (is_found & ~was_found).sum(), (was_found & ~is_found).sum()
        cells[f"Crashes found, {setting}"] = f"{is_found.sum()} (+{gained_count}, -{lost_count})"
        cells[f"False alarms, {setting}"] = str(sum(len(result.false_alarms) for result in results[0]))
    changes = compute_peak_log_odds(clips) - compute_peak_log_odds(exact)
    has_crash = np.array([bool(clip.crashes) for clip in clips])
    for name, selected in (("with", changes[has_crash]), ("without", changes[~has_crash])):
        if len(selected):
            cells[f"Change of the peak's log odds, clips {name} a crash: mean, standard deviation"] = (
                f"{selected.mean():+.2f}, {selected.std():.2f}"
            )
    cells["Clips with a gap"] = str(sum(bool(clip.series.gaps) for clip in clips))
    cells["Clips with other scores"] = str(
        sum(not np.array_equal(a.series.scores, b.series.scores) for a, b in zip(clips, exact, strict=True))
    )
    return cells


def main(_arguments: list[str]) -> int:
    clips, _ = read_flagged_datasets()
    random.Random(SEED.value).shuffle(clips)
    sample = [
        *islice(iterate_large_clips([clip for clip in clips if clip.crashes]), CRASHES.value),
        *islice(iterate_large_clips([clip for clip in clips if not clip.crashes]), NEGATIVES.value),
    ]
    if not sample:
        raise CrashTfError(f"--dataset has no video file of {MIN_FAST_HEIGHT} lines or more")
    model = Model(resolve_model_directory(MODEL.value))
    results = map_jobs(partial(score_variants, model, CODEC.value), sample)
    variants = list(zip(*(scored for _, scored in results), strict=True))
    columns = [describe_variant(model, variant, variants[0]) for variant in variants]
    crash_count = sum(len(clip.crashes) for clip in variants[0])
    negative_minutes = sum(map(sum_negative_seconds, variants[0])) / 60
    print(
        f"{CODEC.value}: {len(sample)} clips, {crash_count} crashes, {negative_minutes:.1f} negative min.\n"
    )
    print(format_table_line(["", "`--nofast`", "Default", "Original clips"]), "|---" * 4 + "|", sep="\n")
    for name in columns[0]:
        print(format_table_line([name, *(column[name] for column in columns)]))
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main, __doc__))
