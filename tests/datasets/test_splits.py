import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from crash_tf.datasets.clip import Clip, Crash
from crash_tf.datasets.registry import read_datasets
from crash_tf.datasets.splits import SPLITS, assign_folds, assign_splits, hold_out_validation


def create_clips(kind, count, group=None):
    crashes = () if kind == "negative" else (Crash(1, 2, kind),)
    return [Clip(f"{kind}{i}", Path(), group() if group else f"{kind}{i}", crashes) for i in range(count)]


def count_strata(clips, splits):
    return Counter(
        (clip.crashes[0].involves if clip.crashes else "negative", splits[clip.name]) for clip in clips
    )


@pytest.mark.parametrize("seed", range(3))
def test_each_stratum_is_distributed_evenly(seed):
    sizes = {"ego": 80, "other": 20, "negative": 50}
    clips = [clip for kind, size in sizes.items() for clip in create_clips(kind, size)]
    tenths = dict(zip(SPLITS, (8, 1, 1), strict=True))
    assert count_strata(clips, assign_splits(clips, seed)) == {
        (kind, split): size * tenths[split] // 10 for kind, size in sizes.items() for split in SPLITS
    }
    assert count_strata(clips, assign_folds(clips, seed)) == {
        (kind, fold): size // 5 for kind, size in sizes.items() for fold in range(5)
    }


@pytest.mark.parametrize("assign", [assign_splits, assign_folds, hold_out_validation])
def test_groups_are_not_divided_and_assignment_depends_only_on_the_seed(assign):
    rng = random.Random(0)
    for _ in range(10):
        clips = [
            c
            for kind in ("ego", "other", "negative")
            for c in create_clips(kind, 30, lambda: f"g{rng.randrange(40)}")
        ]
        splits = assign(clips, 1)
        assert len({(clip.group, splits[clip.name]) for clip in clips}) == len({clip.group for clip in clips})
        moved = [replace(clip, path=Path("/elsewhere")) for clip in rng.sample(clips, len(clips))]
        assert assign(moved, 1) == splits != assign(clips, 2)


@pytest.mark.parametrize("groups", range(3, 9))
def test_three_groups_per_class_fill_every_split(groups):
    clips = create_clips("ego", groups - 1) + create_clips("other", 1) + create_clips("negative", groups)
    splits = assign_splits(clips, 0)
    assert len({(bool(clip.crashes), splits[clip.name]) for clip in clips}) == 6


def test_the_folds_of_real_footage(footage):
    clips, _ = read_datasets([f"csv={footage / 'clips.csv'}"])
    counts = count_strata(clips, assign_folds(clips, 0))
    for fold in range(5):
        assert (
            counts["ego", fold] in (15, 16)
            and counts["other", fold] in (4, 5)
            and counts["negative", fold] >= 13
        )
