import multiprocessing
import os
import shutil
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime
from functools import partial

import pytest

import crash_tf
from crash_tf.api.incidents import add_manual_incident, delete_manual_incident
from crash_tf.catalog.database import CatalogError, Database
from crash_tf.catalog.store import Catalog
from crash_tf.reports.formats import format_incidents
from crash_tf.reports.publication import TERMS_NOTICE, mark_reported
from tests.incidents import add_candidate, align_cameras, describe_views, publish_results
from tests.scans import create_result, read_numbers, write_numbered_video

CLOCK = datetime(2026, 5, 14, 23, 59, 50)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    for index, letter in enumerate("FR"):
        write_numbered_video(directory / f"20260514_235950_{letter}.mp4", first=500 * index)
    return directory


@pytest.fixture
def card(recordings, tmp_path):
    return shutil.copytree(recordings, tmp_path / "card")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def create_card_results(card, front_crashes=(), rear_crashes=()):
    pairs = zip(sorted(card.glob("*.mp4")), (front_crashes, rear_crashes), strict=True)
    return align_cameras(
        *(create_result(path, crashes=crashes, recorded_at=CLOCK) for path, crashes in pairs)
    )


def read_clips(output):
    return {path.name: path.read_bytes() for path in output.glob("clips/*")}


def test_a_verdict_and_its_note_survive_a_rescan_from_another_mount_point(card, output):
    (first,) = publish_results(*create_card_results(card, {5: 0.9}), output_directory=output).incidents
    crash_tf.set_verdict(output, first.id, "dismissed", note="a pothole\udcff")
    moved = card.rename(card.with_name("CARD1"))
    (second,) = publish_results(*create_card_results(moved, {5.4: 0.7}), output_directory=output).incidents
    assert (second.id, second.vehicle, second.verdict, second.note) == (
        first.id,
        "card",
        "dismissed",
        "a pothole\udcff",
    )
    (stored,) = crash_tf.list_incidents(output)
    assert stored.views[0].video.absolute_path.parent == moved


def test_a_stricter_rescan_removes_nothing(card, output):
    scan = publish_results(*create_card_results(card, {3: 0.7, 10: 0.6, 17: 0.9}), output_directory=output)
    crash_tf.set_verdict(output, scan.incidents[1].id, "confirmed")
    clips = read_clips(output)
    publish_results(*create_card_results(card, {17: 0.9}), output_directory=output, threshold=0.8)
    stored = crash_tf.list_incidents(output)
    assert [incident.id for incident in stored] == [incident.id for incident in scan.incidents]
    assert [incident.kind for incident in stored] == ["crash", "crash", "candidate"]
    assert read_clips(output) == clips


def test_a_scan_without_the_card_keeps_everything_and_is_forgotten_by_the_next(card, output):
    results = create_card_results(card, {5: 0.9})
    (incident,) = publish_results(*results, paths=[card], output_directory=output).incidents
    removed = card.rename(card.with_name("removed"))
    missing = create_result(card, 0.0, status="unreadable", problem="no such file")
    publish_results(missing, paths=[card], output_directory=output)
    assert crash_tf.list_incidents(output) == [incident]
    page = (output / "index.html").read_text()
    assert all(
        name in page and (output / name).exists() for view in incident.views for name in view.media.files
    )
    assert "no such file" in page
    removed.rename(card)
    publish_results(*results, paths=[card], output_directory=output)
    assert "no such file" not in (output / "index.html").read_text()


def test_another_card_with_the_same_names_and_clock_is_another_incident(card, output):
    path = min(card.iterdir())
    (first,) = publish_results(
        create_result(path, crashes={3: 0.9}, recorded_at=CLOCK), output_directory=output
    ).incidents
    crash_tf.set_verdict(output, first.id, "dismissed")
    shutil.copy(max(card.iterdir()), path)
    (second,) = publish_results(
        create_result(path, crashes={3: 0.9}, recorded_at=CLOCK), output_directory=output
    ).incidents
    assert (second.id != first.id, second.verdict) == (True, None)
    assert [read_numbers(output / incident.views[0].clip)[0] for incident in (first, second)] == [0, 500]


