"""Monodepth2's depth network (Godard et al., arXiv:1806.01260): ResNet-18 under a U-Net decoder."""

import keras
from keras import KerasTensor, layers, ops

from crash_tf.video.frame import Size
from depth.layers import NORMALISATION_EPSILON, apply_convolution

PIXEL_MEAN, PIXEL_DEVIATION = 0.45, 0.225
MIN_INVERSE_DEPTH, MAX_INVERSE_DEPTH = 0.01, 10.0


def _apply_normalised_convolution(
    x: KerasTensor, channels: int, kernel: int, stride: int, name: str, norm_name: str
) -> KerasTensor:
    # At stride 2, Keras's "same" pads one side more than the other.
    x = layers.ZeroPadding2D(kernel // 2)(x)
    x = apply_convolution(x, channels, kernel, name, stride, padding="valid", bias=False)
    return layers.BatchNormalization(epsilon=NORMALISATION_EPSILON, name=norm_name)(x)


def _apply_residual_block(x: KerasTensor, channels: int, stride: int, name: str) -> KerasTensor:
    y = ops.relu(_apply_normalised_convolution(x, channels, 3, stride, f"{name}.conv1", f"{name}.bn1"))
    y = _apply_normalised_convolution(y, channels, 3, 1, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:
        x = _apply_normalised_convolution(
            x, channels, 1, stride, f"{name}.downsample.0", f"{name}.downsample.1"
        )
    return ops.relu(x + y)


def _build_encoder(rgb: KerasTensor) -> list[KerasTensor]:
    """Features at 1/2 to 1/32 of the image's size."""
    x = (rgb - PIXEL_MEAN) / PIXEL_DEVIATION
    features = [ops.relu(_apply_normalised_convolution(x, 64, 7, 2, "encoder.conv1", "encoder.bn1"))]
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(features[0]))
    for stage, (channels, stride) in enumerate([(64, 1), (128, 2), (256, 2), (512, 2)], start=1):
        x = _apply_residual_block(x, channels, stride, f"encoder.layer{stage}.0")
        x = _apply_residual_block(x, channels, 1, f"encoder.layer{stage}.1")
        features.append(x)
    return features


def _apply_reflected_convolution(x: KerasTensor, channels: int, name: str) -> KerasTensor:
    x = ops.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="reflect")
    return apply_convolution(x, channels, 3, name, padding="valid")


def build_network(size: Size) -> keras.Model:
    """RGB in 0..1 to inverse depth at full size, then at 1/2, 1/4 and 1/8."""
    rgb = keras.Input((*size, 3), name="rgb")
    *skips, x = _build_encoder(rgb)
    outputs = []
    for step, level in enumerate([4, 3, 2, 1, 0]):
        channels = 16 * 2**level
        x = ops.elu(_apply_reflected_convolution(x, channels, f"decoder.{2 * step}.conv.conv"))
        x = layers.UpSampling2D()(x)
        if skips:
            x = layers.concatenate([x, skips.pop()])
        x = ops.elu(_apply_reflected_convolution(x, channels, f"decoder.{2 * step + 1}.conv.conv"))
        if level < 4:
            fraction = ops.sigmoid(_apply_reflected_convolution(x, 1, f"decoder.{10 + level}.conv"))
            outputs.append(MIN_INVERSE_DEPTH + (MAX_INVERSE_DEPTH - MIN_INVERSE_DEPTH) * fraction)
    return keras.Model(rgb, outputs[::-1], name="monodepth2")
