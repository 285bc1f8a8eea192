from pathlib import Path

import numpy as np
import pytest

from crash_tf.core.problems import UnreadableVideo
from crash_tf.datasets.clip import Clip, Crash, compute_crash_ages, is_in_crash
from crash_tf.datasets.reader import ClipReader, LabelError
from tests.videos import generate_numbered_frames, write_video


@pytest.fixture(scope="module")
def two_second_video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("footage") / "two.mp4", generate_numbered_frames(50), 25)


def read_clip(path, *crashes, **fields):
    reader = ClipReader(Clip("two", path, "g", crashes, origin="clips.csv, row 7", **fields))
    list(reader.frames())
    return reader


@pytest.mark.parametrize(
    ("label", "expected"), [((1, 1.5), (1, 1.5)), ((1, 2.5), (1, 2)), ((2.1, 2.4), (1.96, 2))]
)
def test_up_to_half_a_second_past_the_end_is_clamped(two_second_video, label, expected):
    reader = read_clip(two_second_video, Crash(*label))
    assert (reader.crashes[0].start, reader.crashes[0].end) == pytest.approx(expected)
    assert (reader.duration, reader.frame_rate) == pytest.approx((2, 25))


def test_larger_overrun_is_an_error_that_names_the_row(two_second_video):
    with pytest.raises(LabelError, match=r"clips\.csv, row 7: the crash ends at 2\.51 s.*two\.mp4.*2\.00 s"):
        read_clip(two_second_video, Crash(1, 2.51))


@pytest.mark.parametrize("offset", [1.0, 30.0])
def test_a_compilation_that_is_too_short_is_an_error(two_second_video, offset):
    with pytest.raises((LabelError, UnreadableVideo), match="row 7"):
        read_clip(two_second_video, offset=offset, duration=3.0)


def test_a_file_that_is_no_video_is_named_with_its_row():
    with pytest.raises(UnreadableVideo, match=r"test_reader\.py.*row 7"):
        read_clip(Path(__file__))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_error_never_shifts_a_label(dtype):
    times = (np.arange(36_000) * 0.1).astype(dtype)
    for first in np.random.default_rng(0).integers(0, 35_000, 100).tolist():
        crashes = [Crash(first / 10, first / 10 + 0.7)]
        assert np.flatnonzero(is_in_crash(crashes, times, 3600)).tolist() == list(range(first, first + 7))
        assert np.argmax(compute_crash_ages(crashes, times) >= 0) == first


def test_ages_count_from_the_latest_crash():
    assert compute_crash_ages([Crash(3, 4), Crash(1, 2)], [0, 1, 2.5, 3, 9]).tolist() == [-1, 0, 1.5, 0, 6]
