"""Checkpoints go through `depth.convert`, and every form of the network must give PyTorch's outputs."""

import hashlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from crash_tf.core.litert import open_interpreter
from crash_tf.streams.depth import DepthModel, read_depth_info
from tests.seeded_checkpoints import (
    SIZE,
    create_seeded_tensors,
    create_zip,
    save_monodepth2,
    save_packnet,
    torch,
)

# isort: split
from depth.checkpoints import read_checkpoint
from depth.export import draw_road
from depth.packnet import GroupNormalisation
from depth.weights import load_network

pytestmark = pytest.mark.tensorflow


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


def check_converted(directory, rgb, expected):
    serve = (saved := tf.saved_model.load(str(directory / "saved_model"))).serve
    assert_close(serve(rgb), expected)
    batch = serve(np.concatenate([1 - rgb, rgb, rgb[:, ::-1]])).numpy()
    assert_close(batch[1:2], expected)
    assert np.abs(batch[0] - batch[1]).max() > 0.1
    assert "serving_default" in saved.signatures

    (output,) = open_interpreter(directory / "model.tflite").get_signature_runner()(rgb=rgb).values()
    assert_close(output, expected)

    model = DepthModel(directory)
    assert model.input_size == SIZE
    assert model.compute_nearness(
        model.estimate_inverse_depth(draw_road(SIZE), SIZE).mean()
    ) == pytest.approx(0.5, abs=1e-4)


@pytest.fixture(scope="module")
def monodepth2(reference):
    """The encoder's and the decoder's tensors, an input, and the inverse depth at each scale."""
    expected = np.load(reference / "depth/port_checks/monodepth2_expected.npz")
    tensors = [create_seeded_tensors(reference, f"monodepth2_{part}") for part in ("encoder", "depth")]
    return tensors, expected["input"], [0.01 + 9.99 * expected[f"disp{scale}"] for scale in range(4)]


@pytest.mark.parametrize("legacy", [True, False])
def test_monodepth2_in_keras(monodepth2, tmp_path, legacy):
    tensors, rgb, expected = monodepth2
    model = load_network(read_checkpoint("monodepth2", save_monodepth2(tmp_path / "m", *tensors, legacy)))
    for output, expected_output in zip(model(rgb), expected, strict=True):
        assert_close(output, expected_output)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 11_176_512 + 3_152_724


def test_monodepth2_from_a_directory_of_new_files_replaces_a_model_when_asked(
    monodepth2, tmp_path, run_depth_command
):
    tensors, rgb, expected = monodepth2
    directory, output = (
        save_monodepth2(tmp_path / "my weights v1.2", *tensors, legacy=False),
        tmp_path / "out",
    )
    output.mkdir()
    (output / "depth.json").write_text("an earlier model")
    result = run_depth_command(
        "convert", "--network=monodepth2", "--checkpoint", directory, "--output", output, "--overwrite"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == f"Wrote {output}: monodepth2 at height 64 and width 96\n"
    assert read_depth_info(output).checkpoint == "my weights v1.2"
    check_converted(output, rgb, expected[0])


def test_monodepth2_from_a_downloaded_zip_of_legacy_files(monodepth2, tmp_path, run_depth_command, mirror):
    tensors, rgb, expected = monodepth2
    archive = create_zip(save_monodepth2(mirror.directory / "seeded+640", *tensors, legacy=True))
    entry = ("monodepth2", archive.name, hashlib.md5(archive.read_bytes()).hexdigest())
    result = run_depth_command(
        "convert",
        *("--network=monodepth2", "--checkpoint=seeded+640", "--output", tmp_path / "out"),
        *("--mirror", mirror.address, "--accept_licence"),
        setup=f"import depth.official as o; o.OFFICIAL_CHECKPOINTS = [o.OfficialCheckpoint{entry}]",
    )
    assert result.returncode == 0, result.stderr
    assert read_depth_info(tmp_path / "out").checkpoint == "seeded+640"
    check_converted(tmp_path / "out", rgb, expected[0])


def test_packnet(reference, tmp_path, run_depth_command):
    expected, tensors = (
        np.load(reference / "depth/port_checks/packnet01_expected.npz"),
        create_seeded_tensors(reference, "packnet01"),
    )
    path = save_packnet(tmp_path / "packnet.ckpt", tensors, legacy=False)
    model = load_network(read_checkpoint("packnet", path))
    assert_close(model(expected["input"])[0], expected["inv_depth"])
    assert model.count_params() == 128_294_020

    save_packnet(path, tensors, legacy=True)
    result = run_depth_command(
        "convert", "--network=packnet", "--checkpoint", path, "--output", tmp_path / "out"
    )
    assert (result.returncode, result.stderr) == (0, "")
    check_converted(tmp_path / "out", expected["input"], expected["inv_depth"])
    shutil.rmtree(tmp_path)  # 1.5 GB, which pytest would keep for three runs.


def test_group_normalisation_is_precise_at_full_size():
    x = np.random.default_rng(0).normal(20, 1, (1, 192, 640, 64)).astype(np.float32)
    expected = torch.nn.functional.group_norm(torch.from_numpy(x).double().permute(0, 3, 1, 2), 16)
    assert_close(GroupNormalisation()(x), expected.permute(0, 2, 3, 1).numpy())


@pytest.mark.skipif(
    "CRASH_TF_MONODEPTH2" not in os.environ,
    reason="needs the trained mono+stereo_640x192: set CRASH_TF_MONODEPTH2 to its zip or directory",
)
def test_the_trained_monodepth2_gives_its_published_depth(reference, tmp_path, run_depth_command):
    checkpoint = Path(os.environ["CRASH_TF_MONODEPTH2"]).absolute()
    result = run_depth_command(
        "convert", "--network=monodepth2", "--checkpoint", checkpoint, "--output", tmp_path
    )
    assert result.returncode == 0, result.stderr
    published, model = reference / "depth/monodepth2_test_image", DepthModel(tmp_path)
    inverse_depth = model.estimate_inverse_depth(
        np.asarray(Image.open(published / "test_image.jpg").convert("RGB")), (192, 640)
    )
    # Published copies differ from each other by up to 0.4 %.
    np.testing.assert_allclose(
        5.4 / inverse_depth, np.load(published / "test_image_depth.npy")[0, 0], rtol=0.01
    )
    assert np.ptp(model.compute_nearness(inverse_depth)) > 0.5, (
        "the depth stream would use too little of its range"
    )
