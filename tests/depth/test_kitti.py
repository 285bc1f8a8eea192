import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depth.kitti import find_kitti_samples
from depth.lidar import ImagePoints, Sample
from depth.study import evaluate_baseline, read_ground_truth
from tests.tiny_depth import make_depth_model

# A 200x100 image with f = 100. Camera 2 is 0.5 m to the left of camera 0, which is 1 m behind the LiDAR.
PROJECTION, IDENTITY = "100 0 100 50 0 100 50 0 0 0 1 0", "1 0 0 0 1 0 0 0 1"
SWEEP = [(9, 0, -2, 0), (19, 4.5, 0, 0), (9, 0, 2, 0), (9, 10, -2, 0), (-9, 0, 0, 0)]
"""Two points inside Garg's crop, one above it, one to its left and one behind the camera."""


def write_kitti(root, layout):
    if layout == "object":
        image, sweep = root / "training/image_2/000007.png", root / "training/velodyne/000007.bin"
        extrinsics = "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 1"
        texts = {"training/calib/000007.txt": f"P2: {PROJECTION}\nR0_rect: {IDENTITY}\n{extrinsics}\n"}
    else:
        drive = root / "2011_09_26/2011_09_26_drive_0001_sync"
        image, sweep = drive / "image_02/data/0007.png", drive / "velodyne_points/data/0007.bin"
        texts = {
            "2011_09_26/calib_cam_to_cam.txt": f"t: 13:57\nP_rect_02: {PROJECTION}\nR_rect_00: {IDENTITY}",
            "2011_09_26/calib_velo_to_cam.txt": "R: 0 -1 0 0 0 -1 1 0 0\r\nT: 0 0 1\r\n",
        }
    for path in (image, sweep, *(root / name for name in texts)):
        path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100)).save(image)
    np.float32(SWEEP).tofile(sweep)
    for name, text in texts.items():
        (root / name).write_text(text)


@pytest.mark.parametrize("layout", ["object", "raw"])
def test_points_are_projected_into_camera_2_and_cropped(tmp_path, layout):
    write_kitti(tmp_path, layout)
    (sample,), unread = read_ground_truth(find_kitti_samples(tmp_path), 80)
    points = sample.points
    assert np.transpose([points.columns, points.rows, points.depths]).tolist() == [
        [80, 50, 20],
        [105, 70, 10],
    ]
    assert not unread


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("velodyne/000007.bin", None, "000007.bin: No such file"),
        ("calib/000007.txt", None, "000007.txt: No such file"),
        ("calib/000007.txt", "P0: 1", "has no entry 'P2'"),
        ("calib/000007.txt", "P2: 1 2", "000007.txt is damaged"),
    ],
)
def test_an_unreadable_sample_is_named_with_its_cause(tmp_path, name, content, cause):
    write_kitti(tmp_path, "object")
    (path := tmp_path / "training" / name).unlink()
    if content:
        path.write_text(content)
    samples, unread = read_ground_truth(find_kitti_samples(tmp_path), 80)
    assert not samples and cause in unread["training/image_2/000007.png"]


def test_the_baseline_of_a_sample_comes_from_the_other_samples():
    first, second = (
        Sample(Path(), 3, ImagePoints(np.zeros(3, int), np.arange(3), np.array(depths)))
        for depths in ([20.0, 10, 5], [40.0, 10, 5])
    )
    assert evaluate_baseline([first, second], 80)["abs_rel"] == pytest.approx((1 / 3 + 0.5 / 3) / 2)
    assert evaluate_baseline([first], 80)["abs_rel"] == 0


def test_the_baseline_on_real_frames(run_depth_command, reference, tmp_path):
    arguments = "--dataset", reference / "depth/kitti", "--output_dir", tmp_path, "--format=json"
    result = run_depth_command("evaluate", "--depth_model", make_depth_model(tmp_path / "model"), *arguments)
    study = json.loads(result.stdout)
    assert (result.returncode, study["samples"]) == (0, 3)
    assert study["baseline"]["abs_rel"] == pytest.approx(0.28, abs=0.005)
    assert "inside Garg's crop" in (tmp_path / "table_1.md").read_text()