def test_cameras_that_are_scanned_separately_join_one_incident(card, output):
    for result in create_card_results(card, {5: 0.9}, {6: 0.7}):
        publish_results(result, output_directory=output, vehicle="van")
    (incident,) = crash_tf.list_incidents(output)
    assert (incident.score, [view.camera_name for view in incident.views]) == (0.9, ["front", "rear"])


def test_a_file_that_grew_keeps_its_incident(tmp_path, output):
    path = tmp_path / "a.mp4"
    for seconds in (8, 12):
        publish_results(
            create_result(write_numbered_video(path, seconds), seconds, {3: 0.9}), output_directory=output
        )
    with Catalog(output) as catalog:
        assert (catalog.count_incidents(), [video.duration for video in catalog.list_videos()]) == (1, [12])


def test_a_vehicle_option_renames_a_default_name_and_is_remembered(card, output):
    for vehicle in (None, "van", None):
        publish_results(*create_card_results(card, {5: 0.9}), output_directory=output, vehicle=vehicle)
    assert [incident.vehicle for incident in crash_tf.list_incidents(output)] == ["van"]
    with pytest.raises(crash_tf.CrashTfError, match="no vehicle 'card'; it has van"):
        crash_tf.list_incidents(output, vehicle="card")


def test_new_only_gives_unreported_and_promoted_incidents(card, output):
    def scan_new(result, is_delivered=True):
        scan = publish_results(result, output_directory=output, new_only=True)
        if is_delivered:
            mark_reported(scan, output)
        return [incident.kind for incident in scan.incidents]

    path = min(card.iterdir())
    result = add_candidate(create_result(path, crashes={3: 0.9}), 15)
    assert scan_new(result, is_delivered=False) == scan_new(result) == ["crash", "candidate"]
    assert scan_new(result) == []
    assert scan_new(create_result(path, crashes={3: 0.9, 15: 0.6})) == ["crash"]
    assert scan_new(create_result(path)) == scan_new(result) == []


def test_filters_paging_and_days(card, output):
    front, rear = create_card_results(card, {3: 0.7, 17: 0.9})
    late, early, candidate = publish_results(
        add_candidate(front, 10.5), rear, output_directory=output
    ).incidents
    with Catalog(output) as catalog:
        catalog.set_verdict(early.id, "confirmed")
        catalog.set_verdict(early.id, "dismissed")
        for filters, expected in [
            ({"limit": 1, "offset": 1}, [early]),
            ({"kind": "candidate"}, [candidate]),
            ({"verdict": "none", "kind": "crash"}, [late]),
            ({"verdict": "dismissed"}, [early]),
            ({"date_to": date(2026, 5, 14)}, [early]),
            ({"date_from": date(2026, 5, 15)}, [late, candidate]),
        ]:
            assert [incident.id for incident in catalog.list_incidents(**filters)] == [
                item.id for item in expected
            ]
        assert catalog.list_days("card") == [date(2026, 5, 14), date(2026, 5, 15)]
        assert len(catalog.list_day_videos("card", date(2026, 5, 15))) == 2


def test_an_unreadable_file_belongs_to_the_day_in_its_name(card, output):
    result = create_result(min(card.iterdir()), 0.0, status="unreadable", problem="no index")
    publish_results(result, output_directory=output)
    with Catalog(output) as catalog:
        assert catalog.list_days("card") == [CLOCK.date()]


def test_a_confirmation_copies_the_originals_or_says_that_they_are_gone(card, output):
    (card / "20260514_235950_F.gps").write_text("side file")
    (incident,) = publish_results(*create_card_results(card, {5: 0.9}), output_directory=output).incidents
    expected = {path.name: path.read_bytes() for path in card.iterdir()}
    rear = card / "20260514_235950_R.mp4"
    rear.write_bytes(b"overwritten")
    with pytest.warns(crash_tf.IncompleteEvidenceWarning, match=r"_R\.mp4: the file has changed"):
        assert crash_tf.set_verdict(output, incident.id, "confirmed").verdict == "confirmed"
    rear.write_bytes(expected[rear.name])
    publish_results(*create_card_results(card, {5: 0.9}), output_directory=output)
    shutil.rmtree(card)
    assert {path.name: path.read_bytes() for path in output.glob("originals/*/*")} == expected
    with Catalog(output) as catalog:
        assert catalog.find_source(incident.views[1].video).read_bytes() == expected[rear.name]


