import os
import shutil
from pathlib import Path

import pytest

import crash_tf
from crash_tf.catalog import measurements
from crash_tf.detection import cache, impacts, scanner, source_index
from crash_tf.reports.formats import format_scan
from tests.conftest import ROOT
from tests.videos import generate_driving_frames, write_video

pytestmark = pytest.mark.filterwarnings("ignore::crash_tf.IncompleteScanWarning")

MODEL = ROOT / "tests/released/v0.1.0/model"


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """A recording with a crash on a boundary, a locked copy, a black file and an empty one."""
    directory, frames = tmp_path_factory.mktemp("card"), generate_driving_frames(7, 10, (72, 128), crash_at=4)
    for name, part in {
        "FILE0001.mp4": frames[:42],
        "FILE0002.mp4": frames[42:],
        "RO/FILE0003.mp4": frames[20:60],
        "FILE0009.mp4": [0 * frames[0]] * 20,
    }.items():
        write_video(directory / name, part, 10)
    (directory / "FILE0020.mp4").touch()
    return directory


@pytest.fixture
def card(recordings, tmp_path, monkeypatch):
    for module in (impacts, scanner, source_index):
        monkeypatch.setattr(module, "MIN_INDEXED_FILE_COUNT", 2)
    return shutil.copytree(recordings, tmp_path / "card")


def scan_card(card, output_name="output", **options):
    return crash_tf.detect(card, model=MODEL, output_dir=card.with_name(output_name), **options)


def test_an_unchanged_card_is_neither_fingerprinted_nor_linked_again(card, decoded, monkeypatch):
    first, sensitive = scan_card(card), crash_tf.detect(card, model=MODEL, threshold=0.01)
    assert first.events and first.videos[1].follows and any(video.copy_of for video in first.videos)
    decoded.clear()
    for owner, name in [
        (source_index, "compute_fingerprint"),
        (source_index, "read_header_time"),
        (impacts, "read_file_impacts"),
        (measurements, "read_file_impacts"),
        (scanner, "plan_rescoring"),
    ]:
        monkeypatch.setattr(owner, name, None)
    monkeypatch.setattr(cache, "_unpack_camera", None)
    assert format_scan(scan_card(card), "json", True) == format_scan(first, "json", True)
    assert decoded == ["FILE0020.mp4"]
    assert scan_card(card, threshold=0.01).events == sensitive.events != first.events


@pytest.mark.parametrize("change", ["removed", "overwritten", "side file"])
def test_a_change_of_the_card_gives_the_result_of_a_first_scan(card, decoded, change):
    before, path = scan_card(card), card / "FILE0001.mp4"
    if change == "removed":
        path.unlink()
    elif change == "overwritten":
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        lines = [
            f"$GPRMC,12000{second}.00,A,4425.0,N,02606.2,E,27,0,010526,,,A*00\n"
            + "".join(f"$GSENSORD,{3 * (second == 1 and i < 3)},0.0{i},1\n" for i in range(10))
            for second in range(4)
        ]
        path.with_suffix(".nmea").write_text("".join(lines))

    def describe_scan(scan):
        videos = [(v.path, v.status, v.events, v.follows, v.copy_of) for v in scan.videos]
        return videos, scan.impact_times

    assert describe_scan(scan_card(card)) == describe_scan(scan_card(card, "new")) != describe_scan(before)


@pytest.mark.parametrize("index", [0, -1])
def test_a_partial_overwrite_without_a_metadata_change_invalidates_the_fingerprint(
    tmp_path, monkeypatch, index
):
    """A camera without a clock overwrites a preallocated file on FAT, which has no inode change time."""
    monkeypatch.setattr(source_index, "MIN_INDEXED_FILE_COUNT", 1)
    path, content = tmp_path / "a.mp4", bytearray(100_000)
    path.write_bytes(content)
    status, score_cache = path.stat(), cache.ScoreCache(tmp_path / "output", None)
    (before,) = source_index.find_sources([path], None, lambda _: False, score_cache)
    content[index] = 1
    path.write_bytes(content)
    monkeypatch.setattr(Path, "stat", lambda self, **_: status if self == path else os.stat(self))  # noqa: PTH116
    (after,) = source_index.find_sources([path], None, lambda _: False, score_cache)
    assert after.fingerprint != before.fingerprint
