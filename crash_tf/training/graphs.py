"""Keras models as TensorFlow graphs, for inference."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from crash_tf.models.windowed import Tensor

FRAMES_PER_CALL = 32


def _convolve_groups(layer: keras.layers.Conv2D, inputs: Tensor, kernel: Tensor) -> Tensor:
    options = layer.strides, layer.padding, layer.data_format, layer.dilation_rate
    if kernel.shape[2] == 1:
        return ops.depthwise_conv(
            inputs, ops.reshape(kernel, (*kernel.shape[:2], layer.groups, -1)), *options
        )
    groups = zip(ops.split(inputs, layer.groups, -1), ops.split(kernel, layer.groups, -1), strict=True)
    return ops.concatenate([ops.conv(*group, *options) for group in groups], -1)


@contextmanager
def avoid_xla(model: keras.Model) -> Iterator[None]:
    """Traces the grouped convolutions of `model` as plain operations.

    Keras compiles them with XLA, again for each batch size, and TensorFlow Serving does not enable XLA.
    """
    with ExitStack() as stack:
        for layer in model._flatten_layers():
            if isinstance(layer, keras.layers.Conv2D) and layer.groups > 1:
                layer.convolution_op = partial(_convolve_groups, layer)
                stack.callback(delattr, layer, "convolution_op")
        yield


def compile_model(model: keras.Model) -> Callable:
    """Traces `model` into one graph for all batch sizes."""
    signature = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape), model.input)

    @tf.function(input_signature=[signature], autograph=False)
    def graph(inputs: Tensor) -> Tensor:
        with avoid_xla(model):
            return model(inputs, training=False)

    return lambda inputs: graph(keras.tree.map_structure(lambda x: np.asarray(x, np.float32), inputs))
