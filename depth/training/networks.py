"""The depth network: an ImageNet encoder and a decoder with skip connections."""

import keras
import numpy as np
from keras import layers, ops

from depth.training.geometry import Tensor, get_pixel_centres

PIXEL_MEAN, PIXEL_DEVIATION = 0.45, 0.225
MIN_INVERSE_DEPTH, MAX_INVERSE_DEPTH = 0.01, 10.0
GROUND_PLANE_LOGITS = ([-1.0, 0.0, 1.0], [-3.2, -3.2, -1.2])
"""The untrained network's logit by image row. Starting from a flat road rules out inverted depth."""
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


def _apply_convolution(x: Tensor, channel_count: int, stride: int = 1) -> Tensor:
    return layers.Conv2D(channel_count, 3, stride, padding="same", activation="elu")(x)


def _predict_inverse_depth(features: Tensor, size: tuple[int, int]) -> Tensor:
    logits = layers.Conv2D(1, 3, padding="same", kernel_initializer="zeros", dtype="float32")(features)
    prior = np.interp(get_pixel_centres(features.shape[1]), *GROUND_PLANE_LOGITS).astype(np.float32)
    fraction = ops.sigmoid(logits + prior[:, None, None])
    return ops.image.resize(MIN_INVERSE_DEPTH + (MAX_INVERSE_DEPTH - MIN_INVERSE_DEPTH) * fraction, size)


def build_depth_network(encoder: keras.Model, size: tuple[int, int]) -> keras.Model:
    """Maps RGB in 0..1 to three inverse depth maps of `size`, predicted at strides 2, 4 and 8.

    `encoder` maps an image to features at strides 4, 8 and 16. Its copy is frozen up to stride 4.
    The network uses only the luma, so greyscale footage trains it for colour cameras too.
    """
    depth_encoder = keras.models.clone_model(encoder)
    depth_encoder.set_weights(encoder.get_weights())
    keras.Model(depth_encoder.input, depth_encoder.outputs[0]).trainable = False
    rgb = keras.Input((*size, 3), name="rgb")
    luma = (ops.sum(rgb * LUMA_WEIGHTS, axis=-1, keepdims=True) - PIXEL_MEAN) / PIXEL_DEVIATION
    stride_4, stride_8, stride_16 = depth_encoder(ops.concatenate([luma] * 3, axis=-1))
    x = _apply_convolution(stride_16, 128)
    context = layers.Dense(128)(layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = layers.add([x, context])
    outputs = []
    for skip, upsampled_count, channel_count in [
        (stride_8, 96, 64),
        (stride_4, 48, 32),
        (_apply_convolution(luma, 8, stride=2), 16, 16),
    ]:
        x = layers.UpSampling2D()(_apply_convolution(x, upsampled_count))
        x = _apply_convolution(layers.concatenate([x, skip]), channel_count)
        outputs.append(_predict_inverse_depth(x, size))
    return keras.Model(rgb, outputs[::-1], name="self_supervised")
