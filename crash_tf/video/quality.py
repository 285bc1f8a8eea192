"""Finds the intervals that decode but in which no motion can be measured, so that they are not an all-clear.

Motion is measurable if the image has texture, is live, is renewed often enough, and corresponds to the one
before. Each condition has a check.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.video.frame import Frame
from crash_tf.video.measurements import (
    GREY_SIZE,
    Change,
    Texture,
    measure_change,
    measure_correspondence,
    measure_texture,
)

SAMPLE_RATE = 10
"""Images examined a second. These are the frames of a model's steps, so their grey images are cached."""
MAX_FRAME_INTERVAL = 0.3
"""Seconds between distinct images beyond which an impact can be missed."""
MIN_CONTRAST = 4.0
"""The standard deviation of grey levels below which rounding dominates the optical flow."""
MIN_CAMERA_MOTION_SHARE = 0.65
"""The share of textured cells above which a change is the camera's own motion."""
REPORT_INTERVAL = 30.0
"""Seconds between the gaps that `take` returns for an interval that has not ended."""

_TOLERANCE = 0.001


@dataclass
class _Interval:
    """A condition that is reported once it is confirmed and has lasted `min_seconds`."""

    kind: ProblemKind
    min_seconds: float
    gaps: list[Gap]
    """Where its gaps are appended."""
    start: float | None = None
    reported_until: float = 0.0
    is_confirmed: bool = True

    def open(self, time: float) -> None:
        if self.start is None:
            self.start = self.reported_until = time

    def close(self, time: float) -> None:
        self.report(time)
        self.start = None

    def is_long(self, time: float) -> bool:
        return self.start is not None and time - self.start >= self.min_seconds - _TOLERANCE

    def report(self, time: float) -> None:
        if self.is_confirmed and self.is_long(time) and time > self.reported_until:
            self.gaps.append(Gap(round(self.reported_until, 3), round(time, 3), Problem(self.kind)))
            self.reported_until = time


class _FreezeCheck:
    """A still scene keeps its sensor noise, or its clock if the encoder removes the noise.

    A clock may also run over a frozen image, but then the camera's motion stopped from one frame to the next.
    At a constant bit rate, the encoder's refinement of a frozen image resembles sensor noise. That is
    identified by its onset alone: a vehicle decelerates before it stops.
    """

    def __init__(self, gaps: list[Gap]) -> None:
        self.interval = _Interval(ProblemKind.FROZEN, 5.0, gaps)
        self._recent: deque[float] = deque(maxlen=5)
        """The latest mean changes, or 0 where the camera was still, as when traffic passes."""
        self._history: deque[Change] = deque(maxlen=SAMPLE_RATE)
        self._is_abrupt = self._is_instant_stop = self._follows_deceleration = False
        self._motion_time = -math.inf
        self._votes = 0.0

    def update(self, change: Change | None, start: float, end: float) -> None:
        """`change` is that from `start` to `end`, or None if the image has no texture."""
        interval, recent = self.interval, self._recent
        if change is None:
            recent.clear()
            self._history.clear()
            return interval.close(start)
        level = median(recent) if len(recent) > 2 else 0.0
        is_instant_stop = _is_instant_stop(self._history, change)
        is_abrupt = is_instant_stop or (
            level >= 0.5 and max(recent[-1], recent[-2]) > level / 2 > 2 * change.mean
        )
        self._history.append(change)
        recent.append(change.mean if change.active_share > MIN_CAMERA_MOTION_SHARE else 0.0)
        if level >= 0.5:
            self._motion_time = start
        is_same_onset = self._is_abrupt and interval.start is not None and start - interval.start < 0.25
        if is_abrupt and not (is_same_onset or self._is_instant_stop):
            interval.close(start)
        if interval.start is None:
            self._is_abrupt, self._is_instant_stop, self._votes = is_abrupt, False, 0.0
            self._follows_deceleration = not is_abrupt and start - self._motion_time < 3
            interval.min_seconds, interval.is_confirmed = 2.0 if is_abrupt else 5.0, False
        self._is_instant_stop |= is_instant_stop
        if change.peak > 32 or change.mean > 4 or (change.has_overlay_change and not self._is_abrupt):
            return interval.close(start)
        interval.open(start)
        # An encoder keeps refining a frozen image, so single comparisons only vote.
        max_changed_share = 0.5 if self._is_instant_stop else 0.012 if change.peak <= 2 else 0.003
        is_repeat = change.changed_share < max_changed_share
        self._votes = min(self._votes + (1.5 if is_repeat else -1), 30)
        is_frozen = is_repeat and self._votes > 0 and not self._follows_deceleration
        interval.is_confirmed = is_frozen or (interval.is_confirmed and interval.is_long(start))
        if self._votes < -20:
            interval.close(end)


