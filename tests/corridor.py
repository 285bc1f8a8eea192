"""A ray-traced corridor with textured walls, whose depth is known exactly."""

import numpy as np
from scipy.spatial.transform import Rotation

SIZE = (64, 192)
INTRINSICS = np.float32([1.2, 3.6, 0.05, -0.1])
"""fx, fy, cx and cy, in image coordinates from -1 to 1."""
LOWER_CORNER, UPPER_CORNER = np.array([-4, -3, -20]), np.array([3, 1.5, 14])
_RANDOM = np.random.default_rng(0)
_WAVE_VECTORS, _PHASES = _RANDOM.normal(0, 1.5, (3, 24)), _RANDOM.uniform(0, 6, 24)


def render_corridor(position=(0, 0, 0), rotation=None, intrinsics=INTRINSICS):
    """RGB in 0..1, and inverse depth. `rotation` maps camera coordinates to those of the corridor."""
    fx, fy, cx, cy = intrinsics
    x, y = np.meshgrid(*((2 * np.arange(count) + 1) / count - 1 for count in SIZE[::-1]))
    rays = np.stack([(x - cx) / fx, (y - cy) / fy, np.ones(SIZE)], axis=-1)
    rays = rays @ (Rotation.identity() if rotation is None else rotation).as_matrix().T
    depth = np.abs((np.where(rays > 0, UPPER_CORNER, LOWER_CORNER) - position) / rays).min(axis=-1)
    waves = np.sin((position + rays * depth[..., None]) @ _WAVE_VECTORS + _PHASES)
    return np.float32(0.5 + 0.5 * waves.reshape(*SIZE, 3, -1).mean(axis=-1)), np.float32(1 / depth)
