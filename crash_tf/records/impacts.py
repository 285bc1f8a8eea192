"""A synthetic impact on a moving or stationary vehicle, which real footage rarely has. For training only."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from crash_tf.datasets.clip import Crash
from crash_tf.records.virtual_camera import AugmentedFrame
from crash_tf.video.frame import Frame, Size

SECONDS_AFTER_IMPACT = 3.0


@dataclass(frozen=True)
class _InterpolatedFrame:
    """A linear blend of two frames."""

    time: float
    before: Frame
    after: Frame

    @property
    def size(self) -> Size:
        return self.before.size

    def rgb(self, size: Size) -> np.ndarray:
        return self._blend_images(self.before.rgb(size), self.after.rgb(size))

    def grey(self, size: Size) -> np.ndarray:
        return self._blend_images(self.before.grey(size), self.after.grey(size))

    def _blend_images(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        fraction = min(1.0, (self.time - self.before.time) / max(self.after.time - self.before.time, 1e-3))
        return cv2.addWeighted(before, 1 - fraction, after, fraction, 0)


def add_synthetic_impact(
    frames: Iterable[AugmentedFrame], rng: np.random.Generator
) -> tuple[Iterator[AugmentedFrame], Crash]:
    """Adds a damped oscillation and an offset to the camera, decelerates the scene, and ends the clip."""
    start = rng.uniform(1.5, 3.5)
    magnitude = math.exp(rng.uniform(math.log(0.01), math.log(0.05)))
    direction = rng.normal(0, 1, 4)
    impulse = magnitude * direction / np.linalg.norm(direction) * (1.5, 2.0, 2.0, 1.5)
    frequency, decay, rise = rng.uniform(1.5, 5.0, 4), rng.uniform(0.12, 0.4), rng.uniform(0.04, 0.2)
    permanent_fraction = rng.uniform(0, 1, 4)
    braking = rng.uniform(0.1, 0.8) if rng.random() < 0.8 else 4.0

    def generate_frames() -> Iterator[AugmentedFrame]:
        output_frames, source_frames = itertools.tee(frames)
        pairs = itertools.pairwise(source_frames)
        pair = next(pairs, None)
        for frame in output_frames:
            age = frame.time - start
            if age <= 0 or pair is None:
                yield frame
                continue
            if age > SECONDS_AFTER_IMPACT:
                return
            scene_time = start + braking * (1 - math.exp(-age / braking))
            while pair[1].time < scene_time:
                pair = next(pairs)
            ringing = math.exp(-age / decay) * (np.sin(math.tau * frequency * age) + rng.normal(0, 0.2, 4))
            pan, tilt, roll, zoom_change = impulse * (
                ringing + permanent_fraction * (1 - math.exp(-age / rise))
            )
            camera = frame.rotate_camera(pan, tilt, roll).camera
            before, after = pair
            fraction = (scene_time - before.time) / max(after.time - before.time, 1e-3)
            source_time = before.source.time + fraction * (after.source.time - before.source.time)
            source = _InterpolatedFrame(source_time, before.source, after.source)
            yield AugmentedFrame(frame.time, source, replace(camera, zoom=camera.zoom * (1 + zoom_change)))

    return generate_frames(), Crash(start, start + 1.5, "ego")
