import gc
import os
import pickle
import subprocess
import sys
import threading
from datetime import datetime
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.codec.hwaccel import HWAccel, hwdevices_available

from crash_tf.core.errors import UsageError
from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.limits import check_size
from crash_tf.video.reader import open_track, open_video
from tests.video.readback import read_back
from tests.video.servers import start_server
from tests.videos import (
    add_video_stream,
    encode_frame,
    generate_driving_frames,
    generate_numbered_frames,
    write_video,
)

FORMATS = [
    *[(suffix, codec) for suffix in ("mp4", "mov", "ts", "mkv") for codec in ("libx264", "libx265")],
    *[("avi", "libx264"), ("avi", "mjpeg"), ("mov", "mjpeg"), ("mkv", "mjpeg"), ("avi", "mpeg4")],
    *[("h264", "libx264"), ("hevc", "libx265"), ("mjpeg", "mjpeg"), ("flv", "libx264")],
]


@pytest.mark.parametrize(("suffix", "codec"), FORMATS)
def test_every_frame_has_its_time_also_after_a_seek(tmp_path, suffix, codec):
    path = write_video(
        tmp_path / f"drive.{suffix}", generate_numbered_frames(70), fps=25, codec=codec, gop=12
    )
    numbers, times, video = read_back(path)
    assert numbers == list(range(70))
    assert times == pytest.approx(np.arange(70) / 25, abs=1e-3)
    assert (video.duration, video.gaps) == (pytest.approx(2.8, abs=1e-3), [])
    for start, end, expected in [(0.3, 0.5, range(7, 13)), (1.92, None, range(48, 70)), (9, None, [69])]:
        numbers, times, video = read_back(path, start, end, threads=1)
        assert (numbers, video.gaps) == (list(expected), [])
        assert times == pytest.approx(np.array(expected) / 25, abs=1e-3)


def test_fps_gives_the_rate_only_of_a_raw_stream_that_states_none(tmp_path):
    assert (
        read_back(write_video(tmp_path / "a.mjpeg", generate_numbered_frames(10), codec="mjpeg"), fps=10)[1][
            -1
        ]
        == 0.9
    )
    assert (
        read_back(write_video(tmp_path / "a.h264", generate_numbered_frames(10), fps=20), fps=10)[1][-1]
        == 0.45
    )
    with pytest.raises(UsageError, match="above 0"):
        open_video(tmp_path / "a.h264", fps=-1)


