"""The model that is trained: it reconstructs a frame from its two neighbours, and returns the error."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from depth.training.geometry import (
    Tensor,
    crop_intrinsics,
    get_pixel_grid,
    project_pixels,
    sample_bilinear,
    unstack_parameters,
)
from depth.training.losses import (
    compute_flow_loss,
    compute_photometric_error,
    compute_reprojection_loss,
    compute_road_loss,
    compute_smoothness_loss,
)
from depth.training.networks import build_depth_network
from depth.training.pose import PoseNetwork

SMOOTHNESS_WEIGHT = 4e-3
FLOW_WEIGHT = 0.06
ROAD_WEIGHT = 1.0
VALID_FLOW_ERROR_RATIO = 0.6
"""Optical flow is valid where its photometric error is below this multiple of the unwarped source's."""
SCALE_WEIGHT = 1e-3
"""Of the penalty that keeps a batch's mean inverse depth near 1, away from the bounds of the output."""
INITIAL_FOCAL_LENGTH = 1.4
"""In half image widths: a horizontal field of view of 71 degrees."""
INTRINSICS_GAIN = 10.0
"""Multiplies the effective learning rate of the intrinsics."""
OUTPUT_NAMES = ("loss", "unmasked_fraction", "log_depth_deviation", "forward_motion")
"""The columns of the model's output. The last three fall to zero if training collapses."""


class CameraIntrinsics(keras.Layer):
    """A learned focal length and principal point for each camera, with square pixels."""

    def __init__(self, aspect_ratios: Sequence[float]) -> None:
        super().__init__(dtype="float32")
        self._aspect_ratios = np.array(aspect_ratios, np.float32)
        self.table = self.add_weight(shape=(len(aspect_ratios), 3), initializer="zeros", name="table")

    def call(self, camera_indices: Tensor) -> Tensor:
        camera_indices = ops.cast(camera_indices, "int32")  # Under a strategy, Keras builds with floats.
        # Bounded, because a camera that never turns leaves its intrinsics undetermined.
        log_zoom, cx, cy = ops.unstack(
            ops.take(ops.tanh(INTRINSICS_GAIN * self.table), camera_indices, 0), axis=1
        )
        fx = INITIAL_FOCAL_LENGTH * ops.exp(log_zoom)
        return ops.stack([fx, fx * ops.take(self._aspect_ratios, camera_indices, 0), cx / 4, cy / 4], axis=1)


def _jitter_luma(images: Tensor, jitter: Tensor) -> Tensor:
    contrast, gamma, brightness = unstack_parameters(jitter, 4)
    return ops.clip((0.45 + contrast * (images - 0.45)) * brightness, 1e-3, 1) ** gamma


class ViewSynthesis(keras.Model):
    """Maps a batch of `generate_batches` to a row of OUTPUT_NAMES for each sample."""

    def __init__(self, encoder: keras.Model, size: tuple[int, int], aspect_ratios: Sequence[float]) -> None:
        super().__init__(dtype="float32")
        self.size = size
        self.depth_network = build_depth_network(encoder, size)
        self.pose_network = PoseNetwork()
        self.intrinsics = CameraIntrinsics(aspect_ratios)
        self.built = True

    def call(self, batch: dict[str, Tensor], training: bool = False) -> Tensor:
        frames = ops.cast(batch["frames"], "float32")[..., None] / 255
        targets, sources = frames[:, 1], ops.reshape(frames[:, ::2], (-1, *self.size, 1))
        flows = ops.reshape(batch["flows"], (-1, 1, *self.size, 2))

        def group_sources(x: Tensor) -> Tensor:
            return ops.reshape(x, (-1, 2, *x.shape[1:]))

        def compute_errors(warped: Tensor) -> Tensor:
            return compute_photometric_error(group_sources(warped), targets[:, None, None])

        rgb = ops.concatenate([_jitter_luma(targets, batch["jitter"])] * 3, axis=-1)
        scales = self.depth_network(rgb, training=training)
        inverse_depth = ops.stack([scale[..., 0] for scale in scales], axis=1)
        # Dividing by the mean (Wang et al., 2018) stops the smoothness loss from shrinking the output to 0.
        mean_inverse_depth = ops.mean(inverse_depth, axis=(1, 2, 3), keepdims=True)
        inverse_depth /= mean_inverse_depth

        matched = flows + get_pixel_grid(self.size)
        identity_errors, flow_errors = map(
            compute_errors, (sources[:, None], sample_bilinear(sources, matched))
        )
        is_valid = flow_errors < VALID_FLOW_ERROR_RATIO * identity_errors
        cues = ops.stack([flow_errors, identity_errors, ops.cast(is_valid, "float32")], axis=-1)
        cues = ops.pad(ops.reshape(cues, (-1, *cues.shape[3:])), [(0, 0), (1, 1), (1, 1), (0, 0)])
        cues = ops.concatenate([ops.repeat(targets, 2, axis=0), cues], axis=-1)
        intrinsics = ops.repeat(crop_intrinsics(self.intrinsics(batch["camera"]), batch["crop"]), 2, axis=0)
        repeated_depth = ops.reshape(ops.stack([inverse_depth] * 2, axis=1), (-1, len(scales), *self.size))
        poses = self.pose_network(flows[:, 0], repeated_depth[:, 0], intrinsics, cues)
        projected = project_pixels(repeated_depth, poses, intrinsics)

        errors = compute_errors(sample_bilinear(sources, projected))
        loss, unmasked_fraction = compute_reprojection_loss(errors, identity_errors)
        is_hint = ops.logical_and(is_valid, flow_errors < errors)
        loss += FLOW_WEIGHT * compute_flow_loss(
            group_sources(projected), group_sources(matched), is_hint, targets
        )
        loss += ROAD_WEIGHT * compute_road_loss(inverse_depth)
        loss += SMOOTHNESS_WEIGHT * compute_smoothness_loss(inverse_depth, targets)
        loss += SCALE_WEIGHT * ops.mean(ops.log(mean_inverse_depth)) ** 2
        deviation = ops.std(ops.log(inverse_depth[:, 0]), axis=(1, 2))
        diagnostics = [unmasked_fraction, deviation, -group_sources(poses)[:, 1, 5]]
        return ops.stack([loss, *map(ops.stop_gradient, diagnostics)], axis=1)
