"""Samples a few frames of a video to find its layout."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.frame import Frame
from crash_tf.video.layout import SAMPLE_SIDE, WHOLE_FRAME, Region, find_regions, is_single_upright_camera

type VideoOpener = Callable[..., Any]
"""`reader.open_video`. It is a parameter because the reader imports this module."""

SAMPLE_COUNT, SAMPLE_INTERVAL = 5, 0.9
MAX_SEQUENTIAL_SECONDS = 8.0
"""A shorter video is sampled in one pass, and a longer one by seeking."""
MIN_CONTRAST = 3.0


def read_regions(open_video: VideoOpener, path: Path, fps: float | None, stream_index: int) -> list[Region]:
    """Returns the cameras in the frames of one stream. An unreadable video gives the whole frame."""
    with suppress(OSError, UnreadableVideo):
        status = path.stat()
        return _read_regions(
            open_video, path.absolute(), fps, stream_index, status.st_size, status.st_mtime_ns
        )
    return [WHOLE_FRAME]


@lru_cache(maxsize=64)
def _read_regions(
    open_video: VideoOpener, path: Path, fps: float | None, stream_index: int, *_file_version: int
) -> list[Region]:
    samples: list[np.ndarray] = []
    size = None
    with open_video(path, fps, stream_index, threads=1) as video:
        for frame in _sample_frames(video):
            sample = frame.rgb((SAMPLE_SIDE, SAMPLE_SIDE))
            if sample.std() > MIN_CONTRAST and frame.size == (size := size or frame.size):
                if not samples and is_single_upright_camera(sample, frame.size):
                    break
                samples.append(sample)
            if len(samples) == SAMPLE_COUNT:
                break
    return find_regions(np.array(samples), size) if samples and size else [WHOLE_FRAME]


def _sample_frames(video: Any) -> Iterator[Frame]:
    duration = video.duration_hint or 0.0
    if duration > MAX_SEQUENTIAL_SECONDS:
        for start in np.linspace(0, duration, SAMPLE_COUNT, endpoint=False).tolist():
            yield from list(video.frames(start, start + 0.001))[:1]
        return
    next_time = 0.0
    for frame in video.frames(0, MAX_SEQUENTIAL_SECONDS):
        if frame.time >= next_time:
            next_time = frame.time + SAMPLE_INTERVAL
            yield frame
