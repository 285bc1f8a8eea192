"""The bundled model and a single-stage model, fine-tuned on a user's few clips."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import crash_tf
from crash_tf.datasets.clip import Crash
from crash_tf.evaluation.matching import ScoredClip
from crash_tf.scoring.model_directory import BUNDLED_DIRECTORY, read_model_info
from crash_tf.scoring.series import ScoreSeries
from crash_tf.training.plan import Plan, resolve_options
from crash_tf.training.train import _select_thresholds
from tests.videos import generate_driving_frames, write_video

pytestmark = pytest.mark.tensorflow

RELEASED_MODEL = Path(__file__).parents[1] / "released/v0.1.0/model"


@pytest.mark.parametrize(("crashes", "seconds", "kept"), [(10, 70, False), (10, 50, True), (9, 700, True)])
def test_new_thresholds_need_ten_negative_minutes_and_ten_crashes(get_records, crashes, seconds, kept):
    times, crash = np.arange(10 * seconds) / 10, Crash(seconds - 1, seconds)
    clip = ScoredClip(
        "", "", "", (crash,), seconds, ScoreSeries(times, 0.3 * (times >= crash.start), 0 * times), 0.5
    )
    plan = Plan(
        get_records("motion"),
        resolve_options({}, get_records("motion"), RELEASED_MODEL),
        init_from=RELEASED_MODEL,
    )
    thresholds, _ = _select_thresholds(plan, [replace(clip, name=str(index)) for index in range(crashes)])
    assert thresholds == read_model_info(RELEASED_MODEL).thresholds if kept else thresholds["default"] < 0.3


def test_three_clips_and_default_flags_fine_tune_the_bundled_model(cli, tmp_path):
    for seed, crash_at in enumerate((2.0, 2.5, None)):
        write_video(
            tmp_path / f"{seed}.mp4", generate_driving_frames(4, 10, crash_at=crash_at, seed=seed), 10
        )
    (tmp_path / "clips.csv").write_text("path,start,end\n0.mp4,2,3\n1.mp4,2.5,3.5\n2.mp4,,\n")
    for command in (
        ["prepare", f"--dataset=csv={tmp_path}/clips.csv"],
        ["train", f"--model={tmp_path}/mine"],
    ):
        result = cli(*command, "--init_from=bundled", f"--records={tmp_path}/records")
        assert result.returncode == 0, result.stderr
    assert result.stderr.startswith("Devices: ")

    old, new = read_model_info(BUNDLED_DIRECTORY), read_model_info(tmp_path / "mine")
    assert (new.inputs, new.window, new.thresholds) == (old.inputs, old.window, old.thresholds)
    assert set(new.seen_videos) > set(old.seen_videos)
    assert "--init_from=bundled" in (tmp_path / "mine/flags.cfg").read_text().splitlines()
    (event,) = crash_tf.detect(tmp_path / "0.mp4", model=tmp_path / "mine").videos[0].events
    assert event.start == pytest.approx(2, abs=0.5)
