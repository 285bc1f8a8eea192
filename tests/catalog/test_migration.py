import shutil
from datetime import datetime

import pytest

import crash_tf
from crash_tf.catalog.store import Catalog
from crash_tf.video.fingerprint import compute_fingerprint
from tests.conftest import ROOT

RELEASED = ROOT / "tests/released/v0.1.0"


@pytest.fixture
def output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(RELEASED / "output", tmp_path / "output")


def test_a_released_directory_opens_whole_without_its_card(output):
    (incident,) = crash_tf.list_incidents(output)
    (view,) = incident.views
    assert (incident.kind, incident.vehicle, incident.score) == ("crash", "card", 0.834)
    assert incident.wall_clock.replace(microsecond=0) == datetime(2026, 5, 2, 8, 15, 5)
    assert (view.start, view.peak, view.end) == pytest.approx((5.05, 5.6, 6.0), abs=0.01)
    assert view.video.fingerprint == compute_fingerprint(RELEASED / view.path)
    with Catalog(output) as catalog:
        unreadable, partial = catalog.list_unread_videos()
        times, scores = catalog.get_view_scores(view)
    assert (unreadable.path.name, unreadable.status) == ("20260502_101500_F.mp4", "unreadable")
    assert [(gap.start, gap.end, gap.reason) for gap in partial.gaps] == [(4, 16, "the picture is black")]
    assert (times[scores.argmax()], scores.max()) == pytest.approx((5.6, 0.83), abs=0.11)

    crash_tf.set_verdict(output, incident.id, "dismissed")
    crash_tf.set_verdict(output, incident.id, "none")
    page = (output / "index.html").read_text()
    for path in (
        path for name in ("clips", "previews", "annotated") for path in (RELEASED / "output" / name).iterdir()
    ):
        name = path.relative_to(RELEASED / "output").as_posix()
        assert (name in page, (output / name).read_bytes()) == (True, path.read_bytes())


@pytest.mark.filterwarnings("ignore::crash_tf.IncompleteScanWarning")
def test_a_rescan_recognizes_the_imported_incident_and_videos(output, tmp_path):
    (imported,) = crash_tf.list_incidents(output)
    crash_tf.set_verdict(output, imported.id, "dismissed")
    card = shutil.copytree(RELEASED / "card", tmp_path / "van")
    scan = crash_tf.detect(card, output_dir=output, model=RELEASED / "model")
    crashes = [incident for incident in scan.incidents if incident.kind == "crash"]
    assert [(item.id, item.vehicle, item.verdict) for item in crashes] == [(imported.id, "van", "dismissed")]
    assert (output / imported.views[0].clip).exists()
    with Catalog(output) as catalog:
        assert [video.vehicle for video in catalog.list_videos()] == ["van"] * 3


def test_a_damaged_page_is_named_and_left_alone(output):
    page = output / "index.html"
    page.write_text(damaged := page.read_text().replace('data-duration="8.0"', ""))
    with pytest.raises(crash_tf.CrashTfError, match=r"index\.html, which was edited or is damaged"):
        crash_tf.list_incidents(output)
    assert page.read_text() == damaged
