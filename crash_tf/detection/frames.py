"""Scans frames that are already in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from crash_tf.core.errors import UsageError
from crash_tf.detection.recording import get_standalone_result
from crash_tf.detection.results import Scan, VideoResult
from crash_tf.detection.worker import FileScores
from crash_tf.scoring.model import Model
from crash_tf.scoring.pipeline import collect_series, score_frames
from crash_tf.video.frame import ArrayFrame

FRAMES_PATH = Path("<frames>")


def scan_frames(
    model: Model,
    images: Iterable[np.ndarray],
    fps: float,
    threshold: float,
    candidate_threshold: float | None,
) -> Scan:
    """`images` is consumed one at a time, and may reuse one buffer."""
    frame_count = 0

    def create_frames() -> Iterator[ArrayFrame]:
        nonlocal frame_count
        for frame_count, image in enumerate(images, 1):
            pixels = np.array(image, order="C")
            if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
                raise UsageError(
                    f"frame {frame_count - 1} is {pixels.dtype} of shape {pixels.shape}: "
                    "frames must be RGB, as uint8 of shape (height, width, 3)"
                )
            yield ArrayFrame((frame_count - 1) / fps, pixels)

    series = collect_series(score_frames(model, create_frames()))
    if not frame_count:
        raise UsageError("there are no frames")
    file = FileScores(VideoResult(FRAMES_PATH, "ok", duration=frame_count / fps, fps=fps), series)
    return Scan(
        (get_standalone_result(file, threshold, candidate_threshold),), threshold, candidate_threshold
    )
