"""Writes a Keras depth network as a depth model directory."""

import contextlib
import io
from pathlib import Path

import cv2
import keras
import numpy as np
import tensorflow as tf

from crash_tf.core.errors import CrashTfError
from crash_tf.core.litert import suppress_stderr
from crash_tf.streams.depth import LITERT_FILE, SAVED_MODEL_DIRECTORY, DepthInfo, DepthModel, write_depth_info
from crash_tf.video.frame import Size

TOLERANCE, FLOAT16_TOLERANCE = 1e-3, 2e-2
"""Maximum difference between the LiteRT file and the Keras model, relative to the largest output."""


def draw_road(size: Size) -> np.ndarray:
    """An empty straight road. A network's output for it defines the unit of its inverse depth."""
    height, width = size
    image = np.full((height, width, 3), (150, 185, 225), np.uint8)
    image[height * 2 // 5 :] = (85, 110, 65)
    for half_width, colour in [(0.72, (230, 230, 230)), (0.7, (105, 105, 110)), (0.008, (230, 230, 230))]:
        corners = np.array([(0.5, 0.4), (0.5 + half_width, 1), (0.5 - half_width, 1)]) * (width, height)
        cv2.fillConvexPoly(image, corners.astype(np.int32), colour)
    return image + np.random.default_rng(0).integers(0, 20, image.shape, np.uint8)


def export_depth_model(
    model: keras.Model, checkpoint_name: str, directory: Path, is_float16: bool = False
) -> None:
    """Fills `directory`, and checks that the LiteRT file matches the Keras model.

    `is_float16` stores the LiteRT file's weights in half the space. It still computes in float32.
    """
    size = model.input_shape[1:3]
    module = tf.Module()
    module.weights = [variable.value for variable in model.weights]

    def serve(rgb: tf.Tensor) -> tf.Tensor:
        return model(rgb, training=False)[0]

    def create_function(batch_size: int | None) -> tf.types.experimental.PolymorphicFunction:
        signature = [tf.TensorSpec((batch_size, *size, 3), name="rgb")]
        return tf.function(serve, input_signature=signature, autograph=False)

    road = draw_road(size)
    with suppress_stderr(), contextlib.redirect_stdout(io.StringIO()):
        module.serve = create_function(None)
        expected = module.serve(road[None].astype(np.float32) / 255).numpy()[0, :, :, 0]
        typical = float(expected.mean())
        if not 0 < typical < np.inf:
            raise CrashTfError(
                f"the weights of {checkpoint_name} are damaged: they give no depth for an image"
            )
        tf.saved_model.save(module, str(directory / SAVED_MODEL_DIRECTORY), module.serve)
        # With every shape fixed, LiteRT can delegate the entire network to its accelerated kernels.
        single = create_function(1).get_concrete_function()
        converter = tf.lite.TFLiteConverter.from_concrete_functions([single], module)
        if is_float16:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16]
        (directory / LITERT_FILE).write_bytes(converter.convert())
    write_depth_info(directory, DepthInfo(model.name, checkpoint_name, typical))

    difference = np.abs(DepthModel(directory).estimate_inverse_depth(road, size) - expected).max()
    if difference > (FLOAT16_TOLERANCE if is_float16 else TOLERANCE) * expected.max():
        raise CrashTfError(
            f"the LiteRT file of {checkpoint_name} differs from the Keras model by {difference:.2g}"
        )
