"""Exports a Keras model as a SavedModel and a LiteRT file, and verifies both against it."""

import contextlib
import io
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically, write_directory_atomically
from crash_tf.core.litert import open_interpreter, suppress_stderr
from crash_tf.models.windowed import (
    Tensor,
    Tensors,
    build_feature_extractor,
    build_streaming_model,
    get_head,
    get_window_indices,
)
from crash_tf.scoring.model_directory import LITERT_FILE, SAVED_MODEL_DIRECTORY
from crash_tf.streams.registry import STREAMS
from crash_tf.training.graphs import avoid_xla

TOLERANCE = 1e-3
"""Relative to the largest value, if that is above 1. It allows for other summation orders."""

type StepFunction = Callable[..., Mapping[str, Any]]


def export_model(model: keras.Model, window: int, directory: Path) -> None:
    """Writes both exports into `directory`, unless the outputs of either differ from those of `model`."""
    streaming_model = build_streaming_model(model, window)
    shapes = {name: x.shape for name, x in streaming_model.input.items()}
    frames, expected = compute_reference_outputs(model, window)
    with (
        write_atomically(directory / LITERT_FILE) as litert_path,
        write_directory_atomically(directory / SAVED_MODEL_DIRECTORY) as saved_path,
    ):
        write_saved_model(streaming_model, partial(streaming_model, training=False), shapes, saved_path)
        litert_path.write_bytes(convert_to_litert(saved_path))
        loaded = tf.saved_model.load(str(saved_path))  # A signature does not keep its variables alive.
        for kind, run_step in (
            ("SavedModel", loaded.signatures["serving_default"]),
            ("LiteRT file", open_interpreter(litert_path, 0).get_signature_runner()),
        ):
            require_close_outputs(kind, run_steps(run_step, frames, shapes["state"]), expected)


def write_saved_model(
    model: keras.Model, function: Callable, shapes: Mapping[str, Any], directory: Path
) -> None:
    """Saves `function`, which takes a dict of tensors with `shapes` and uses the weights of `model`."""
    signature = {name: tf.TensorSpec(shape, tf.float32, name) for name, shape in shapes.items()}
    module = tf.Module()  # Keras's ExportArchive stores every weight twice.
    module.weights = [variable.value for variable in model.variables]
    module.serve = tf.function(lambda inputs: function(inputs), [signature], autograph=False)
    with suppress_stderr(), avoid_xla(model):
        tf.saved_model.save(module, str(directory), {"serving_default": module.serve})


def convert_to_litert(saved_model: Path, float16: bool = False) -> bytes:
    """With `float16`, the weights are stored in 16 bits. Computation stays in float32."""
    with suppress_stderr(), contextlib.redirect_stdout(io.StringIO()):
        converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
        if float16:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16]
        return converter.convert()


def run_steps(
    run_step: StepFunction, frames: dict[str, np.ndarray], state_shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """Returns an export's scores and ages for a video's frames, and its final state."""
    state, results = np.zeros(state_shape, np.float32), []
    for frame in zip(*frames.values(), strict=True):
        results.append(
            run_step(state=state, **{name: x[None] for name, x in zip(frames, frame, strict=True)})
        )
        state = results[-1]["state"]
    series = {name: np.concatenate([result[name] for result in results]) for name in ("score", "age")}
    return {**series, "state": np.asarray(state)}


def compute_reference_outputs(model: keras.Model, window: int) -> tuple[Tensors, Tensors]:
    """Returns a clip of random frames, and the Keras model's scores, ages and final state for it."""
    tf.config.experimental.enable_tensor_float_32_execution(False)  # It rounds GPU products to 10 bits.
    extractor, step_count, rng = build_feature_extractor(model), window + 2, np.random.default_rng(0)
    frames = {
        name: rng.random((step_count, *x.shape[1:]), np.float32) * STREAMS[name].max_value
        for name, x in extractor.input.items()
    }
    features = np.concatenate([extractor({n: x[[i]] for n, x in frames.items()}) for i in range(step_count)])
    outputs = get_head(model)(features[get_window_indices(step_count, window)])
    # Random frames may saturate the score, so the features in the state are compared too.
    return frames, {"age": 0.0, **outputs, "state": np.append(1, features[-window:])}


def require_close_outputs(
    kind: str, outputs: Mapping[str, Tensor], expected: Tensors, tolerance: float = TOLERANCE
) -> None:
    for name, values in outputs.items():
        error = np.abs(np.asarray(values) - np.asarray(expected[name])).max() / max(
            1, np.abs(expected[name]).max()
        )
        if not error <= tolerance:
            raise CrashTfError(f"not exported: the {kind}'s {name} differs from Keras's by {error:.2g}")
