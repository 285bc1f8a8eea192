"""Real `torch.save` files in the official layouts, with the synthetic weights of the reference outputs."""

import json
import math
import sys
import types
import zipfile
import zlib
from unittest import mock

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the depth extra")

SIZE = (64, 96)


def create_seeded_tensor(key, shape):
    if key.endswith("num_batches_tracked"):
        return torch.tensor(0)
    u = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
    if len(shape) > 1:
        u *= math.sqrt(3 / math.prod(shape[1:]))
    else:
        u = 1 + 0.5 * u if key.endswith(("weight", "running_var")) else 0.1 * u
    return torch.from_numpy(u.astype(np.float32))


def create_seeded_tensors(reference, name):
    shapes = json.loads((reference / f"depth/port_checks/{name}_keys.json").read_text())
    return {key: create_seeded_tensor(key, shape) for key, shape in shapes.items()}


def save_torch_file(content, path, legacy):
    """Marks the tensors as a GPU's, as they are in the official files."""
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(content, path, _use_new_zipfile_serialization=not legacy)
    return path


def save_monodepth2(directory, encoder, decoder, legacy, size=SIZE):
    directory.mkdir()
    save_torch_file(
        encoder | {"height": size[0], "width": size[1], "use_stereo": True}, directory / "encoder.pth", legacy
    )
    save_torch_file(decoder, directory / "depth.pth", legacy)
    (directory / "pose.pth").write_text("never read")
    return directory


def create_zip(directory, inside=""):
    path = directory.with_name(f"{directory.name}.zip")
    with zipfile.ZipFile(path, "w") as archive:
        for file in directory.iterdir():
            archive.write(file, inside + file.name)
    return path


class CfgNode(dict):
    """Pickles as the node of yacs does: a dict's items, and attributes too."""

    __module__ = "yacs.config"

    def __init__(self, **items):
        super().__init__(items)
        vars(self).update({"__immutable__": False, "__deprecated_keys__": set(), "__renamed_keys__": {}})


def save_packnet(path, tensors, legacy, size=SIZE, version="1A"):
    content = {
        "config": CfgNode(
            model=CfgNode(depth_net=CfgNode(name="PackNet01", version=version)),
            datasets=CfgNode(augmentation=CfgNode(image_shape=size)),
        ),
        "epoch": 7,
        "state_dict": {f"model.depth_net.{key}": tensor for key, tensor in tensors.items()}
        | {"model.pose_net.conv1.0.weight": torch.ones(3)},
        "optimizer": {"state": {0: {"step": 1, "exp_avg": torch.ones(3)}}, "param_groups": [{"lr": 2e-4}]},
        "scheduler": {"step_size": 30},
    }
    yacs = {"yacs": types.ModuleType("yacs"), "yacs.config": types.SimpleNamespace(CfgNode=CfgNode)}
    with mock.patch.dict(sys.modules, yacs):
        return save_torch_file(content, path, legacy)
