"""A clip's frames in clip time, and its labels checked against them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.problems import Gap, UnreadableVideo
from crash_tf.datasets.clip import TIME_EPSILON, Clip, Crash
from crash_tf.streams.sampler import TIME_TOLERANCE
from crash_tf.video.fingerprint import compute_fingerprint
from crash_tf.video.frame import Frame, Size
from crash_tf.video.road import open_road_video

MAX_OVERRUN_SECONDS = 0.5
"""Seconds by which a label may exceed the end of its video. It is then clamped."""


class LabelError(CrashTfError):
    """A label that does not fit its video."""


def compute_clip_fingerprint(clip: Clip) -> str:
    """Identifies a clip by content. The offset distinguishes the clips of one compilation."""
    return compute_fingerprint(clip.path) + (f"@{clip.offset:.2f}" if clip.offset else "")


@dataclass(frozen=True)
class _ShiftedFrame:
    time: float
    original: Frame

    @property
    def size(self) -> Size:
        return self.original.size

    def rgb(self, size: Size) -> np.ndarray:
        return self.original.rgb(size)

    def grey(self, size: Size) -> np.ndarray:
        return self.original.grey(size)


class ClipReader:
    """The attributes describe the decoded clip once `frames()` is exhausted."""

    def __init__(self, clip: Clip, threads: int = 0, fast: bool | None = False) -> None:
        self._clip = clip
        self._threads, self._fast = threads, fast
        self.duration = 0.0
        self.frame_rate = 0.0
        self.crashes = clip.crashes
        self.gaps: list[Gap] = []

    def frames(self) -> Iterator[Frame]:
        """Starts with the frame displayed at time zero, whose timestamp may be slightly negative."""
        clip = self._clip
        length = math.inf if clip.duration is None else clip.duration
        last_time = (
            length - 1 / clip.label_rate + TIME_TOLERANCE if clip.label_rate else length - TIME_EPSILON
        )
        frame_count, time, is_complete = 0, 0.0, False
        try:
            with open_road_video(clip.path, fps=clip.fps, threads=self._threads, fast=self._fast) as video:
                for frame in video.frames(start=clip.offset + TIME_TOLERANCE if clip.offset else 0.0):
                    if is_complete := frame.time - clip.offset > last_time:
                        break
                    frame_count, time = frame_count + 1, frame.time - clip.offset
                    yield _ShiftedFrame(time, frame) if clip.offset else frame
                self.duration = length if is_complete else min(length, video.duration - clip.offset)
                self.gaps = self._convert_gaps(video.gaps)
        except UnreadableVideo as error:
            raise UnreadableVideo(clip.path, f"{error.reason} (listed in {clip.origin})") from error
        if clip.duration is not None:
            self._check_overrun("the clip ends", clip.duration)
        if not frame_count or self.duration <= 0:
            raise LabelError(f"{clip.origin}: {clip.path} has no frames from {clip.offset:.1f} s on")
        self.frame_rate = frame_count / self.duration
        self.crashes = tuple(self._clamp_crash(crash, time) for crash in clip.crashes)

    def _convert_gaps(self, gaps: list[Gap]) -> list[Gap]:
        offset, length = self._clip.offset, self._clip.duration or math.inf
        shifted = (replace(gap, start=gap.start - offset, end=gap.end - offset) for gap in gaps)
        return [
            replace(gap, start=max(gap.start, 0.0), end=min(gap.end, length))
            for gap in shifted
            if gap.end >= 0 and gap.start < length
        ]

    def _clamp_crash(self, crash: Crash, last_frame_time: float) -> Crash:
        self._check_overrun("the crash starts", crash.start)
        if not self._clip.has_estimated_ends:
            self._check_overrun("the crash ends", crash.end)
        start = crash.start if crash.start < self.duration - TIME_EPSILON else last_frame_time
        return replace(crash, start=start, end=min(crash.end, self.duration))

    def _check_overrun(self, description: str, time: float) -> None:
        clip = self._clip
        if time > self.duration + MAX_OVERRUN_SECONDS + TIME_EPSILON:
            raise LabelError(
                f"{clip.origin}: {description} at {clip.offset + time:.2f} s, past the end of {clip.path}, "
                f"which lasts {clip.offset + self.duration:.2f} s"
            )
