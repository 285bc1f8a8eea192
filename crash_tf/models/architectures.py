"""The architecture registry, and building or loading a model of a registered architecture."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import keras

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.models import (
    cascade_proposer,  # noqa: F401  Registers a layer for load_model.
    encoders,
    motion,
)
from crash_tf.models.heads import build_averaging_head, build_lstm_head
from crash_tf.models.losses import compute_crash_and_depth_losses, compute_crash_loss
from crash_tf.models.options import CASCADE, ModelOptions, find_plugins
from crash_tf.models.windowed import Tensors, build_feature_extractor, get_head, windowed
from crash_tf.scoring.model_directory import INFO_FILE, KERAS_FILE, read_model_info
from crash_tf.streams.registry import StreamSpec

type Builder = Callable[[StreamSpec, ModelOptions], keras.Model]


@dataclass(frozen=True)
class Architecture:
    build: Builder
    streams: tuple[str, ...]
    """The model's input streams."""
    target_streams: tuple[str, ...] = ()
    """The streams that only its losses read."""
    losses: Callable[[Tensors, Tensors], Tensors] = compute_crash_loss
    adapt: Callable[[keras.Model, Iterable[Tensors]], None] | None = None
    """Sets a new model's input statistics from batches of training windows."""
    alarm_seconds: float | None = None
    """If set, positive windows are those that end within this time of an impact, whatever the label's end."""
    averages_frames: bool = False
    """It is trained on single frames, and its window is chosen afterwards."""
    caches_features: bool = False
    """It reads the frames only through the backbone's pooled features."""


def _create_lstm_builder(build_encoder: Callable[[StreamSpec, str], keras.Model]) -> Builder:
    def build(spec: StreamSpec, options: ModelOptions) -> keras.Model:
        encoder = build_encoder(spec, options.backbone)
        return windowed(encoder, build_lstm_head(options.window, encoder.output["features"].shape[-1]))

    return build


def _build_frames_model(spec: StreamSpec, options: ModelOptions) -> keras.Model:
    encoder = encoders.build_rgb_encoder(spec, options.backbone)
    return windowed(encoder, build_averaging_head(encoder.output["features"].shape[-1]))


ARCHITECTURES = {
    "lstm": Architecture(_create_lstm_builder(encoders.build_rgb_encoder), ("rgb",), caches_features=True),
    "frames": Architecture(_build_frames_model, ("rgb",), averages_frames=True, caches_features=True),
    "four_channel": Architecture(_create_lstm_builder(encoders.build_four_channel_encoder), ("rgb", "depth")),
    "two_stream": Architecture(
        _create_lstm_builder(encoders.build_two_stream_encoder), ("rgb", "depth"), caches_features=True
    ),
    "auxiliary_depth": Architecture(
        _create_lstm_builder(encoders.build_unet_encoder),
        ("rgb",),
        ("depth",),
        compute_crash_and_depth_losses,
    ),
    "motion": Architecture(
        motion.build_motion_model,
        ("motion",),
        losses=motion.compute_motion_losses,
        adapt=motion.adapt_normalization,
        alarm_seconds=motion.ALARM_SECONDS,
    ),
}


def get_architecture(name: str) -> Architecture:
    """Looks `name` up in ARCHITECTURES, then among the entry points of the installed packages."""
    if name not in ARCHITECTURES:
        if not (plugin := find_plugins().get(name)):
            raise UsageError(
                f"unknown architecture {name!r}: install the package that provides it, or use one of "
                + ", ".join([*ARCHITECTURES, CASCADE, *find_plugins()])
            )
        try:
            architecture = plugin.load()
        except Exception as error:  # Importing third-party code can raise any type.
            raise CrashTfError(f"cannot import architecture {name} from {plugin.value}: {error!r}") from error
        if not isinstance(architecture, Architecture):
            raise CrashTfError(f"the entry point {name} = {plugin.value} is not an Architecture instance")
        ARCHITECTURES[name] = architecture
    return ARCHITECTURES[name]


def build_model(spec: StreamSpec, options: ModelOptions) -> keras.Model:
    """Builds a windowed model for `spec.image_size`. Its backbone, if any, has ImageNet weights."""
    architecture = get_architecture(options.architecture)
    return architecture.build(replace(spec, streams=architecture.streams), options)


def load_model(directory: Path) -> keras.Model:
    """Runs no code from `directory`: its architecture name only selects among the installed packages."""
    path = directory / KERAS_FILE
    if not path.is_file():
        raise CrashTfError(f"{directory} has no {KERAS_FILE}")
    name = read_model_info(directory).architecture if (directory / INFO_FILE).is_file() else None
    if name in find_plugins():
        get_architecture(name)  # Registers the plugin's layers.
    try:
        # Keras cannot parse an absolute path as a URL.
        model = keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
        # These raise for a Keras model of another structure.
        model.get_layer("combiner") if name == CASCADE else (build_feature_extractor(model), get_head(model))
    except Exception as error:  # Zip, JSON, HDF5 and each layer raise their own types.
        if name not in (None, CASCADE, *ARCHITECTURES):
            raise CrashTfError(f"{path} needs the package that provides the architecture {name!r}") from error
        reason = str(error).strip().rpartition("Exception encountered: ")[2][:300]
        raise CrashTfError(f"{path} is damaged or is not a crash-tf model: {reason}") from error
    return model
