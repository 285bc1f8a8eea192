"""Prevents leakage: assigns each clip to a model that was not trained on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from crash_tf.datasets.clip import ExcludedClip
from crash_tf.datasets.splits import OFFICIAL_TEST
from crash_tf.scoring.model_directory import BUNDLED_DIRECTORY, ModelInfo, read_model_info

MAX_COMMON_NAME_LENGTH = 10
"""The bundled model's short group names, such as "a" or "junction", may collide with a user's."""


class ClipIdentity(NamedTuple):
    name: str
    group: str
    fingerprint: str


@dataclass
class ModelAssignment:
    models: dict[str, Path] = field(default_factory=dict)
    """For each clip to score, by name, the model that scores it."""
    seen: list[ExcludedClip] = field(default_factory=list)
    """The clips that were used in the training of every model."""
    sharing_compilations: int = 0
    """Official test clips that are cut from the same compilation as a training clip."""


def assign_models(
    clips: Sequence[ClipIdentity], models: Mapping[Path, ModelInfo], keep_seen: bool
) -> ModelAssignment:
    """Assigns each clip to the first model not trained on its group; else, with `keep_seen`, to the first."""
    reasons = {directory: _find_training_groups(clips, info) for directory, info in models.items()}
    group_names = {directory: set(info.seen_groups) for directory, info in models.items()}
    first, assignment = next(iter(models)), ModelAssignment()
    for clip in clips:
        if directory := next(
            (directory for directory in models if clip.group not in reasons[directory]), None
        ):
            assignment.models[clip.name] = directory
            compilation = clip.group.removesuffix(OFFICIAL_TEST)
            assignment.sharing_compilations += (
                compilation != clip.group and compilation in group_names[directory]
            )
        else:
            assignment.seen.append(ExcludedClip(clip.name, reasons[first][clip.group]))
            if keep_seen:
                assignment.models[clip.name] = first
    return assignment


def _find_training_groups(clips: Sequence[ClipIdentity], info: ModelInfo) -> dict[str, str]:
    """The groups of `clips` that were used in the model's training, each with the reason."""
    fingerprints, bundled = set(info.seen_videos), read_model_info(BUNDLED_DIRECTORY)
    derives_from_bundled = fingerprints >= set(bundled.seen_videos)
    inherited = {group.casefold() for group in bundled.seen_groups if derives_from_bundled}
    added = {group.casefold() for group in info.seen_groups} - inherited
    distinctive = {group for group in inherited if len(group) > MAX_COMMON_NAME_LENGTH}
    return {
        clip.group: "the model was trained on a group of the same name"
        for clip in clips
        if clip.group.casefold() in added or clip.group.removesuffix(OFFICIAL_TEST).casefold() in distinctive
    } | {
        clip.group: "the model was trained on this video, or on another of its group"
        for clip in clips
        if clip.fingerprint in fingerprints
    }
