import errno
import os
import shutil

import numpy as np
import pytest

import crash_tf
from crash_tf.detection import cache
from crash_tf.reports.formats import format_scan
from crash_tf.scoring.options import FAST_DECODING
from tests.scenes import FPS, generate_scene, get_event_starts, write_scene
from tests.tiny_models import write_change_model
from tests.videos import write_video

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    write_scene(directory / "crash_20240501_120000.mp4", 3, crash_at=2)
    write_scene(directory / "empty.mp4", 1, seed=1)
    return directory


@pytest.fixture
def card(recordings, tmp_path):
    return shutil.copytree(recordings, tmp_path / "card")


@pytest.fixture
def rescan(model, card, tmp_path, decoded, monkeypatch):
    """Scans the card, and returns the scan and the first word of each file that had to be decoded."""
    monkeypatch.setattr(
        "crash_tf.reports.evidence.EvidenceWriter.write_incident", lambda _, incident, *__: incident
    )

    def run(**options):
        decoded.clear()
        scan = crash_tf.detect(card, **{"model": model, "output_dir": tmp_path / "out", **options})
        return scan, sorted(name[:5] for name in decoded)

    return run


@pytest.mark.filterwarnings("ignore::crash_tf.IncompleteScanWarning")
def test_cached_scores_give_the_same_report_at_any_threshold(rescan, card):
    write_video(card / "black.mp4", [0 * generate_scene(0.1)[0]] * FPS, FPS)
    first, names = rescan()
    assert (names, len(first.events), len(first.unread)) == (["black", "crash", "empty"], 1, 1)
    again, names = rescan()
    assert (names, format_scan(again, "json", True)) == ([], format_scan(first, "json", True))
    strict, names = rescan(threshold=1)
    assert (names, strict.events) == ([], [])


def test_only_new_and_changed_files_are_decoded(rescan, card):
    rescan()
    write_scene(card / "added.mp4", 1, seed=2)
    assert rescan()[1] == ["added"]
    before = (card / "empty.mp4").stat()
    write_scene(card / "empty.mp4", 2, crash_at=1, seed=1)
    os.utime(card / "empty.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))
    scan, names = rescan()
    assert (names, len(scan.events)) == (["empty"], 2)


def test_a_card_that_is_mounted_elsewhere_is_not_decoded_again(rescan, model, card, tmp_path, decoded):
    rescan()
    decoded.clear()
    scan = crash_tf.detect(card.rename(tmp_path / "moved"), model=model, output_dir=tmp_path / "out")
    assert (decoded, {video.path.parent.name for video in scan.videos}) == ([], {"moved"})


def test_another_model_decoding_or_format_version_is_scanned_again(rescan, tmp_path, monkeypatch):
    rescan()
    assert rescan(model=write_change_model(tmp_path / "other", window=2))[1] == ["crash", "empty"]
    assert rescan(fast=not FAST_DECODING)[1] == ["crash", "empty"]
    monkeypatch.setattr(cache, "FORMAT_VERSION", cache.FORMAT_VERSION + 1)
    assert rescan()[1] == ["crash", "empty"]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "swapped", "pickled"])
def test_a_damaged_entry_is_scanned_again(rescan, tmp_path, damage):
    first, _ = rescan()
    other, entry = sorted((tmp_path / "out/scores").iterdir(), key=lambda path: path.stat().st_size)
    content = entry.read_bytes()
    score = first.videos[0].scores[5].tobytes()
    damaged = {"empty": b"", "cut": content[:-99], "flipped": content.replace(score, bytes(8))}
    entry.write_bytes(damaged.get(damage, other.read_bytes()))
    if damage == "pickled":
        np.savez(entry, format_version=np.array(object()))
    scan, names = rescan()
    assert (names, scan.events) == (["crash"], first.events)
    assert rescan()[1] == []


def test_a_full_disk_costs_the_cache_and_not_the_result(rescan, tmp_path, monkeypatch):
    def raise_disk_full(path, **_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.warns(crash_tf.IncompleteScanWarning, match=r"cannot store scores in .*out.*No space"):
        assert len(rescan()[0].events) == 1
    assert list((tmp_path / "out/scores").iterdir()) == []


@pytest.mark.parametrize("inside", ["out", "."])
@pytest.mark.usefixtures("decoded")
def test_our_clips_on_the_card_are_not_input_and_the_users_are(model, card, inside):
    write_scene(card / inside / "clips/mine.mp4", 2, crash_at=1, seed=3)
    expected = [("crash_20240501_120000.mp4", 2), ("mine.mp4", 1)]
    for output_dir in (card / inside, card / inside, None):
        scan = crash_tf.detect(card, model=model, output_dir=output_dir, annotate=bool(output_dir))
        assert (get_event_starts(scan), len(scan.videos)) == (expected, 3)
    assert len(crash_tf.detect(card / inside / "clips", model=model).videos) == 3
