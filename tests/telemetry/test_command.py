import csv
import io
import json
from xml.etree import ElementTree

import pytest

import crash_tf
from tests.telemetry.cameras import create_trip, write_blackvue


def test_json_csv_and_gpx_have_the_same_fixes(cli, path, video):
    write_blackvue(path, video, create_trip())
    values = json.loads(cli("telemetry", path).stdout)
    assert (values["format"], list(values["gps"]), list(values["acceleration"])) == (
        "blackvue",
        ["time", "latitude", "longitude", "speed_kmh"],
        ["time", "x", "y", "z"],
    )
    latitudes = values["gps"]["latitude"]
    assert (len(latitudes), latitudes[0]) == (11, -33.86)

    rows = list(csv.DictReader(io.StringIO(cli("telemetry", path, "--format", "csv").stdout)))
    assert [float(row["latitude"]) for row in rows if row["latitude"]] == latitudes
    assert [float(row["z"]) for row in rows if row["z"]] == values["acceleration"]["z"]

    points = ElementTree.fromstring(cli("telemetry", path, "--format", "GPX").stdout).findall(".//{*}trkpt")
    assert [float(point.get("lat")) for point in points] == latitudes
    assert points[1].findtext("{*}time") == "2026-05-14T10:00:02.000Z"


def test_video_without_telemetry_prints_empty_columns_and_a_message(cli, path, video):
    path.write_bytes(video)
    result = cli("telemetry", path)
    assert (result.returncode, json.loads(result.stdout)["format"]) == (0, None)
    assert "no GPS or accelerometer data" in result.stderr


@pytest.mark.parametrize(
    ("name", "cause"), [("missing.mp4", "no such file"), ("a.txt", "not a video"), ("", "directory")]
)
def test_path_that_is_not_a_video_is_an_error(tmp_path, name, cause):
    (tmp_path / "a.txt").write_text("some text")
    with pytest.raises(crash_tf.CrashTfError, match=cause):
        crash_tf.read_telemetry(tmp_path / name)
