import os
import ssl
import statistics
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import trustme

from crash_tf.core.problems import Gap, UnreadableVideo
from crash_tf.video.connection import is_live, redact_address
from crash_tf.video.live import DISCONNECTED, DROPPED, OTHER_CAMERAS, OUTAGE, LiveVideo
from tests.video.readback import get_packet_spans
from tests.video.servers import pace_chunks, send_http, send_rtsp, split_frame_chunks, start_server
from tests.videos import add_video_stream, encode_frame, generate_numbered_frames, read_number, write_video

ROOT = Path(__file__).parents[2]
SECRET = "s3cret"
CAMERA_ENCODING = {"gop": 10, "options": {"tune": "zerolatency"}}


def read_live(source, until=None, delay=0.0):
    """Returns frame numbers, frame times and gaps, until the stream ends or `until` returns true."""
    numbers, times, gaps = [], [], []
    with LiveVideo(source) as live:
        for item in live:
            if isinstance(item, Gap):
                gaps.append(item)
            else:
                numbers.append(read_number(item.grey((24, 32))))
                times.append(item.time)
                time.sleep(delay)
            if until and until(numbers, gaps):
                break
            assert len(numbers) + len(gaps) < 2000, "the stream never ends"
    assert times == sorted(set(times))
    return numbers, times, gaps


def create_camera_chunks(tmp_path, suffix, count, first=0):
    return split_frame_chunks(
        write_video(
            tmp_path / f"{first}.{suffix}", generate_numbered_frames(count, first=first), **CAMERA_ENCODING
        )
    )


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_lost_connection_is_reopened_and_the_outage_reported(tmp_path, scheme):
    parts = [
        create_camera_chunks(tmp_path, "ts" if scheme == "http" else "h264", 30, first) for first in (0, 100)
    ]

    def respond(handler, number):
        if number in (1, 3):  # The camera is still down at the second attempt.
            chunks = parts[0] if number == 1 else parts[1][3:]
            if scheme == "http":
                send_http(handler, pace_chunks([parts[0][0][:564] * (number > 1), *chunks], 30))
            else:
                send_rtsp(handler, chunks, 30, login="admin:s3cret")

    with start_server(respond) as server:
        numbers, times, gaps = read_live(
            f"{scheme}://admin:s3cret@{server.address}/live", lambda n, _: 129 in n
        )
    resumed = next(index for index, number in enumerate(numbers) if number >= 100)
    assert numbers == sorted(numbers) and numbers[resumed - 1] == 29 and numbers[resumed] >= 110
    assert times[resumed - 1] == pytest.approx(29 / 30, abs=0.01)
    outage = [gap for gap in gaps if gap.problem != DROPPED]
    assert {gap.problem for gap in outage} == {OUTAGE}
    assert outage[0].start == pytest.approx(1, abs=0.01) and 1.7 < outage[-1].end <= times[resumed] + 1e-3


def test_a_second_camera_is_reported(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [add_video_stream(container, (48, 64), 30) for _ in range(2)]
        for index, frame in enumerate(generate_numbered_frames(10, (48, 64))):
            for stream in streams:
                container.mux(encode_frame(stream, frame, index))
        for stream in streams:
            container.mux(stream.encode())
    content = (tmp_path / "a.mkv").read_bytes()
    with start_server(lambda handler, _: send_http(handler, [content], len(content))) as server:
        numbers, _, gaps = read_live(f"http://{server.address}/a.mkv")
    assert (numbers, [gap.problem for gap in gaps]) == (list(range(10)), [OTHER_CAMERAS])


def test_frames_arrive_in_real_time_and_an_outage_is_reported_before_it_ends(tmp_path):
    chunks, done = create_camera_chunks(tmp_path, "ts", 30), threading.Event()

    def respond(handler, _):
        send_http(handler, pace_chunks(chunks, 30))
        done.wait(60)

    with start_server(respond) as server:
        numbers, _, gaps = read_live(
            f"http://{server.address}/", lambda _, gaps: gaps and gaps[-1].problem == OUTAGE
        )
        done.set()
    assert numbers[-1] >= 27  # A transport stream frame is complete only after two more have started.
    assert gaps[-1].start < 1 and gaps[-1].end >= 2.9


def test_frames_are_dropped_for_a_slow_consumer(tmp_path):
    chunks = create_camera_chunks(tmp_path, "h264", 75)
    with start_server(lambda handler, _: send_rtsp(handler, chunks, 30, "a:b")) as server:
        numbers, times, gaps = read_live(
            f"rtsp://a:b@{server.address}/", lambda n, _: n and n[-1] > 50, delay=0.8
        )
    assert len(numbers) < 12
    assert times == pytest.approx([number / 30 for number in numbers], abs=0.01)
    assert DROPPED in {gap.problem for gap in gaps}


@pytest.mark.parametrize(
    ("suffix", "has_length"), [("ts", True), ("ts", False), ("mp4", True), ("mkv", True)]
)
def test_a_file_served_at_full_speed_is_read_completely(tmp_path, suffix, has_length):
    # The padding puts an MP4's index, at its end, beyond what the client buffers.
    padded = {"options": {"x264-params": "nal-hrd=cbr:bitrate=3000:vbv-maxrate=3000:vbv-bufsize=300"}}
    data = write_video(tmp_path / f"a.{suffix}", generate_numbered_frames(100), **padded).read_bytes()
    with start_server(lambda handler, _: send_http(handler, [data], len(data) * has_length)) as server:
        numbers, _, gaps = read_live(f"http://{server.address}/a", delay=0.005)
    assert (numbers, gaps) == (list(range(100)), [])


def test_an_interrupted_download_ends_in_a_gap(tmp_path, road):
    path = write_video(tmp_path / "a.mp4", road[:120], format_options={"movflags": "faststart"})
    data, cut = path.read_bytes(), get_packet_spans(path)[60][0]
    with start_server(lambda handler, _: send_http(handler, [data[:cut]], len(data))) as server:
        assert read_live(f"http://{server.address}/a")[2] == [
            Gap(pytest.approx(2), pytest.approx(4), DISCONNECTED)
        ]


def test_motion_jpeg_frames_are_timed_by_arrival(tmp_path):
    images = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in generate_numbered_frames(12)]
    parts = [
        b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(i), i) for i in images
    ]
    kind = "multipart/x-mixed-replace;boundary=f"
    with start_server(
        lambda handler, _: send_http(handler, pace_chunks(parts, 8), content_type=kind)
    ) as server:
        numbers, times, _ = read_live(f"http://{server.address}/", lambda numbers, _: 11 in numbers)
    assert numbers == sorted(numbers) and times[0] < 0.5
    # The first frames are buffered while the stream is probed, and arrive together.
    assert statistics.median(np.diff(times[-6:])) == pytest.approx(1 / 8, rel=0.4)


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_tls_certificate_is_verified(tmp_path, monkeypatch, scheme):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    chunks = create_camera_chunks(tmp_path, "h264", 10)

    def respond(handler, _):
        return send_http(handler, chunks) if scheme == "https" else send_rtsp(handler, chunks, 30, "a:b")

    with start_server(respond, context) as server:
        url = f"{scheme}://a:b@localhost:{server.server_address[1]}/"
        with pytest.raises(UnreadableVideo, match="SSL_CERT_FILE"):
            LiveVideo(url)
        monkeypatch.setattr("certifi.where", lambda: str(tmp_path / "ca.pem"))
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        assert read_live(url, lambda numbers, _: numbers)[0]
        monkeypatch.undo()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert read_live(url, lambda numbers, _: numbers)[0]


