"""The pose network: it weights each cell's optical flow, and a least-squares layer solves for the pose.

A network that regresses the pose needs many thousand steps before the depth gets a useful gradient.
"""

import keras
import numpy as np
from keras import layers, ops

from depth.training.geometry import Tensor, get_pixel_grid, unstack_parameters
from depth.training.losses import pool_images

CELL_SIZE = 4
REWEIGHTING_RESIDUALS = (0.02, 0.008, 0.004)
"""In radians: the residual that halves a cell's weight, in each round of reweighted least squares."""
DAMPING = np.diag([1e-7, 1e-7, 1e-7, 1e-3, 1e-3, 1e-7]).astype(np.float32)
"""Sideways and vertical translation resemble rotation, and a vehicle has little of either."""


def solve_pose(flow: Tensor, inverse_depth: Tensor, intrinsics: Tensor, weights: Tensor) -> Tensor:
    """The pose (batch, 6) of `project_pixels` that best explains `flow` (batch, height, width, 2)."""
    fx, fy, cx, cy = unstack_parameters(intrinsics, 3)
    grid, (dx, dy) = get_pixel_grid(flow.shape[1:3]), (flow[..., 0] / fx, flow[..., 1] / fy)
    # With the ray halfway along the flow, the equations are linear and exact to second order.
    x, y = (-cx + grid[..., 0]) / fx + dx / 2, (-cy + grid[..., 1]) / fy + dy / 2
    end_x, end_y, zero = x + dx / 2, y + dy / 2, ops.zeros_like(x)
    rows = [
        [-end_x * y, 1 + end_x * x, -y, inverse_depth, zero, -end_x * inverse_depth],
        [-1 - end_y * y, end_y * x, x, zero, inverse_depth, -end_y * inverse_depth],
    ]
    jacobian = ops.stack([ops.stack(row, axis=-1) for row in rows], axis=-2)
    displacement = ops.stack([dx, dy], axis=-1)
    equations = ops.concatenate([jacobian, displacement[..., None]], axis=-1)

    def solve(cell_weights: Tensor) -> Tensor:
        cell_weights /= ops.sum(cell_weights, axis=(1, 2), keepdims=True)
        normal = ops.einsum("bhwci,bhwcj->bij", jacobian * cell_weights[..., None, None], equations)
        return ops.solve(normal[..., :6] + DAMPING, normal[..., 6:])[..., 0]

    pose = solve(weights)
    for scale in REWEIGHTING_RESIDUALS:
        residual = ops.sum(jacobian * pose[:, None, None, None], axis=-1) - displacement
        pose = solve(weights / ops.stop_gradient(1 + ops.sum(residual**2, axis=-1) / scale**2))
    return pose


class PoseNetwork(keras.Layer):
    """Only the weights of the cells get a gradient through the solution."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        hidden = [layers.Conv2D(16, 3, padding="same", dilation_rate=d, activation="elu") for d in (1, 2)]
        output = layers.Conv2D(1, 1, activation="softplus", kernel_initializer="zeros", dtype="float32")
        self.weighting = keras.Sequential([keras.Input((None, None, 4)), *hidden, output])
        self.built = True

    def call(self, flow: Tensor, inverse_depth: Tensor, intrinsics: Tensor, cues: Tensor) -> Tensor:
        """The channels of `cues`: luma, the flow's error, the identity's error, the flow's validity."""
        flow, inverse_depth, cues = (
            pool_images(ops.stop_gradient(x), CELL_SIZE, CELL_SIZE)
            for x in (flow, inverse_depth[..., None], cues)
        )
        weights = self.weighting(cues)[..., 0] * cues[..., 3] ** 2 + 1e-4
        return solve_pose(flow, inverse_depth[..., 0], ops.stop_gradient(intrinsics), weights)
