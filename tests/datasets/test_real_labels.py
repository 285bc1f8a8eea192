"""The official label files, beside empty placeholder videos."""

import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest

from crash_tf.datasets.clip import is_in_crash
from crash_tf.datasets.registry import read_datasets
from crash_tf.datasets.splits import assign_splits


@pytest.fixture
def create_dataset(reference, tmp_path):
    def write_placeholders(kind, videos):
        for file in (reference / "annotations" / kind).iterdir():
            shutil.copyfile(file, tmp_path / file.name)
        for name in set(videos):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.mp4").touch()
        return [f"{kind}={tmp_path}"]

    return write_placeholders


def count_labels(clips):
    """Clips, frames, frames in a crash, and clips with a crash of the camera car."""
    labels = np.concatenate(
        [is_in_crash(c.crashes, np.arange(round(c.duration * 10)) / 10, c.duration) for c in clips]
    )
    return (
        len(clips),
        len(labels),
        labels.sum(),
        sum(c.crashes[0].involves == "ego" for c in clips if c.crashes),
    )


def test_a3d(reference, create_dataset):
    specs = create_dataset(
        "a3d", [url[-11:] for url in (reference / "annotations/a3d/A3D_urls.txt").read_text().split()]
    )
    clips, excluded = read_datasets(specs)
    assert count_labels(clips)[:3] == (1500, 128_175, 41_175) and not excluded
    assert len({clip.group for clip in clips}) == 80
    named = {clip.name.removeprefix("a3d/"): clip.crashes for clip in clips}
    assert [key for key in named if not named[key]] == ["X967eS4qZLk_000011", "wNY0JweD3WE_000028"]
    assert named["TsdQ11iD5G0_000024"][0].involves == "unknown" and named["Xi-XWDC-rYs_000005"][0].start == 0

    clips, excluded = read_datasets(specs, paper_protocol=True)
    assert count_labels(clips) == (1240, 74_400, 34_748, 741) and len(excluded) == 260
    splits = Counter(assign_splits(clips, 0).values())
    assert [splits["validation"], splits["test"]] == pytest.approx([124, 124], abs=15)


def test_dota(reference, create_dataset):
    keys = [key for file in reference.glob("annotations/dota/*.json") for key in json.loads(file.read_text())]
    specs = create_dataset("dota", [key[:11] for key in keys])
    clips, _ = read_datasets(specs)
    count, frames, positives, ego = count_labels(clips)
    assert (count, frames, round(positives / frames, 3), ego) == (4677, 477_650, 0.328, 2724)
    overrunning_clip = next(clip for clip in clips if clip.name == "dota/gXezhrOijmQ_004598")
    assert overrunning_clip.duration == overrunning_clip.crashes[0].end == 11.4
    splits = assign_splits(clips, 0)
    official = (reference / "annotations/dota/val_split.txt").read_text().split()
    assert {name for name in splits if splits[name] == "test"} == {f"dota/{key}" for key in official}
    assert Counter(splits.values())["validation"] == pytest.approx(3275 / 9, abs=30)
    assert len(read_datasets(specs, paper_protocol=True)[0]) == 4418


def test_ccd(create_dataset):
    clips, _ = read_datasets(create_dataset("ccd", [f"Crash-1500/{number:06}" for number in range(1, 1501)]))
    assert count_labels(clips) == (1500, 75_000, 19_216, 801)
    assert len({clip.group for clip in clips}) == 133


def test_nexar(reference, create_dataset, tmp_path):
    excerpt = reference / "annotations/nexar/train_excerpt.csv"
    shutil.copyfile(excerpt, tmp_path / "train.csv")
    rows = list(csv.DictReader(excerpt.read_text().splitlines()))
    clips, _ = read_datasets(create_dataset("nexar", [f"train/{row['id']:0>5}" for row in rows]))
    starts = sorted(crash.start for clip in clips for crash in clip.crashes)
    assert (len(clips), len(starts), starts[0], starts[-1]) == (23, 13, 3.921, 21.265)
