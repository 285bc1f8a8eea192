import numpy as np

from depth.lidar import ImagePoints, create_pose_matrix, project_points, read_sweep


def test_a_quaternion_starts_with_w_and_rotates_before_the_translation():
    quarter_turn_left = [np.sqrt(0.5), 0, 0, np.sqrt(0.5)]
    np.testing.assert_allclose(
        create_pose_matrix(quarter_turn_left, [10, 20, 30]) @ [1, 0, 0, 1], [10, 21, 30, 1]
    )


def test_points_behind_too_near_or_at_the_border_are_excluded():
    intrinsic = np.array([[100, 0, 50], [0, 100, 40], [0, 0, 1]])
    points = np.array([(1, -2, 10), (1, -2, -10), (0, 0, 0), (0, 0, 0.9), (4.95, 0, 10), (0, 3.95, 10)])
    visible = project_points(points, np.eye(4), intrinsic, (80, 100), min_depth=1)
    assert np.transpose([visible.columns, visible.rows, visible.depths]).tolist() == [[60, 20, 10]]


def test_the_nearest_point_of_a_pixel_occludes_the_others():
    kept = ImagePoints(
        np.array([4.6, 5.4, 5, 7]), np.array([7, 7.2, 6.9, 5]), np.array([9, 3, 6, 8])
    ).round_to_pixels()
    assert sorted(zip(kept.columns, kept.rows, kept.depths, strict=True)) == [(5, 7, 3), (7, 5, 8)]


def test_an_incomplete_last_point_and_points_without_a_return_are_dropped(tmp_path):
    np.array([1, 2, 3, 100, 1, np.nan, 0, 0, 100, 1, 4, 5, 6], "<f4").tofile(tmp_path / "sweep.bin")
    assert read_sweep(tmp_path / "sweep.bin", 5).tolist() == [[1, 2, 3]]
