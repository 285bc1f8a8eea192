"""The script defines flags, so it always runs in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import crash_tf
from crash_tf.video.fingerprint import compute_fingerprint
from tests.conftest import ROOT
from tests.tiny_depth import make_depth_model
from tests.tiny_models import make_backbone, write_brightness_model
from tests.videos import generate_panning_frames, write_video

# Fakes the training: each step's score is its label, or 0 for the architecture in $CONSTANT.
WITH_FAKE_TRAINING = """
import json, os, sys
from crash_tf.evaluation.matching import ScoredClip
from crash_tf.records.shards import read_steps
from tools import paper_scores, paper_tables

def fit_and_score(plan, directory):
    call = {"fold": plan.fold, "size": plan.image_size, "cached": bool(plan.feature_cache)}
    print(json.dumps(vars(plan.options) | call), file=sys.stderr)
    if plan.options.backbone == os.environ.get("FAILING"):
        raise paper_tables.CrashTfError("it failed")
    scale, scored = plan.options.architecture != os.environ.get("CONSTANT"), []
    for c in plan.select_clips("test"):
        rows = [(step.time, scale * step.label, 0) for step in read_steps(plan.records.folder, c, [])]
        series = paper_scores.ScoreSeries.from_rows(rows)
        scored.append(ScoredClip(c.name, c.group, c.source, c.crashes, c.duration, series, 0.5))
    return scored

