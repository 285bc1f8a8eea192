"""Still images of the frames around an event."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.media.packets import TIME_EPSILON
from crash_tf.recordings.timeline import Segment, get_span, read_segment_frames
from crash_tf.video.frame import Frame, Size

STRIP_OFFSETS = (-2.0, -1.0, 0.0, 0.3, 1.0, 2.0)
"""Seconds from the start of the event."""
STRIP_SIDE, POSTER_SIDE = 320, 800


def fit_size(size: Size, max_side: int) -> Size:
    """Scales `size` down to at most `max_side`, and rounds it to the even dimensions that H.264 requires."""
    scale = min(1.0, max_side / max(size))
    return max(2, round(size[0] * scale / 2) * 2), max(2, round(size[1] * scale / 2) * 2)


def get_strip_times(time: float, segments: Sequence[Segment]) -> list[float]:
    """Returns the times of `STRIP_OFFSETS`, clamped to the span of `segments`."""
    start, end = get_span(segments)
    return sorted({min(max(time + offset, start), end) for offset in STRIP_OFFSETS})


def read_frames_at(segments: Sequence[Segment], times: Sequence[float]) -> list[Frame]:
    """Returns the frame that a player displays at each of the ascending `times`."""
    selected: list[Frame] = []
    previous = None
    for time, frame in read_segment_frames(segments):
        while len(selected) < len(times) and time > times[len(selected)] + TIME_EPSILON:
            selected.append(previous or frame)
        previous = frame
    if previous is None:
        raise CrashTfError("no frame could be read around the event")
    return selected + [previous] * (len(times) - len(selected))


def write_side_by_side(path: Path, frames: Sequence[Frame], max_side: int) -> None:
    size = fit_size(frames[0].size, max_side)
    image = cv2.cvtColor(np.hstack([frame.rgb(size) for frame in frames]), cv2.COLOR_RGB2BGR)
    path.write_bytes(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes())
