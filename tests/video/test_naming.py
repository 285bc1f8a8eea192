import random
from datetime import datetime
from pathlib import Path
from typing import get_args

import pytest

from crash_tf.video.naming import parse_filename
from crash_tf.video.profiles import Mode, load_profiles

CARD = Path("/media/van").absolute()


@pytest.mark.parametrize(
    "name",
    [
        "2024_0501_140007_001F.MP4",
        "20240501140007_000123R.MP4",
        "20240501_140007_NF.mp4",
        "REC_2024_05_01_14_00_07_F.MP4",
        "240501_140007_001_FH.MP4",
        "NO20240501-140007-000001F.MP4",
        "SavedClips/2024-05-01_14-09-58/2024-05-01_14-00-07-left_repeater.mp4",
        "FILE240501-140007F.MOV",
        "2024-05-01 14.00.07.mkv",
        "Video 2024-05-01 at 02.00.07 PM.mp4",
        "2024-05-01/14/car/00.07.mp4",
        "2024/05/01/14-00-07.mp4",
        "20240501/140007_F.ts",
    ],
)
def test_time_is_parsed(name):
    parsed = parse_filename(CARD / name)
    assert (parsed.time, parsed.time_resolution) == (datetime(2024, 5, 1, 14, 0, 7), 1)


@pytest.mark.parametrize(
    "name",
    ["2019-07-22_17-12-front.mp4", "20190722_1712_CAM.MP4", "2019-07-22 17h12.mkv", "201907221712.avi"],
)
def test_name_without_seconds_has_a_resolution_of_one_minute(name):
    parsed = parse_filename(CARD / name)
    assert (parsed.time, parsed.time_resolution) == (datetime(2019, 7, 22, 17, 12), 60)


@pytest.mark.parametrize(
    "name",
    [
        "GRMN0001.MP4",
        "000000000001.mp4",
        "20241399_120000.mp4",
        "20240501_0012.mp4",
        "20240501/000012.mp4",
        "2024-05-01_14-09-58/front.mp4",
        "2024-05-01--14-00-07--3/fcamera.hevc",
    ],
)
def test_counters_and_directory_times_are_not_the_start_time(name):
    assert parse_filename(CARD / name).time is None


@pytest.mark.parametrize(
    ("name", "camera_name", "mode"),
    [
        ("DCIM/Movie/2026_0514_120000_001F.MP4", "front", "normal"),
        ("DCIM/Movie/RO/2026_0514_120003_000105ET.MP4", "telephoto", "impact"),
        ("DCIM/Movie/Parking/2026_0514_120003_105PR.MP4", "rear", "parking"),
        ("BlackVue/Record/20260514_120000_BF.mp4", "front", "normal"),
        ("BlackVue/Record/20260514_120000_II.mp4", "cabin", "impact"),
        ("Event/20260514_120000_MR.mp4", "rear", "manual"),
        ("DCIM/101SAVED/GRMN0008.MP4", None, "manual"),
        ("DCIM/100EVENT/3fa9c01f.MP4", None, "impact"),
        ("DCIM/104TLPSE/GRMT0054.MP4", None, "timelapse"),
        ("DCIM/200video/front/S_20260514120000_0120_30.mp4", "front", "timelapse"),
        ("Parking_Time-Lapse/0001.mp4", None, "timelapse"),
        ("Parking/Back/PA20260514-120000-000001B.MP4", "rear", "impact"),
        ("parking_rec/PAK_20260514_120000_F.MP4", "front", "impact"),
        ("motion_timelapse_rec/MOT_20260514_120000_R.MP4", "rear", "parking"),
        (".parking_rec_sec/PAS_20260514_120000_F.MP4", "front", "parking"),
        ("TeslaCam/SentryClips/2026-05-14_12-09-58/2026-05-14_12-00-00-back.mp4", "rear", "parking"),
        ("CARDV/Event_R/20260514120000_000001R.MP4", "rear", "impact"),
        ("Normal/F/SOS20260514-120000-12.mp4", "front", "impact"),
        ("TeslaCam/SentryClips/2026-05-14_12-09-58/event.mp4", None, "parking"),
        ("rear.mp4", "rear", "normal"),
        ("what i saw.mp4", None, "normal"),
        ("9e1f.mp4", None, "normal"),
    ],
)
def test_camera_mode_and_card_directory_are_parsed(name, camera_name, mode):
    parsed = parse_filename(CARD / name)
    assert (parsed.camera_name, parsed.mode, parsed.card_directory) == (camera_name, mode, CARD)


@pytest.mark.parametrize("vehicle", ["a", "cam2", "truck 7", "rear window repair"])
def test_user_directory_is_not_a_camera_directory(vehicle):
    assert parse_filename(CARD / vehicle / "2026_0514_120000_001F.MP4").card_directory == CARD / vehicle


def test_directory_above_the_card_does_not_set_the_mode():
    assert parse_filename(CARD / "Events/DCIM/Movie/0001.mp4").mode == "normal"


def test_profiles_use_only_defined_modes_and_groups():
    groups = {"year", "month", "day", "hour", "minute", "second"}
    groups |= {"counter", "chapter", "label", "camera", "mode", "proxy"}
    assert len(load_profiles()) > 10
    for profile in load_profiles():
        assert {*profile.modes.values(), *profile.directories.values()} <= set(get_args(Mode.__value__))
        assert all(set(pattern.groupindex) <= groups for pattern in profile.patterns)


def test_random_path_parses_to_an_ancestor_directory():
    rng = random.Random(0)
    tokens = [
        "2026",
        "05",
        "14",
        "120000",
        "9" * 60,
        "_",
        "-",
        ".",
        "/",
        "F",
        "RO",
        "ch1",
        "²",
        "٣",
        "İß",
        "\n",
    ]
    for _ in range(3000):
        path = CARD / ("".join(rng.choices(tokens, k=rng.randrange(1, 12))).strip("/") + "x.mp4")
        assert parse_filename(path).card_directory in path.parents
    assert parse_filename(Path("/")).time is None
