import os

import numpy as np
import pytest
from PIL import Image

from crash_tf.api.depth import estimate_depth
from crash_tf.core.errors import CrashTfError
from crash_tf.demo.scene import generate_street_frames
from crash_tf.streams.depth import BUNDLED_DEPTH_DIRECTORY
from crash_tf.video.reader import open_video
from tests.tiny_depth import FLOOR, TYPICAL, make_depth_model
from tests.videos import write_video

GREY = np.repeat(np.uint8([[51, 204]]), 45, axis=1).repeat(50, axis=0)
"""The tiny model sees the dark left half as farther."""
EXPECTED_DEPTHS = [TYPICAL / (FLOOR + 0.2), TYPICAL / (FLOOR + 0.8)]


@pytest.fixture
def model(tmp_path):
    return make_depth_model(tmp_path / "model")


@pytest.mark.parametrize("encoding", ["8-bit", "16-bit", "EXIF rotation"])
def test_an_image_gives_depth_at_its_displayed_size(model, tmp_path, encoding):
    exif, pixels = Image.Exif(), GREY.astype(np.uint16) * 257 if encoding == "16-bit" else GREY
    if encoding == "EXIF rotation":
        exif[0x0112], pixels = 6, np.rot90(GREY)
    Image.fromarray(pixels).save(tmp_path / "road.v2.PNG", exif=exif)
    result = estimate_depth(tmp_path / "road.v2.PNG", tmp_path, model)
    assert (result.array.name, result.preview.name) == ("road.v2.npy", "road.v2_depth.png")
    depth, preview = np.load(result.array), np.asarray(Image.open(result.preview))
    assert (depth.shape, depth.dtype, preview.shape) == ((50, 90), np.float32, (50, 90, 3))
    assert depth[25, [10, 80]] == pytest.approx(EXPECTED_DEPTHS, rel=1e-3)
    assert preview[25, 10].sum() < preview[25, 80].sum()


def test_an_existing_file_is_not_replaced(model, tmp_path):
    Image.fromarray(GREY).save(tmp_path / "road.png")
    (tmp_path / "road_depth.png").write_text("the user's")
    with pytest.raises(CrashTfError, match=r"road_depth\.png already exists"):
        estimate_depth(tmp_path / "road.png", tmp_path, model)
    assert (tmp_path / "road_depth.png").read_text() == "the user's" and not (tmp_path / "road.npy").exists()


def test_a_video_is_rendered_beside_its_depth_despite_bad_inputs_and_without_tensorflow(cli, model, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    video = write_video(tmp_path / "drive.mp4", [np.dstack([GREY] * 3)] * 6, fps=12)
    bad_paths = [tmp_path / "notes.jpg", tmp_path / "notes.mp4"]
    for path in bad_paths:
        path.write_text("not media")
    output = tmp_path / "out"
    flags = "--output_dir", output, "--depth_model", model
    result = cli("depth", *bad_paths, video, *flags, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, result.stdout) == (1, f"{output / 'drive_depth.mp4'}\n")
    assert all(path.name in line for path, line in zip(bad_paths, result.stderr.splitlines(), strict=True))
    assert [path.name for path in output.iterdir()] == ["drive_depth.mp4"]
    with open_video(output / "drive_depth.mp4") as rendered:
        frames = list(rendered.frames())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(6) / 12, abs=1e-3)
    row = frames[0].rgb(frames[0].size)[25].astype(int)
    assert len(row) == 180 and row[[10, 80]].mean(axis=1) == pytest.approx([51, 204], abs=4)
    assert row[100].sum() < row[170].sum() and np.ptp(row[170]) > 50


def test_the_bundled_model_is_the_default_and_sees_a_street_recede(cli, tmp_path):
    Image.fromarray(next(generate_street_frames(1, 0))).save(tmp_path / "street.png")
    result = cli("depth", tmp_path / "street.png", "--output_dir", tmp_path)
    assert result.returncode == 0, result.stderr
    depth = np.load(tmp_path / "street.npy")
    sky, _, _, near_road = (np.median(part) for part in np.array_split(depth[:, depth.shape[1] // 2], 4))
    assert sky > 3 * near_road
    assert sum(path.stat().st_size for path in BUNDLED_DEPTH_DIRECTORY.iterdir()) < 10_000_000
