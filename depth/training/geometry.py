"""Differentiable sampling and warping.

Image coordinates run from -1 to 1 between the outer edges of an image, and intrinsics (fx, fy, cx, cy) are
in that unit. Vectors are tuples of components: a GPU runs a float32 matrix product at reduced precision.
"""

from typing import Any

import numpy as np
from keras import ops

type Tensor = Any
type Vector = tuple[Tensor, Tensor, Tensor]

MIN_DEPTH_RATIO = 0.1
"""Lower bound of a point's depth in the source view over its depth in the target view."""


def get_pixel_centres(pixel_count: int) -> np.ndarray:
    return (2 * np.arange(pixel_count, dtype=np.float32) + 1) / pixel_count - 1


def get_pixel_grid(size: tuple[int, int]) -> np.ndarray:
    """The coordinates (x, y) of each pixel, of shape (height, width, 2)."""
    return np.stack(np.meshgrid(*map(get_pixel_centres, size[::-1])), axis=-1)


def unstack_parameters(parameters: Tensor, rank: int) -> list[Tensor]:
    """Splits (batch, n) into n tensors of shape (batch, 1, ...) and the given rank."""
    return [ops.reshape(column, (-1, *[1] * (rank - 1))) for column in ops.unstack(parameters, axis=1)]


def sample_bilinear(images: Tensor, coordinates: Tensor) -> Tensor:
    """Samples (batch, height, width, channels) at `coordinates` (batch, ..., 2), clamped to the edges."""
    (_, height, width, channel_count), (x, y) = images.shape, ops.unstack(coordinates, axis=-1)
    column = ops.clip(((x + 1) * width - 1) / 2, 0, width - 1)
    row = ops.clip(((y + 1) * height - 1) / 2, 0, height - 1)
    left = ops.stop_gradient(ops.minimum(ops.floor(column), width - 2))
    top = ops.stop_gradient(ops.minimum(ops.floor(row), height - 2))
    image_index = ops.reshape(
        ops.arange(ops.shape(images)[0], dtype="int32"), (-1, *[1] * (len(x.shape) - 1))
    )
    index = (image_index * height + ops.cast(top, "int32")) * width + ops.cast(left, "int32")
    pixels = ops.reshape(images, (-1, channel_count))
    top_left, top_right, bottom_left, bottom_right = (
        ops.cast(ops.take(pixels, index + offset, axis=0), "float32") for offset in (0, 1, width, width + 1)
    )
    column_weight, row_weight = (column - left)[..., None], (row - top)[..., None]
    upper = top_left + (top_right - top_left) * column_weight
    lower = bottom_left + (bottom_right - bottom_left) * column_weight
    return upper + (lower - upper) * row_weight


def crop_intrinsics(intrinsics: Tensor, crops: Tensor) -> Tensor:
    """The intrinsics of the output of `crop_image`."""
    focal_length = intrinsics[:, :2] / ops.abs(crops[:, :2])
    return ops.concatenate([focal_length, (intrinsics[:, 2:] - crops[:, 2:]) / crops[:, :2]], axis=1)


def _compute_cross_product(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def rotate_points(points: Vector, rotation: Vector) -> Vector:
    """Cayley's formula, by 2 atan(|rotation| / 2) radians. Unlike Rodrigues's, it is smooth at zero."""
    first = _compute_cross_product(rotation, points)
    second = _compute_cross_product(rotation, first)
    scale = 1 / (1 + sum(component * component for component in rotation) / 4)
    x, y, z = (point + scale * (a + b / 2) for point, a, b in zip(points, first, second, strict=True))
    return x, y, z


def project_pixels(inverse_depth: Tensor, poses: Tensor, intrinsics: Tensor) -> Tensor:
    """The source view's coordinates of each target pixel, given `inverse_depth` (batch, ..., height, width).

    A pose (rx, ry, rz, tx, ty, tz) maps a point p of the target view to R (p + t/2) + t/2, so negating a
    pose inverts it.
    """
    rank, (height, width) = len(inverse_depth.shape), inverse_depth.shape[-2:]
    fx, fy, cx, cy = unstack_parameters(intrinsics, rank)
    rx, ry, rz, *translation = unstack_parameters(poses, rank)
    # All points are divided by their depth, which leaves their projection unchanged.
    tx, ty, tz = (component * inverse_depth / 2 for component in translation)
    ray_x, ray_y = (-cx + get_pixel_centres(width)) / fx, (-cy + get_pixel_centres(height)[:, None]) / fy
    x, y, z = rotate_points((ray_x + tx, ray_y + ty, 1 + tz), (rx, ry, rz))
    depth_ratio = ops.maximum(z + tz, MIN_DEPTH_RATIO)
    return ops.stack([fx * (x + tx) / depth_ratio + cx, fy * (y + ty) / depth_ratio + cy], axis=-1)
