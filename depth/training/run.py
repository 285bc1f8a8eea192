"""One resumable training run, from decoded frames to a depth model directory."""

import json
import math
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import write_atomically, write_text
from crash_tf.core.litert import suppress_stderr
from crash_tf.models.backbones import load_backbone
from crash_tf.streams.depth import INFO_FILE, LITERT_FILE, SAVED_MODEL_DIRECTORY
from depth.export import export_depth_model
from depth.training.batches import FrameSequences
from depth.training.fit import compile_model, fit_model
from depth.training.frames import Camera
from depth.training.networks import build_depth_network
from depth.training.settings import Settings
from depth.training.view_synthesis import ViewSynthesis

CHECKPOINT_FILE = "checkpoint.weights.h5"
INTRINSICS_FILE = "intrinsics.json"
LOGS_DIRECTORY = "logs"
CHECKPOINT_INTERVAL_SECONDS = 30
COLLAPSE_THRESHOLD = 0.05
"""Of `unmasked_fraction` and `log_depth_deviation`."""


class EpochMonitor(keras.callbacks.Callback):
    """Prints each epoch's metrics and saves the checkpoint, unless the loss is not finite."""

    def __init__(self, checkpoint_path: Path, epoch_count: int) -> None:
        super().__init__()
        self._checkpoint_path, self._epoch_count = checkpoint_path, epoch_count
        self._save_time = -math.inf

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise CrashTfError(
                f"the loss is {logs['loss']} in epoch {epoch + 1}. Repeat the command to resume"
            )
        is_last = epoch + 1 == self._epoch_count
        if is_last or time.monotonic() - self._save_time > CHECKPOINT_INTERVAL_SECONDS:
            with write_atomically(self._checkpoint_path) as temporary_path:
                # Keras requires this double suffix.
                weights_path = temporary_path.with_suffix(".weights.h5")
                self.model.save_weights(weights_path)
                weights_path.replace(temporary_path)
            self._save_time = time.monotonic()
        metrics = ", ".join(f"{name} {value:.4g}" for name, value in logs.items())
        print(f"Epoch {epoch + 1} of {self._epoch_count}: {metrics}", flush=True)
        if is_last and min(logs["unmasked_fraction"], logs["log_depth_deviation"]) < COLLAPSE_THRESHOLD:
            print("crash-tf: training has collapsed to constant depth or to no motion", file=sys.stderr)


def load_encoder(backbone: str) -> keras.Model:
    """The backbone up to stride 16."""
    pyramid = load_backbone(backbone, pyramid=True)
    encoder = keras.Model(pyramid.input, pyramid.outputs[:3])
    if [features.shape[1] for features in encoder(keras.Input((64, 64, 3)))] != [16, 8, 4]:
        raise UsageError(f"--backbone={backbone} has no features at strides 4, 8 and 16: use a ResNet")
    return encoder


def run_training(
    directory: Path,
    settings: Settings,
    encoder: keras.Model,
    sequences: FrameSequences,
    cameras: Sequence[Camera],
    epoch_count: int,
) -> None:
    """Trains on every local GPU, or else on the CPU, starting from the checkpoint if there is one."""
    with suppress_stderr():
        strategy = tf.distribute.MirroredStrategy()
    if settings.batch_size % (replica_count := strategy.num_replicas_in_sync):
        raise UsageError(
            f"--batch_size={settings.batch_size} is not a multiple of the {replica_count} devices"
        )
    with strategy.scope():
        model = ViewSynthesis(encoder, settings.image_size, sequences.aspect_ratios)
        compile_model(model)
        model.optimizer.build(model.trainable_variables)
        if (checkpoint_path := directory / CHECKPOINT_FILE).exists():
            try:
                model.load_weights(checkpoint_path)
            except (OSError, ValueError) as error:
                raise CrashTfError(
                    f"{checkpoint_path} is damaged. Delete it to train from the start"
                ) from error
    initial_epoch = int(model.optimizer.iterations.numpy()) // settings.steps_per_epoch
    print(
        f"Training on {len(sequences.find_targets()):,} frames. Cameras: {len(cameras)}. "
        f"Devices: {replica_count}. Completed epochs: {initial_epoch}.",
        flush=True,
    )
    fit_model(
        model,
        sequences,
        settings.batch_size,
        range(initial_epoch, epoch_count),
        settings.steps_per_epoch,
        [keras.callbacks.TensorBoard(directory / LOGS_DIRECTORY), EpochMonitor(checkpoint_path, epoch_count)],
        get_progress=lambda epoch: epoch / epoch_count,
    )
    _write_intrinsics(directory / INTRINSICS_FILE, model, cameras)
    network = build_depth_network(encoder, settings.image_size)  # Without mirrored variables.
    network.set_weights(model.depth_network.get_weights())
    _write_depth_model(directory, network)


def _write_intrinsics(path: Path, model: ViewSynthesis, cameras: Sequence[Camera]) -> None:
    """In pixels of each camera's original frames, from the top left corner of the image."""
    intrinsics = model.intrinsics(np.arange(len(cameras))).numpy().tolist()
    records = [
        {
            "group": group,
            "width": width,
            "height": height,
            "focal_length": fx * width / 2,
            "principal_point": [(cx + 1) * width / 2, (cy + 1) * height / 2],
        }
        for (group, (height, width)), (fx, _, cx, cy) in zip(cameras, intrinsics, strict=True)
    ]
    write_text(path, json.dumps(records, indent=1))


def _write_depth_model(directory: Path, network: keras.Model) -> None:
    """`directory` is a depth model only while it has INFO_FILE, which is removed first and moved in last."""
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=directory) as temporary_directory:
        export_depth_model(network, directory.resolve().name, Path(temporary_directory), is_float16=True)
        (directory / INFO_FILE).unlink(missing_ok=True)
        shutil.rmtree(directory / SAVED_MODEL_DIRECTORY, ignore_errors=True)
        for name in (SAVED_MODEL_DIRECTORY, LITERT_FILE, INFO_FILE):
            Path(temporary_directory, name).replace(directory / name)
