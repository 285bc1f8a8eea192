"""usage: python -m tools.evaluate_linking --dataset KIND=PATH

Cuts each clip into two files, gives all of them random names and no clocks, links them as one card, and
counts the correct relations. Then measures the CPU time of linking synthetic cards of one-minute files.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from crash_tf.cli.dataset_flags import read_flagged_datasets
from crash_tf.cli.main import run_command
from crash_tf.datasets.clip import Clip
from crash_tf.recordings.linking import link_files
from crash_tf.recordings.thumbnails import THUMBNAIL_SIZE, FileSummary, ThumbnailSampler
from crash_tf.video.frame import Size
from crash_tf.video.reader import open_video

MAX_SECONDS = 12
ENCODING_NOISE_LEVELS = 0.35
"""Gaussian noise, in grey levels, that stands in for encoding each file separately."""
FILE_COUNTS = (300, 3000)
RNG = np.random.default_rng(0)

type Interval = tuple[float, float]

CUTS: dict[str, Callable[[Clip, float], tuple[Interval, Interval] | None]] = {
    "boundary in the middle": lambda _, end: ((0, end / 2), (end / 2, end)),
    "boundary at the impact": lambda clip, end: (
        ((0, onset), (onset, end)) if clip.crashes and (onset := clip.crashes[0].start) < end - 0.4 else None
    ),
    "one second repeated": lambda _, end: ((0, end / 2 + 1), (end / 2, end)),
    "excerpt": lambda _, end: ((0, end), (end / 8, end * 7 / 8)),
}
"""Each returns the intervals of the two files, given a clip and its duration."""


class ThumbnailFrame:
    size = THUMBNAIL_SIZE

    def __init__(self, time: float, image: np.ndarray) -> None:
        self.time, self._image = time, image

    def grey(self, size: Size) -> np.ndarray:
        return self._image

    rgb = grey


def summarize_images(times: np.ndarray, pictures: np.ndarray) -> FileSummary:
    noisy = np.clip(pictures + RNG.normal(0, ENCODING_NOISE_LEVELS, pictures.shape), 0, 255).round()
    sampler, name = ThumbnailSampler(), "".join(RNG.choice(list("abcdefgh"), 16))
    for seconds, image in zip((times - times[0]).tolist(), noisy.astype(np.uint8), strict=True):
        sampler.observe(ThumbnailFrame(seconds, image))
    duration = times[-1] - times[0] + np.median(np.diff(times))
    return FileSummary(Path(f"{name}.mp4"), 0, name, None, float(duration), sampler.finish())


def report_accuracy(clips: list[Clip]) -> None:
    thumbnails = []
    for clip in clips:
        with open_video(clip.path, clip.fps) as video:
            rows = [(frame.time, frame.grey(THUMBNAIL_SIZE)) for frame in video.frames(0, MAX_SECONDS)]
        thumbnails.append([np.array(column) for column in zip(*rows, strict=True)])
    for name, get_intervals in CUTS.items():
        files = [
            summarize_images(times[rows], pictures[rows])
            for clip, (times, pictures) in zip(clips, thumbnails, strict=True)
            for start, end in get_intervals(clip, times[-1] + 0.001) or ()
            for rows in [(times >= start) & (times < end)]
        ]
        targets = [link.copy_of or link.follows for link in link_files(files)]
        correct = sum(target == file.path for file, target in zip(files[::2], targets[1::2], strict=True))
        others = sum(map(bool, targets)) - correct
        print(f"{name}: {correct} of {len(files) // 2} pairs linked; {others} other links")


def report_cpu_time() -> None:
    """The thumbnails are one random walk at 30 frames a second, so each file follows the previous one."""
    template = summarize_images(np.arange(1800) / 30, np.zeros((1800, *THUMBNAIL_SIZE)))
    series, files = template.thumbnails, []
    step_sizes = np.sqrt(30 * np.diff(series.times, prepend=-1 / 30))[:, None]
    walk = RNG.uniform(0, 200, series.pictures.shape)
    for index in range(max(FILE_COUNTS)):
        walk = walk[-1] + np.cumsum(step_sizes * RNG.standard_normal(walk.shape), axis=0)
        pictures = (128 + 60 * np.sin(walk / 25)).astype(np.uint8)
        thumbnails = replace(series, pictures=pictures, activity=RNG.random(series.activity.shape))
        path = Path(f"{RNG.bytes(12).hex()}.mp4")
        files.append(replace(template, path=path, fingerprint=str(index), thumbnails=thumbnails))
    for count in FILE_COUNTS:
        start = time.process_time()
        linked_count = sum(bool(link.follows) for link in link_files(files[:count]))
        print(f"{count} files: {time.process_time() - start:.2f} CPU seconds; {linked_count} follow another")


def main(_: list[str]) -> None:
    report_accuracy(read_flagged_datasets()[0])
    report_cpu_time()


if __name__ == "__main__":
    sys.exit(run_command(main, __doc__))
