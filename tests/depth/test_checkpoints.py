import os
import zipfile

import numpy as np
import pytest

from crash_tf.core.errors import CrashTfError
from tests.seeded_checkpoints import (
    create_seeded_tensors,
    create_zip,
    save_monodepth2,
    save_packnet,
    save_torch_file,
    torch,
)

# isort: split
from depth import checkpoints
from depth.checkpoints import Checkpoint, read_checkpoint
from depth.weights import load_network

pytestmark = pytest.mark.tensorflow
both_formats = pytest.mark.parametrize("legacy", [True, False])
ONE = torch.ones(1)


class DirectoryCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@both_formats
@pytest.mark.parametrize("network", ["monodepth2", "packnet"])
def test_a_checkpoint_that_would_run_code_is_refused(tmp_path, network, legacy):
    content, marker = {"w": DirectoryCreator(tmp_path / "ran")}, tmp_path / "ran"
    file = save_torch_file(content, tmp_path / "bad.ckpt", legacy)
    path = (
        file if network == "packnet" else create_zip(save_monodepth2(tmp_path / "bad", {}, content, legacy))
    )
    with pytest.raises(CrashTfError, match=r"bad\..* is refused: loading it would run code \(.*mkdir\)$"):
        read_checkpoint(network, path)
    assert not marker.exists()
    torch.load(file, weights_only=False)
    assert marker.exists(), "the file runs no code, so its rejection proves nothing"


@pytest.mark.parametrize("name", ["tiny_legacy.pth", "tiny_zip.pth"])
def test_tensors_that_share_storage_keep_their_values(reference, tmp_path, name):
    (tmp_path / "encoder.pth").write_bytes((reference / "depth/port_checks" / name).read_bytes())
    save_torch_file({}, tmp_path / "depth.pth", legacy=True)
    checkpoint = read_checkpoint("monodepth2", tmp_path)
    assert checkpoint.size == (192, 640)
    np.testing.assert_array_equal(checkpoint.tensors["w"], np.arange(24).reshape(2, 3, 2, 2))
    np.testing.assert_array_equal(checkpoint.tensors["view"], np.arange(4, 16).reshape(3, 4).T)


def test_settings_pickled_by_yacs_are_read(reference):
    checkpoint = read_checkpoint("packnet", reference / "depth/port_checks/tiny_legacy.ckpt")
    assert (checkpoint.size, list(checkpoint.tensors)) == ((192, 640), ["w"])


@pytest.mark.parametrize("inside", ["", "mono_640x192/"])
def test_a_zip_reads_as_its_directory_does(tmp_path, inside):
    directory = save_monodepth2(
        tmp_path / "m", {"a": ONE, "encoder.fc.bias": ONE}, {"b": 2 * ONE}, legacy=True
    )
    assert read_checkpoint("monodepth2", create_zip(directory, inside)).tensors == {"a": 1, "b": 2}


@both_formats
def test_shortcuts_trained_with_dropout_get_the_plain_names(tmp_path, legacy):
    names = [
        "conv3.0.conv3.0.weight",
        "conv3.0.conv1.conv_base.bias",
        "conv2.1.conv3.bias",
        "conv2.1.conv3.0.bias",
    ]
    path = save_packnet(tmp_path / "p.ckpt", dict.fromkeys(names, ONE), legacy)
    # The last has a duplicate under the plain name, so it keeps its name and will be reported as extra.
    assert list(read_checkpoint("packnet", path).tensors) == ["conv3.0.conv3.weight", *names[1:]]


@both_formats
@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.99])
def test_a_truncated_file_is_named(tmp_path, legacy, kept):
    path = save_packnet(tmp_path / "p.ckpt", {"w": torch.ones(1000)}, legacy)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(CrashTfError, match=r"p\.ckpt is truncated, damaged"):
        read_checkpoint("packnet", path)


@pytest.mark.parametrize("size", [(100, 96), (32, 64), (64, 2**20), (64.0, 96), (None, None), (), 64])
def test_an_impossible_size_is_refused(tmp_path, size):
    with pytest.raises(CrashTfError, match="multiple of 32 from 64 to 2048"):
        read_checkpoint("packnet", save_packnet(tmp_path / "p.ckpt", {}, True, size))


def test_the_wrong_kind_of_file_is_explained(tmp_path, monkeypatch):
    directory = save_monodepth2(tmp_path / "m", {"w": torch.ones(1000)}, {}, legacy=True)
    packnet = save_packnet(tmp_path / "p.ckpt", {}, legacy=True, version="1B")
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    monkeypatch.setattr(checkpoints, "MAX_ZIP_MEMBER_BYTES", 1000)
    for network, path, message in [
        ("packnet", packnet, "holds PackNet01 version 1B"),
        ("packnet", directory, "is a directory"),
        ("packnet", directory / "encoder.pth", "not a PackNet checkpoint: it has no config"),
        ("packnet", save_torch_file([1], tmp_path / "list.pt", True), "holds no named tensors"),
        ("monodepth2", packnet, "not a complete Monodepth2 zip, nor its directory"),
        ("monodepth2", tmp_path, "has no encoder.pth"),
        ("monodepth2", tmp_path / "empty.zip", "holds 0 encoder.pth"),
        ("monodepth2", create_zip(directory), "encoder.pth in .* is larger than"),
    ]:
        with pytest.raises(CrashTfError, match=message):
            read_checkpoint(network, path)


def test_each_missing_extra_or_misshapen_tensor_is_named(reference, tmp_path):
    encoder, decoder = (
        create_seeded_tensors(reference, f"monodepth2_{part}") for part in ("encoder", "depth")
    )
    del encoder["encoder.layer2.0.downsample.1.running_var"]
    encoder["encoder.layer1.2.conv1.weight"] = ONE
    decoder["decoder.13.conv.weight"] = torch.ones(128, 1, 3, 3)
    decoder["decoder.10.conv.bias"] = ONE * np.nan
    checkpoint = read_checkpoint("monodepth2", save_monodepth2(tmp_path / "m", encoder, decoder, legacy=True))
    with pytest.raises(CrashTfError, match=str(tmp_path)) as caught:
        load_network(checkpoint)
    assert sorted(str(caught.value).split("\n  ")[1:]) == [
        "decoder.10.conv.bias holds values that are not finite",
        "decoder.13.conv.weight has the shape (128, 1, 3, 3), not (1, 128, 3, 3)",
        "encoder.layer1.2.conv1.weight is extra",
        "encoder.layer2.0.downsample.1.running_var is missing",
    ]


def test_a_long_mismatch_list_is_truncated(tmp_path):
    with pytest.raises(CrashTfError, match=r"encoder\.conv1\.weight is missing(.|\n)*and 118 more$"):
        load_network(Checkpoint(tmp_path, "monodepth2", (64, 64), {}))
