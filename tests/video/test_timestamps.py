from dataclasses import dataclass

import numpy as np
import pytest

from crash_tf.core.problems import Gap
from crash_tf.video.decoder import NOT_RECORDED
from crash_tf.video.timestamps import TimestampNormalizer
from tests.video.readback import read_back, rewrite_timestamps
from tests.videos import generate_numbered_frames, write_video

CONSTANT_RATE_TIMES = np.arange(60) / 30


@dataclass
class Item:
    timestamp: float | None
    unread_seconds: float = 0.0


@pytest.mark.parametrize(
    ("timestamps", "expected"),
    [
        ([7.0, 7.1, 7.2], [0, 0.1, 0.2]),
        ([None, None, None], [0, 0.1, 0.2]),
        ([None, 7.0, 7.1], [0, 0.1, 0.2]),
        ([5.0, 5.0, 5.0, 5.0], [0, 0.1, 0.2, 0.3]),
        ([0, 0.1, None, None, 0.4], [0, 0.1, 0.2, 0.3, 0.4]),
        ([0, 0.1, 0.1, 0.3], [0, 0.1, 0.2, 0.3]),
        ([0, 0.1, 8.0, 0.3], [0, 0.1, 0.2, 0.3]),
        ([0, 0.1, -90, 0.3], [0, 0.1, 0.2, 0.3]),
        ([9.0, 9.1, 0, 0.1], [0, 0.1, 0.2, 0.3]),
        ([0, 0.1, 5.0, 5.1], [0, 0.1, 5.0, 5.1]),
        ([0, 0.1, 500, 500.1], [0, 0.1, 0.2, 0.3]),
    ],
)
def test_timestamps_are_normalized_to_expected_times(timestamps, expected):
    normalized = TimestampNormalizer(10, timestamps[0], may_restart_clock=True).assign_times(
        map(Item, timestamps)
    )
    assert [time for time, _ in normalized] == pytest.approx(expected)


def test_a_long_jump_over_skipped_bytes_is_not_a_clock_restart():
    normalized = TimestampNormalizer(10, 0, may_restart_clock=True).assign_times(
        [Item(0), Item(30, unread_seconds=28), Item(30.1)]
    )
    assert [time for time, _ in normalized] == [0, 30, 30.1]


@pytest.mark.parametrize("seed", range(5))
def test_times_increase_for_any_timestamps(seed):
    rng = np.random.default_rng(seed)
    timestamps = np.cumsum(rng.choice([0, 0.04, 0.04, 0.04, -0.02, -30, 3, 99], 300))
    items = [Item(None if rng.random() < 0.2 else timestamp) for timestamp in timestamps]
    normalized = list(TimestampNormalizer(25, items[0].timestamp, seed % 2).assign_times(items))
    assert [item for _, item in normalized] == items
    assert normalized[0][0] == 0 and (np.diff([time for time, _ in normalized]) > 0).all()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_variable_frame_rate_is_preserved(tmp_path, suffix):
    stated = np.cumsum([0, *np.random.default_rng(0).choice([0.017, 0.033, 0.1, 0.25], 59)])
    path = write_video(tmp_path / f"a.{suffix}", generate_numbered_frames(60), times=stated, audio=True)
    numbers, times, video = read_back(path)
    assert (numbers, video.gaps) == (list(range(60)), [])
    assert times == pytest.approx(stated, abs=1e-3)
    assert read_back(path, start=stated[41] + 0.01)[1] == pytest.approx(stated[41:], abs=1e-3)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_start_offset_is_removed(tmp_path, suffix):
    path = rewrite_timestamps(
        write_video(tmp_path / "a.mp4", generate_numbered_frames(60)),
        tmp_path / f"b.{suffix}",
        lambda t: t + 4000,
    )
    _, times, video = read_back(path)
    assert times == pytest.approx(CONSTANT_RATE_TIMES, abs=2e-3)
    assert (video.duration, video.gaps) == (pytest.approx(2, abs=2e-3), [])
    assert read_back(path, start=1.51)[0] == list(range(45, 60))


def test_frames_that_an_edit_list_hides_are_not_shown(tmp_path):
    path = rewrite_timestamps(
        write_video(tmp_path / "a.mp4", generate_numbered_frames(60)), tmp_path / "b.mp4", lambda t: t - 0.5
    )
    numbers, times, video = read_back(path)
    assert (numbers, video.gaps) == (list(range(15, 60)), [])
    assert times == pytest.approx(CONSTANT_RATE_TIMES[:45], abs=1e-3)
    assert read_back(path, start=0.11)[0][0] == 18
    assert read_back(path, start=1.01)[0][0] == 45


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_forward_jump_is_preserved_and_reported(tmp_path, suffix):
    stated = CONSTANT_RATE_TIMES + 4 * (np.arange(60) >= 30)
    path = write_video(tmp_path / f"a.{suffix}", generate_numbered_frames(60), times=stated)
    _, times, video = read_back(path)
    assert times == pytest.approx(stated, abs=1e-3)
    assert video.gaps == [Gap(pytest.approx(1, abs=0.01), 5, NOT_RECORDED)]
    assert read_back(path, start=3)[0][:2] == [29, 30]


@pytest.mark.parametrize("second_start", [0, 1, 1.1, 3000])
def test_concatenated_transport_streams_have_continuous_times(tmp_path, second_start):
    parts = []
    for first, start in ((0, 0.1), (30, second_start)):
        part = write_video(tmp_path / "part.mp4", generate_numbered_frames(30, first=first))
        parts.append(
            rewrite_timestamps(part, tmp_path / "part.ts", lambda t, start=start: t + start + 1).read_bytes()
        )
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    numbers, times, video = read_back(tmp_path / "a.ts")
    assert (numbers, video.gaps) == (list(range(60)), [])
    assert times == pytest.approx(CONSTANT_RATE_TIMES, abs=0.1)
    assert read_back(tmp_path / "a.ts", start=times[50])[0] == list(range(50, 60))


def test_a_transport_stream_clock_may_wrap_around(tmp_path):
    path = rewrite_timestamps(
        write_video(tmp_path / "a.mp4", generate_numbered_frames(60)),
        tmp_path / "a.ts",
        lambda t: t + 2**33 / 9e4 - 1,
    )
    assert read_back(path)[1] == pytest.approx(CONSTANT_RATE_TIMES, abs=1e-3)


@pytest.mark.parametrize("count", [0, 7, 9000])
def test_a_wrong_frame_count_changes_nothing(tmp_path, count):
    data = bytearray(
        write_video(tmp_path / "a.avi", generate_numbered_frames(60), codec="mjpeg").read_bytes()
    )
    for at in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        data[at : at + 4] = count.to_bytes(4, "little")
    (tmp_path / "a.avi").write_bytes(data)
    numbers, times, video = read_back(tmp_path / "a.avi")
    assert (numbers, video.duration, video.gaps) == (list(range(60)), pytest.approx(2), [])
    assert times == pytest.approx(CONSTANT_RATE_TIMES, abs=1e-3)
