import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from crash_tf.core.errors import CrashTfError
from crash_tf.streams.depth import DepthModel, copy_depth_model
from crash_tf.video.frame import ArrayFrame
from tests.tiny_depth import FLOOR, compute_expected_depth, make_depth_model


@pytest.fixture
def directory(tmp_path):
    return make_depth_model(tmp_path / "depth")


def create_grey_image(level, size=(90, 160)):
    return np.full((*size, 3), level, np.uint8)


def estimate_depth(model, pixels, size=(48, 48)):
    return model(ArrayFrame(0, pixels), size)


def test_gives_a_float_map_at_the_size_asked_for(directory):
    depth = estimate_depth(DepthModel(directory), create_grey_image(200), (30, 50))
    assert depth.dtype == np.float32
    assert depth.shape == (30, 50, 1)
    np.testing.assert_allclose(depth, compute_expected_depth(create_grey_image(200, (30, 50))), atol=1e-6)


@pytest.mark.parametrize("frame_size", [(60, 80), (360, 640), (640, 360)])
@pytest.mark.parametrize("size", [(40, 40), (224, 224), (100, 60)])
def test_depth_lines_up_with_the_frame(directory, frame_size, size):
    height, width = frame_size
    pixels = create_grey_image(60, frame_size)
    pixels[height // 10 : height // 2, width * 6 // 10 : width * 9 // 10] = 120
    excess = DepthModel(directory).estimate_inverse_depth(pixels, size) - FLOOR - 60 / 255
    centre = [np.average(axis + 0.5, weights=excess) for axis in np.indices(size)]
    np.testing.assert_allclose(centre, [0.3 * size[0], 0.75 * size[1]], atol=0.15)


def test_the_network_receives_the_whole_image_through_a_lanczos_filter(directory):
    pixels = np.random.default_rng(0).integers(0, 256, (120, 170, 3), np.uint8)
    resized = np.asarray(Image.fromarray(pixels).resize((96, 64), Image.Resampling.LANCZOS))
    np.testing.assert_allclose(
        estimate_depth(DepthModel(directory), pixels, (64, 96)), compute_expected_depth(resized), atol=1e-6
    )


def test_a_near_object_changes_only_its_own_pixels_and_no_later_frame(directory):
    model, road, obstacle = DepthModel(directory), create_grey_image(40), create_grey_image(40)
    obstacle[:, 50:] = 255
    before, during, after = (estimate_depth(model, pixels) for pixels in (road, obstacle, road))
    np.testing.assert_array_equal(before, after)
    np.testing.assert_allclose(during[:, :10], before[:, :10], atol=1e-6)
    assert during[:, 20:].min() > before.max() + 0.3


def test_the_checkpoints_unit_does_not_matter(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    small, large = (DepthModel(make_depth_model(tmp_path / str(unit), unit=unit)) for unit in (0.02, 9))
    np.testing.assert_allclose(estimate_depth(small, pixels), estimate_depth(large, pixels), atol=1e-6)


def test_a_real_networks_output_spreads_over_the_range_unclipped(tmp_path, reference):
    real = np.load(reference / "depth/monodepth2_test_image/test_image_disp.npy")
    model = DepthModel(make_depth_model(tmp_path, unit=2 * float(real.mean())))
    nearness = model.compute_nearness(real)
    assert 0.1 < nearness.min() < 0.2
    assert 0.7 < nearness.max() < 0.8


def test_a_copy_runs_without_the_saved_model_or_tensorflow(directory, tmp_path):
    (directory / "saved_model").mkdir()
    copy_depth_model(directory, tmp_path / "model/depth")
    assert {path.name for path in (tmp_path / "model/depth").iterdir()} == {"depth.json", "model.tflite"}
    program = (
        "import pathlib, sys; from crash_tf.streams.depth import DepthModel;"
        "print(DepthModel(pathlib.Path(sys.argv[1])).input_size, 'tensorflow' in sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "model/depth"], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("(64, 96) False\n", "")


def create_description(**changes):
    fields = {"format_version": 1, "network": "n", "checkpoint": "c", "typical_inverse_depth": 1}
    return json.dumps(fields | changes)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("depth.json", None, "has no depth.json.*depth.convert"),
        ("model.tflite", None, "has no model.tflite"),
        ("depth.json", "{", "depth.json is damaged"),
        ("depth.json", create_description(format_version=2), "format version 2"),
        ("depth.json", create_description(typical_inverse_depth=0), "depth.json is damaged"),
        ("model.tflite", "not a model", "model.tflite is damaged"),
    ],
)
def test_a_damaged_directory_is_named(directory, name, content, message):
    (directory / name).unlink()
    if content:
        (directory / name).write_text(content)
    with pytest.raises(CrashTfError, match=message):
        DepthModel(directory)


def test_weights_that_are_not_numbers_are_an_error_and_no_depth(tmp_path):
    directory = make_depth_model(tmp_path, unit=np.nan)
    (directory / "depth.json").write_text(create_description())
    with pytest.raises(CrashTfError, match=r"model\.tflite is damaged"):
        estimate_depth(DepthModel(directory), create_grey_image(0))
