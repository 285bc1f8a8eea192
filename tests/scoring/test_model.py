import json
import pickle
import shutil

import numpy as np
import pytest

from crash_tf.core.errors import CrashTfError
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.scoring.model import Model
from crash_tf.video.frame import ArrayFrame
from tests.scenes import compute_series
from tests.tiny_depth import compute_expected_depth, make_depth_model
from tests.tiny_models import write_brightness_model

pytestmark = pytest.mark.tensorflow


def create_uniform_frames(levels, fps=10):
    return [ArrayFrame(i / fps, np.full((32, 32, 3), level, np.uint8)) for i, level in enumerate(levels)]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def edit_info(directory, change):
    info = json.loads((directory / "model.json").read_text())
    change(info)
    (directory / "model.json").write_text(json.dumps(info))


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "copy")


def test_scores_are_the_known_function_of_the_window_and_each_video_starts_from_the_initial_state(model):
    levels = np.random.default_rng(0).integers(60, 160, 30)
    expected = sigmoid(40 * (abs(levels - levels[np.maximum(np.arange(30) - 10, 0)]) / 255 - 0.2))
    loaded = Model(model)
    for _ in range(2):
        times, scores, ages = compute_series(loaded, create_uniform_frames(levels)).rows.T
        np.testing.assert_allclose(times, np.arange(30) / 10)
        np.testing.assert_allclose(scores, expected, atol=1e-4)
        assert not ages.any()


def test_the_step_rate_can_be_overridden_and_no_frames_give_no_steps(model):
    assert compute_series(Model(model), create_uniform_frames([0] * 11), step_rate=2).times.tolist() == [
        0,
        0.5,
        1,
    ]
    assert compute_series(Model(model), []).rows.shape == (0, 3)


def test_a_depth_stream_runs_through_the_directorys_own_depth_model(tmp_path):
    directory = write_brightness_model(tmp_path, stream="depth")
    with pytest.raises(CrashTfError, match="depth"):
        Model(directory)
    make_depth_model(directory / "depth")
    model = Model(directory)
    expected = sigmoid(20 * (compute_expected_depth(np.array([[60] * 3, [200] * 3]))[:, 0] - 0.5))
    np.testing.assert_allclose(
        compute_series(model, create_uniform_frames([60, 200])).scores, expected, atol=1e-3
    )
    before = model.fingerprint
    make_depth_model(directory / "depth", unit=2.0)
    assert Model(directory).fingerprint != before


def test_a_score_that_is_not_a_number_becomes_a_gap(nan_model):
    series = compute_series(Model(nan_model), create_uniform_frames([50, 50, 200, 50])).drop_invalid(0.4)
    assert series.times.tolist() == [0, 0.1, 0.3]
    assert Gap(0.2, 0.3, Problem(ProblemKind.INVALID_SCORE)) in series.gaps


@pytest.mark.parametrize(
    "damage",
    [
        lambda directory: (directory / "model.tflite").unlink(),
        lambda directory: (directory / "model.tflite").write_bytes(b""),
        lambda directory: (directory / "model.tflite").write_bytes(
            (directory / "model.tflite").read_bytes()[:300]
        ),
        lambda directory: edit_info(directory, lambda info: info["inputs"].update(image_size=[8, 8])),
        lambda directory: edit_info(directory, lambda info: info["inputs"].update(streams=["motion"])),
    ],
)
def test_a_damaged_directory_is_named(copy, damage):
    damage(copy)
    with pytest.raises(CrashTfError, match=r"copy.model\.tflite"):
        Model(copy)


def test_a_worker_refuses_a_model_that_differs_in_more_than_its_thresholds(copy):
    pickled = pickle.dumps(Model(copy))
    edit_info(copy, lambda info: info["thresholds"].update(default=0.6))
    assert pickle.loads(pickled).info.thresholds["default"] == 0.6
    edit_info(copy, lambda info: info["inputs"].update(step_rate=5))
    with pytest.raises(CrashTfError, match="another model"):
        pickle.loads(pickled)
