import json

import numpy as np
import pytest
from PIL import Image

from crash_tf.core.errors import CrashTfError, UsageError
from depth.nuscenes import Scenes
from depth.study import read_ground_truth
from tests.lidar_scenes import LAYOUTS, WALLS, get_wall_depth, write_scenes


def test_the_real_nuscenes_sample(reference):
    scenes = Scenes(reference / "depth/nuscenes_one")
    (token,) = scenes.ends
    matrix = [
        [0.999970, 0.003407, 0.006921, 0.016873],
        [0.006853, 0.019590, -0.999785, -0.329024],
        [-0.003542, 0.999802, 0.019566, -0.429222],
    ]
    np.testing.assert_allclose(scenes.compute_lidar_to_camera(token)[:3], matrix, atol=1e-6)
    points = scenes.read_sample(token).points
    assert (len(points.depths), np.sum(points.depths < 80)) == (3053, 3046)
    assert np.percentile(points.depths, [0, 50, 100]) == pytest.approx([4.526, 10.358, 98.117], abs=1e-3)
    assert (points.columns[0], points.rows[0], points.depths[0]) == pytest.approx(
        (1.330, 272.384, 20.194), abs=1e-3
    )


def test_the_real_lyft_tables(reference, tmp_path):
    for table in (reference / "depth/lyft_tables/v1.01-train").iterdir():
        (tmp_path / table.name).write_bytes(table.read_bytes())
    # The tables are reduced to one sample, from the middle of its scene.
    token = json.loads((tmp_path / "sample.json").read_text())[0]["token"]
    edit_table(tmp_path / "scene.json", lambda scenes: scenes[0].update(last_sample_token=token))
    matrix = [
        [-0.011584, 0.999924, -0.004131, -0.020496],
        [-0.004102, -0.004179, -0.999983, -0.159599],
        [-0.999924, -0.011567, 0.004150, 0.349523],
    ]
    np.testing.assert_allclose(Scenes(tmp_path).compute_lidar_to_camera(token)[:3], matrix, atol=1e-6)


def edit_table(table, change):
    records = json.loads(table.read_text())
    change(records)
    table.write_text(json.dumps(records))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("levels_up", [0, 1, 2])
def test_each_layout_gives_the_first_and_last_sample_of_each_scene(tmp_path, layout, levels_up):
    tables = write_scenes(tmp_path / "dataset", layout)
    samples, unread = read_ground_truth(Scenes([tables, *tables.parents][levels_up]).get_readers(), 80)
    assert ([sample.image.stem for sample in samples], unread) == (["00", "02", "10", "12"], {})
    points = samples[-1].points
    assert (points.rows.tolist(), points.columns.tolist()) == ([20] * 3 + [60] * 3 + [100] * 3, [*WALLS] * 3)
    np.testing.assert_allclose(
        points.depths, [get_wall_depth(level) for level in WALLS.values()] * 3, rtol=1e-6
    )


@pytest.mark.parametrize(("layout", "min_depth"), [("lyft", 0.5), ("nuscenes", 1.5)])
def test_evaluated_depth_range(tmp_path, layout, min_depth):
    tables = write_scenes(tmp_path, layout, extra_depths=[-5, 0.5, 1.5, 79, 81])
    depths = read_ground_truth(Scenes(tables).get_readers(), 80)[0][0].points.depths
    assert (depths.min(), depths.max()) == pytest.approx((min_depth, 79))


def test_a_directory_with_several_parts_is_a_usage_error(tmp_path):
    parts = [write_scenes(tmp_path, layout) for layout in ("kaggle", "lyft")]
    with pytest.raises(UsageError, match=r"test_data, .*v1\.01-train"):
        Scenes(tmp_path)
    assert [Scenes(part).read_sample("00").image.parent.name for part in parts] == ["test_images", "images"]


def test_each_unreadable_sample_is_named_and_skipped(tmp_path):
    tables = write_scenes(tmp_path, "lyft", scenes=5)
    (tmp_path / "images/00.png").unlink()
    (tmp_path / "images/02.png").write_bytes((tmp_path / "images/02.png").read_bytes()[:100])
    (tmp_path / "lidar/10.bin").unlink()
    (tmp_path / "lidar/12.bin").write_bytes(b"")
    Image.new("RGB", (96, 64)).save(tmp_path / "images/20.png")
    changes = {"22": {"is_key_frame": False}, "30": {"ego_pose_token": "lost"}, "32": {"filename": None}}
    edit_table(
        tables / "sample_data.json", lambda all: [r.update(changes.get(r["sample_token"], {})) for r in all]
    )
    with (tmp_path / "lidar/40.bin").open("ab") as sweep:
        sweep.write(bytes(12))

    samples, unread = read_ground_truth(Scenes(tables).get_readers(), 80)
    assert [sample.image.stem for sample in samples] == ["40", "42"]
    causes = [
        "00.png: No such file",
        "02.png: image file is truncated",
        "10.bin: No such file",
        "no LiDAR point nearer than 80 m",
        "20.png is 96x64, and is calibrated for 192x128",
        "no CAM_FRONT key frame for the sample 22",
        "ego_pose.json has no record lost",
        "are damaged",
    ]
    assert list(unread) == [f"scene-{s} ({end} sample)" for s in range(4) for end in ("first", "last")]
    for cause, message in zip(causes, unread.values(), strict=True):
        assert cause in message


@pytest.mark.parametrize(
    ("table", "content", "message"),
    [
        ("scene", None, "has no image_2, image_02 or scene.json"),
        ("ego_pose", None, "has no ego_pose.json"),
        ("sample_data", '[{"token": "a', "sample_data.json is damaged"),
        ("sensor", "[3]", "sensor.json is damaged"),
        ("sensor", '[{"token": "a"}]', "sensor.json has a record without the field 'channel'"),
    ],
)
def test_a_missing_or_damaged_table_is_named(tmp_path, table, content, message):
    path = write_scenes(tmp_path, "nuscenes") / f"{table}.json"
    path.unlink()
    if content:
        path.write_text(content)
    with pytest.raises(CrashTfError, match=message):
        Scenes(tmp_path)
