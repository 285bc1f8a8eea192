from datetime import datetime

import av
import pytest

import crash_tf
from tests.videos import generate_driving_frames, write_video

FPS = 10


def decode_frames(*paths):
    frames = []
    for path in paths:
        with av.open(str(path)) as container:
            frames += [frame.to_ndarray().tobytes() for frame in container.decode(video=0)]
    return frames


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    """Three files of 8 s per camera. The second is locked and repeats 1 s. A fourth is from another trip."""
    root = tmp_path_factory.mktemp("card")
    for camera, seed in (("F", 0), ("R", 1)):
        frames = generate_driving_frames(23, FPS, (72, 128), seed=seed)
        for directory, second in (("Movie", 0), ("Movie/RO", 7), ("Movie", 15)):
            path = root / f"DCIM/{directory}/2026_0514_1200{second:02}_{camera}.MP4"
            write_video(path, frames[second * FPS : (second + 8) * FPS], FPS, gop=FPS)
    write_video(
        root / "DCIM/Movie/2026_0514_130000_F.MP4", generate_driving_frames(2, FPS, (72, 128), seed=2), FPS
    )
    return root


def get_file(card, second, camera="F"):
    (path,) = card.rglob(f"2026_0514_1200{second:02}_{camera}.MP4")
    return path


def get_recording_frames(card, camera="F"):
    first, second, third = (decode_frames(get_file(card, second, camera)) for second in (0, 7, 15))
    return first[:70] + second + third


def test_command_copies_the_frames_of_three_files_once_each(cli, card, tmp_path):
    result = cli("clip", get_file(card, 0), "--start", "5.5", "--end", "0:18", "--output", tmp_path / "a.mp4")
    assert (result.returncode, result.stderr) == (0, "")
    assert decode_frames(tmp_path / "a.mp4")[:130] == get_recording_frames(card)[50:180]


def test_negative_start_reaches_into_the_previous_files(card, tmp_path):
    clip = crash_tf.cut_clip(get_file(card, 15), -10, 2, tmp_path / "a.mkv")
    assert (clip.start, clip.end, clip.warnings) == (pytest.approx(-10), pytest.approx(2), [])
    assert decode_frames(*clip.paths)[:120] == get_recording_frames(card)[50:170]


def test_directory_with_a_date_and_time_and_a_camera(card, tmp_path):
    start, end = "2026-05-14 12:00:13", datetime(2026, 5, 14, 12, 0, 17)
    clip = crash_tf.cut_clip(card, start, end, tmp_path / "a.mp4", camera="rear")
    assert decode_frames(*clip.paths)[:40] == get_recording_frames(card, "R")[130:170]


def test_interval_past_the_end_of_the_recording_is_shortened_with_a_warning(card, tmp_path):
    clip = crash_tf.cut_clip(get_file(card, 15), 6, 60, tmp_path / "a.mp4")
    assert clip.warnings == ["the recording ends at 0:08.0, 52.0 s before end"]
    assert decode_frames(*clip.paths) == get_recording_frames(card)[210:]


@pytest.mark.parametrize(
    ("start", "end", "name", "camera", "message"),
    [
        (5, 5, "a.mp4", None, "must be after start"),
        ("soon", 5, "a.mp4", None, "start must be seconds"),
        (0, float("nan"), "a.mp4", None, "end must be seconds"),
        (30, 40, "a.mp4", None, "no footage from 30 s to 40 s"),
        (0, 1, "a.gif", None, "must end in one of"),
        (0, 1, "a.mp4", "cabin", "no camera 'cabin'"),
        (0, 1, "existing.mp4", None, "already exists"),
    ],
)
def test_invalid_arguments_write_nothing(card, tmp_path, start, end, name, camera, message):
    (tmp_path / "existing.mp4").write_text("user's file")
    with pytest.raises(crash_tf.CrashTfError, match=message):
        crash_tf.cut_clip(get_file(card, 15), start, end, tmp_path / name, camera=camera)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user's file"]


def test_clip_from_a_file_without_an_index(card, tmp_path):
    source, data = tmp_path / get_file(card, 0).name, get_file(card, 0).read_bytes()
    source.write_bytes(data[: data.rindex(b"moov") - 4])
    (tmp_path / get_file(card, 15).name).write_bytes(get_file(card, 15).read_bytes())
    clip = crash_tf.cut_clip(source, 2, 6, tmp_path / "clip.mp4")
    assert decode_frames(*clip.paths)[:40] == get_recording_frames(card)[20:60]


def test_container_that_does_not_support_the_codec_is_an_error(tmp_path):
    source = write_video(tmp_path / "a.avi", generate_driving_frames(1, FPS), FPS, codec="mjpeg")
    with pytest.raises(crash_tf.CrashTfError, match=r"use an output that ends in \.mov"):
        crash_tf.cut_clip(source, 0, 1, tmp_path / "clip.ts")
    assert list(tmp_path.iterdir()) == [source]
