"""Exports a model for TensorFlow Serving: a numbered SavedModel that scores batches of whole clips."""

from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from crash_tf.core.files import check_new_file, write_directory_atomically
from crash_tf.models.windowed import Tensor, Tensors, build_feature_extractor, get_head
from crash_tf.training.export import compute_reference_outputs, require_close_outputs, write_saved_model


def apply_to_steps(function: Callable, inputs: Tensor | Tensors) -> Tensor | Tensors:
    """Calls `function` once, with the leading (batch, steps) axes of `inputs` merged."""
    shape = tf.shape(keras.tree.flatten(inputs)[0])
    outputs = function(keras.tree.map_structure(lambda x: tf.reshape(x, (-1, *x.shape[2:])), inputs))
    return keras.tree.map_structure(lambda x: tf.reshape(x, [shape[0], shape[1], *x.shape[1:]]), outputs)


def gather_windows(features: Tensor, window: int) -> Tensor:
    """Maps (batch, steps, ...) to (batch, steps, window, ...). Step 0 pads the first windows."""
    indices = tf.range(tf.shape(features)[1])[:, None] + tf.range(1 - window, 1)
    return tf.gather(features, tf.maximum(indices, 0), axis=1)


def write_batched_saved_model(model: keras.Model, window: int, directory: Path) -> None:
    extractor = build_feature_extractor(model)

    def score_clips(inputs: Tensors) -> Tensors:
        outputs = apply_to_steps(get_head(model), gather_windows(apply_to_steps(extractor, inputs), window))
        return {"score": outputs["score"], "age": outputs.get("age", tf.zeros_like(outputs["score"]))}

    frames, expected = compute_reference_outputs(model, window)
    write_saved_model(
        model, score_clips, {name: (None, None, *x.shape[1:]) for name, x in frames.items()}, directory
    )
    loaded = tf.saved_model.load(str(directory))
    outputs = loaded.signatures["serving_default"](**{name: x[None] for name, x in frames.items()})
    require_close_outputs("SavedModel", outputs, expected)


def write_next_version(directory: Path, write: Callable[[Path], None]) -> Path:
    """Lets `write` fill the next numbered subdirectory, and returns its path. Other versions are kept."""
    versions = [int(path.name) for path in directory.glob("*") if path.name.isdecimal()]
    path = directory / str(max(versions, default=0) + 1)
    with write_directory_atomically(path) as staging:
        write(staging)
        check_new_file(path)
    return path
