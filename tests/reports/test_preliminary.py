import errno
import os
import shutil
import subprocess
import sys
import threading
from itertools import islice

import pytest

import crash_tf
from crash_tf.api.detect import scan_paths
from crash_tf.catalog.locking import delete_abandoned_files, protect_temporary_files
from crash_tf.catalog.store import Catalog
from crash_tf.detection import jobs, worker
from crash_tf.reports.formats import format_scan, serialize_incident
from tests.conftest import ROOT
from tests.detection.conftest import decoded  # noqa: F401
from tests.videos import generate_driving_frames, write_video

MODEL = ROOT / "tests/released/v0.1.0/model"
FRONT, REAR = "20260514_120000_F.mp4", "20260514_120000_R.mp4"


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """Two cameras see a crash near the end of a recording. Other recordings are short and have none."""
    directory = tmp_path_factory.mktemp("cards") / "van"
    for seed, name in enumerate((FRONT, REAR)):
        write_video(directory / name, generate_driving_frames(13, 10, (72, 128), 11, seed), 10, gop=10)
    for seed in (2, 3):
        frames = generate_driving_frames(1, 10, (72, 128), seed=seed)
        write_video(directory / f"20260514_0{seed}0000_F.mp4", frames, 10)
    return directory


@pytest.fixture
def scan_card(card, monkeypatch, decoded):  # noqa: F811
    monkeypatch.setenv("CRASH_TF_THREADS", "1")
    monkeypatch.setattr(jobs, "EXCERPT_SECONDS", 3.0)

    def scan(output, on_incident):
        """Pauses after each preliminary event until it is in the catalog, then calls `on_incident`."""
        stored, pending = threading.Semaphore(0), []

        def wait_for_catalog(*_):
            while pending:
                assert stored.acquire(timeout=60)
                on_incident(pending.pop())

        def add_event(_kind, _event, video):
            pending.append(video)

        options = {"progress": wait_for_catalog, "on_event": add_event, "on_stored": stored.release}
        return scan_paths([card], model=MODEL, output_dir=output, **options)

    return scan


def list_output(output):
    files = {path.name: path.stat().st_size for path in output.glob("[cp]*s/*")}
    return files, [serialize_incident(incident) for incident in crash_tf.list_incidents(output)]


def test_incidents_appear_during_the_scan_and_the_result_does_not_depend_on_the_order(
    scan_card, card, tmp_path, monkeypatch
):
    def scan_and_check(output):
        seen = []

        def check_catalog(video):
            (incident,) = crash_tf.list_incidents(output)
            assert incident.is_preliminary
            assert (output / incident.views[0].clip).is_file()
            seen.append((video.path.name, video.status))

        return format_scan(scan_card(output, check_catalog), "json", True), list_output(output), seen

    *expected, seen = scan_and_check(tmp_path / "first")
    assert seen == [(REAR, "partial"), (FRONT, "partial")]
    find_recording_ends = jobs.find_recording_ends
    monkeypatch.setattr(jobs, "find_recording_ends", lambda sources: find_recording_ends(sources)[::-1])
    *reversed_result, seen = scan_and_check(tmp_path / "reversed")
    assert (reversed_result, seen[0][0]) == (expected, FRONT)
    monkeypatch.setattr("crash_tf.reports.preliminary.PreliminaryReporter.report_video", lambda *_: None)
    assert [*scan_and_check(tmp_path / "without")] == [*expected, []]
    assert [incident["is_preliminary"] for incident in expected[1][1]] == [False]


def test_a_cancelled_scan_is_recorded_and_a_verdict_on_its_incident_stays(scan_card, card, tmp_path):
    def cancel_scan(_video):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scan_card(tmp_path, cancel_scan)
    (preliminary,) = crash_tf.list_incidents(tmp_path)
    crash_tf.set_verdict(tmp_path, preliminary.id, "dismissed")
    with Catalog(tmp_path) as catalog:
        assert [video.path for video in catalog.list_unread_videos()] == [card, card / REAR]
    page = (tmp_path / "index.html").read_text()
    assert "has not finished" in page
    assert "Everything was read" not in page

    crash_tf.detect(card, model=MODEL, output_dir=tmp_path)
    (incident,) = crash_tf.list_incidents(tmp_path)
    assert (incident.id, incident.verdict, incident.is_preliminary) == (preliminary.id, "dismissed", False)
    assert len(incident.views) == 2
    with Catalog(tmp_path) as catalog:
        assert catalog.list_unread_videos() == []


def test_a_preliminary_clip_stays_if_its_footage_becomes_unreadable(card, tmp_path, decoded, monkeypatch):  # noqa: F811
    """The file is read up to an I/O error before the crash, as when the card is removed."""
    path, output = shutil.copy(card / FRONT, tmp_path), tmp_path / "output"
    stored = threading.Event()

    def cancel_scan(*_):
        assert stored.wait(60)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("crash_tf.detection.scanner.deduplicate_events", cancel_scan)
        scan_paths([path], model=MODEL, output_dir=output, on_stored=stored.set)
    (preliminary,) = crash_tf.list_incidents(output)
    shutil.rmtree(output / "scores")
    score_frames = worker.score_frames

    def score_until_error(*arguments):
        yield from islice(score_frames(*arguments), 30)
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(worker, "score_frames", score_until_error)
    assert scan_paths([path], model=MODEL, output_dir=output).status == "partial"
    (incident,) = crash_tf.list_incidents(output)
    assert (incident.id, incident.kind) == (preliminary.id, "crash")
    assert (output / incident.views[0].clip).is_file()


def test_a_terminal_shows_a_crash_before_the_result(card):
    pty = pytest.importorskip("pty")
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "crash_tf", "detect", card / FRONT, f"--model={MODEL}"]
    subprocess.run(command, stdout=terminal, stderr=terminal, cwd=ROOT, check=True)
    text = os.read(reader, 1 << 16).decode()
    for descriptor in (reader, terminal):
        os.close(descriptor)
    assert text.index("preliminary: crash at 0:1") < text.index("1 possible crash")


def test_temporary_files_are_deleted_only_while_nothing_writes(tmp_path):
    # The ZIP file is that of a concurrent `pack`, which takes no lock.
    names = (".0123456789ab.partial.html", ".mine.partial.mp4", ".0123456789ab.partial.zip")
    paths = [tmp_path / name for name in names]
    for path in paths:
        path.touch()
    with protect_temporary_files(tmp_path):
        delete_abandoned_files(tmp_path)
        assert paths[0].exists()
    delete_abandoned_files(tmp_path)
    assert [path.exists() for path in paths] == [False, True, True]