paper_scores.fit_and_score = fit_and_score
sys.exit(paper_tables.run_command(paper_tables.run, ""))
"""


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Ten clips that turn bright for their crash."""
    directory = tmp_path_factory.mktemp("footage")
    for number in range(10):
        frames = generate_panning_frames([175 if 8 <= index < 14 else 0 for index in range(20)], number)
        write_video(directory / f"{number}.mp4", frames, fps=10)
    (directory / "clips.csv").write_text(
        "path,start,end\n" + "".join(f"{n}.mp4,0.8,1.4\n" for n in range(10))
    )
    return f"--dataset=csv={directory / 'clips.csv'}"


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture
def run_with_fake_training(dataset, tmp_path):
    def run_script(*arguments, status=0, **environment):
        """Returns the trainings that ran, and the process's result."""
        result = run_python(
            "-c", WITH_FAKE_TRAINING, dataset, f"--output={tmp_path}", *arguments, **environment
        )
        assert result.returncode == status, result.stderr
        return [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")], result

    return run_script


@pytest.mark.tensorflow
def test_real_training_runs_once_and_its_export_has_the_stored_scores(dataset, tmp_path):
    arguments = (
        "-m",
        "tools.paper_tables",
        dataset,
        "flags/resnet50_frames.cfg",
        f"--output={tmp_path / 'out'}",
    )
    arguments += "--image_size=32x32", "--freeze=all", "--epochs=1", "--steps_per_epoch=40", "--window=2"
    arguments += f"--backbone={make_backbone(tmp_path / 'backbone')}", f"--feature_cache={tmp_path / 'cache'}"
    first = run_python(*arguments)
    assert first.returncode == 0, first.stderr
    assert "not the paper's data" in first.stdout and "--freeze=all" in first.stdout
    assert (tmp_path / "out" / "tables.md").read_text() == first.stdout
    second = run_python(*arguments)
    assert (second.stdout, second.stderr) == (first.stdout, "")

    (flagfile,), (records,) = tmp_path.glob("out/models/*/split.cfg"), tmp_path.glob("out/records/*")
    export = run_python("-m", "crash_tf", "train", f"--flagfile={flagfile}")
    assert export.returncode == 0 and "Resuming after epoch 1" in export.stderr, export.stderr
    (clip,) = crash_tf.evaluate(flagfile.with_suffix(""), records=records).run.scored
    stored = json.loads(flagfile.with_suffix(".scores.json").read_text())
    scores = np.array(stored["rows"][clip.name])[:, 1]
    assert np.ptp(scores) > 1e-3
    np.testing.assert_allclose(clip.series.scores[1:], (scores[1:] + scores[:-1]) / 2, atol=1e-5)
    assert stored["threshold"] == clip.threshold


def test_a_rerun_repeats_only_failed_and_changed_trainings(run_with_fake_training, tmp_path):
    calls, result = run_with_fake_training("--window=7", "--noaugment", status=1, FAILING="efficientnet_b0")
    assert [(call["window"], call["augment"]) for call in calls] == [(7, False)] * 4
    assert "| efficientnet_b0_frames | 5 | not run | 76.07% |" in result.stdout
    assert "| resnet50_lstm | 100.0% | 74.46% |" in result.stdout
    # A mean of 5 is late by 2 of the 6 positive steps, and stays high for 2 of the 14 negative steps.
    assert f"| resnet50_frames | 5 | {(4 / 6 + 12 / 14) / 2:.1%} | 78.58% |" in result.stdout
    calls, _ = run_with_fake_training("--window=7", "--noaugment")
    assert [call["backbone"] for call in calls] == ["efficientnet_b0"]
    assert len(run_with_fake_training("flags/resnet50_lstm.cfg", "--window=7")[0]) == 1
    assert len(list(tmp_path.glob("records/*"))) == 1


def test_each_depth_model_is_paired_with_the_lstm_of_the_same_training(run_with_fake_training, tmp_path):
    calls, result = run_with_fake_training(
        *sorted(ROOT.glob("flags/cpu/*.cfg")),
        f"--depth_model={make_depth_model(tmp_path / 'depth')}",
        "--feature_cache=cache",
        "--fold=0",
        CONSTANT="four_channel",
    )
    assert [call["architecture"] for call in calls[5:]] == ["frames"] * 3
    assert {(call["backbone"] == "resnet18", call["cached"], *call["size"]) for call in calls} == {
        (True, False, 80, 80),
        (False, True, 112, 112),
    }
    assert len(list(tmp_path.glob("records/*"))) == 1
    assert "Tested on fold 0: 2 clips in 2 groups." in result.stdout
    assert "| four_channel | resnet18_lstm | -50.0% [-50.0%, -50.0%] |" in result.stdout
    assert "| auxiliary_depth | resnet18_lstm | +0.0% [+0.0%, +0.0%] |" in result.stdout
    assert "| two_stream | resnet50_lstm | +0.0% [+0.0%, +0.0%] |" in result.stdout


@pytest.mark.tensorflow
def test_a_trained_model_gets_a_row_only_if_no_test_clip_is_in_its_training(
    run_with_fake_training, dataset, tmp_path
):
    video = Path(dataset.split("=", 2)[2]).with_name("0.mp4")
    unseen = write_brightness_model(tmp_path / "unseen")
    seen = write_brightness_model(tmp_path / "seen", seen_videos=(compute_fingerprint(video),))
    trained = f"--trained=folds={seen},{unseen}", f"--trained=leaked={seen}"
    calls, result = run_with_fake_training("flags/resnet50_lstm.cfg", "--cross_validate", *trained, status=1)
    assert [call["fold"] for call in calls] == list(range(5))
    assert "| folds | 10 | 1.000 [1.000, 1.000] | 10 of 10," in result.stdout
    assert "| leaked |" not in result.stdout
    assert "leaked failed: it cannot score every test clip" in result.stderr


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--fold=all", "a --fold from 0 to 4"),
        ("--trained=resnet50_lstm=bundled", "a NAME that no other row has"),
        ("flags/paper_protocol.cfg", "sets --paper_protocol, which applies to all rows"),
        ("--max_clip_seconds=1", "every clip is longer"),
    ],
)
def test_invalid_arguments_are_rejected_before_training(run_with_fake_training, argument, message):
    calls, result = run_with_fake_training(argument, status=2)
    assert not calls and message in result.stderr