def _is_instant_stop(history: Sequence[Change], change: Change) -> bool:
    """Whether `change` has no motion, although the camera moved at a steady speed throughout `history`.

    A larger change just before it is a cut or an impact, and a smaller one is deceleration.
    """
    if len(history) < 5 or change.peak > 32:
        return False
    level = median(item.mean for item in history)
    return (
        level >= max(4 * change.mean, 1.0)
        and 0.75 * level <= max(history[-1].mean, history[-2].mean) <= 3 * level
        and median(item.peak for item in history) >= 64
        and median(item.active_share for item in history) > MIN_CAMERA_MOTION_SHARE
    )


class _RepetitionCheck:
    """Finds video that fills its frame rate by repeating each image."""

    def __init__(self, gaps: list[Gap]) -> None:
        self.interval = _Interval(ProblemKind.LOW_FRAME_RATE, 2.0, gaps)
        self._renewal_time: float | None = None
        self._noise = 0.0
        self._hold_count = 0

    def update(self, change: Change, start: float, end: float) -> None:
        renewal_time = self._renewal_time = start if self._renewal_time is None else self._renewal_time
        seconds = end - renewal_time
        if change.moving_share < 0.01 and seconds <= 5:
            self._noise = max(self._noise, change.mean)
            return
        is_held = MAX_FRAME_INTERVAL - 0.01 < seconds <= 5 and self._noise < change.mean / 4
        if is_held and end - start <= MAX_FRAME_INTERVAL:
            self.interval.open(renewal_time)
            self._hold_count += 1
        else:
            self.interval.close(renewal_time)
            self._hold_count = 0
        self.interval.is_confirmed = self._hold_count >= 3
        self._renewal_time, self._noise = end, 0.0


class _CorrespondenceCheck:
    """Finds video whose consecutive frames optical flow cannot match: a time-lapse, or noise."""

    def __init__(self, gaps: list[Gap]) -> None:
        self.interval = _Interval(ProblemKind.TIME_LAPSE, 4.0, gaps)
        self._votes, self._mismatch_time = 0, 0.0

    def update(self, earlier: Frame, later: Frame, change: Change | None) -> None:
        # At 20 frames a second or more, real motion between frames is small enough to be matched closely.
        threshold = 0.8 if later.time - earlier.time < 0.051 else 0.6
        is_mismatch = (
            change is not None
            and change.moving_share > 0.1
            and measure_correspondence(earlier.grey(GREY_SIZE), later.grey(GREY_SIZE), threshold) < threshold
        )
        self._votes = min(max(self._votes + (1 if is_mismatch else -1), 0), 10)
        if is_mismatch:
            if self.interval.start is None:
                self.interval.is_confirmed = False
            self.interval.open(earlier.time)
            self.interval.is_confirmed |= self._votes >= 6
            self._mismatch_time = later.time
        elif not self._votes:
            self.interval.close(self._mismatch_time)


