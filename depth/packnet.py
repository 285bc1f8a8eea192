"""PackNet01, version 1A (Guizilini et al., 2020): it folds space into channels where others pool."""

import keras
from keras import KerasTensor, layers, ops

from crash_tf.video.frame import Size
from depth.layers import NORMALISATION_EPSILON, apply_convolution

GROUPS = 16
EXPANSION = 8
MAX_INVERSE_DEPTH = 2.0


class Expand(layers.Layer):
    """Eight 3x3x3 filters over channels, rows and columns. Filter f at channel c gives channel f * C + c.

    It runs as a 2D convolution of each channel stacked with its two neighbours, because LiteRT
    accelerates 2D convolutions only.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((3, 3, 3, 1, EXPANSION), "zeros", name="kernel")
        self.bias = self.add_weight((EXPANSION,), "zeros", name="bias")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:3], EXPANSION * input_shape[3])

    def call(self, x: KerasTensor) -> KerasTensor:
        _, height, width, channels = x.shape
        planes = ops.pad(ops.transpose(x, (0, 3, 1, 2)), [(0, 0), (1, 1), (0, 0), (0, 0)])
        neighbours = [ops.reshape(planes[:, i : i + channels], (-1, height, width, 1)) for i in range(3)]
        kernel = ops.transpose(ops.squeeze(self.kernel, 3), (1, 2, 0, 3))
        y = ops.conv(ops.concatenate(neighbours, -1), kernel, padding="same") + self.bias
        y = ops.transpose(ops.reshape(y, (-1, channels, height * width * EXPANSION)), (0, 2, 1))
        return ops.reshape(y, (-1, height, width, EXPANSION * channels))


class GroupNormalisation(layers.Layer):
    """Averages one axis at a time. Keras's own layer sums an entire group at once, which at 192x640 loses
    enough float32 precision to change the network's output by 1e-3.
    """

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def call(self, x: KerasTensor) -> KerasTensor:
        channels = x.shape[-1]

        def compute_group_mean(values: KerasTensor) -> KerasTensor:
            by_channel = ops.mean(ops.mean(values, 1), 1)
            by_group = ops.mean(ops.reshape(by_channel, (-1, GROUPS, channels // GROUPS)), 2, keepdims=True)
            return ops.reshape(ops.tile(by_group, (1, 1, channels // GROUPS)), (-1, 1, 1, channels))

        centred = x - compute_group_mean(x)
        scale = self.gamma * ops.rsqrt(compute_group_mean(ops.square(centred)) + NORMALISATION_EPSILON)
        return centred * scale + self.beta


def _fold_space(x: KerasTensor) -> KerasTensor:
    """Channel c at row i and column j of a 2x2 cell goes to 4c + 2i + j, unlike in `space_to_depth`."""
    _, height, width, channels = x.shape
    x = layers.Reshape((height // 2, 2, width // 2, 2, channels))(x)
    return layers.Reshape((height // 2, width // 2, 4 * channels))(layers.Permute((1, 3, 5, 2, 4))(x))


def _unfold_space(x: KerasTensor) -> KerasTensor:
    _, height, width, channels = x.shape
    x = layers.Reshape((height, width, channels // 4, 2, 2))(x)
    return layers.Reshape((2 * height, 2 * width, channels // 4))(layers.Permute((1, 4, 2, 5, 3))(x))


def _apply_norm_and_elu(x: KerasTensor, name: str) -> KerasTensor:
    return ops.elu(GroupNormalisation(name=f"{name}.normalize")(x))


def _apply_conv_block(x: KerasTensor, channels: int, kernel: int, name: str) -> KerasTensor:
    return _apply_norm_and_elu(apply_convolution(x, channels, kernel, f"{name}.conv_base"), name)


def _apply_residual_block(x: KerasTensor, channels: int, name: str) -> KerasTensor:
    y = _apply_conv_block(_apply_conv_block(x, channels, 3, f"{name}.conv1"), channels, 3, f"{name}.conv2")
    return _apply_norm_and_elu(y + apply_convolution(x, channels, 1, f"{name}.conv3"), name)


def _apply_packing(x: KerasTensor, kernel: int, name: str) -> KerasTensor:
    return _apply_conv_block(
        Expand(name=f"{name}.conv3d")(_fold_space(x)), x.shape[-1], kernel, f"{name}.conv"
    )


def _apply_unpacking(x: KerasTensor, channels: int, name: str) -> KerasTensor:
    return _unfold_space(
        Expand(name=f"{name}.conv3d")(_apply_conv_block(x, channels // 2, 3, f"{name}.conv"))
    )


def _build_encoder(rgb: KerasTensor) -> list[KerasTensor]:
    """Features at the image's size, and at 1/2 to 1/32 of it."""
    features = [_apply_conv_block(rgb, 64, 5, "pre_calc")]
    features.append(_apply_packing(_apply_conv_block(features[0], 64, 7, "conv1"), 5, "pack1"))
    for stage, (channels, blocks) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3)], start=2):
        x = features[-1]
        for block in range(blocks):
            x = _apply_residual_block(x, channels, f"conv{stage}.{block}")
        features.append(_apply_packing(x, 3, f"pack{stage}"))
    return features


def build_network(size: Size) -> keras.Model:
    """RGB in 0..1 to inverse depth at full size, then at 1/2, 1/4 and 1/8."""
    rgb = keras.Input((*size, 3), name="rgb")
    *skips, x = _build_encoder(rgb)
    outputs: list[KerasTensor] = []
    for level, channels in [(5, 512), (4, 256), (3, 128), (2, 64), (1, 64)]:
        parts = [_apply_unpacking(x, channels, f"unpack{level}"), skips.pop()]
        if outputs:
            parts.append(layers.UpSampling2D()(outputs[-1]))
        x = _apply_conv_block(layers.concatenate(parts), channels, 3, f"iconv{level}")
        if level < 5:
            outputs.append(
                MAX_INVERSE_DEPTH * ops.sigmoid(apply_convolution(x, 1, 3, f"disp{level}_layer.conv1"))
            )
    return keras.Model(rgb, outputs[::-1], name="packnet")