def test_a_manual_incident_has_all_cameras_and_survives_a_rescan(card, output):
    scan = publish_results(*create_card_results(card), output_directory=output)
    incident = add_manual_incident(output, scan.catalog_videos[1].id, 12.0, "hit from behind")
    assert describe_views(incident) == [("20260514_235950_R.mp4", 12), ("20260514_235950_F.mp4", 12)]
    assert 620 in read_numbers(output / incident.views[0].clip)
    assert add_manual_incident(output, scan.catalog_videos[0].id, 12.3).id == incident.id
    publish_results(*create_card_results(card, {12: 0.6}), output_directory=output)
    assert [(item.id, item.kind, item.verdict) for item in crash_tf.list_incidents(output)] == [
        (incident.id, "manual", "confirmed")
    ]
    delete_manual_incident(output, incident.id)
    assert (crash_tf.list_incidents(output), read_clips(output)) == ([], {})


def test_concurrent_scans_lose_nothing(card, output):
    results = [create_result(path, crashes={3: 0.9, 15: 0.8}) for path in sorted(card.iterdir())]
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    with ProcessPoolExecutor(2, context, initializer=barrier.wait) as pool:
        scans = list(pool.map(partial(publish_results, output_directory=output), [*results, *results[::-1]]))
    assert [scan.write_errors for scan in scans] == [()] * 4
    clips = [incident.views[0].clip for incident in crash_tf.list_incidents(output)]
    assert sorted(read_numbers(output / clip)[0] for clip in clips) == pytest.approx(
        [0, 100, 500, 600], abs=9
    )
    assert len(read_clips(output)) == 4
    assert all(clip in (output / "index.html").read_text() for clip in clips)


def test_a_full_catalog_keeps_its_content_and_the_scan_keeps_its_result(card, output, monkeypatch):
    front, rear = create_card_results(card, {5: 0.9})
    (stored,) = publish_results(front, output_directory=output).incidents
    open_database = Database.__init__

    def open_full_database(database, path):
        open_database(database, path)
        database.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the current size.

    monkeypatch.setattr(Database, "__init__", open_full_database)
    scan = publish_results(replace(create_result(rear.path, 3600.0, {15: 0.8})), output_directory=output)
    assert [incident.score for incident in scan.incidents] == [0.8]
    assert "disk is full" in scan.write_errors[0]
    assert crash_tf.list_incidents(output) == [stored]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 99", "schema version 99"),
        ("PRAGMA application_id = 0", "not a crash-tf catalog"),
    ],
)
def test_a_newer_or_foreign_database_is_refused_unchanged(card, output, statement, message):
    Catalog(output, create=True).close()
    with closing(sqlite3.connect(output / "catalog.sqlite")) as connection:
        connection.execute(statement)
    content = (output / "catalog.sqlite").read_bytes()
    with pytest.raises(CatalogError, match=message):
        crash_tf.detect(card, output_dir=output)
    assert (output / "catalog.sqlite").read_bytes() == content


def test_the_confirmed_copy_keeps_its_modification_time_and_is_preferred_to_the_card(card, output):
    path = min(card.iterdir())
    os.utime(path, (1e9, 1e9))
    (incident,) = publish_results(create_result(path, crashes={5: 0.9}), output_directory=output).incidents
    crash_tf.set_verdict(output, incident.id, "confirmed")
    with Catalog(output) as catalog:
        source = catalog.find_source(incident.views[0].video)
    assert (source.is_relative_to(output), source.stat().st_mtime) == (True, 1e9)


def test_a_catalog_without_a_scan_is_not_reported_as_free_of_incidents():
    assert format_incidents([], [], "text", "kmh") == "No scan has been stored in this directory."


def test_the_terms_notice_is_repeated_until_it_has_been_reported(output):
    scans = [publish_results(create_result("a.mp4"), output_directory=output) for _ in range(2)]
    mark_reported(scans[1], output)
    scans.append(publish_results(create_result("a.mp4"), output_directory=output))
    assert [scan.notices for scan in scans] == [(TERMS_NOTICE,), (TERMS_NOTICE,), ()]
