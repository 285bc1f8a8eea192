"""Targets and random training batches for the two stages of the cascade."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from crash_tf.datasets.clip import Crash
from crash_tf.models.cascade import MAX_AGE_SECONDS
from crash_tf.models.cascade_verifier import SPATIAL_SPAN, VERIFIER_STEP_INTERVAL

STEP_RATE = 10.0
FRAME_RATE = STEP_RATE / VERIFIER_STEP_INTERVAL
IGNORED_LEAD_SECONDS = 1.0
"""The time before an impact is left out of the loss: a collision is often certain before the contact."""
AFTERMATH_SECONDS = 3.0
ORIGINAL_SHARE = 0.4
"""The share of the samples that come from the clips themselves, and not from their variants."""
SOURCE_BALANCE = 0.3
"""A source is sampled in proportion to its size to the power 1 - SOURCE_BALANCE."""
POSITIVE_STEP_SHARE = 3 / 8
CRASH_SEQUENCE_SHARE = 0.7
OTHER_CRASH_WEIGHT = 2.0
"""The verifier samples other vehicles' crashes more often, because motion rarely shows them."""
VERIFIER_LEAD_SECONDS = 0.15
SEQUENCE_LENGTH = 24
SHORTENED_LEAD_IN_SHARE = 0.35
MAX_CLIP_WEIGHT_FRAMES = 300

type Batch = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class CascadeClip:
    source: str
    crashes: tuple[Crash, ...]
    is_variant: bool
    inputs: np.ndarray
    """A stage's cached inputs: one row per step for the proposer, and one per frame for the verifier."""


def compute_targets(times: np.ndarray, crashes: Sequence[Crash], lead_seconds: float = 0.0) -> np.ndarray:
    """For each time: whether it is positive, whether it is negative, and the age of the crash."""
    targets = np.tile(np.array([0, 1, 0], np.float32), (len(times), 1))
    for crash in crashes:
        ages = times - crash.start + 1e-6
        is_positive = (ages >= -lead_seconds) & (ages < MAX_AGE_SECONDS)
        targets[is_positive, 0], targets[is_positive, 2] = 1, ages[is_positive]
        targets[(ages >= -IGNORED_LEAD_SECONDS) & ((ages < AFTERMATH_SECONDS) | (times < crash.end)), 1] = 0
    return targets


def compute_clip_probabilities(clips: Sequence[CascadeClip], sizes: np.ndarray) -> np.ndarray:
    """In proportion to `sizes`, with ORIGINAL_SHARE and SOURCE_BALANCE applied."""
    weights, is_variant = sizes.astype(float), np.array([clip.is_variant for clip in clips])
    for mask, share in ((~is_variant, ORIGINAL_SHARE), (is_variant, 1 - ORIGINAL_SHARE)):
        weights[mask] *= share / max(weights[mask].sum(), 1)
    sources = np.unique([clip.source for clip in clips], return_inverse=True)[1]
    weights /= (np.bincount(sources, weights)[sources] + 1e-12) ** SOURCE_BALANCE
    return weights / weights.sum()


def generate_step_batches(
    clips: Sequence[CascadeClip], batch_size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Single steps of summarised motion. `clips` needs a positive and a negative step."""
    targets = [compute_targets(np.arange(len(clip.inputs)) / STEP_RATE, clip.crashes) for clip in clips]
    positive_count = max(round(POSITIVE_STEP_SHARE * batch_size), 1)
    classes = []
    for column, count in enumerate((positive_count, batch_size - positive_count)):
        steps = [np.flatnonzero(clip_targets[:, column]) for clip_targets in targets]
        classes.append((steps, compute_clip_probabilities(clips, np.array(list(map(len, steps)))), count))
    while True:
        samples = [
            (index, steps[index][int(position * len(steps[index]))])
            for steps, probabilities, count in classes
            for index, position in zip(
                rng.choice(len(clips), count, p=probabilities), rng.random(count), strict=True
            )
        ]
        yield (
            np.array([clips[index].inputs[step] for index, step in samples]),
            np.array([targets[index][step] for index, step in samples]),
        )


def _sample_first_frame(clip: CascadeClip, rng: np.random.Generator) -> int:
    """Most crash clips keep their lead-in, or a full window would occur only around impacts."""
    frame_count = len(clip.inputs)
    if not clip.crashes:
        return int(rng.integers(max(frame_count - SEQUENCE_LENGTH + 1, 1)))
    impact = clip.crashes[rng.integers(len(clip.crashes))].start * FRAME_RATE
    first = max(0, min(impact + rng.uniform(3, 11), frame_count) - SEQUENCE_LENGTH)
    return int(
        rng.uniform(first, max(first, impact - 2)) if rng.random() < SHORTENED_LEAD_IN_SHARE else first
    )


def generate_sequence_batches(
    clips: Sequence[CascadeClip], batch_size: int, rng: np.random.Generator
) -> Iterator[Batch]:
    """Sequences of frame features, each padded like the start of a video."""
    involvements = [{crash.involves for crash in clip.crashes} for clip in clips]
    crash_sizes = np.array(
        [OTHER_CRASH_WEIGHT if "other" in kinds else bool(kinds) for kinds in involvements]
    )
    negative_sizes = np.array([min(len(clip.inputs), MAX_CLIP_WEIGHT_FRAMES) for clip in clips])
    probabilities = sum(
        share * compute_clip_probabilities(clips, sizes)
        for sizes, share in (
            (crash_sizes, CRASH_SEQUENCE_SHARE),
            (negative_sizes * (crash_sizes == 0), 1 - CRASH_SEQUENCE_SHARE),
        )
        if sizes.any()
    )
    offsets = np.maximum(np.arange(1 - SPATIAL_SPAN, SEQUENCE_LENGTH), 0)
    while True:
        inputs, targets = [], []
        for index in rng.choice(len(clips), batch_size, p=probabilities / np.sum(probabilities)):
            clip = clips[index]
            frames = _sample_first_frame(clip, rng) + offsets
            inputs.append(clip.inputs[np.minimum(frames, len(clip.inputs) - 1)])
            scored = frames[-SEQUENCE_LENGTH:]
            is_inside = scored[:, None] < len(clip.inputs)
            targets.append(
                is_inside * compute_targets(scored / FRAME_RATE, clip.crashes, VERIFIER_LEAD_SECONDS)
            )
        yield np.stack(inputs), np.stack(targets)
