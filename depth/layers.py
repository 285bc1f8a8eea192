"""What the two networks share. A layer with weights is named after its module in the official checkpoint."""

from keras import KerasTensor, layers

NORMALISATION_EPSILON = 1e-5
"""PyTorch's default. That of Keras is 1e-3."""


def apply_convolution(
    x: KerasTensor,
    channels: int,
    kernel: int,
    name: str,
    stride: int = 1,
    padding: str = "same",
    bias: bool = True,
) -> KerasTensor:
    # The weights always come from a checkpoint, and initialising 128 million at random takes seconds.
    return layers.Conv2D(
        channels, kernel, stride, padding, use_bias=bias, kernel_initializer="zeros", name=name
    )(x)
