import shutil

import cv2
import numpy as np
import pytest

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.fingerprint import compute_fingerprint
from crash_tf.video.reader import open_video
from tests.video.readback import overwrite_bytes, read_back
from tests.videos import generate_numbered_frames, write_video


def write_frames(directory, numbers, pattern="frame{}.jpg"):
    directory.mkdir(parents=True)
    for number in numbers:
        cv2.imwrite(str(directory / pattern.format(number)), generate_numbered_frames(1, first=number)[0])
    return directory


@pytest.mark.parametrize("pattern", ["frame{}.jpg", "{:06}.PNG", "clip 2 ({}).bmp", "%d_{}.webp"])
def test_frames_are_read_in_numeric_order(tmp_path, pattern):
    directory = write_frames(tmp_path / "clip", range(1, 13), pattern)
    for unrelated_name in ("cover.jpg", "thumb1.jpg", "._frame3.jpg"):
        (directory / unrelated_name).write_bytes(b"x")
    numbers, times, video = read_back(directory, fps=10)
    assert (numbers, video.duration, video.gaps) == (list(range(1, 13)), 1.2, [])
    assert times == pytest.approx(np.arange(12) / 10)
    assert read_back(directory, 0.35, 0.6, fps=10)[0] == [4, 5, 6]


def test_a_constant_step_in_frame_numbers_is_no_gap(tmp_path):
    assert read_back(write_frames(tmp_path / "clip", [0, 5, 10]), fps=10)[1] == pytest.approx([0, 0.1, 0.2])


def test_missing_and_corrupt_frames_are_gaps_and_later_times_are_kept(tmp_path):
    directory = write_frames(tmp_path / "clip", [0, 1, 2, 5, 6, 7, 8, 9])
    (directory / "frame8.jpg").write_bytes((directory / "frame8.jpg").read_bytes()[:-60])
    numbers, times, video = read_back(directory, fps=10)
    assert numbers == [0, 1, 2, 5, 6, 7, 9] == list(np.rint(times * 10))
    assert [(gap.start, gap.end) for gap in video.gaps] == [(0.3, 0.5), (0.8, 0.9)]
    assert "frame8.jpg" in video.gaps[1].reason


def test_a_directory_needs_frames_within_the_size_limit_and_fps(tmp_path):
    with pytest.raises(UnreadableVideo, match="no numbered frames"):
        open_video(tmp_path, fps=10)
    with pytest.raises(UnreadableVideo, match="--fps"):
        open_video(write_frames(tmp_path / "clip", range(2)))
    cv2.imwrite(str(tmp_path / "1.png"), np.zeros((8, 9000), np.uint8))
    with pytest.raises(UnreadableVideo, match="larger than the limit"):
        open_video(tmp_path, fps=10)


def test_a_fingerprint_depends_on_content_not_name(tmp_path):
    file, directory = (
        write_video(tmp_path / "a.mp4", generate_numbered_frames(9)),
        write_frames(tmp_path / "clip", range(9)),
    )
    file_copy, directory_copy = (
        shutil.copy(file, tmp_path / "b.mp4"),
        shutil.copytree(directory, tmp_path / "copy"),
    )
    assert (
        compute_fingerprint(file)
        == compute_fingerprint(file_copy)
        != compute_fingerprint(directory)
        == compute_fingerprint(directory_copy)
    )
    assert compute_fingerprint(overwrite_bytes(file_copy, 900, 901, noise=True)) != compute_fingerprint(file)
    shutil.copy(directory / "frame1.jpg", directory_copy / "frame4.jpg")
    assert compute_fingerprint(directory_copy) != compute_fingerprint(directory)
    with pytest.raises(UnreadableVideo, match="no such file"):
        compute_fingerprint(tmp_path / "missing.mp4")
