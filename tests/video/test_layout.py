import csv
import json

import cv2
import numpy as np
import pytest

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.frame import ArrayFrame
from crash_tf.video.layout import Region, RegionFrame
from crash_tf.video.reader import open_video
from crash_tf.video.road import RoadVideo, open_road_video
from tests.videos import generate_driving_frames, write_video

SIZE = (144, 256)


def pad_with_blur(frame, _):
    padded = cv2.GaussianBlur(cv2.resize(frame[:, 88:168], (256, 456)), (0, 0), 8)
    padded[156:300] = frame
    return padded


LAYOUTS = {
    "stacked": (lambda a, b: np.vstack([b, a]), ["top", "bottom"], 1),
    "side_by_side": (lambda a, b: np.hstack([a, b]), ["left", "right"], 0),
    "grid": (
        lambda a, b: np.vstack([np.hstack([b, a]), np.hstack([b[::-1, ::-1], 0 * a])]),
        ["top left", "top right", "bottom"],
        1,
    ),
    "padded": (lambda a, _: np.pad(a, ((156, 156), (0, 0), (0, 0))), ["camera 1"], 0),
    "padded_below_in_white": (
        lambda a, _: np.pad(a, ((0, 312), (0, 0), (0, 0)), constant_values=255),
        ["camera 1"],
        0,
    ),
    "padded_with_blur": (pad_with_blur, ["camera 1"], 0),
}


def read_first_frame(path, camera=0):
    with open_road_video(path, camera=camera) as video:
        return video.cameras, next(video.frames()).rgb(SIZE)


def compute_error(first, second):
    return np.abs(cv2.blur(first, (9, 9)).astype(int) - cv2.blur(second, (9, 9))).mean()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_camera_is_cropped_from_the_frame(tmp_path, layout):
    compose, expected_cameras, camera = LAYOUTS[layout]
    road, other = (generate_driving_frames(0.2, seed=seed) for seed in (0, 1))
    path = write_video(tmp_path / "a.mp4", map(compose, road, other))
    cameras, frame = read_first_frame(path, camera)
    assert cameras == expected_cameras
    assert compute_error(frame, road[0]) < 4
    with open_video(path, camera=camera) as video:
        assert next(video.frames()).size == compose(road[0], other[0]).shape[:2]
    with pytest.raises(UnreadableVideo, match=f"it has {len(cameras)}"):
        open_road_video(path, camera=len(cameras))


@pytest.mark.parametrize("size", [(144, 256), (256, 144), (96, 96)])
def test_scene_without_a_layout_is_unchanged(tmp_path, size):
    for seed in range(4):
        with open_road_video(
            write_video(tmp_path / f"{seed}.mp4", generate_driving_frames(0.1, 30, size, seed=seed))
        ) as video:
            assert not isinstance(video, RoadVideo)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_region_frame_crops_then_rotates(quarter_turns):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)
    expected = np.rot90(pixels[24:, 20:60], quarter_turns)
    frame = RegionFrame(ArrayFrame(1.5, pixels), Region(120, 240, 60, 180, quarter_turns))
    assert (frame.time, frame.size) == (1.5, expected.shape[:2])
    np.testing.assert_array_equal(frame.rgb(frame.size), expected)
    assert frame.grey((7, 13)).shape == (7, 13)


def test_real_footage_is_unchanged(footage):
    with (footage / "clips.csv").open() as table:
        paths = [footage / row["path"] for row in csv.DictReader(table)]
    for path in paths[::3]:
        with open_road_video(path) as video:
            assert not isinstance(video, RoadVideo), path


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_footage_is_made_upright(tmp_path, footage, quarter_turns):
    with open_video(footage / "normal/had_test0006.mp4") as video:
        frames = [frame.rgb(SIZE) for frame in video.frames(0, 0.2)]
    path = write_video(tmp_path / "a.mp4", [np.rot90(frame, quarter_turns) for frame in frames])
    assert compute_error(read_first_frame(path)[1], frames[0]) < 4


def test_detect_finds_a_crash_in_the_second_camera_of_a_frame(cli, tmp_path):
    crash, negative = generate_driving_frames(5, 15, crash_at=3), generate_driving_frames(5, 15, seed=1)
    path = write_video(tmp_path / "a.mp4", map(np.vstack, zip(negative, crash, strict=True)), 15)
    result = cli("detect", path, "--format", "json", "--output_dir", tmp_path / "out")
    videos = json.loads(result.stdout)["videos"]
    assert [(video["camera_name"], len(video["events"])) for video in videos] == [("top", 0), ("bottom", 1)]
    assert result.returncode == 0
    assert list((tmp_path / "out/clips").glob("*.mp4"))
