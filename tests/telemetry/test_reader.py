import json
import shutil
import struct
import subprocess
from datetime import timedelta

import numpy as np
import pytest

from crash_tf.telemetry.analysis import Impact, find_impacts, summarize_telemetry
from crash_tf.telemetry.reader import find_side_files, read_recording_telemetry, read_telemetry
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.source import MAX_PAYLOAD_BYTES
from crash_tf.video.mp4 import build_box
from tests.telemetry import cameras
from tests.telemetry.cameras import START, WRITERS, create_trip, format_nmea_log, format_rmc
from tests.videos import generate_numbered_frames, write_video

VALID_TIMES = [0, *range(2, 12)]


def run_exiftool(path):
    """Returns the values of each tag, in the order of the file."""
    if not shutil.which("exiftool"):
        pytest.skip("needs ExifTool")
    tags = ("GPSLatitude", "GPSLongitude", "GPSSpeed", "Accelerometer", "GSensor")
    command = ["exiftool", "-ee", "-n", "-json", "-G3", "-a", *(f"-{tag}" for tag in tags), path]
    (values,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {tag: [v for key, v in values.items() if key.endswith(f":{tag}")] for tag in tags}


@pytest.mark.parametrize("camera", WRITERS)
def test_every_format_gives_the_same_trip(path, video, camera):
    expected_format, write = WRITERS[camera]
    trip = create_trip()
    write(path, video, trip)
    telemetry = read_telemetry(path)
    assert (telemetry.format, telemetry.problem) == (expected_format, None)

    gps = telemetry.gps
    rows = gps.rows[~np.isnan(gps.latitude) & (abs(gps.time - gps.time.round()) < 0.01)]
    expected = np.array([(p.time, p.latitude, p.longitude, p.speed_kmh) for p in trip if p.is_valid])
    assert rows[:, :3] == pytest.approx(expected[:, :3], abs=1e-5)
    assert rows[:, 3] == pytest.approx(expected[:, 3], abs=0.02)
    assert gps.start_utc == (
        None if expected_format in ("novatek", "vantrue", "tesla") else START.timestamp()
    )

    summary = summarize_telemetry(telemetry, cameras.IMPACT_TIME)
    assert (summary.speed_before_kmh, summary.speed_after_kmh) == (50, 0)
    if camera in ("viofo_a119s", "iqs"):
        assert (summary.peak_acceleration_g, find_impacts(telemetry)) == (None, [])
    else:
        assert find_impacts(telemetry) == [Impact(pytest.approx(6, abs=0.05), 3.0)]
        peak = telemetry.acceleration.select(5.999, 6.001).values[0].tolist()
        assert peak == pytest.approx([1, 0, -3] if "blackvue" in camera else [-3, 0, 1], abs=0.001)
    stored = json.loads(json.dumps(telemetry.to_dict(), allow_nan=False))
    assert Telemetry.from_dict(stored).to_dict() == stored


@pytest.mark.parametrize(
    "camera",
    ["viofo_a119s", "viofo_a119_v3", "iqs", "vantrue_n4", "vantrue_s1", "blackvue", "thinkware", "gopro"],
)
def test_values_equal_those_of_exiftool(path, video, camera):
    WRITERS[camera][1](path, video, [point._replace(is_valid=True) for point in create_trip()])
    telemetry = read_telemetry(path)
    if camera in ("iqs", "vantrue_n4"):
        # ExifTool 12.57 decodes these layouts only while it searches mdat, which an index prevents.
        path.write_bytes(path.read_bytes().replace(b"gps ", b"skip"))
    expected = run_exiftool(path)
    assert len(expected["GPSLatitude"]) == 12
    assert telemetry.gps.latitude == pytest.approx(expected["GPSLatitude"], abs=1e-7)
    assert telemetry.gps.longitude == pytest.approx(expected["GPSLongitude"], abs=1e-7)
    speeds = np.array(expected["GPSSpeed"])
    is_in_metres_per_second = camera == "gopro" and speeds[0] < 20  # As in ExifTool 12.57.
    assert telemetry.gps.speed_kmh == pytest.approx(
        speeds * (3.6 if is_in_metres_per_second else 1), abs=1e-3
    )
    if camera in ("viofo_a119_v3", "vantrue_n4", "vantrue_s1"):
        values = np.array([v.split() if isinstance(v, str) else v for v in expected["Accelerometer"]], float)
        assert telemetry.acceleration.values == pytest.approx(values)


def get_peak_magnitude(telemetry):
    return np.linalg.norm(telemetry.acceleration.values, axis=1).max()


def test_real_gopro_max_file(reference):
    """The expected values in the tests of real files are from ExifTool 13.58."""
    telemetry = read_telemetry(reference / "telemetry/samples/max-heromode.mp4")
    assert (len(telemetry.gps), len(telemetry.acceleration)) == (191, 2082)
    expected = [[33.12677, -117.3273436], [33.1266674, -117.3272734]]
    assert telemetry.gps.rows[[0, -1], 1:3] == pytest.approx(np.array(expected), abs=1e-7)
    assert get_peak_magnitude(telemetry) * 9.80665 == pytest.approx(12.834, abs=0.001)
    assert find_impacts(telemetry) == []


def test_real_gopro_hero11_track(reference, path, video):
    data, packets = (reference / "telemetry/samples/hero11.raw").read_bytes(), []
    while data:
        size = 8 + data[5] * int.from_bytes(data[6:8])
        packets, data = [*packets, data[:size]], data[size:]
    path.write_bytes(cameras.add_track(video, b"meta", b"gpmd", packets, 1001))
    telemetry = read_telemetry(path)
    assert (len(telemetry.gps), len(telemetry.acceleration)) == (110, 2192)
    expected = [[42.4261529, -8.6499795], [42.4261379, -8.6499978]]
    assert telemetry.gps.rows[[0, -1], 1:3] == pytest.approx(np.array(expected), abs=1e-7)
    assert get_peak_magnitude(telemetry) * 9.80665 == pytest.approx(22.680, abs=0.001)
    assert find_impacts(telemetry) == []


def test_real_blackvue_acceleration(reference, path, video):
    path.write_bytes(video)
    shutil.copyfile(reference / "telemetry/samples/mock.3gf", path.with_name("20260514_120000_N.3gf"))
    telemetry = read_telemetry(path)
    assert len(telemetry.acceleration) == 155
    assert get_peak_magnitude(telemetry) == pytest.approx(1.728, abs=0.001)
    assert find_impacts(telemetry) == []


@pytest.mark.parametrize(
    "edit_offsets", [lambda offsets: [], lambda offsets: [offset + 3 for offset in offsets], None]
)
def test_novatek_blocks_are_found_with_an_empty_wrong_or_missing_index(path, video, edit_offsets):
    cameras.write_novatek(path, video, create_trip(), edit_offsets=edit_offsets or list)
    if not edit_offsets:
        path.write_bytes(path.read_bytes().rpartition(b"moov")[0][:-4])
    assert read_telemetry(path).gps.time.tolist() == VALID_TIMES


def test_tesla_messages_are_read_from_a_recovered_file(path, video):
    cameras.write_tesla(path, video, create_trip())
    path.with_name("20260514_120100_NF.mp4").write_bytes(path.read_bytes())
    path.write_bytes(path.read_bytes().rpartition(b"moov")[0][:-4])
    assert find_impacts(read_telemetry(path)) == [Impact(pytest.approx(6), 3.0)]


def test_novatek_clock_that_changes_its_time_zone_loses_no_fix(path, video):
    trip = [p._replace(clock=p.clock - timedelta(hours=2 * (p.time > 4))) for p in create_trip()]
    cameras.write_novatek(path, video, trip)
    assert read_telemetry(path).gps.time.tolist() == VALID_TIMES


@pytest.mark.parametrize("camera", ["viofo_a119_v3", "blackvue_side_files", "mio", "thinkware", "gopro"])
@pytest.mark.parametrize(
    ("fault", "expected_times"),
    [
        ("old_first_fix", [*range(2, 12)]),
        ("repeated_fix", [0, 2, 3, 4, 10, 11]),
        ("held_position", [0, 2, 3, 4, 5, 6, 10, 11]),
        ("one_repeated_fix", []),
        ("zero_position", []),
    ],
)
def test_stale_fix_is_no_position(path, video, camera, fault, expected_times):
    trip = create_trip(impact_time=99)
    if fault == "old_first_fix":
        trip[0] = trip[0]._replace(clock=START - timedelta(seconds=89))
    elif fault == "repeated_fix":
        trip[5:10] = [trip[4]._replace(time=time) for time in range(5, 10)]
    elif fault == "held_position":
        trip[5:10] = [trip[4]._replace(time=point.time, clock=point.clock) for point in trip[5:10]]
    elif fault == "one_repeated_fix":
        trip = [trip[0]._replace(time=point.time) for point in trip]
    else:
        trip = [point._replace(latitude=0.0, longitude=0.0) for point in trip]
    WRITERS[camera][1](path, video, trip)
    assert read_telemetry(path).gps.time.tolist() == pytest.approx(expected_times)


def test_side_file_with_torn_lines_other_sentences_and_missing_seconds(path, video):
    lines = [format_rmc(point) for point in create_trip()]
    lines[5] = lines[5][:30] + b"\xff\xfe"
    lines[6] = lines[6].replace(b"$GP", b"$GN") + b"\n$GPGSV,3,1,11,03,03,111,00*74\n$GSENS,0.1,0.2,999.999"
    del lines[8:10]
    path.write_bytes(video)
    path.with_suffix(".nmea").write_bytes(b"\n".join(lines))
    telemetry = read_telemetry(path)
    assert telemetry.gps.time.tolist() == [0, 2, 3, 4, 6, 7, 10, 11]
    assert not telemetry.acceleration


def test_gga_sentences_give_positions_without_speed(path, video):
    path.write_bytes(video)
    lines = (
        f"$GPGGA,10000{s}.00,4807.0{s}00,N,01131.0000,E,{min(s, 1)},08,0.9,545.4,M,46.9,M,,*47"
        for s in range(4)
    )
    path.with_suffix(".nmea").write_text("\n".join(lines))
    values = read_telemetry(path).to_dict()
    assert (values["gps"]["time"], values["gps"]["speed_kmh"]) == ([1, 2, 3], [None] * 3)
    assert (values["gps"]["latitude"][0], values["start_utc"]) == (48.1168333, None)


def test_gsensor_values_in_ten_bit_twos_complement(path, video):
    path.write_bytes(cameras.add_text_track(video, [b"$GSENSOR,1020,8,0", b"$GSENSOR,768,256,0"], 1000))
    assert (read_telemetry(path).acceleration.values * 1024).tolist() == [[-4, 8, 0], [-256, 256, 0]]


def test_undocumented_scale_that_gravity_contradicts_gives_no_acceleration(path, video):
    cameras.write_thinkware(path, video, create_trip(), counts_per_g=64)
    telemetry = read_telemetry(path)
    assert (len(telemetry.gps), len(telemetry.acceleration)) == (11, 0)


def test_tesla_messages_that_start_late_and_speed_without_a_fix(path, video):
    cameras.write_tesla(path, video, [p._replace(is_valid=False) for p in create_trip()], first_time=4)
    telemetry = read_telemetry(path)
    summary = summarize_telemetry(telemetry, 6)
    assert (telemetry.gps.time[0], summary.speed_before_kmh, summary.latitude) == (4, 50, None)


@pytest.mark.parametrize(
    ("second", "fields", "latitude", "impacts"),
    [
        ("00-00", {"reason": "sentry_aware_accel_0.52"}, 52.52, [Impact(6, None)]),
        ("00-00", {"reason": "sentry_aware_accel_0.52", "est_lat": ""}, None, [Impact(6, None)]),
        ("00-00", {"reason": "user_interaction_honk"}, 52.52, []),
        ("01-00", {"reason": "sentry_aware_accel_0.52"}, 52.52, []),
        ("01-00", {"reason": "user_interaction_honk"}, None, []),
    ],
)
def test_tesla_event_applies_to_the_clip_that_contains_it(tmp_path, video, second, fields, latitude, impacts):
    path = tmp_path / f"2026-05-14_12-{second}-front.mp4"
    path.write_bytes(video)
    cameras.write_tesla_event(tmp_path, **fields)
    telemetry = read_telemetry(path)
    assert (summarize_telemetry(telemetry, 6).latitude, find_impacts(telemetry)) == (latitude, impacts)
    assert find_side_files(path) == [tmp_path / "event.json"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+32.0929+034.8620+028.516/", (32.0929, 34.862)),
        ("-3330.6-07015.0/", (-33.51, -70.25)),
        ("+403036-0740018.0/", (40.51, -74.005)),
        ("+00.0000+000.0000/", (None, None)),
        ("+95.0000+010.0000/", (None, None)),
    ],
)
def test_apple_location_tag(path, text, expected):
    options = {"metadata": {"com.apple.quicktime.location.ISO6709": text}}
    write_video(
        path, generate_numbered_frames(3), format_options={"movflags": "use_metadata_tags"}, **options
    )
    summary = summarize_telemetry(read_telemetry(path).select(30, 40), 35)
    assert (summary.latitude, summary.longitude) == pytest.approx(expected)
    assert summary.speed_before_kmh is None


