"""Frames at any rate sampled into steps at a model's rate. Everything that scores or stores video uses it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np

from crash_tf.core.problems import Gap
from crash_tf.streams.depth import DepthEstimator
from crash_tf.streams.registry import STREAMS, StreamSpec
from crash_tf.video.frame import Frame
from crash_tf.video.quality import QualityMonitor

TIME_TOLERANCE = 0.001
"""Containers round timestamps, so a frame this soon after a step still belongs to it."""
MAX_HOLD_SECONDS = 1.0
"""A frame substitutes for missing ones for this long. The rest of a longer interval has no steps."""


@dataclass(frozen=True)
class Step:
    time: float
    inputs: dict[str, np.ndarray]
    frame: Frame | None = None
    """The latest frame at `time`, unless the step was loaded from storage."""
    resets_state: bool = False


class StepSampler:
    """Step k is at k / step_rate seconds and uses no later frame. Push frames in order, then flush."""

    def __init__(self, spec: StreamSpec, depth: DepthEstimator | None) -> None:
        self._rate = spec.step_rate
        self._extractors = {s: STREAMS[s].create_extractor(spec.image_size, depth) for s in spec.streams}
        self.latest: Frame | None = None
        self._is_latest_sampled, self._is_first = False, True
        self._next_index = 0

    def push(self, frame: Frame) -> list[Step]:
        """Returns the steps that `frame` completes."""
        steps = []
        if self.latest is not None:
            steps += self._sample_until(min(frame.time - TIME_TOLERANCE, self.latest.time + MAX_HOLD_SECONDS))
        self._next_index = max(self._next_index, math.ceil((frame.time - TIME_TOLERANCE) * self._rate))
        self.latest, self._is_latest_sampled = frame, False
        return steps + self._sample_until(frame.time + TIME_TOLERANCE)

    def flush(self) -> list[Step]:
        """Returns one more step if frames followed the last one: a crash may be in the final frames."""
        return [] if self.latest is None or self._is_latest_sampled else [self._sample_step()]

    def _sample_until(self, time: float) -> list[Step]:
        return [self._sample_step() for _ in range(self._next_index, math.ceil(time * self._rate))]

    def _sample_step(self) -> Step:
        assert self.latest is not None
        inputs = {name: extract(self.latest) for name, extract in self._extractors.items()}
        step = Step(self._next_index / self._rate, inputs, self.latest, self._is_first)
        self._next_index += 1
        self._is_latest_sampled, self._is_first = True, False
        return step


@contextmanager
def _limit_opencv_threads() -> Iterator[None]:
    """On small images OpenCV's thread pool only takes cores from the decoder."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


def sample_steps(
    items: Iterable[Frame | Gap], spec: StreamSpec, depth: DepthEstimator | None = None, is_live: bool = False
) -> Iterator[Step | Gap]:
    """Yields the steps, the source's gaps, and a gap for each interval that fails the quality check.

    With `is_live`, quality gaps are yielded while they last, and the streams restart after an outage.
    Pending quality gaps are yielded before an exception of the source is raised again.
    """
    sampler, monitor = StepSampler(spec, depth), QualityMonitor()
    try:
        with _limit_opencv_threads():
            for item in items:
                if isinstance(item, Gap):
                    yield from sampler.flush()
                    yield item
                    continue
                if is_live and sampler.latest and item.time - sampler.latest.time > MAX_HOLD_SECONDS:
                    sampler = StepSampler(spec, depth)
                yield from sampler.push(item)
                monitor.observe(item)  # After the extractors, whose downscaled image it reuses.
                yield from monitor.take() if is_live else ()
            yield from sampler.flush()
    except Exception, KeyboardInterrupt:
        yield from monitor.finish()
        raise
    yield from monitor.finish()


def sample_frames(
    frames: Iterable[Frame], spec: StreamSpec, depth: DepthEstimator | None = None
) -> Iterator[Step]:
    """The steps alone, for frames whose quality was checked already."""
    return (step for step in sample_steps(frames, spec, depth) if isinstance(step, Step))
