from pathlib import Path

import pytest

from crash_tf.evaluation import leakage
from crash_tf.evaluation.leakage import ClipIdentity, assign_models
from crash_tf.scoring.model_directory import SETTINGS, ModelInfo, write_model_info
from crash_tf.streams.registry import StreamSpec


def create_info(groups, videos):
    return ModelInfo("lstm", StreamSpec(("rgb",)), 1, dict.fromkeys(SETTINGS, 0.5), groups, videos)


BUNDLED = create_info(("a", "dota_0rjpq_97dcs"), ("b1", "b2"))
FINE_TUNED = create_info((*BUNDLED.seen_groups, "x"), (*BUNDLED.seen_videos, "x1"))
OWN = create_info(("a", "dota_v"), ("o1",))


@pytest.fixture(autouse=True)
def bundled(tmp_path, monkeypatch):
    write_model_info(tmp_path, BUNDLED)
    monkeypatch.setattr(leakage, "BUNDLED_DIRECTORY", tmp_path)


@pytest.mark.parametrize(
    ("model", "group", "video", "is_excluded"),
    [
        (BUNDLED, "a", "new", False),
        (BUNDLED, "renamed", "b1", True),
        (BUNDLED, "dota_0RJPQ_97dcs", "new", True),
        (BUNDLED, "dota_0RJPQ_97dcs [official test]", "new", True),
        (FINE_TUNED, "a", "new", False),
        (FINE_TUNED, "x", "new", True),
        (OWN, "a", "new", True),
        (OWN, "b", "new", False),
    ],
)
def test_training_groups_are_recognized_by_name_or_fingerprint(model, group, video, is_excluded):
    assignment = assign_models([ClipIdentity("clip", group, video)], {Path("m"): model}, keep_seen=False)
    assert (bool(assignment.seen), bool(assignment.models)) == (is_excluded, not is_excluded)


def test_a_training_video_excludes_only_its_group():
    clips = [
        ClipIdentity("1", "trip", "b1"),
        ClipIdentity("2", "trip", "new"),
        ClipIdentity("3", "a", "newer"),
    ]
    assert list(assign_models(clips, {Path("m"): BUNDLED}, keep_seen=False).models) == ["3"]


def test_an_official_test_clip_is_scored_and_its_shared_compilation_counted():
    assignment = assign_models(
        [ClipIdentity("1", "dota_v [official test]", "new")], {Path("m"): OWN}, keep_seen=False
    )
    assert (list(assignment.models), assignment.sharing_compilations) == (["1"], 1)
