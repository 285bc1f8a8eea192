"""The warp and the losses, on a ray-traced corridor whose depth and camera motion are known."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.transform import Rotation

from depth.training.batches import crop_image, estimate_flows
from depth.training.geometry import crop_intrinsics, get_pixel_grid, project_pixels, sample_bilinear
from depth.training.losses import (
    compute_flow_loss,
    compute_photometric_error,
    compute_reprojection_loss,
    compute_road_loss,
    compute_smoothness_loss,
)
from depth.training.pose import solve_pose
from tests.corridor import INTRINSICS, SIZE, render_corridor

pytestmark = pytest.mark.tensorflow

POSE = np.float32([0.01, -0.04, 0.02, 0.1, -0.03, -0.5])
TARGET, INVERSE_DEPTH = render_corridor()


def render_source(pose):
    rotation, half_translation = Rotation.from_rotvec(pose[:3]), pose[3:] / 2
    position = -rotation.inv().apply(half_translation) - half_translation
    return render_corridor(position, rotation.inv())[0]


SOURCES = np.stack([render_source(-POSE), render_source(POSE)])


def warp_images(sources, *geometry):
    return sample_bilinear(sources, project_pixels(*geometry))


def compute_loss(inverse_depth=INVERSE_DEPTH, pose=POSE, intrinsics=INTRINSICS, sources=SOURCES):
    inverse_depths = tf.stack([inverse_depth[None]] * 2)
    warped = warp_images(sources, inverse_depths, tf.stack([-pose, pose]), tf.stack([intrinsics] * 2))
    errors = (
        compute_photometric_error(x[None], TARGET[None, None, None]) for x in (warped, sources[:, None])
    )
    loss, unmasked_fraction = compute_reprojection_loss(*errors)
    return loss[0], unmasked_fraction[0]


@pytest.mark.parametrize(("index", "sign"), [(0, -1), (1, 1)])
def test_true_depth_and_pose_reconstruct_the_target(index, sign):
    warped = warp_images(SOURCES[index][None], INVERSE_DEPTH[None], sign * POSE[None], INTRINSICS[None])[0]
    visible = np.s_[12:-12, 32:-32]
    assert np.abs(warped - TARGET)[visible].mean() < 0.05 * np.abs(SOURCES[index] - TARGET)[visible].mean()


def test_loss_is_lowest_at_the_true_depth_pose_and_intrinsics():
    loss, unmasked_fraction = compute_loss()
    assert unmasked_fraction > 0.95
    for error in [
        {"inverse_depth": INVERSE_DEPTH * 1.3},
        {"inverse_depth": np.full(SIZE, INVERSE_DEPTH.mean())},
        *({"pose": POSE + np.float32(offset)} for offset in np.diag([0.01] * 3 + [0.1] * 3)),
        {"intrinsics": INTRINSICS * np.float32([1.3, 1.3, 1, 1])},
    ]:
        assert compute_loss(**error)[0] > 1.5 * loss, error
    rescaled_loss, _ = compute_loss(INVERSE_DEPTH / 2, POSE * np.float32([1, 1, 1, 2, 2, 2]))
    np.testing.assert_allclose(rescaled_loss, loss, rtol=1e-4)


def test_gradient_descent_recovers_depth_scale_and_focal_length():
    log_factors = tf.Variable([0.25, -0.2])

    @tf.function
    def step(learning_rate):
        with tf.GradientTape() as tape:
            depth_factor, zoom = tf.unstack(tf.exp(log_factors))
            intrinsics = INTRINSICS * tf.stack([zoom, zoom, 1, 1])
            loss, _ = compute_loss(INVERSE_DEPTH * depth_factor, intrinsics=intrinsics)
        log_factors.assign_sub(learning_rate * tf.sign(tape.gradient(loss, log_factors)))

    for learning_rate in np.linspace(0.03, 0.002, 30, dtype=np.float32):
        step(tf.constant(learning_rate))
    np.testing.assert_allclose(log_factors, 0, atol=0.02)


def test_minimum_over_sources_ignores_an_occluder_in_one_source():
    occluded = SOURCES.copy()
    occluded[1, 20:44, 60:130] = 0
    assert compute_loss(sources=occluded)[0] < 2 * compute_loss()[0]
    occluded[0, 20:44, 60:130] = 0
    assert compute_loss(sources=occluded)[0] > 5 * compute_loss()[0]


def test_static_frames_are_masked_and_give_no_gradient():
    inverse_depth = tf.Variable(INVERSE_DEPTH)
    with tf.GradientTape() as tape:
        loss, unmasked_fraction = compute_loss(inverse_depth, sources=np.stack([TARGET] * 2))
    np.testing.assert_allclose([loss, unmasked_fraction], 0, atol=1e-3)
    assert np.count_nonzero(tape.gradient(loss, inverse_depth)) < 0.001 * INVERSE_DEPTH.size


def test_photometric_error_of_uniform_images_matches_the_formula():
    dark, bright = (np.full((1, 4, 4, 3), level, np.float32) for level in (0.2, 0.6))
    ssim = (2 * 0.2 * 0.6 + 1e-4) / (0.2**2 + 0.6**2 + 1e-4)
    expected = np.full((1, 2, 2), 0.85 * (1 - ssim) / 2 + 0.15 * 0.4)
    np.testing.assert_allclose(compute_photometric_error(dark, bright), expected, atol=1e-4)


def test_smoothness_discounts_a_depth_edge_at_an_image_edge():
    step = np.tile(np.float32([0, 0, 0, 1, 1]), (1, 5, 1))
    image = np.repeat(step[..., None], 3, axis=-1)
    np.testing.assert_allclose(compute_smoothness_loss(step[None], 0 * image), 1 / 4, rtol=1e-5)
    np.testing.assert_allclose(compute_smoothness_loss(step[None], image), np.exp(-1) / 4, rtol=1e-5)


def test_cropped_intrinsics_describe_the_cropped_image():
    crop = np.float32([[0.8, 0.6, 0.1, -0.2]])
    expected, _ = render_corridor(intrinsics=crop_intrinsics(INTRINSICS[None], crop).numpy()[0])
    assert np.abs(crop_image(TARGET, crop[0], SIZE) - expected).mean() < 0.003

    mirror = np.float32([[-1, 1, 0, 0]])
    np.testing.assert_allclose(crop_image(TARGET, mirror[0], SIZE), TARGET[:, ::-1], atol=1e-4)
    np.testing.assert_allclose(crop_intrinsics(INTRINSICS[None], mirror)[0], INTRINSICS * [1, 1, -1, 1])


def solve_corridor_pose(flow):
    """As in training, the solver gets inverse depth with a mean of 1."""
    mean, weights = INVERSE_DEPTH.mean(), np.ones((1, *SIZE), np.float32)
    pose = solve_pose(flow[None], INVERSE_DEPTH[None] / mean, INTRINSICS[None], weights)[0].numpy()
    return pose / np.repeat([1, mean], 3)


def test_the_pose_is_recovered_from_flow_despite_a_moving_vehicle():
    flow = project_pixels(INVERSE_DEPTH[None], POSE[None], INTRINSICS[None])[0].numpy() - get_pixel_grid(SIZE)
    flow[20:40, 60:100] = 0.1, 0
    errors = np.abs(solve_corridor_pose(flow) - POSE)
    assert errors[:3].max() < 0.003 and errors[3:].max() < 0.04


def test_estimated_flow_gives_opposite_poses_for_the_two_sources():
    triplet = np.uint8(255 * np.stack([SOURCES[0], TARGET, SOURCES[1]])[..., 1])
    for flow, expected in zip(estimate_flows(triplet[None])[0], (-POSE, POSE), strict=True):
        errors = np.abs(solve_corridor_pose(flow) - expected)
        assert errors[:3].max() < 0.01 and errors[3:].max() < 0.1


@pytest.mark.parametrize(("offset", "pixels"), [((0.2, 0), 1), ((0, 0.5), 0)], ids=["across", "along"])
def test_flow_loss_counts_the_distance_across_an_edge_on_hints_only(offset, pixels):
    matched = np.zeros((1, 1, 1, 4, 10, 2), np.float32)
    vertical_edges = np.tile(np.arange(10, dtype=np.float32)[:, None], (1, 4, 1, 1))
    loss = compute_flow_loss(matched + np.float32(offset), matched, np.arange(8) < 2, vertical_edges)
    np.testing.assert_allclose(loss, np.log1p((pixels / 0.2) ** 2) / 2 / 4, atol=1e-4)


def test_road_loss_penalises_a_hole_in_the_lower_half_only():
    columns = np.exp(np.float32([[0, -5, 0, 1, 2, 3], [0, 0, 0, 1, -3, 3]]))
    np.testing.assert_allclose(compute_road_loss(columns[:, None, :, None]), [0, 4 / 2], atol=1e-5)
