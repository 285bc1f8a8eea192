"""usage: python -m tools.evaluate_proxies --dataset KIND=PATH [--crashes N] [--negatives N] [--model DIR]

Scans a seeded sample of clips, each alone and beside proxies of it, and compares the results clip by clip.
Needs the ffmpeg program.
"""

import random
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from absl import flags

import crash_tf
from crash_tf.cli.dataset_flags import read_flagged_datasets
from crash_tf.cli.main import run_command
from crash_tf.datasets.clip import Clip
from crash_tf.detection.results import Scan
from crash_tf.evaluation.matching import ScoredClip, match_events
from crash_tf.scoring.series import ScoreSeries
from crash_tf.video.reader import open_video
from tools.benchmark_cards import get_proxy_options
from tools.benchmark_inputs import run_ffmpeg

CRASH_COUNT = flags.DEFINE_integer("crashes", 120, "The number of crash clips.", 0)
NEGATIVE_COUNT = flags.DEFINE_integer("negatives", 10, "The number of clips without a crash.", 0)
MODEL = flags.DEFINE_string("model", None, "A model directory to use instead of the bundled model.")
FORMATS = flags.DEFINE_list("formats", "240:256", "Each proxy's HEIGHT:KBIT_PER_SECOND.")

MAX_CLIP_SECONDS = 30
TIERS = ("crashes", "crashes and candidates")


def sample_clips(clips: list[Clip], count: int) -> Iterator[Clip]:
    """Yields up to `count` clips that are short files of their own."""
    for clip in random.Random(0).sample(clips, len(clips)):
        if count and clip.path.is_file() and not clip.offset:
            with open_video(clip.path) as video:
                is_short = 0 < (video.duration_hint or 0) <= MAX_CLIP_SECONDS
            if is_short:
                count -= 1
                yield clip


def scan_clip(clip: Clip, directory: Path) -> list[Scan]:
    """Returns the scan of the clip alone, then one with a proxy for each of FORMATS."""
    outputs: list[object] = []
    cards = [directory / str(index) for index in range(len(FORMATS.value))]
    for card, text in zip(cards, FORMATS.value, strict=True):
        card.mkdir()
        (card / "GX010001.MP4").symlink_to(clip.path.resolve())
        outputs += [*get_proxy_options(*map(int, text.split(":"))), card / "GL010001.LRV"]
    run_ffmpeg("-i", clip.path, *outputs)
    with warnings.catch_warnings(action="ignore", category=crash_tf.IncompleteScanWarning):
        return [crash_tf.detect(path, model=MODEL.value) for path in (clip.path, *cards)]


def count_matches(clip: Clip, scan: Scan, tier: str) -> tuple[bool, int]:
    """Returns whether a labelled crash of the clip is found, and the number of false alarms."""
    video = scan.videos[0]
    series = ScoreSeries(video.times, video.scores, video.ages, video.gaps)
    scored = ScoredClip(clip.name, "", "", clip.crashes, video.duration, series, scan.threshold)
    result = match_events(scored, scan.threshold, None if tier == TIERS[0] else scan.candidate_threshold)
    return any(event for _, event in result.matches), len(result.false_alarms)


def main(_arguments: list[str]) -> int:
    clips, _ = read_flagged_datasets()
    crashes = list(sample_clips([clip for clip in clips if clip.crashes], CRASH_COUNT.value))
    negatives = list(sample_clips([clip for clip in clips if not clip.crashes], NEGATIVE_COUNT.value))
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for clip in crashes + negatives:
        with tempfile.TemporaryDirectory() as directory:
            original, *scans = scan_clip(clip, Path(directory))
        for name, scan in zip(FORMATS.value, scans, strict=True):
            for tier in TIERS:
                (was_found, alarms), (is_found, proxy_alarms) = (
                    count_matches(clip, result, tier) for result in (original, scan)
                )
                counts[name, tier].update(
                    {
                        "proxy scored": int(scan.videos[0].scanned_proxy is not None),
                        "proxy rejected as other footage": len(scan.videos) - len(original.videos),
                        "found in both": int(was_found and is_found),
                        "only in the original": int(was_found > is_found),
                        "only with the proxy": int(is_found > was_found),
                        "false alarms in the original": alarms,
                        "with the proxy": proxy_alarms,
                    }
                )
    print(f"{len(crashes)} clips with a crash, {len(negatives)} without")
    for (name, tier), own in counts.items():
        print(f"{name}, {tier}: {'; '.join(f'{label} {count}' for label, count in own.items())}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main, __doc__))
