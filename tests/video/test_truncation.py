import os

import av
import numpy as np
import pytest

from crash_tf.core.problems import ProblemKind
from crash_tf.video.truncation import HIDDEN_FRAMES, UNREAD_START
from tests.video.broken_files import (
    corrupt_randomly,
    is_false_all_clear,
    read_images,
    remove_index,
    write_recording,
)
from tests.video.readback import get_packet_spans, overwrite_bytes, rewrite_timestamps

TRIAL_COUNT = int(os.environ.get("FUZZ_TRIALS", 20))
FILES = {
    "h264.mp4": {},
    "faststart.mp4": {"layout": {"movflags": "faststart"}},
    "hevc.mov": {"codec": "libx265", "audio": "pcm_s16le"},
    "fragmented.mp4": {"layout": {"movflags": "frag_keyframe+empty_moov"}},
    "unindexed.mp4": {"options": {"x264-params": "repeat-headers=1"}},
    "h264.ts": {},
    "h264.mkv": {"layout": {"cluster_time_limit": "400"}},
    "mjpeg.avi": {"codec": "mjpeg", "audio": "pcm_s16le"},
}


@pytest.mark.parametrize("name", FILES)
def test_random_corruption_is_never_a_false_all_clear(tmp_path, road, name):
    path = write_recording(tmp_path / name, road[:60], **FILES[name])
    _, intact_images, video = read_images(path)
    assert (len(intact_images), video.gaps, video.recovery) == (60, [], None)
    data = remove_index(path.read_bytes()) if name == "unindexed.mp4" else path.read_bytes()
    rng, failures = np.random.default_rng(0), []
    for trial in range(TRIAL_COUNT):
        # A stream that states no length cannot show that it was cut between two packets.
        corrupted, mutation = corrupt_randomly(data, rng, name not in ("h264.ts", "fragmented.mp4"))
        path.write_bytes(corrupted)
        os.utime(path, (trial, trial))
        if is_false_all_clear(path, intact_images):
            failures.append(mutation)
    assert failures == []


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
@pytest.mark.parametrize("suffix", ["ts", "mkv", "mp4", "avi"])
def test_reserved_space_is_no_shortfall(tmp_path, road, suffix, filler):
    path = write_recording(
        tmp_path / f"a.{suffix}", road[:30], audio="pcm_s16le" if suffix == "avi" else "aac"
    )
    path.write_bytes(path.read_bytes() + filler * (1 << 20))
    times, _, video = read_images(path)
    assert (len(times), video.gaps, video.duration) == (30, [], pytest.approx(1, abs=0.1))


def test_a_transport_stream_is_read_after_megabytes_of_zeros(tmp_path, road):
    path = write_recording(tmp_path / "a.ts", road[:60])
    data, spans = path.read_bytes(), get_packet_spans(path)
    path.write_bytes(data[: spans[15][0]] + bytes(188 * 10_000) + data[spans[30][0] :])
    times, _, video = read_images(path)
    assert times[-1] == pytest.approx(59 / 30, abs=0.01)
    assert [(gap.start, gap.end) for gap in video.gaps] == [pytest.approx((0.5, 1), abs=0.15)]


def test_an_unreadable_start_is_a_gap(tmp_path, road):
    path = write_recording(tmp_path / "a.ts", road[:60], audio=None)
    overwrite_bytes(path, 0, get_packet_spans(path)[15][0] - 3 * 188)
    assert [gap.problem for gap in read_images(path)[2].gaps] == [UNREAD_START]


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_video_that_stops_while_the_audio_continues_is_a_gap(tmp_path, road, suffix):
    source_path = write_recording(tmp_path / "a.mkv", road[:50], fps=10, options={"bf": "0"})
    with av.open(source_path) as source, av.open(tmp_path / f"b.{suffix}", "w") as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size and (packet.stream.type == "audio" or packet.pts * packet.time_base < 1):
                packet.stream = streams[packet.stream_index]
                target.mux(packet)
    [gap] = read_images(tmp_path / f"b.{suffix}")[2].gaps
    assert (gap.start, gap.end) == pytest.approx((1, 5), abs=0.2)
    assert gap.problem.kind is ProblemKind.NOT_RECORDED


def test_whole_gops_that_an_edit_list_hides_are_reported(tmp_path, road):
    source = write_recording(tmp_path / "a.mp4", road[:60], audio=None)
    path = rewrite_timestamps(source, tmp_path / "b.mp4", lambda time: time - 1.2)
    assert [gap.problem for gap in read_images(path)[2].gaps] == [HIDDEN_FRAMES]


def test_frames_with_timestamps_in_the_wrong_order_are_not_dropped(tmp_path, road):
    path = write_recording(tmp_path / "a.mp4", road[:60], audio=None)
    intact_images = read_images(path)[1]
    path.write_bytes(path.read_bytes().replace(b"ctts", b"free").replace(b"edts", b"free"))
    assert np.array_equal(read_images(path)[1], intact_images)


@pytest.mark.parametrize(("first", "last"), [(1, 24), (12, 25), (35, 50), (48, 59)])
def test_a_loss_of_under_a_second_in_matroska_is_a_gap(tmp_path, road, first, last):
    path = write_recording(tmp_path / "a.mkv", road[:60], **FILES["h264.mkv"])
    spans = get_packet_spans(path)
    assert read_images(overwrite_bytes(path, spans[first][0] - 3, spans[last][0]))[2].gaps


def test_an_avi_that_was_never_closed_is_truncated(tmp_path, road):
    path = write_recording(tmp_path / "a.avi", road[:30], codec="mjpeg", audio=None)
    data = bytearray(path.read_bytes()[: get_packet_spans(path)[20][0] - 8])
    for offset in (4, 48, data.index(b"strh") + 40, data.index(b"movi") - 4):  # The sizes and frame counts.
        data[offset : offset + 4] = bytes(4)
    path.write_bytes(data)
    times, _, video = read_images(path)
    assert (len(times), [gap.problem.kind for gap in video.gaps]) == (20, [ProblemKind.TRUNCATED])
