"""Builds a checkpoint's network in Keras, and assigns its tensors."""

import keras
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.formatting import truncate_list
from depth import monodepth2, packnet
from depth.checkpoints import Checkpoint

BUILDERS = {"monodepth2": monodepth2.build_network, "packnet": packnet.build_network}
TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
MAX_LISTED_ERRORS = 10


def _get_torch_axes(rank: int) -> list[int]:
    """A kernel is (*space, in, out) in Keras and (out, in, *space) in PyTorch."""
    return [rank - 1, rank - 2, *range(rank - 2)] if rank > 1 else [0]


def _list_mismatches(variables: dict[str, keras.Variable], tensors: dict[str, np.ndarray]) -> list[str]:
    mismatches = [f"{name} is extra" for name in tensors if name not in variables]
    for name, variable in variables.items():
        shape = tuple(variable.shape[axis] for axis in _get_torch_axes(variable.ndim))
        if name not in tensors:
            mismatches.append(f"{name} is missing")
        elif tensors[name].shape != shape:
            mismatches.append(f"{name} has the shape {tensors[name].shape}, not {shape}")
        elif not np.isfinite(tensors[name]).all():
            mismatches.append(f"{name} holds values that are not finite")
    return mismatches


def load_network(checkpoint: Checkpoint) -> keras.Model:
    model = BUILDERS[checkpoint.network](checkpoint.size)
    variables = {
        f"{layer.name}.{TORCH_NAMES[variable.name]}": variable
        for layer in model.layers
        for variable in layer.weights
    }
    if mismatches := _list_mismatches(variables, checkpoint.tensors):
        heading = f"the tensors of {checkpoint.path} do not fit {checkpoint.network}:"
        raise CrashTfError("\n  ".join([heading, *truncate_list(mismatches, MAX_LISTED_ERRORS)]))
    for name, variable in variables.items():
        variable.assign(checkpoint.tensors[name].transpose(np.argsort(_get_torch_axes(variable.ndim))))
    return model
