"""usage: python -m tools.invariance --dataset KIND=PATH --model DIR ... [--clips N]

Re-encodes crash clips at other frame rates and sizes, mirrored, and after other driving, and counts those
whose events stay the same. Each clip is scored by a model not trained on its group. Needs the ffmpeg program.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from absl import flags

import crash_tf
from crash_tf.cli.dataset_flags import read_flagged_datasets
from crash_tf.cli.main import run_command
from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Clip
from crash_tf.scoring.model_directory import read_model_info
from crash_tf.video.reader import open_video
from tools.benchmark_inputs import run_ffmpeg

MODELS = flags.DEFINE_multi_string("model", None, "The model of each fold.", required=True)
CLIPS = flags.DEFINE_integer("clips", 20, "How many of the crash clips at 30 fps to take, evenly spaced.", 1)

SECONDS_BEFORE, SECONDS_AFTER = 5.0, 2.5
"""The seconds around the crash that are kept. The model's context is shorter."""
LEAD_IN = 6.0
ONSET_TOLERANCE = 0.5

FILTERS = {
    "15 fps": "scale=-2:360,fps=15",
    "60 fps": "scale=-2:360,framerate=60:scene=100",
    "1080p": "scale=-2:1080",
    "4K": "scale=-2:2160",
    "mirrored": "scale=-2:360,hflip",
}
"""Each is compared with the clip at 360 lines."""
_ENCODING = "-an", "-c:v", "libx264", "-preset", "ultrafast", "-crf", 20, "-y"


class ScanSummary(NamedTuple):
    onsets: np.ndarray
    max_score: float

    def has_same_events(self, other: Self) -> bool:
        return len(self.onsets) == len(other.onsets) and bool(
            (abs(self.onsets - other.onsets) <= ONSET_TOLERANCE).all()
        )


def _scan_video(video: Path, model: Path, lead_in: float = 0.0) -> ScanSummary:
    (result,) = crash_tf.detect(video, model=model).videos
    onsets = np.array([event.start - lead_in for event in result.events])
    return ScanSummary(onsets[onsets > -ONSET_TOLERANCE], result.scores[result.times >= lead_in].max())


def _is_at_30_fps(clip: Clip) -> bool:
    with open_video(clip.path, clip.fps) as video:
        return round(video.frame_rate_hint or 0) == 30


def _scan_variants(
    clip: Clip, negative: Clip, model: Path, temporary_directory: Path
) -> dict[str, tuple[ScanSummary, ScanSummary]]:
    impact = clip.offset + clip.crashes[0].start
    start = max(clip.offset, impact - SECONDS_BEFORE)
    source, video = (
        ("-ss", start, "-t", impact + SECONDS_AFTER - start, "-i", clip.path),
        temporary_directory / "clip.mp4",
    )

    def scan_variant(*arguments: object, lead_in: float = 0.0) -> ScanSummary:
        run_ffmpeg(*source, *arguments, *_ENCODING, video)
        return _scan_video(video, model, lead_in)

    reference = scan_variant("-vf", "scale=-2:360")
    summaries = {name: scan_variant("-vf", chain) for name, chain in FILTERS.items()}
    concat_filter = (
        f"[1]fps=30,trim=0:{LEAD_IN}[lead];[0]scale=-2:360,setsar=1[own];[lead][own]scale2ref[a][b];"
    )
    summaries["after other driving"] = scan_variant(
        "-i",
        negative.path,
        "-filter_complex",
        f"{concat_filter}[a]setsar=1[c];[c][b]concat,fps=30",
        lead_in=LEAD_IN,
    )
    return {name: (reference, results) for name, results in summaries.items()}


def run(_: list[str]) -> None:
    clips = [clip for clip in read_flagged_datasets()[0] if _is_at_30_fps(clip)]
    crashes = [clip for clip in clips if clip.crashes]
    negative = max(
        (c for c in clips if not c.crashes), key=lambda clip: clip.path.stat().st_size, default=None
    )
    if not crashes or negative is None:
        raise CrashTfError("this needs clips at 30 fps, with a crash and without")
    training_groups = {Path(model): read_model_info(Path(model)).seen_groups for model in MODELS.value}
    pairs = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for index in np.unique(np.linspace(0, len(crashes) - 1, CLIPS.value).round().astype(int)):
            clip = crashes[index]
            model = next(
                (model for model, groups in training_groups.items() if clip.group not in groups), None
            )
            if model is None:
                raise CrashTfError(f"every model was trained on the group of {clip.name}")
            for name, pair in _scan_variants(clip, negative, model, Path(temporary_directory)).items():
                pairs[name].append(pair)
    print("| Change | Same events | With an event, before and after | Peak score change (median, maximum) |")
    print("|---|---|---|---|")
    for name, results in pairs.items():
        same = sum(reference.has_same_events(other) for reference, other in results)
        before, after = (
            sum(len(pair[index_in_pair].onsets) > 0 for pair in results) for index_in_pair in (0, 1)
        )
        differences = [abs(reference.max_score - other.max_score) for reference, other in results]
        difference_text = f"{np.median(differences):.2f}, {max(differences):.2f}"
        print(f"| {name} | {same} of {len(results)} | {before}, {after} | {difference_text} |")


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