def test_android_location_tag_equals_that_of_exiftool(path, video):
    text = b"-33.8612+151.2111/"
    tag = build_box(b"udta", build_box(b"\xa9xyz", struct.pack(">HH", len(text), 0x15C7), text))
    path.write_bytes(cameras.append_samples(video, [], lambda _: tag))
    expected, gps = run_exiftool(path), read_telemetry(path).gps
    assert (
        [*gps.latitude, *gps.longitude]
        == expected["GPSLatitude"] + expected["GPSLongitude"]
        == [-33.8612, 151.2111]
    )


def test_consecutive_files_are_joined_on_one_time_axis(tmp_path, video):
    paths = [tmp_path / "1.mp4", tmp_path / "2.mp4"]
    for path, first_second in zip(paths, (0, 11), strict=True):
        path.write_bytes(video)
        path.with_suffix(".nmea").write_bytes(
            format_nmea_log(create_trip(12, 12, first_second), 12 - first_second)
        )
    telemetry = read_recording_telemetry(zip(paths, (-11.0, 0.0), strict=True))
    assert telemetry.gps.time.tolist() == [-11, *range(-9, 12)]
    assert telemetry.gps.start_utc == START.timestamp() + 11
    summary = summarize_telemetry(telemetry, 1.0)
    assert (summary.speed_before_kmh, summary.speed_after_kmh, summary.peak_acceleration_g) == (50, 0, 3)


def test_missing_file_directory_and_oversized_side_file_do_not_raise(path, video):
    assert read_telemetry(path).problem == "no such file"
    assert not read_telemetry(path.parent)
    path.write_bytes(video)
    with path.with_suffix(".nmea").open("wb") as file:
        file.truncate(MAX_PAYLOAD_BYTES + 1)
    assert "exceed the limit of 32 MiB" in read_telemetry(path).problem
