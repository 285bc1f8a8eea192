"""Files written by release 0.1.0 must open in every later release. Never regenerate the fixtures.

Release 0.1.0 wrote `v0.1.0/` from generated video with the commands below. `depth_model` is the network of
tests/tiny_depth.py, and `motion_vectors.npy` is the motion stream of the card's first video. The TensorBoard
logs and the SavedModel, which crash-tf never reads, are omitted.

    prepare --dataset=csv=clips.csv --records=records --image_size=16x16 --depth_model=depth_model
    train --records=records --model=model --architecture=motion --window=12 --members=2 --epochs=2
          --batch_size=32 --steps_per_epoch=40
    train --records=records --model=interrupted_run --init_from=model --batch_size=8 --steps_per_epoch=2
          (killed after epoch 1)
    detect card --model=model --output_dir=output --annotate --format=json --scores > detect.json
    detect card --model=model --format=csv > detect.csv
"""

import csv
import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import crash_tf
from crash_tf.records.manifest import read_manifest
from crash_tf.records.shards import read_steps
from crash_tf.streams.depth import DepthModel
from crash_tf.streams.registry import StreamSpec
from crash_tf.streams.sampler import sample_frames
from crash_tf.video.reader import open_video
from tests.tiny_depth import compute_expected_depth

FIXTURES = Path(__file__).parent / "v0.1.0"
CRASH_VIDEO = "card/20260502_081500_F.mp4"
MODIFIED_NS = {CRASH_VIDEO: 1799402612143836802, "card/20260502_093000_F.mp4": 1799402612191836802}
"""Part of the key of the stored scores. Git does not keep modification times."""
SCORE_TOLERANCE = 5e-3
"""Optical flow differs slightly between processors."""


@pytest.fixture
def directory(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    for name, modified_ns in MODIFIED_NS.items():
        os.utime(tmp_path / name, ns=(modified_ns, modified_ns))
    return tmp_path


@pytest.fixture
def run(cli, directory):
    return partial(cli, cwd=directory, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})


def read_json(name):
    return json.loads((FIXTURES / name).read_bytes())


def assert_includes(actual, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_includes(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_includes(actual_item, expected_item)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=SCORE_TOLERANCE)
    else:
        assert actual == expected


def test_the_motion_stream_is_unchanged():
    with open_video(FIXTURES / CRASH_VIDEO) as video:
        vectors = [step.inputs["motion"] for step in sample_frames(video.frames(), StreamSpec(("motion",)))]
    assert np.abs(vectors - np.load(FIXTURES / "motion_vectors.npy")).mean(axis=0).max() < 2e-3


def test_every_step_of_the_records_is_read():
    records = read_manifest(FIXTURES / "records")
    assert [len(records.select(split)) for split in ("train", "validation", "test")] == [8, 1, 1]
    for clip, stored in zip(records.clips, read_json("records/manifest.json")["clips"], strict=True):
        assert (clip.name, clip.group, clip.fold) == (stored["name"], stored["group"], stored["fold"])
        steps = list(read_steps(records.folder, clip, ["rgb", "depth", "motion"]))
        assert [step.label for step in steps] == [False] * 18 + [True] * 7 + [False] * 5
        assert steps[20].age == pytest.approx(0.2)
        with open_video(FIXTURES / clip.name) as video:
            decoded = sample_frames(video.frames(), StreamSpec(("rgb", "motion"), image_size=(16, 16)))
            for step, expected in zip(steps, decoded, strict=True):
                rgb = expected.inputs["rgb"]
                assert np.abs(step.inputs["rgb"].astype(float) - rgb).mean() < 8
                assert np.abs(step.inputs["depth"] - compute_expected_depth(rgb)).mean() < 0.03
                assert np.abs(step.inputs["motion"] - expected.inputs["motion"]).mean() < 2e-3


@pytest.mark.parametrize("name", ["depth_model", "records/depth"])
def test_the_converted_depth_model_gives_the_same_depth(name):
    model = DepthModel(FIXTURES / name)
    assert (model.info.network, model.info.checkpoint) == ("tiny", "tiny")
    with open_video(FIXTURES / CRASH_VIDEO) as video:
        frame = next(video.frames())
        assert np.abs(model(frame, (72, 128)) - compute_expected_depth(frame.rgb((72, 128)))).mean() < 0.01


def test_the_model_gives_the_same_json(run):
    result = run("detect", "card", "--model=model", "--format=json", "--scores")
    assert result.returncode == 1
    actual, expected = json.loads(result.stdout), read_json("detect.json")
    # The wording of a problem is not part of the format.
    assert [bool(video["problem"]) for video in actual["videos"]] == [False, True, True]
    for video in expected["videos"]:
        del video["problem"]
    assert_includes(actual, expected)


def test_the_model_gives_the_same_csv(run):
    actual = list(csv.reader(run("detect", "card", "--model=model", "--format=csv").stdout.splitlines()))
    expected = list(csv.reader((FIXTURES / "detect.csv").read_text().splitlines()))
    assert actual[0][: len(expected[0])] == expected[0]
    score, problem = map(expected[0].index, ("score", "problem"))
    for actual_row, expected_row in zip(actual[1:], expected[1:], strict=True):
        assert_includes(float(actual_row[score] or 0), float(expected_row[score] or 0))
        assert bool(actual_row[problem]) == bool(expected_row[problem])
        for column in set(range(problem)) - {score}:
            assert actual_row[column] == expected_row[column]


def test_a_rescan_keeps_the_stored_scores_and_the_clips(directory):
    output = directory / "output"
    stored_scores = {path: path.stat().st_mtime_ns for path in (output / "scores").iterdir()}
    with pytest.warns(crash_tf.IncompleteScanWarning):
        scan = crash_tf.detect(directory / "card", model=directory / "model", output_dir=output)
    assert {path: path.stat().st_mtime_ns for path in stored_scores} == stored_scores
    assert [(gap.start, gap.end, gap.reason) for gap in scan.videos[1].gaps] == [
        (4.0, 16.0, "the picture is black")
    ]
    assert [event.start for event in scan.events] == pytest.approx([5.05], abs=0.01)
    for name in read_json("output/.evidence.json")["files"]:
        assert (output / name).read_bytes() == (FIXTURES / "output" / name).read_bytes()


def test_a_scan_of_other_footage_keeps_the_clips(directory):
    shutil.rmtree(directory / "card")
    crash_tf.detect(directory / "clips/0.mp4", model=directory / "model", output_dir=directory / "output")
    for name in read_json("output/.evidence.json")["files"]:
        assert name.startswith("previews/") or (directory / "output" / name).is_file()


@pytest.mark.tensorflow
def test_the_interrupted_fine_tuning_run_resumes(run, directory):
    """Also loads model.keras: with no epoch left, the exported weights are those of the checkpoint."""
    with np.load(FIXTURES / "interrupted_run/unfinished/checkpoint.npz") as checkpoint:
        progress = json.loads(checkpoint["progress"].item())
    options = ["--batch_size=8", "--steps_per_epoch=2", f"--epochs={progress['epochs']}"]
    result = run("train", "--records=records", "--model=interrupted_run", "--init_from=model", *options)
    assert result.returncode == 0, result.stderr
    assert "Epoch" not in result.stderr
    info = json.loads((directory / "interrupted_run/model.json").read_bytes())
    assert info["training"]["validation_loss"] == progress["best_loss"]
    assert info["seen_videos"] == read_json("model/model.json")["seen_videos"]
    scan = crash_tf.detect(directory / CRASH_VIDEO, model=directory / "interrupted_run")
    assert [event.start for event in scan.events] == pytest.approx([5.0], abs=0.3)
