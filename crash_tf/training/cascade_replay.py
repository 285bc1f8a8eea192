"""The embeddings that a cascade's directory stores so that it can be adapted without its training data."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Self

import keras
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically
from crash_tf.training.cascade_calibration import EmbeddedClip, compute_proposal_scores, run_combiner
from crash_tf.training.run_directory import REPLAY_FILE

MAX_REPLAY_BYTES = 1_500_000


class ExampleKind(IntEnum):
    """The values are stored in REPLAY_FILE."""

    CRASH = 0
    NEGATIVE = 1
    USER_CRASH = 2
    USER_NEGATIVE = 3
    USER_SCENE = 4
    """Any step of a user's clip. It shows only what the camera's footage looks like."""


@dataclass(frozen=True)
class Examples:
    embeddings: np.ndarray
    """One row a step: the proposal, then the verification."""
    kinds: np.ndarray

    @classmethod
    def from_steps(cls, clip: EmbeddedClip, steps: np.ndarray | list[int], kind: ExampleKind) -> Self:
        embeddings = np.hstack([clip.proposal[steps], clip.verification[steps]], dtype=np.float16)
        return cls(embeddings, np.full(len(embeddings), kind, np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(np.concatenate([p.embeddings for p in parts]), np.concatenate([p.kinds for p in parts]))


def select_replay(model: keras.Model, gate: float, clips: Sequence[EmbeddedClip]) -> Examples:
    """Samples verified steps of `clips`, which `model` must have embedded.

    Each crash clip gives its peak and another positive step; each clip gives its hardest negative step.
    """
    rng, parts = np.random.default_rng(0), []
    for clip, outputs in zip(clips, run_combiner(model, clips), strict=True):
        is_verified = compute_proposal_scores(model, clip.proposal) >= gate
        positives, negatives = (np.flatnonzero(mask & is_verified) for mask in clip.compute_labels())
        positives, negatives = (
            steps[np.argsort(-outputs["logit"][steps])] for steps in (positives, negatives)
        )
        selected = [*positives[:1], *rng.permutation(positives[1 : len(positives) // 2])[:1]]
        parts.append(Examples.from_steps(clip, selected, ExampleKind.CRASH))
        parts.append(Examples.from_steps(clip, negatives[:1], ExampleKind.NEGATIVE))
    examples = Examples.concatenate(parts)
    kept = rng.permutation(len(examples.kinds))[: MAX_REPLAY_BYTES // (2 * examples.embeddings.shape[1])]
    return Examples(examples.embeddings[kept], examples.kinds[kept])


def write_replay(directory: Path, examples: Examples) -> None:
    with write_atomically(directory / REPLAY_FILE) as temporary_path:
        np.savez_compressed(temporary_path, embeddings=examples.embeddings, kinds=examples.kinds)


def read_replay(directory: Path, model: keras.Model) -> Examples:
    path = directory / REPLAY_FILE
    embedding_size = sum(x.shape[1] for x in model.get_layer("combiner").input.values())
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            examples = Examples(stored["embeddings"], stored["kinds"])
        if examples.embeddings.shape != (len(examples.kinds), embedding_size):
            raise ValueError(f"its shape is {examples.embeddings.shape}")
    except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise CrashTfError(f"{path} is missing or damaged, and fine-tuning needs it: {error}") from error
    return examples