def test_packets_get_their_frames_times_without_decoding(tmp_path):
    track = open_track(
        write_video(
            tmp_path / "a.ts", generate_numbered_frames(40), fps=10, gop=10, options={"sc_threshold": "0"}
        )
    )
    with track.container:
        assert sorted(demuxed.time for demuxed in track.read_timed_packets(2.5)) == pytest.approx(
            np.arange(20, 40) / 10
        )


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_is_applied(tmp_path, degrees):
    stored = [np.rot90(frame, -degrees // 90) for frame in generate_numbered_frames(5, first=1234)]
    path = write_video(tmp_path / "a.mp4", stored, rotation=degrees)
    assert read_back(path)[0] == list(range(1234, 1239))
    with open_video(path) as video:
        frame = next(video.frames())
    assert frame.size == (48, 64)
    assert np.abs(frame.rgb((48, 64)).astype(int) - generate_numbered_frames(1, first=1234)[0]).mean() < 3


def test_a_mirrored_image_is_not_rotated(tmp_path):
    with av.open(str(tmp_path / "rear.mp4"), "w") as container:
        stream = add_video_stream(container, (48, 64))
        stream.set_display_rotation(0, hflip=True)
        container.mux(
            encode_frame(stream, generate_numbered_frames(1, first=1234)[0][:, ::-1], 0) + stream.encode()
        )
    assert read_back(tmp_path / "rear.mp4")[0] == [1234]


@pytest.mark.parametrize("suffix", ["mp4", "ts", "mkv"])
def test_non_square_pixels_widen_the_size(tmp_path, suffix):
    with open_video(
        write_video(tmp_path / f"a.{suffix}", generate_numbered_frames(9), pixel_aspect="3/2")
    ) as video:
        assert {frame.size for frame in video.frames()} == {(48, 96)}


def test_the_frame_size_may_change_within_a_stream(tmp_path):
    parts = [
        write_video(tmp_path / "a.ts", generate_numbered_frames(9, (48 * k, 64 * k), 9 * k - 9)).read_bytes()
        for k in (1, 2)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert read_back(tmp_path / "a.ts")[0] == list(range(18))


def write_tracks(path, cameras, thumbnail=False, data=False):
    with av.open(str(path), "w") as container:
        if thumbnail:
            cover = add_video_stream(container, (96, 128), codec="mjpeg")
        gps = container.add_data_stream("bin_data") if data else None
        streams = [add_video_stream(container, (48, 64)) for _ in cameras]
        for stream, title in zip(streams, cameras, strict=True):
            stream.metadata["title"] = title
        if thumbnail:
            container.mux(
                encode_frame(cover, generate_numbered_frames(1, (96, 128), 4000)[0], 0) + cover.encode()
            )
        for index in range(20):
            for camera, stream in enumerate(streams):
                container.mux(
                    encode_frame(stream, generate_numbered_frames(1, first=100 * camera + index)[0], index)
                )
            if gps:
                packet = av.Packet(b"$GPRMC,120000,A,4426.0,N,02606.0,E")
                packet.stream, packet.time_base, packet.pts, packet.dts = gps, Fraction(1, 30), index, index
                container.mux(packet)
        for stream in streams:
            container.mux(stream.encode())
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_thumbnail_stream_is_not_a_camera(tmp_path, suffix):
    numbers, _, video = read_back(write_tracks(tmp_path / f"a.{suffix}", ["road"], thumbnail=True))
    assert (numbers, len(video.cameras), video.gaps) == (list(range(20)), 1, [])


@pytest.mark.parametrize(("suffix", "names"), [("mkv", ["Front", "Rear"]), ("ts", ["camera 1", "camera 2"])])
def test_two_cameras_in_one_file(tmp_path, suffix, names):
    path = write_tracks(tmp_path / f"a.{suffix}", ["Front", "Rear"])
    for camera in (0, 1):
        numbers, _, video = read_back(path, camera=camera)
        assert (numbers, video.cameras, video.gaps) == ([100 * camera + n for n in range(20)], names, [])
    with pytest.raises(UnreadableVideo, match="no camera 3"):
        open_video(path, camera=2)


def test_a_camera_title_that_is_not_utf8_is_still_text(tmp_path):
    path = write_tracks(tmp_path / "a.mkv", ["avant", "arri\udce8re"])
    assert b"arri\xe8re" in path.read_bytes()
    assert read_back(path)[2].cameras == ["avant", "arri\N{REPLACEMENT CHARACTER}re"]


def test_audio_and_data_tracks_are_skipped(tmp_path):
    paths = [
        write_video(tmp_path / f"sound.{kind}", generate_numbered_frames(20), audio=True)
        for kind in ("mp4", "mkv", "ts")
    ]
    for path in [*paths, write_tracks(tmp_path / "gps.ts", ["road"], data=True)]:
        numbers, _, video = read_back(path)
        assert (numbers, video.gaps) == (list(range(20)), [])


def test_a_subtitle_track_is_skipped(tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:00,000 --> 00:00:09,000\n50 km/h\n")
    plain = write_video(tmp_path / "plain.mkv", generate_numbered_frames(20))
    with (
        av.open(tmp_path / "a.srt") as text,
        av.open(plain) as video,
        av.open(tmp_path / "a.mkv", "w") as both,
    ):
        for source, stream in [(s, both.add_stream_from_template(s.streams[0])) for s in (text, video)]:
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    both.mux(packet)
    numbers, _, video = read_back(tmp_path / "a.mkv")
    assert (numbers, video.gaps) == (list(range(20)), [])


@pytest.mark.parametrize(
    ("name", "timestamp", "expected"),
    [
        ("a.mp4", "2024-05-01T12:00:07Z", datetime(2024, 5, 1, 12, 0, 7)),
        ("2024_0501_140000_001F.MP4", "2024-05-01T12:00:07Z", datetime(2024, 5, 1, 14)),
        ("a.mp4", "1970-01-01T00:00:07Z", None),
    ],
)
def test_the_wall_clock_time(tmp_path, name, timestamp, expected):
    with open_video(
        write_video(tmp_path / name, generate_numbered_frames(2), metadata={"creation_time": timestamp})
    ) as video:
        assert video.recorded_at == expected


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no colon in a name")
@pytest.mark.parametrize(
    "name",
    ["12:00:00.mp4", "concat:a.mp4", "pipe:0.mp4", "http:a.mp4", "-a%03d.MP4", "Авария [1] (車) #?.MP4"],
)
def test_a_filename_is_not_interpreted_as_a_protocol_or_pattern(tmp_path, monkeypatch, name):
    write_video(tmp_path / "plain.mp4", generate_numbered_frames(3)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert read_back(name)[0] == [0, 1, 2]


@pytest.mark.parametrize("suffix", ["mp4", "m3u8", "ts", "ffconcat", "mpd", "sdp"])
def test_files_and_addresses_named_inside_a_file_are_never_opened(tmp_path, suffix):
    write_video(tmp_path / "other.ts", generate_numbered_frames(5))
    with start_server(lambda handler, _: handler.read_request()) as server:
        for target in ("other.ts", f"http://{server.address}/other.ts"):
            for text in (
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
                f"ffconcat version 1.0\nfile {target}\n",
            ):
                (tmp_path / f"list.{suffix}").write_text(text)
                with pytest.raises(UnreadableVideo, match="a playlist"):
                    read_back(tmp_path / f"list.{suffix}")
        assert server.connections == 0


def test_bad_files_are_named_with_the_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("Not a video at all. " * 200)
    (tmp_path / "blank.ts").write_bytes(bytes(9000))
    cv2.imwrite(str(tmp_path / "photo.jpg"), generate_numbered_frames(1)[0])
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.float32), format="fltp", layout="mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence) + stream.encode())
    causes = {"missing.mp4": "no such file", "empty.mp4": "is empty", "text.mp4": "not a video"}
    causes |= {"blank.ts": "blank", "photo.jpg": "a photo", "sound.mp4": "no video track"}
    for name, cause in causes.items():
        with pytest.raises(UnreadableVideo, match=cause) as caught:
            read_back(tmp_path / name)
        assert str(pickle.loads(pickle.dumps(caught.value))).startswith(f"{tmp_path / name}: ")


@pytest.mark.parametrize("kept_share", [0.05, 0.6])
def test_an_mp4_without_an_index_or_a_reference_file_is_unreadable(tmp_path, road, kept_share):
    data = write_video(tmp_path / "a.mp4", road[:30]).read_bytes()
    (tmp_path / "a.mp4").write_bytes(data[: int(len(data) * kept_share)])
    with pytest.raises(UnreadableVideo, match=r"no index.*may be the one with the crash.*untrunc"):
        open_video(tmp_path / "a.mp4")


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "libx264"), ("ts", "libx264"), ("mjpeg", "mjpeg")])
def test_frames_beyond_8k_are_refused(tmp_path, suffix, codec):
    assert (
        len(
            read_back(
                write_video(tmp_path / f"a.{suffix}", generate_numbered_frames(9, (16, 8192)), codec=codec)
            )[0]
        )
        == 9
    )
    with pytest.raises(UnreadableVideo, match="8208x16 are larger than the limit"):
        read_back(write_video(tmp_path / f"b.{suffix}", generate_numbered_frames(9, (16, 8208)), codec=codec))


def test_the_size_limit_allows_8k_in_both_orientations():
    check_size("a", 4320, 8192)
    check_size("a", 8192, 4320)
    with pytest.raises(UnreadableVideo):
        check_size("a", 8000, 8000)


def test_closing_stops_the_thread_and_returned_frames_stay_valid(tmp_path):
    threads = threading.active_count()
    with open_video(write_video(tmp_path / "a.mp4", generate_numbered_frames(60))) as video:
        frames, again = video.frames(), video.frames(1.0)
        retained = [next(frames) for _ in range(20)]
        assert next(again).time == 1.0
    assert threading.active_count() == threads
    assert [frame.grey((3, 4))[0, 0] > 128 for frame in retained] == [False, True] * 10


def test_frames_are_in_no_reference_cycle(tmp_path):
    path = write_video(tmp_path / "a.mp4", generate_numbered_frames(20), rotation=90)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        read_back(path)
        gc.collect()
        assert not [item for item in gc.garbage if isinstance(item, av.VideoFrame)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_fast_changes_only_large_video_and_keeps_its_times(tmp_path):
    small = generate_driving_frames(0.3, fps=60, size=(90, 160))
    large = [cv2.resize(frame, (1280, 720)) for frame in small]

    def read_grey_images(path, fast):
        with open_video(path, fast=fast) as video:
            images = {frame.time: frame.grey((144, 256)).astype(int) for frame in video.frames()}
        assert video.gaps == []
        return images

    path = write_video(tmp_path / "small.mp4", small, fps=60)
    assert np.array_equal(
        list(read_grey_images(path, True).values()), list(read_grey_images(path, False).values())
    )
    path = write_video(tmp_path / "large.mp4", large, fps=60, options={"preset": "superfast", "crf": "26"})
    exact, fast = read_grey_images(path, False), read_grey_images(path, True)
    assert len(exact) / 2 <= len(fast) < len(exact)
    assert 0 < max(np.abs(fast[time] - exact[time]).mean() for time in fast) < 1


def test_a_failing_hardware_decoder_falls_back_to_software(tmp_path, monkeypatch):
    if "cuda" not in hwdevices_available():
        pytest.skip("needs a PyAV that was built for CUDA")
    monkeypatch.setattr(
        "crash_tf.video.container.find_hardware_decoder", lambda _: HWAccel("cuda", device="99")
    )
    numbers, _, video = read_back(
        write_video(tmp_path / "a.mp4", generate_numbered_frames(3, (720, 720))), fast=True
    )
    assert (numbers, video.gaps) == ([0, 1, 2], [])


def test_reading_video_imports_no_tensorflow():
    modules = (
        "crash_tf.video.reader, crash_tf.video.live, crash_tf.recordings.linking, crash_tf.video.discovery"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'tensorflow' not in sys.modules"], check=True
    )
