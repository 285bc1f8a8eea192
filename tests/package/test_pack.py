import hashlib
import json
import shutil
import subprocess
from zipfile import ZipFile

import av
import pytest

import crash_tf
from tests.incidents import publish_results
from tests.scans import create_result, read_numbers, write_numbered_video
from tests.telemetry.cameras import create_trip, format_nmea_log
from tests.videos import generate_driving_frames, write_video

FPS = 10
NOTE = "The van hit me.\n山田さん Иван"
ORIGINALS = [f"2026_0514_1200{s}_{end}" for s in ("00", "08") for end in ("F.MP4", "F.nmea", "R.MP4")]


def read_pdf_text(path):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    text = subprocess.run(
        ["pdftotext", "-layout", path, "-"], capture_output=True, check=True
    ).stdout.decode()
    assert text.count("\f") == 1, "the report has one page"
    return " ".join(text.split())


def extract_package(path):
    with ZipFile(path) as archive:
        archive.extractall(path.with_suffix(""))
    return path.with_suffix("")


@pytest.fixture(scope="module")
def scanned(tmp_path_factory, cli):
    """A card with two cameras and an impact 1 s after a file boundary, and another impact an hour later."""
    root = tmp_path_factory.mktemp("private_directory")
    movie = root / "card/DCIM/Movie"
    for seed, camera in enumerate("FR"):
        frames = generate_driving_frames(16, FPS, seed=seed)
        for second in (0, 8):
            path = movie / f"2026_0514_1200{second:02}_{camera}.MP4"
            write_video(path, frames[second * FPS : (second + 8) * FPS], FPS, gop=FPS, audio=True)
            if camera == "F":
                path.with_suffix(".nmea").write_bytes(format_nmea_log(create_trip(8, 9, second), 9 - second))
    other = write_video(movie / "2026_0514_130000_F.MP4", generate_driving_frames(4, FPS, seed=2), FPS)
    other.with_suffix(".nmea").write_bytes(format_nmea_log(create_trip(4, 2), 2))
    result = cli(
        "detect", root / "card", "--output_dir", root / "out", "--vehicle", "配送車 2", "--format", "json"
    )
    incidents = sorted(json.loads(result.stdout)["incidents"], key=lambda incident: incident["wall_clock"])
    assert [incident["wall_clock"][11:19] for incident in incidents] == ["12:00:09", "13:00:02"]
    assert "-33.86" not in result.stdout + (root / "out/index.html").read_text(encoding="utf-8")
    return root, incidents[0]["id"], incidents[1]["id"]


def test_package_of_a_confirmed_incident_after_the_card_is_removed(scanned, cli, tmp_path):
    root, incident_id, other_id = scanned
    shutil.copytree(root / "out", tmp_path / "out")
    crash_tf.set_verdict(tmp_path / "out", incident_id, "confirmed", NOTE)
    (root / "card").rename(root / "removed")
    try:
        result = cli(
            "pack", tmp_path / "out", incident_id, "--output", tmp_path / "a.zip", "--speed_unit", "mph"
        )
    finally:
        (root / "removed").rename(root / "card")
    assert (result.returncode, result.stderr) == (0, "")

    directory = extract_package(tmp_path / "a.zip")
    files = {p.relative_to(directory).as_posix(): p.read_bytes() for p in directory.rglob("*") if p.is_file()}
    clips = [f"{kind}/{camera}.mp4" for kind in ("clips", "email") for camera in ("front", "rear")]
    assert set(files) == {
        *(f"originals/{n}" for n in ORIGINALS),
        *clips,
        "note.txt",
        "report.pdf",
        "SHA256SUMS",
    }
    for name in ORIGINALS:
        assert files[f"originals/{name}"] == (root / "card/DCIM/Movie" / name).read_bytes()
    checksums = files.pop("SHA256SUMS").decode().splitlines()
    assert set(checksums) == {f"{hashlib.sha256(data).hexdigest()}  {name}" for name, data in files.items()}
    for name in clips:
        assert files[name].index(b"moov") < files[name].index(b"mdat")
        with av.open(str(directory / name)) as clip:
            video, audio = (stream.codec_context for stream in clip.streams)
            assert (video.name, video.pix_fmt, audio.name) == ("h264", "yuv420p", "aac")
            assert clip.duration / av.time_base == pytest.approx(10.5, abs=1)

    text = read_pdf_text(directory / "report.pdf")
    expected = [
        "2026-05-14 12:00:09",
        "from the file name",
        "10:00:09 UTC",
        "配送車 2",
        "-33.86090, -70.64910",
    ]
    expected += [
        "31 mph before, 0 mph after",
        "3.0 g",
        *NOTE.splitlines(),
        checksums[0][:64],
        "accelerometer",
    ]
    assert [item for item in expected if item not in text] == []
    everything = (tmp_path / "a.zip").read_bytes() + text.encode()
    assert [item for item in ("private_directory", other_id, "130000") if item.encode() in everything] == []


def test_overwritten_original_is_reported_and_the_clip_comes_from_the_preview(scanned, tmp_path):
    root, incident_id, _ = scanned
    path = root / "card/DCIM/Movie/2026_0514_120008_F.MP4"
    original = path.read_bytes()
    path.write_bytes(path.with_name("2026_0514_130000_F.MP4").read_bytes())
    try:
        package = crash_tf.pack_incident(root / "out", incident_id, tmp_path / "a.zip")
    finally:
        path.write_bytes(original)
    assert f"originals/{path.name}" not in package.files
    assert {"clips/front.mp4", "originals/2026_0514_120008_R.MP4"} <= set(package.files)
    (warning,) = package.warnings
    directory = extract_package(package.path)
    assert path.name in warning
    assert warning in read_pdf_text(directory / "report.pdf")
    assert warning in (directory / "warnings.txt").read_text()


@pytest.mark.parametrize(
    ("is_known_id", "name", "message"),
    [
        (False, "a.zip", "00000000"),
        (True, "a.pdf", "must end in .zip"),
        (True, "existing.zip", "already exists"),
    ],
)
def test_invalid_arguments_write_nothing(scanned, tmp_path, is_known_id, name, message):
    root, incident_id, _ = scanned
    (tmp_path / "existing.zip").write_text("user's file")
    with pytest.raises(crash_tf.CrashTfError, match=message):
        crash_tf.pack_incident(root / "out", incident_id if is_known_id else "00000000", tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user's file"]


def test_all_clips_of_a_long_locked_recording_contain_all_of_it(tmp_path):
    path, output = write_numbered_video(tmp_path / "RO/a.mp4", 45), tmp_path / "out"
    (incident,) = publish_results(create_result(path, 45.0), output_directory=output).incidents
    directory = extract_package(crash_tf.pack_incident(output, incident.id, tmp_path / "a.zip").path)
    for clip in (output / incident.views[0].clip, *directory.glob("*/camera.mp4")):
        assert len(read_numbers(clip)) == pytest.approx(450, abs=1), clip
    assert "those of the recording's start" in read_pdf_text(directory / "report.pdf")


def test_a_write_error_names_the_output(tmp_path):
    path, output = write_numbered_video(tmp_path / "a.mp4", 2), tmp_path / "out"
    (incident,) = publish_results(create_result(path, 2.0, {0.5: 0.9}), output_directory=output).incidents
    with pytest.raises(crash_tf.CrashTfError, match=r"cannot create .*b\.zip: "):
        crash_tf.pack_incident(output, incident.id, path / "b.zip")
    with pytest.raises(crash_tf.CrashTfError, match=r"cannot create .*b\.mp4: "):
        crash_tf.cut_clip(path, 0, 1, path / "b.mp4")
