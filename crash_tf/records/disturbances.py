"""Synthetic disturbances: camera motion and image changes that are not crashes. For training only."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from crash_tf.datasets.clip import Crash
from crash_tf.records.virtual_camera import AugmentedFrame, create_random_camera
from crash_tf.video.frame import Frame

Effect = Callable[[AugmentedFrame, float], AugmentedFrame]
"""Transforms a frame, given the seconds since the effect began."""

INTERVAL_SECONDS = (2.0, 7.0)
CRASH_MARGIN_SECONDS = 1.0


def _create_bump(rng: np.random.Generator) -> Effect:
    """A damped pitch oscillation of the suspension, with vibration of the mount and no change of speed."""
    pitch, vibration = np.exp(rng.uniform(np.log(0.003), np.log(0.035), 2)) * (rng.choice([-1, 1]), 0.5)
    roll_ratio, frequency, decay = rng.normal(0, 0.4), rng.uniform(1.2, 4.0), rng.uniform(0.15, 0.5)

    def apply_effect(frame: AugmentedFrame, age: float) -> AugmentedFrame:
        oscillation = pitch * math.sin(math.tau * frequency * age) * math.exp(-age / decay)
        jitter = vibration * math.exp(-2 * age / decay) * rng.normal(0, (1, 0.15, 0.3))
        return frame.rotate_camera(jitter[1], oscillation + jitter[0], roll_ratio * oscillation + jitter[2])

    return apply_effect


def _create_rough_road(rng: np.random.Generator) -> Effect:
    """Sustained oscillation on all three axes, as on a rough road or with a loose mount."""
    amplitude = math.exp(rng.uniform(math.log(0.001), math.log(0.008))) * np.array([0.5, 1.0, 1.0])
    frequency, phase = np.exp(rng.uniform(math.log(0.5), math.log(5.0), (4, 3))), rng.uniform(0, 1, (4, 3))

    def apply_effect(frame: AugmentedFrame, age: float) -> AugmentedFrame:
        oscillation = (np.sin(math.tau * (frequency * age + phase)) / np.sqrt(frequency)).sum(axis=0)
        return frame.rotate_camera(*(amplitude * oscillation * min(1.0, age)))

    return apply_effect


def _create_glare(rng: np.random.Generator) -> Effect:
    """A periodic moving highlight, as from street lamps or headlights."""
    period, strength, position = rng.uniform(0.7, 3.0), rng.uniform(30, 150), rng.uniform(0.1, 0.9)

    def apply_effect(frame: AugmentedFrame, age: float) -> AugmentedFrame:
        phase = age / period % 1
        highlight = (
            0.5 + (position - 0.5) * 3 * phase**2,
            0.5 - position * phase**3,
            strength * math.sin(math.pi * phase) ** 4,
        )
        return frame.update_camera(glare=highlight)

    return apply_effect


def _create_exposure_jump(rng: np.random.Generator) -> Effect:
    stops, decay = rng.normal(0, 1), rng.uniform(0.05, 1.0)
    return lambda frame, age: _scale_gain(frame, 2 ** (stops * math.exp(-age / decay)))


def _create_fade(rng: np.random.Generator) -> Effect:
    fade_seconds, black_seconds = rng.uniform(0.01, 0.6), rng.uniform(0, 0.4)
    return lambda frame, age: _scale_gain(
        frame, np.clip((abs(age - fade_seconds - black_seconds) - black_seconds) / fade_seconds, 0, 1)
    )


def _scale_gain(frame: AugmentedFrame, gain: float) -> AugmentedFrame:
    return frame.update_camera(gain=frame.camera.gain * gain)


def _create_freeze(rng: np.random.Generator) -> Effect:
    seconds = math.exp(rng.uniform(math.log(0.05), math.log(1.5)))
    frozen: list[Frame] = []

    def apply_effect(frame: AugmentedFrame, age: float) -> AugmentedFrame:
        if not frozen:
            frozen.append(frame.source)
        return replace(frame, source=frozen[0]) if age < seconds else frame

    return apply_effect


def _create_stutter(rng: np.random.Generator) -> Effect:
    """Some frames duplicate the previous one, as after a change of frame rate."""
    fraction = rng.uniform(0.1, 0.5)
    displayed: list[Frame] = []

    def apply_effect(frame: AugmentedFrame, _: float) -> AugmentedFrame:
        if not displayed or rng.random() > fraction:
            displayed[:] = [frame.source]
        return replace(frame, source=displayed[0])

    return apply_effect


def _create_cut(rng: np.random.Generator) -> Effect:
    """A cut to another view, and a cut back when the next disturbance begins."""
    camera = create_random_camera(rng)
    return lambda frame, _: replace(frame, camera=camera)


def _create_wipers(rng: np.random.Generator) -> Effect:
    period = rng.uniform(0.8, 1.6)
    return lambda frame, age: frame.update_camera(wiper=1.2 * (1 - math.cos(math.tau * age / period)))


EFFECT_PROBABILITIES = {
    _create_bump: 0.27,
    _create_rough_road: 0.17,
    _create_glare: 0.1,
    _create_exposure_jump: 0.08,
    _create_fade: 0.08,
    _create_freeze: 0.07,
    _create_stutter: 0.06,
    _create_cut: 0.05,
    _create_wipers: 0.12,
}


def add_disturbances(
    frames: Iterable[AugmentedFrame], crashes: tuple[Crash, ...], rng: np.random.Generator
) -> Iterator[AugmentedFrame]:
    """Starts a random disturbance every few seconds, but none during a crash."""
    effect: Effect | None = None
    start_time, next_start_time = 0.0, rng.uniform(0, INTERVAL_SECONDS[0])
    for frame in frames:
        in_crash = any(crash.start - CRASH_MARGIN_SECONDS <= frame.time < crash.end for crash in crashes)
        if frame.time >= next_start_time and not in_crash:
            index = rng.choice(len(EFFECT_PROBABILITIES), p=list(EFFECT_PROBABILITIES.values()))
            effect = list(EFFECT_PROBABILITIES)[index](rng)
            start_time, next_start_time = frame.time, frame.time + rng.uniform(*INTERVAL_SECONDS)
        yield effect(frame, frame.time - start_time) if effect else frame
