import json
import shutil
from datetime import datetime

import pytest

import crash_tf
from crash_tf.catalog.store import Catalog
from crash_tf.reports.formats import FORMATS, format_incidents, format_scan
from tests.incidents import align_cameras, publish_results
from tests.scans import create_result, write_numbered_video
from tests.telemetry.cameras import IMPACT_G, IMPACT_TIME, SECONDS, STEM, create_trip, format_nmea_log


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """The first has a log: 50 km/h, then an impact and a standstill, at latitude -33.86."""
    card = tmp_path_factory.mktemp("card")
    front = write_numbered_video(card / f"{STEM}.mp4", SECONDS)
    front.with_suffix(".NMEA").write_bytes(format_nmea_log(create_trip()))
    return front, write_numbered_video(card / "rear" / "other.mp4", SECONDS, 500)


def test_an_impact_that_the_model_missed_is_flagged_with_or_without_a_catalog(paths, tmp_path):
    for output in (None, tmp_path, tmp_path):
        (incident,) = publish_results(create_result(paths[0], SECONDS), output_directory=output).incidents
        assert (incident.kind, incident.flag_reason, incident.score) == ("flagged", "acceleration", None)
        assert incident.views[0].start == pytest.approx(IMPACT_TIME, abs=0.11)
        assert incident.peak_acceleration_g == pytest.approx(IMPACT_G, abs=0.1)


def test_a_crash_gets_the_telemetry_of_another_camera_and_no_report_has_its_position(paths, tmp_path):
    results = align_cameras(
        create_result(paths[0], SECONDS, recorded_at=datetime(2026, 5, 1, 12, 0, 0)),
        create_result(paths[1], SECONDS, {IMPACT_TIME - 2: 0.9}, recorded_at=datetime(2026, 5, 1, 12, 0, 2)),
    )
    scan = publish_results(*results, output_directory=tmp_path, vehicle="van", speed_unit="mph")
    (fields,) = json.loads(format_scan(scan, "json"))["incidents"]
    assert (fields["kind"], fields["speed_before_kmh"], fields["speed_after_kmh"]) == ("crash", 50, 0)
    page = (tmp_path / "index.html").read_text()
    assert all("31 mph before, 0 mph after" in text for text in (format_scan(scan, "text"), page))
    with Catalog(tmp_path) as catalog:
        (incident,) = catalog.list_incidents()
        acceleration = catalog.get_telemetry(incident.id).acceleration
    assert acceleration.time[acceleration.values[:, 0].argmin()] == pytest.approx(IMPACT_TIME - 2, abs=0.11)
    assert incident.position[0] == pytest.approx(-33.86, abs=0.01)
    reports = [page, repr(incident)]
    for format in FORMATS:
        reports += [format_scan(scan, format), format_incidents([incident], [], format, "kmh")]
    assert not any("33.86" in report for report in reports)


def read_measurements(output):
    (incident,) = crash_tf.list_incidents(output)
    return incident.speed_before_kmh, incident.speed_after_kmh, incident.position


def write_log_lines(video_path, prefix):
    lines = format_nmea_log(create_trip()).splitlines(keepends=True)
    video_path.with_suffix(".NMEA").write_bytes(b"".join(line for line in lines if prefix in line))


def test_a_stricter_rescan_of_a_locked_recording_keeps_the_speeds(paths, tmp_path):
    (tmp_path / "RO").mkdir()
    path, output = shutil.copy(paths[0], tmp_path / "RO" / paths[0].name), tmp_path / "output"
    write_log_lines(path, b"RMC")
    publish_results(create_result(path, SECONDS, {IMPACT_TIME: 0.6}), output_directory=output)
    expected = read_measurements(output)
    scan = publish_results(create_result(path, SECONDS), output_directory=output, threshold=0.9)
    assert scan.incidents[0].flag_reason == "locked"
    assert (expected[0], read_measurements(output)) == (50, expected)


def test_a_rescan_without_the_camera_that_has_gps_keeps_the_position(paths, tmp_path):
    rear_path, output = shutil.copy(paths[1], tmp_path / "rear.mp4"), tmp_path / "output"
    write_log_lines(rear_path, b"GSEN")
    clock = datetime(2026, 5, 1, 12)
    rear = create_result(rear_path, SECONDS, {IMPACT_TIME: 0.9}, recorded_at=clock)
    results = align_cameras(create_result(paths[0], SECONDS, recorded_at=clock), rear)
    publish_results(*results, output_directory=output, vehicle="van")
    expected = read_measurements(output)
    publish_results(rear, output_directory=output, vehicle="van")
    assert (expected[0], read_measurements(output)) == (50, expected)