@pytest.mark.parametrize(
    ("suffix", "is_piped"), [("ts", True), ("mp4", True), ("h264", True), ("mp4", False)]
)
def test_standard_input_is_read_completely(tmp_path, suffix, is_piped):
    path = write_video(tmp_path / f"a.{suffix}", generate_numbered_frames(1000))
    script = "from tests.video.test_live import *; n, t, g = read_live('-'); "
    script += "print(n == list(range(1000)), t[-1], g)"
    with path.open("rb") as file:
        source = {"input": file.read()} if is_piped else {"stdin": file}
        result = subprocess.run([sys.executable, "-c", script], capture_output=True, cwd=ROOT, **source)
    assert (result.stdout.split(), result.stderr) == ([b"True", b"33.3", b"[]"], b"")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_recording_in_a_pipe_blocks_its_writer(tmp_path, monkeypatch, road):
    monkeypatch.setattr("crash_tf.video.receiver.MAX_QUEUE_PACKETS", 60)
    data = write_video(tmp_path / "a.ts", road[:90], options={"crf": "8"}).read_bytes() * 12
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(data,), daemon=True)
    writer.start()
    assert is_live(str(tmp_path / "pipe"))
    with LiveVideo(str(tmp_path / "pipe")) as live:
        items = iter(live)
        next(items)
        writer.join(0.5)
        assert writer.is_alive()
        assert [isinstance(item, Gap) for item in items] == [False] * (90 * 12 - 1)


def test_a_served_playlist_is_not_followed():
    text = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"
    with start_server(lambda handler, _: send_http(handler, [text], len(text))) as server:
        with pytest.raises(UnreadableVideo, match="playlists are not followed"):
            LiveVideo(f"http://{server.address}/list.m3u8")
        assert server.connections == 1


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_an_error_never_shows_the_password(scheme, capfd):
    def reject_client(handler, _):
        return send_rtsp(handler, [], 30, "admin:other") if scheme == "rtsp" else handler.read_request()

    with (
        start_server(reject_client) as server,
        pytest.raises(UnreadableVideo, match=server.address) as caught,
    ):
        LiveVideo(f"{scheme}://admin:{SECRET}@{server.address}/live?token={SECRET}")
    assert SECRET not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])


def test_an_invalid_camera_device_is_unreadable(tmp_path):
    with pytest.raises(UnreadableVideo, match=f"{os.devnull}: cannot be opened"):
        LiveVideo(os.devnull)


@pytest.mark.parametrize(
    ("source", "displayed"),
    [
        ("rtsp://cam.test:554/stream1", "rtsp://cam.test:554/stream1"),
        ("rtsp://admin:s3cret@cam.test/live", "rtsp://***@cam.test/live"),
        ("rtsp://admin:s@3/c#r?et@cam.test/live", "rtsp://***@cam.test/live"),
        ("https://cam.test/video.cgi?user=a&pwd=s3cret", "https://cam.test/video.cgi?***"),
        ("https://cam.test/video?pwd=s3@cret", "https://***"),
        ("rtsp://cam.test/user=admin&password=s3/cret&channel=1", "rtsp://cam.test/***"),
        ("rtsps://cam.test/5nPr7RCmueGTKMP7", "rtsps://cam.test/***"),
        ("-", "standard input"),
    ],
)
def test_secrets_are_redacted_from_urls(source, displayed):
    assert is_live(source) and redact_address(source) == displayed


def test_live_sources_are_distinguished_from_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "camera:1.mp4").touch()
    assert all(map(is_live, ["RTSP://cam.test/", "camera:0", "/dev/video9"]))
    assert not any(map(is_live, ["drive.mp4", "http:drive.mp4", "camera:1.mp4", "."]))
