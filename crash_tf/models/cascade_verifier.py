"""The cascade's second stage: a frozen ImageNet network on each frame, and a head on its feature maps."""

import math

import keras
from keras import layers, ops

from crash_tf.models.backbones import normalize_rgb
from crash_tf.models.cascade_proposer import merge_members
from crash_tf.models.windowed import Tensor
from crash_tf.video.frame import Size

FEATURE_STRIDES = (16, 32)
FEATURE_CHANNELS = 48
SPATIAL_SPAN = 3
"""The frames that the spatial block compares."""
DILATIONS = (1, 2)
VERIFIER_WINDOW = SPATIAL_SPAN + 2 * sum(DILATIONS)
"""In frames. It is short so that 5 s clips have negatives with a full window."""
VERIFIER_STEP_INTERVAL = 2
MIXED_CHANNELS, SPATIAL_CHANNELS, HIDDEN_SIZE = 32, 48, 64
DROPOUT = 0.2
VERIFIER_MEMBER_COUNT = 2
"""Each member overfits to different scenes, so their mean gives fewer false alarms than a wider network."""
SCENE_SIZE = 3 * FEATURE_CHANNELS
"""The last columns of the head's embedding. They identify the camera for fine-tuning, and affect no logit."""


def build_verifier_encoder(backbone: keras.Model, image_size: Size) -> keras.Model:
    """Maps a frame to (cells, FEATURE_CHANNELS): the cells of each of the backbone's maps, whitened."""
    rgb = keras.Input((*image_size, 3), name="rgb")
    cells = [
        layers.Reshape((-1, FEATURE_CHANNELS))(
            layers.Dense(FEATURE_CHANNELS, name=f"whitening{stride}")(maps)
        )
        for stride, maps in zip(FEATURE_STRIDES, backbone(normalize_rgb(rgb)), strict=True)
    ]
    return keras.Model(rgb, ops.concatenate(cells, axis=1), name="verifier_encoder")


def _pool_changes(features: Tensor, grid: Size) -> list[Tensor]:
    """Convolves each map with its last two changes. Returns the maximum and the mean over the grid."""
    changes = features[:, 1:] - features[:, :-1]
    maps = ops.concatenate([features[:, 2:], changes[:, 1:], changes[:, :-1]], axis=-1)
    frame_count = maps.shape[1]
    maps = layers.Conv2D(MIXED_CHANNELS, 1, activation="relu")(ops.reshape(maps, (-1, *grid, maps.shape[-1])))
    maps = layers.Conv2D(SPATIAL_CHANNELS, 3, padding="same", activation="relu")(maps)
    return [
        ops.reshape(pooling(grid)(maps), (-1, frame_count, SPATIAL_CHANNELS))
        for pooling in (layers.MaxPooling2D, layers.AveragePooling2D)
    ]


def _compute_grids(image_size: Size) -> list[Size]:
    return [(math.ceil(image_size[0] / s), math.ceil(image_size[1] / s)) for s in FEATURE_STRIDES]


def build_verifier_member(
    image_size: Size, name: str, length: int = VERIFIER_WINDOW, padded: bool = False
) -> keras.Model:
    """Maps features (batch, length, cells, channels) to embeddings (batch, steps, 1, size).

    With `padded`, the first SPATIAL_SPAN frames stand in for the earlier ones, as at the start of a video.
    The weights depend on neither `length` nor `padded`.
    """
    grids = _compute_grids(image_size)
    features = keras.Input((length, sum(map(math.prod, grids)), FEATURE_CHANNELS), name="features")
    pooled, start = [], 0
    for grid in grids:
        pooled += _pool_changes(features[:, :, start : start + math.prod(grid)], grid)
        start += math.prod(grid)
    values = ops.concatenate(pooled, axis=-1)
    if padded:
        values = ops.concatenate([values[:, :1]] * (VERIFIER_WINDOW - SPATIAL_SPAN) + [values], axis=1)
    values = layers.Dense(HIDDEN_SIZE)(layers.Dropout(DROPOUT)(values))
    for dilation in DILATIONS:
        convolution = layers.Conv1D(HIDDEN_SIZE, 3, dilation_rate=dilation, activation="relu")
        values = values[:, 2 * dilation :] + convolution(layers.Dropout(DROPOUT)(values))
    hidden = ops.relu(values)
    outputs = layers.Dense(2, kernel_initializer="zeros")(layers.Dropout(DROPOUT)(hidden))
    embeddings = ops.expand_dims(ops.concatenate([outputs, hidden], axis=-1), 2)
    return keras.Model(features, embeddings, name=name)


def build_verifier_head(image_size: Size) -> keras.Model:
    """Maps a window of features to the members' merged embedding, followed by a description of the scene."""
    members = [build_verifier_member(image_size, f"member{index}") for index in range(VERIFIER_MEMBER_COUNT)]
    features = keras.Input(members[0].input.shape[1:], name="features")
    embedding = merge_members(ops.concatenate([member(features)[:, 0] for member in members], axis=1))
    # Captions and the bonnet are in the top and bottom rows of the finer map.
    (height, width), _ = _compute_grids(image_size)
    cells, end = ops.mean(features, axis=1), height * width
    regions = cells[:, :width], cells[:, max(end - 2 * width, 0) : end], cells[:, end:]
    scene = [ops.mean(region, axis=1) for region in regions]
    return keras.Model(features, ops.concatenate([embedding, *scene], axis=1), name="verifier_head")
