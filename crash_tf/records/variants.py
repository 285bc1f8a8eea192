"""Variants of a training clip: augmented copies, created before its streams are computed."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from crash_tf.datasets.clip import Crash
from crash_tf.records.disturbances import add_disturbances
from crash_tf.records.impacts import add_synthetic_impact
from crash_tf.records.virtual_camera import AugmentedFrame, create_random_camera
from crash_tf.video.frame import Frame

DISTURBANCE_PROBABILITY = 0.7
IMPACT_PROBABILITY = 0.06
FRAME_RATES = (5.0, 10.0, 12.0, 15.0, 20.0, math.inf)
FRAME_RATE_PROBABILITIES = (0.08, 0.17, 0.05, 0.15, 0.05, 0.5)


def create_variant(
    frames: Iterable[Frame], crashes: tuple[Crash, ...], rng: np.random.Generator
) -> tuple[Iterator[Frame], tuple[Crash, ...]]:
    """A random variant of a clip, and its crashes in the variant's time.

    The variant has a random start offset, speed, frame rate and virtual camera. It may also get
    disturbances or, if `crashes` is empty, a synthetic impact.
    """
    first_crash = min((crash.start for crash in crashes), default=math.inf)
    start_offset = rng.uniform(0, min(2.0, max(0.0, first_crash - 1.0)))
    speed = math.exp(rng.uniform(math.log(0.75), math.log(1.35 if crashes else 1.8)))
    rate = rng.choice(FRAME_RATES, p=FRAME_RATE_PROBABILITIES)
    camera = create_random_camera(rng)
    retimed_crashes = tuple(
        replace(crash, start=(crash.start - start_offset) / speed, end=(crash.end - start_offset) / speed)
        for crash in crashes
    )
    variant = (
        AugmentedFrame(time, frame, camera)
        for time, frame in _retime_frames(frames, start_offset, speed, rate)
    )
    if not crashes and rng.random() < IMPACT_PROBABILITY:
        impacted, crash = add_synthetic_impact(variant, rng)
        return impacted, (crash,)
    if rng.random() < DISTURBANCE_PROBABILITY:
        return add_disturbances(variant, retimed_crashes, rng), retimed_crashes
    return variant, retimed_crashes


def _retime_frames(
    frames: Iterable[Frame], start_offset: float, speed: float, rate: float
) -> Iterator[tuple[float, Frame]]:
    """Keeps about `rate` frames per second, starting with the frame displayed at `start_offset`."""
    last_time = -math.inf
    pairs = itertools.pairwise(itertools.chain(frames, [None]))
    for frame, following in pairs:
        assert frame is not None
        if following is not None and following.time <= start_offset:
            continue
        time = (frame.time - start_offset) / speed
        if time - last_time >= 0.9 / rate:
            yield max(time, 0.0), frame
            last_time = time
