"""Seeded, stratified splits and folds that never divide a group."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from crash_tf.datasets.clip import REVIEW_SOURCE, Clip, Crash

DEFAULT_SEED = 0
SPLITS = ("train", "validation", "test")
SPLIT_FRACTIONS = (0.8, 0.1, 0.1)
STRATA = ("ego", "other", "unknown", "negative")
OFFICIAL_TEST = " [official test]"
"""Marks the test part of a group that a dataset's official split divides."""


class LabelledClip(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def crashes(self) -> tuple[Crash, ...]: ...


def mark_official_test_groups(clips: Sequence[Clip]) -> list[Clip]:
    """Official splits are by clip. A compilation that is in both train and test becomes two groups."""
    training_groups = {clip.group for clip in clips if clip.split != "test"}
    return [
        replace(clip, group=clip.group + OFFICIAL_TEST)
        if clip.split == "test" and clip.group in training_groups
        else clip
        for clip in clips
    ]


def assign_splits(clips: Sequence[Clip], seed: int) -> dict[str, str]:
    """Each clip's split: 80/10/10, or the official one with validation taken from the official train set."""
    partition_indices = _partition_clips(
        [clip for clip in clips if clip.split is None], SPLIT_FRACTIONS, seed
    )
    splits = {name: SPLITS[split] for name, split in partition_indices.items()}
    splits |= {clip.name: clip.split for clip in clips if clip.split}
    return splits | hold_out_validation([clip for clip in clips if clip.split == "train"], seed)


def assign_folds(clips: Sequence[LabelledClip], seed: int, folds: int = 5) -> dict[str, int]:
    """Each clip's fold, from 0. Official splits are ignored."""
    return _partition_clips(clips, [1 / folds] * folds, seed)


def hold_out_validation(clips: Sequence[LabelledClip], seed: int) -> dict[str, str]:
    """Divides training clips into train and validation, eight to one."""
    return {name: SPLITS[split] for name, split in _partition_clips(clips, SPLIT_FRACTIONS[:2], seed).items()}


def _partition_clips(clips: Sequence[LabelledClip], fractions: Sequence[float], seed: int) -> dict[str, int]:
    """Verdicts are partitioned separately: among many other clips, a few could all miss training."""
    verdicts = [clip for clip in clips if clip.source == REVIEW_SOURCE]
    others = [clip for clip in clips if clip.source != REVIEW_SOURCE]
    return _partition_groups(others, fractions, seed) | _partition_groups(verdicts, fractions, seed)


def _partition_groups(clips: Sequence[LabelledClip], fractions: Sequence[float], seed: int) -> dict[str, int]:
    """Greedily assigns each group to the partition with the lowest load in the group's strata."""
    clips_by_group = defaultdict(list)
    for clip in clips:
        clips_by_group[clip.group.removesuffix(OFFICIAL_TEST)].append(clip)
    stratum_counts = {group: _count_strata(group_clips) for group, group_clips in clips_by_group.items()}
    totals = np.maximum(_count_strata(clips), 1)
    quota = np.array(fractions) / sum(fractions)

    def get_sort_key(group: str) -> tuple[float, bytes, bytes]:
        """Large groups first. The groups of one source are adjacent, which distributes them evenly."""
        size = (stratum_counts[group] / totals).max()
        is_large = len(clips_by_group[group]) > 1 and size > quota.min() / 3
        source = min(clip.source for clip in clips_by_group[group])
        return -size if is_large else 0.0, _hash_with_seed(seed, source), _hash_with_seed(seed, group)

    assigned_counts = np.zeros((len(quota), len(STRATA)))
    splits: dict[str, int] = {}
    for group in sorted(clips_by_group, key=get_sort_key):
        counts = stratum_counts[group]
        load = ((assigned_counts + counts / 2) * counts / totals).sum(axis=1) / quota
        splits[group] = int(np.lexsort((assigned_counts.sum(axis=1) / quota, load.round(9)))[0])
        assigned_counts[splits[group]] += counts
    for has_crash in (False, True):
        class_groups = [
            group for group in splits if any(bool(c.crashes) == has_crash for c in clips_by_group[group])
        ]
        _fill_empty_partitions(
            splits, sorted(class_groups, key=lambda group: len(clips_by_group[group])), len(quota)
        )
    return {clip.name: splits[group] for group, group_clips in clips_by_group.items() for clip in group_clips}


def _fill_empty_partitions(splits: dict[str, int], groups: list[str], partition_count: int) -> None:
    """A partition without any of `groups` takes the first one of the partition with the most, if over one."""
    for split in range(partition_count):
        counts = np.bincount([splits[group] for group in groups], minlength=partition_count)
        if counts[split] == 0 and counts.max() > 1:
            splits[next(group for group in groups if splits[group] == counts.argmax())] = split


def _count_strata(clips: Sequence[LabelledClip]) -> np.ndarray:
    kinds = [kind for clip in clips for kind in {crash.involves for crash in clip.crashes} or ["negative"]]
    return np.array([kinds.count(stratum) for stratum in STRATA], float)


def _hash_with_seed(seed: int, name: str) -> bytes:
    return hashlib.sha256(f"{seed} {name!a}".encode()).digest()
