import io
import json
import random
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from crash_tf.video.discovery import FRAMES_WITHOUT_FPS, HIDDEN, OTHER_FRAME_SERIES, find_videos
from crash_tf.video.filetypes import ARCHIVE, MIN_REPORTED_BYTES
from tests.videos import generate_numbered_frames, write_video


def write_files(directory, *names, content=b"some bytes"):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def write_mp4(path, frame_count=9):
    return write_video(path, generate_numbered_frames(frame_count), format="mp4")


def create_zip(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, b"content")
    return buffer.getvalue()


def create_tar(name, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def list_videos(directory, fps=None):
    result = find_videos([directory], fps)
    assert result.problems == []
    return [path.relative_to(directory).as_posix() for path in result.videos]


def list_problems(directory):
    return {
        problem.source.relative_to(directory).as_posix(): problem.reason
        for problem in find_videos([directory]).problems
    }


def test_card_is_listed_in_recording_order_without_other_files(tmp_path):
    footage = ["Movie/2024_0501_115900_998F.MP4", "Movie/RO/2024_0501_120000_999F.MP4"]
    footage += [".hidden_rec/2024_0501_120100_001F.MP4", "clip 9 [Київ].Ts", "clip 10 [Київ].Ts"]
    write_files(tmp_path, *footage, "Movie/a.THM", "GPS/a.gpx", "a.NMEA", "a.3gf", "log.txt", "setup.bin")
    write_files(
        tmp_path, "Movie/._a.MP4", ".Trashes/a.mp4", ".Trash-1000/a.mp4", "$RECYCLE.BIN/a.mp4", ".DS_Store"
    )
    write_files(
        tmp_path,
        ".nomedia",
        ".0123456789ab.partial.mp4",
        ".SETTING/camera.inf",
        "rlog.zst",
        *(f"Photo/IMG_{n}.JPG" for n in range(9)),
    )
    assert list_videos(tmp_path) == list_videos(tmp_path, fps=30) == footage


def test_header_clock_orders_counters_that_wrapped(tmp_path):
    for name, minute in (("MOVI9999.mp4", 1), ("MOVI0001.mp4", 2)):
        metadata = {"creation_time": f"2024-05-01T12:0{minute}:00Z"}
        write_video(tmp_path / name, generate_numbered_frames(2), metadata=metadata)
    assert list_videos(tmp_path) == ["MOVI9999.mp4", "MOVI0001.mp4"]


def test_video_with_an_unknown_suffix_is_found_by_its_content(tmp_path):
    write_video(tmp_path / "FILE0000.CHK", generate_numbered_frames(9), format="mpegts")
    write_video(tmp_path / "recording", generate_numbered_frames(9), format="h264")
    truncated = write_mp4(tmp_path / "last.tmp")
    truncated.write_bytes(truncated.read_bytes()[:500])
    write_files(tmp_path, "next.MP4.part", "notes.dat")
    write_files(tmp_path, "large.own", "firmware.bin", content=bytes(MIN_REPORTED_BYTES))
    assert list_videos(tmp_path) == ["FILE0000.CHK", "large.own", "last.tmp", "next.MP4.part", "recording"]


@pytest.mark.parametrize(
    ("original", "proxy"),
    [
        ("GX010007.MP4", "GL010007.LRV"),
        ("DJI_0007.MP4", "DJI_0007.LRF"),
        ("Video/240501_120000_001_FH.MP4", "Video/240501_120000_001_FL.MP4"),
    ],
)
def test_a_proxy_is_paired_with_the_original_of_its_name(tmp_path, original, proxy):
    write_files(tmp_path, proxy, "GX010006.MP4", f"other/{Path(original).stem}_2.MP4")
    assert proxy in list_videos(tmp_path)
    write_files(tmp_path, original)
    assert proxy not in list_videos(tmp_path)
    assert find_videos([tmp_path]).proxies == {tmp_path / original: tmp_path / proxy}
    named = find_videos([tmp_path, tmp_path / proxy])
    assert (named.proxies, named.videos[-1]) == ({}, tmp_path / proxy)


def test_a_counter_pairs_a_proxy_only_within_its_directory(tmp_path):
    names = {"DCIM/100GOPRO/GL010007.LRV", "DCIM/101GOPRO/GX010007.MP4"}
    write_files(tmp_path, *names)
    assert set(list_videos(tmp_path)) == names


@pytest.mark.parametrize("container_format", ["mp4", "avi", "matroska", "mpegts"])
def test_a_video_with_the_suffix_of_another_type_is_included(tmp_path, container_format):
    write_video(tmp_path / "a.db", generate_numbered_frames(9), format=container_format)
    (tmp_path / "b.db").write_bytes(b"SQLite format 3\0" + bytes(5000))
    (tmp_path / "c.txt").write_text("the ftyp box" + 1000 * "G")
    assert list_videos(tmp_path) == ["a.db"]


def test_an_unrecognised_file_from_a_disk_check_is_included_unless_it_is_text(tmp_path):
    (tmp_path / "FILE0000.CHK").write_bytes(bytes(range(256)) * 99)
    (tmp_path / "FILE0001.CHK").write_bytes(b"$GPRMC,120000.00,A\r\n" + bytes(5000))
    assert list_videos(tmp_path) == ["FILE0000.CHK"]


def test_second_series_of_frames_in_a_directory_is_reported(tmp_path):
    write_files(tmp_path, *(f"{camera}_{n}.png" for camera in ("front", "rear") for n in range(9)))
    result = find_videos([tmp_path], fps=10)
    assert result.videos == [tmp_path]
    assert [(p.source.name, p.reason) for p in result.problems] == [("rear_0.png", OTHER_FRAME_SERIES)]


def test_given_file_is_included_once_in_the_given_order(tmp_path):
    write_files(tmp_path, ".b.mp4", "a.mp4")
    result = find_videos([tmp_path / ".b.mp4", tmp_path, tmp_path / "a.mp4"])
    assert (result.videos, result.problems) == ([tmp_path / ".b.mp4", tmp_path / "a.mp4"], [])


def test_symbolic_links_are_followed_once(tmp_path):
    write_files(tmp_path, "card/day/a.mp4", "elsewhere/b.mp4")
    for name, target in (("day/loop", "card"), ("more", "elsewhere"), ("z.mp4", "card/day/a.mp4")):
        (tmp_path / "card" / name).symlink_to(tmp_path / target)
    assert list_videos(tmp_path / "card") == ["day/a.mp4", "more/b.mp4"]


def test_frame_directories_require_fps(tmp_path):
    write_files(tmp_path, *(f"clip{clip}/{frame}.jpg" for clip in (10, 9) for frame in (1, 2)))
    assert list_videos(tmp_path, fps=10) == ["clip9", "clip10"]
    assert find_videos([tmp_path / "clip9"], fps=10).videos == [tmp_path / "clip9"]
    assert "--fps" in str(*find_videos([tmp_path]).problems)


def test_frames_are_reported_but_photos_snapshots_and_thumbnails_are_not(tmp_path):
    write_files(tmp_path, *(f"export/{n}.png" for n in range(9)), "export/a.mp4")
    write_files(tmp_path, *(f"DCIM/IMG_{n}.jpg" for n in range(9)), content=b"\xff\xd8\xff\xe1..Exif\0\0")
    write_files(tmp_path, *(f"stills/20260514_120{n}00.jpg" for n in range(9)))
    write_files(tmp_path, *(f"loop/{n}.{suffix}" for n in range(9) for suffix in ("jpg", "mp4")))
    assert list_problems(tmp_path) == {"export": FRAMES_WITHOUT_FPS}
    assert "export" in list_videos(tmp_path, fps=10)


def test_archives_are_reported_unless_they_provably_hold_no_footage(tmp_path):
    reported = {
        "videos.zip": create_zip("notes.txt", "DCIM/A.MP4"),
        "frames.zip": create_zip(*(f"{n}.jpg" for n in range(9))),
        "nested.zip": create_zip("inner.7z"),
        "truncated.zip": create_zip("notes.txt")[:40],
        "download": create_zip("a.ts"),
        "card.tar": create_tar("a.mov"),
        "card.tar.gz": create_tar("a.mov", "w:gz"),
        "card.7z": b"7z\xbc\xaf",
        "a.mp4.gz": b"\x1f\x8b",
    }
    silent = {
        "firmware.zip": create_zip("fw.bin", "a.txt"),
        "gps.git": create_tar("a.gpx"),
        "log.gz": b"\x1f\x8b",
    }
    for name, content in (reported | silent).items():
        write_files(tmp_path, name, content=content)
    assert list_problems(tmp_path) == dict.fromkeys(reported, ARCHIVE)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_truncated_archive_of_videos_is_always_reported(tmp_path, name):
    rng = random.Random(0)
    content = create_zip("a.txt", "a.mp4") if name == "a.zip" else create_tar("a.mp4")[:1536]
    for _ in range(100):
        write_files(tmp_path, name, content=content[: rng.randrange(1, len(content))])
        assert list_problems(tmp_path) == {name: ARCHIVE}


def test_tar_file_whose_listing_ends_at_a_corrupt_header_is_reported(tmp_path):
    write_files(tmp_path, "a.tar", content=create_tar("notes.txt")[:512] + b"\xff" * 100_000)
    assert list_problems(tmp_path) == {"a.tar": ARCHIVE}


def test_unlistable_paths_are_reported_and_the_search_continues(tmp_path, monkeypatch):
    write_files(tmp_path, "card/a.mp4", "card/private/b.mp4", "notes/a.txt")
    (tmp_path / "card/unplugged").symlink_to(tmp_path / "nowhere")
    iterdir = Path.iterdir

    def deny_private(directory):  # File permissions do not apply to root, which may be running the tests.
        if directory.name == "private":
            raise PermissionError(13, "Permission denied")
        return iterdir(directory)

    monkeypatch.setattr(Path, "iterdir", deny_private)
    result = find_videos([tmp_path / "missing", tmp_path / "notes", tmp_path / "card"])
    assert result.videos == [tmp_path / "card/a.mp4"]
    expected = {
        "missing": "no such file",
        "notes": "there is no video in this directory",
        "private": "cannot be read: Permission denied",
        "unplugged": "no such file",
    }
    assert [problem.source.name for problem in result.problems] == list(expected)
    assert all(problem.reason.startswith(expected[problem.source.name]) for problem in result.problems)


@pytest.mark.parametrize("output_format", ["text", "json", "csv"])
def test_detect_names_unscanned_footage_and_exits_with_1(cli, tmp_path, road, output_format):
    shutil.copy(write_video(tmp_path / "a.mp4", road[:30]), tmp_path / ".b.mp4")
    write_files(tmp_path, "backup.zip", content=create_zip("c.mp4"))
    write_files(tmp_path, *(f"export/{n}.png" for n in range(9)))
    write_files(
        tmp_path, "front.mp4", content=bytes(12) + b"\x3c\x81\xb7\xf5" + random.Random(0).randbytes(9000)
    )
    result = cli("detect", tmp_path, "--format", output_format)
    assert result.returncode == 1
    for expected in (".b.mp4", HIDDEN, "backup.zip", ARCHIVE, "export", FRAMES_WITHOUT_FPS, "is encrypted"):
        assert expected in result.stdout
    if output_format == "json":
        statuses = [video["status"] for video in json.loads(result.stdout)["videos"]]
        assert statuses == ["ok"] + ["unreadable"] * 4
