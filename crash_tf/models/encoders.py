"""The paper's per-frame encoders."""

import keras
from keras import layers

from crash_tf.models.backbones import add_fourth_channel, load_backbone, normalize_rgb
from crash_tf.models.windowed import Tensor, Tensors, create_frame_inputs
from crash_tf.streams.registry import StreamSpec

POOLED_BACKBONE = "pooled_backbone"


def _build_encoder(inputs: Tensors, features: Tensor, **extra_outputs: Tensor) -> keras.Model:
    return keras.Model(inputs, {"features": features, **extra_outputs}, name="encoder")


def _pool_features(feature_map: Tensor, name: str = POOLED_BACKBONE) -> Tensor:
    return layers.GlobalAveragePooling2D(name=name)(feature_map)


def _normalize_depth(depth: Tensor) -> Tensor:
    """Maps 0..1 to about the range of normalised RGB."""
    return layers.Rescaling(4.0, -2.0)(depth)


def _apply_conv_block(x: Tensor, filters: int, strides: int = 1) -> Tensor:
    x = layers.Conv2D(filters, 3, strides, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


def _resize_features(x: Tensor, size: tuple[int, int]) -> Tensor:
    # Resizing defaults to training=True, which Keras would propagate to the later dropout and batch norm.
    return layers.Resizing(*size)(x, training=False)


def build_rgb_encoder(spec: StreamSpec, backbone: str) -> keras.Model:
    inputs = create_frame_inputs(spec)
    return _build_encoder(inputs, _pool_features(load_backbone(backbone)(normalize_rgb(inputs["rgb"]))))


def build_four_channel_encoder(spec: StreamSpec, backbone: str) -> keras.Model:
    inputs = create_frame_inputs(spec)
    rgbd = layers.Concatenate()([normalize_rgb(inputs["rgb"]), _normalize_depth(inputs["depth"])])
    return _build_encoder(inputs, _pool_features(add_fourth_channel(load_backbone(backbone))(rgbd)))


def build_two_stream_encoder(spec: StreamSpec, backbone: str) -> keras.Model:
    """Figure 3: the backbone on RGB, in parallel with a small convolutional network on depth."""
    inputs = create_frame_inputs(spec)
    rgb = load_backbone(backbone)(normalize_rgb(inputs["rgb"]))
    depth = _normalize_depth(inputs["depth"])
    for filters in (16, 32, 64, 128, 256):
        depth = _apply_conv_block(depth, filters, strides=2)
    features = layers.Concatenate()([_pool_features(rgb), _pool_features(depth, "pooled_depth")])
    return _build_encoder(inputs, features)


def build_unet_encoder(spec: StreamSpec, backbone: str) -> keras.Model:
    """The backbone, and a decoder with skip connections that predicts the frame's depth."""
    inputs = create_frame_inputs(spec)
    *skips, coarsest = load_backbone(backbone, pyramid=True)(normalize_rgb(inputs["rgb"]))
    x = coarsest
    for level, skip in reversed(list(enumerate(skips))):
        filters = 32 * 2**level
        x = _resize_features(_apply_conv_block(x, filters), skip.shape[1:3])
        x = _apply_conv_block(layers.Concatenate()([x, skip]), filters)
    depth = _resize_features(layers.Conv2D(1, 3, padding="same", activation="sigmoid")(x), spec.image_size)
    return _build_encoder(inputs, _pool_features(coarsest), depth=depth)