class QualityMonitor:
    """Call `observe` with every frame of a video in order, then `finish`."""

    def __init__(self) -> None:
        self._gaps: list[Gap] = []
        self._blank = _Interval(ProblemKind.BLACK, 3.0, self._gaps)
        self._slow = _Interval(ProblemKind.LOW_FRAME_RATE, 2.0, self._gaps)
        self._freeze = _FreezeCheck(self._gaps)
        self._repetition = _RepetitionCheck(self._gaps)
        self._correspondence = _CorrespondenceCheck(self._gaps)
        checks = (self._freeze, self._repetition, self._correspondence)
        self._intervals = (self._blank, self._slow, *(check.interval for check in checks))
        self._first_time = self._frame_interval = 0.0
        self._frames: deque[Frame] = deque(maxlen=2)
        self._sample: tuple[float, np.ndarray] | None = None
        self._sample_count = 0

    def observe(self, frame: Frame) -> None:
        if not self._frames:
            self._first_time = frame.time
        else:
            latest = self._frames[-1]
            if _get_step_index(frame.time) > _get_step_index(latest.time) or not self._sample:
                self._observe_sample(latest)
            self._observe_frame_interval(latest.time, frame.time - latest.time)
        self._frames.append(frame)

    def take(self) -> list[Gap]:
        """Returns the gaps found since the last call, for a stream that has no end."""
        for interval in self._intervals if self._frames else ():
            time = self._frames[-1].time
            if interval.reported_until == interval.start or time - interval.reported_until >= REPORT_INTERVAL:
                interval.report(time)
        gaps, self._gaps[:] = self._gaps[:], []
        return gaps

    def finish(self) -> list[Gap]:
        if not self._frames:
            return []
        if len(self._frames) == 1:
            problem = Problem(ProblemKind.LOW_FRAME_RATE, "a single picture shows no motion")
            return [Gap(self._first_time, self._first_time + MAX_FRAME_INTERVAL, problem)]
        self._observe_sample(self._frames[-1])
        for interval in self._intervals:
            if interval.start == self._first_time:  # It covers the whole video, however short.
                interval.min_seconds = 1.0 if interval is self._freeze.interval else 0.0
            interval.close(self._frames[-1].time + self._frame_interval)
        slow = [gap for gap in self._gaps if gap.problem.kind is ProblemKind.LOW_FRAME_RATE]
        # A parking-mode recording is often dark or still as well. One cause suffices.
        gaps = [gap for gap in self._gaps if gap in slow or not any(_contains(s, gap) for s in slow)]
        return sorted(gaps, key=lambda gap: gap.start)

    def _observe_frame_interval(self, start: float, seconds: float) -> None:
        # A single long interval is missing footage, which the reader reports.
        if min(seconds, self._frame_interval) > MAX_FRAME_INTERVAL:
            self._slow.open(start - self._frame_interval)
        elif seconds <= MAX_FRAME_INTERVAL:
            self._slow.close(start)
        self._frame_interval = seconds

    def _observe_sample(self, frame: Frame) -> None:
        grey = frame.grey(GREY_SIZE)
        change = self._sample and measure_change(self._sample[1], grey)
        if self._sample_count % 2 == 0:
            if kind := _classify_texture(measure_texture(grey), change):
                self._blank.kind = kind
                self._blank.open(frame.time)
            else:
                self._blank.close(frame.time)
        if self._sample and change:
            scene_change = change if self._blank.start is None else None
            self._freeze.update(scene_change, self._sample[0], frame.time)
            self._repetition.update(change, self._sample[0], frame.time)
            if self._sample_count % 4 == 1:
                self._correspondence.update(self._frames[0], frame, scene_change)
        self._sample, self._sample_count = (frame.time, grey), self._sample_count + 1


def _get_step_index(time: float) -> int:
    """Returns the index of the first step that can use a frame at `time`."""
    return math.ceil((time - _TOLERANCE) * SAMPLE_RATE)


def _classify_texture(texture: Texture, change: Change | None) -> ProblemKind | None:
    """Even a night road has lights and edges in many cells. A recorder's message screen is flat and still."""
    if texture.peak <= 4:
        return ProblemKind.BLACK if texture.brightness < 16 else ProblemKind.COVERED
    is_generated = texture.flat_share > 0.6 and (change is None or change.moving_share < 0.01)
    is_trackable = texture.trackable_share >= (0.3 if is_generated else 0.05)
    return None if is_trackable and texture.contrast >= MIN_CONTRAST else ProblemKind.LOW_CONTRAST


def _contains(outer: Gap, inner: Gap) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end
