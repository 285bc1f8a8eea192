import numpy as np
import pytest

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.quality import QualityMonitor
from crash_tf.video.reader import open_video
from crash_tf.video.truncation import TRUNCATED
from tests.video.readback import get_packet_spans, overwrite_bytes, read_back
from tests.videos import write_video

FORMATS = [
    *[(suffix, codec) for suffix in ("mp4", "ts", "mkv") for codec in ("libx264", "libx265")],
    *[("avi", "libx264"), ("avi", "mjpeg")],
]


@pytest.fixture(scope="module")
def copy_video(tmp_path_factory, road):
    """Returns a function that copies five seconds of driving, with a key frame every second."""
    directory = tmp_path_factory.mktemp("intact")

    def copy(suffix, codec="libx264"):
        intact = directory / f"{codec}.{suffix}"
        if not intact.exists():
            layout = {"mp4": {"movflags": "faststart"}, "mkv": {"cluster_time_limit": "900"}}.get(suffix)
            write_video(intact, road[:150], codec=codec, format_options=layout)
        (directory / f"copy.{suffix}").write_bytes(intact.read_bytes())
        return directory / f"copy.{suffix}"

    return copy


def read_frames(path, threads=0):
    with open_video(path, threads=threads) as video:
        return {round(frame.time * 30): frame.grey((36, 64)) for frame in video.frames()}, video


def assert_all_wrong_frames_are_in_gaps(intact, damaged, gaps):
    wrong = [n for n in intact if n not in damaged or not np.array_equal(intact[n], damaged[n])]
    assert wrong
    assert [n for n in wrong if not any(gap.start - 0.2 <= n / 30 < gap.end for gap in gaps)] == []


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_decoding_continues_after_corrupt_data(copy_video, suffix, codec, noise):
    path = copy_video(suffix, codec)
    intact, _ = read_frames(path)
    spans = get_packet_spans(path)
    damaged, video = read_frames(overwrite_bytes(path, spans[45][0] + 30, spans[70][0], noise))
    assert_all_wrong_frames_are_in_gaps(intact, damaged, video.gaps)
    assert video.gaps[0].start >= 1.3 and video.gaps[-1].end <= 3.05
    assert video.duration == pytest.approx(5, abs=0.01)
    assert read_frames(path, threads=1)[1].gaps == video.gaps


@pytest.mark.parametrize(("suffix", "codec"), [*FORMATS, ("h264", "libx264"), ("hevc", "libx265")])
def test_damage_that_the_decoder_conceals_is_reported(copy_video, suffix, codec):
    path = copy_video(suffix, codec)
    intact, _ = read_frames(path)
    start, size = max(get_packet_spans(path)[50:70], key=lambda span: span[1])
    damaged, video = read_frames(overwrite_bytes(path, start + size // 2, start + size // 2 + 200))
    assert_all_wrong_frames_are_in_gaps(intact, damaged, video.gaps)
    assert video.gaps[0].start >= 1.5 and video.gaps[-1].end <= 3.05


def test_an_erased_sector_in_an_hevc_frame_is_damage_but_filler_is_not(tmp_path, road):
    rate = "log-level=none:bitrate=2000:vbv-maxrate=2000:vbv-bufsize=200:strict-cbr=1:hrd=1:qpmin=20"
    path = write_video(tmp_path / "a.mp4", road[:20], codec="libx265", options={"x265-params": rate})
    data = bytearray(path.read_bytes())
    assert b"\xff" * 512 in data and read_frames(path)[1].gaps == []
    start = get_packet_spans(path)[0][0] + 600
    data[start : start + 512] = b"\xff" * 512
    path.write_bytes(data)
    assert [gap.start for gap in read_frames(path)[1].gaps] == [0]


@pytest.mark.parametrize("suffix", ["mp4", "avi"])
def test_a_damaged_start_keeps_the_later_times(copy_video, suffix):
    path = copy_video(suffix)
    intact, _ = read_frames(path)
    spans = get_packet_spans(path)
    damaged, video = read_frames(overwrite_bytes(path, spans[1][0] - 200, spans[20][0]))
    assert_all_wrong_frames_are_in_gaps(intact, damaged, video.gaps)
    assert [(gap.start, gap.end) for gap in video.gaps] == [(0, 1)]


@pytest.mark.parametrize("is_preallocated", [False, True])
@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "libx264"), ("mkv", "libx264"), ("avi", "mjpeg")])
def test_a_truncated_file_ends_in_a_gap(copy_video, suffix, codec, is_preallocated):
    path = copy_video(suffix, codec)
    data, cut = path.read_bytes(), get_packet_spans(path)[90][0]
    path.write_bytes(data[:cut].ljust(len(data) * is_preallocated, b"\0"))
    _, video = read_frames(path)
    assert (video.gaps[0].start, video.gaps[-1].end) == pytest.approx((3, 5), abs=0.15)
    assert is_preallocated or video.gaps[-1].problem == TRUNCATED


@pytest.mark.parametrize("suffix", ["ts", "mp4"])
def test_a_stream_without_a_stated_length_is_truncated_if_it_ends_inside_a_packet(tmp_path, road, suffix):
    layout = {"movflags": "frag_keyframe+empty_moov"} if suffix == "mp4" else None
    path = write_video(tmp_path / f"a.{suffix}", road[:40], format_options=layout)
    path.write_bytes(path.read_bytes() + b"a camera's trailer")
    assert read_frames(path)[1].gaps == []
    path.write_bytes(path.read_bytes()[: get_packet_spans(path)[35][0] + 3])
    assert read_frames(path)[1].gaps[-1].problem == TRUNCATED


def test_preallocated_zeros_are_no_gap_but_unreadable_trailing_data_is(copy_video):
    path = copy_video("ts")
    data = path.read_bytes()
    path.write_bytes(data + bytes(len(data)))
    assert read_back(path)[2].gaps == []
    overwrite_bytes(path, len(data), 2 * len(data), noise=True)
    assert read_back(path)[2].gaps[-1].end == pytest.approx(10, abs=0.5)


def test_a_file_without_a_valid_frame_is_unreadable(copy_video):
    path = copy_video("mp4")
    with pytest.raises(UnreadableVideo, match="no frame could be decoded"):
        read_back(overwrite_bytes(path, get_packet_spans(path)[0][0], path.stat().st_size))


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_random_damage_gives_increasing_times_or_a_named_error(copy_video, suffix, codec):
    rng = np.random.default_rng(1)
    for _ in range(6):
        path = copy_video(suffix, codec)
        for start in (rng.random(3) ** 3 * (path.stat().st_size - 900)).astype(int):
            overwrite_bytes(path, start, start + int(rng.choice([4, 40, 900])), noise=rng.random() < 0.5)
        try:
            _, times, video = read_back(path, start=rng.choice([0, 2.0]))
        except UnreadableVideo as error:
            assert str(path) in str(error)
        else:
            assert (np.diff(times) > 0).all() and all(0 <= gap.start < gap.end for gap in video.gaps)


def test_real_footage_has_no_gaps(footage):
    """One clip from each source: among them night, standing still, 5 frames a second and black lead-ins."""
    paths = sorted(footage.glob("*/*.mp4"), key=lambda path: -path.stat().st_size)
    for path in {path.name.split("_")[0]: path for path in paths}.values():
        monitor = QualityMonitor()
        with open_video(path) as video:
            for frame in video.frames(end=8):
                monitor.observe(frame)
        assert video.gaps + monitor.finish() == [], path
