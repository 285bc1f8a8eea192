"""ImageNet backbones, by name or from a directory."""

import contextlib
import io
import logging
from pathlib import Path

import keras
import numpy as np

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.models.options import BACKBONES
from crash_tf.models.windowed import Tensor, get_encoder

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])


def normalize_rgb(rgb: Tensor) -> Tensor:
    """Standardises values in 0..255 with ImageNet's statistics."""
    scale, offset = 1 / (255 * IMAGENET_STD), -IMAGENET_MEAN / IMAGENET_STD
    return keras.layers.Rescaling(scale.tolist(), offset.tolist())(rgb)


def load_backbone(name: str, pyramid: bool = False) -> keras.Model:
    """The model outputs the last feature map or, with `pyramid`, one for each scale, finest first."""
    preset = BACKBONES.get(name) or (name if name.startswith("hf://") else _resolve_directory(name))
    import keras_hub  # A slow import, which the motion model does not need.

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # MobileNet's converter prints every layer.
            loaded = keras_hub.models.Backbone.from_preset(preset)
    except Exception as error:  # The hub, HTTP, safetensors and HDF5 raise their own types.
        raise CrashTfError(
            f"cannot load the backbone's ImageNet weights from {preset}: {error}\n"
            "Without a connection, give --backbone a directory with its config.json and model.safetensors."
        ) from error
    input_shape, output_shape = (getattr(tensor, "shape", ()) for tensor in (loaded.input, loaded.output))
    if input_shape != (None, None, None, 3) or len(output_shape) != 4:
        raise UsageError(
            f"--backbone={name} is a {type(loaded).__name__}, which is not supported: a backbone must map "
            f"RGB images of any size to one feature map, as {', '.join(BACKBONES)} do"
        )
    if not pyramid:
        return keras.Model(loaded.input, loaded.output, name="backbone")
    if not getattr(loaded, "pyramid_outputs", None):
        raise UsageError(f"--backbone={name} has no feature pyramid for skip connections: use a ResNet")
    finer_maps = list(loaded.pyramid_outputs.values())[:-1]
    return keras.Model(loaded.input, [*finer_maps, loaded.output], name="backbone")


def _resolve_directory(name: str) -> str:
    if not (path := Path(name).expanduser()).is_dir():
        raise UsageError(
            f"--backbone={name} is not a directory, an hf:// URL or one of {', '.join(BACKBONES)}"
        )
    return str(path.resolve())


def add_fourth_channel(backbone: keras.Model) -> keras.Model:
    """Returns a copy with one more input channel, whose weights are zero, so the outputs are unchanged."""
    widened = keras.models.clone_model(backbone, input_tensors=keras.Input((None, None, 4)))
    kernel, *other_weights = backbone.get_weights()
    widened.set_weights([np.pad(kernel, [(0, 0), (0, 0), (0, 1), (0, 0)]), *other_weights])
    return widened


def freeze_backbone(backbone: keras.Model, mode: str) -> None:
    """Freezes "none" of the layers, the "first" half, or "all". Frozen batch norm keeps its statistics."""
    layers = [layer for layer in backbone.layers if layer.weights]
    frozen_count = {"none": 0, "first": len(layers) // 2, "all": len(layers)}[mode]
    for index, layer in enumerate(layers):
        layer.trainable = index >= frozen_count
    if backbone.input.shape[-1] == 4:
        layers[0].trainable = True  # Its weights for the depth channel start at zero.


def set_precision(backbone: keras.Model, policy: str) -> None:
    """The weights are float32 under every policy, so `policy` can change at any time."""
    for layer in backbone._flatten_layers():
        layer.dtype_policy = policy


def get_backbone(model: keras.Model) -> keras.Model | None:
    return next((layer for layer in get_encoder(model).layers if layer.name == "backbone"), None)
