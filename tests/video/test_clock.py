from datetime import datetime, timedelta
from pathlib import Path

import pytest

from crash_tf.video.clock import LOCAL_TIME_TAG, Clock, create_clock_tags, read_clock
from crash_tf.video.reader import open_video
from tests.videos import generate_numbered_frames, write_video

NOON = datetime(2026, 5, 14, 12)
UTC_TAG = "2026-05-14T12:00:00.000000Z"


@pytest.mark.parametrize(
    ("name", "metadata", "expected"),
    [
        ("a.mp4", {"creation_time": UTC_TAG}, Clock(NOON, "header")),
        ("a.mp4", {"creation_time": f"{UTC_TAG};{UTC_TAG}"}, Clock(NOON, "header")),
        ("20260514_120000.mp4", {"creation_time": "2027-01-01T00:00:00Z"}, Clock(NOON, "filename")),
        ("Dashcam 2026-05-14 at 11.00.00\u202fPM.mov", {}, Clock(NOON.replace(hour=23), "filename")),
        ("Dashcam 2026-05-14 at 11.00.00 p.m..mov", {}, Clock(NOON.replace(hour=23), "filename")),
        ("a.mp4", {LOCAL_TIME_TAG: "2026-05-14T12:00+02:00"}, Clock(NOON, "header", 60, timedelta(hours=2))),
        ("20260514_1200_CAM.mp4", {}, Clock(NOON, "filename", 60)),
        ("20260514_1200_CAM.mp4", {"creation_time": "2026-05-14T02:00:41Z"}, Clock(NOON, "filename", 60)),
        (
            "20260514_1200_CAM.mp4",
            {"creation_time": "2026-05-14T12:00:41Z"},
            Clock(NOON.replace(second=41), "header"),
        ),
        ("2026-05-14/12/car/00.00.mp4", {}, Clock(NOON, "filename", 1, timedelta(0))),
        (
            "IMG_0153.MOV",
            {"creation_time": "2026-05-14T01:00:00Z", LOCAL_TIME_TAG: "2026-05-14T12:00:00+1100"},
            Clock(NOON, "header", 1, timedelta(hours=11)),
        ),
    ],
)
def test_clock_is_read_from_the_most_reliable_source(name, metadata, expected):
    assert read_clock(Path(name), metadata) == expected


@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("a.mp4", {"creation_time": "1970-01-01T00:00:07Z"}),
        ("19700101_000007.mp4", {}),
        ("a.mp4", {"creation_time": "2026-05-14"}),
        ("a.mp4", {"creation_time": "2026-05-14+02:00"}),
        ("a.mp4", {"creation_time": "yesterday"}),
        ("a.mp4", {"creation_time": f"2027-01-01T00:00:00Z;{UTC_TAG}"}),
        ("a.mp4", {"creation_time": UTC_TAG, "com.android.version": "15"}),
    ],
)
def test_unset_conflicting_or_non_local_time_gives_no_clock(name, metadata):
    assert read_clock(Path(name), metadata) is None


@pytest.mark.parametrize(
    ("clock", "expected_start", "expected_utc_time"),
    [
        (Clock(NOON, "filename"), NOON + timedelta(seconds=61.5), None),
        (Clock(NOON, "filename", 60), NOON + timedelta(minutes=1), None),
        (
            Clock(NOON, "header", 1, timedelta(hours=11)),
            NOON + timedelta(seconds=61.5),
            "2026-05-14T01:01:01.5",
        ),
    ],
)
def test_clip_tags_round_trip_and_state_utc_only_for_a_known_zone(
    tmp_path, clock, expected_start, expected_utc_time
):
    tags = create_clock_tags(clock, 61.5)
    assert tags.get("creation_time") == (expected_utc_time and expected_utc_time + "00000Z")
    options = {"movflags": "use_metadata_tags"}
    path = write_video(
        tmp_path / "2026-05-14_120111.mp4", generate_numbered_frames(2), metadata=tags, format_options=options
    )
    with open_video(path) as video:
        assert video.clock == Clock(expected_start, "header", clock.resolution, clock.utc_offset)
