import csv
import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
import termios
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.scenes import FPS, LAG, generate_scene, write_scene
from tests.tiny_models import write_change_model
from tests.videos import write_video

pytestmark = pytest.mark.tensorflow

TIMEOUT = 180


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return f"--model={write_change_model(tmp_path_factory.mktemp('model'), window=11)}"


@pytest.fixture(scope="module")
def crash(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("clips") / "авария [1].MP4", crash_at=2)


@contextmanager
def start_detect(*arguments, **options):
    """The command in a process group of its own, as a shell starts it."""
    command = [sys.executable, "-m", "crash_tf", "detect", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, start_new_session=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_json_line(process):
    assert select.select([process.stdout], [], [], TIMEOUT)[0]
    return json.loads(process.stdout.readline())


def test_json_is_one_object_and_nothing_else_is_printed(cli, model, crash):
    result = cli("detect", crash, model, "--format=json", "--scores", "--setting=strict")
    assert (result.returncode, result.stderr) == (0, "")
    output = json.loads(result.stdout)
    (video,) = output["videos"]
    assert (video["path"], video["status"], video["problem"], output["threshold"]) == (
        str(crash),
        "ok",
        None,
        0.7,
    )
    assert [event["start"] for event in video["events"]] == [pytest.approx(2 + LAG, abs=0.15)]
    assert video["scores"]["time"][:2] == [0, 0.1]


def test_an_unread_file_gives_status_1_and_is_named_beside_the_results(cli, model, crash, tmp_path):
    result = cli("detect", crash, tmp_path / "gone.mp4", model, "--format=csv")
    assert result.returncode == 1
    assert [row["kind"] for row in csv.DictReader(result.stdout.splitlines())] == ["crash", "unread"]
    assert "gone.mp4: unreadable" in result.stderr


def test_a_name_that_the_terminal_cannot_show_does_not_lose_the_result(cli, model, crash):
    result = cli("detect", crash, model, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0
    assert "1 possible crash" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "give the path"),
        (["a.mp4", "--threshold=2"], 2, "threshold"),
        (["-", "--output_dir=out"], 2, "--output_dir is for files"),
        (["a.mp4", "--model=tests"], 1, "tests is not a model directory"),
    ],
)
def test_a_usage_error_gets_a_message_and_no_result(cli, arguments, status, message):
    result = cli("detect", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_wildcards_are_expanded_and_the_bundled_model_has_a_name(cli, crash):
    patterns = [crash.with_name("*[1].MP?"), crash.with_name("*.avi")]
    videos = json.loads(cli("detect", *patterns, "--model=bundled", "--format=json").stdout)["videos"]
    assert [(v["path"], v["status"]) for v in videos] == [
        (str(crash), "ok"),
        (str(patterns[1]), "unreadable"),
    ]


def test_a_terminal_shows_progress(model, crash, tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    content = b""
    with start_detect(
        crash, write_scene(tmp_path / "b.mp4", 1, seed=1), model, "--format=json", stderr=terminal
    ) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, suppress(OSError):  # noqa: PTH123
            while chunk := output.read(1024):
                content += chunk
        assert len(json.load(process.stdout)["videos"]) == 2
    assert b"%|" in content
    assert b"of 2 files" in content


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_clear_line(model, crash):
    with Path("/dev/full").open("w") as full, start_detect(crash, model, stdout=full) as process:
        assert (
            process.communicate()[1]
            == b"crash-tf: cannot write to standard output: No space left on device\n"
        )
        assert process.returncode == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_scan_resumes(cli, model, crash, tmp_path, stop):
    card, out = tmp_path / "card", tmp_path / "out"
    negative = generate_scene(1, seed=1)
    write_video(card / "a.mp4", (negative + negative[::-1]) * 10, FPS)
    for name in "bcd":
        shutil.copy(card / "a.mp4", card / f"{name}.mp4")
    shutil.copy(crash, card)
    arguments = (card, model, "--format=json", "--output_dir", out)
    with start_detect(*arguments, env={**os.environ, "CRASH_TF_THREADS": "1"}) as process:
        while not (saved := {path: path.stat().st_ino for path in out.glob("scores/[!.]*")}):
            assert process.poll() is None
            time.sleep(0.005)
        os.killpg(process.pid, stop)
        stdout, stderr = process.communicate(timeout=TIMEOUT)
    assert (stdout, len(saved) < 5) == (b"", True)
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert [line.split()[1] for line in stderr.splitlines()] == [b"the", b"interrupted"]
        assert not list(out.rglob("*partial*"))

    result = cli("detect", *arguments)
    assert result.returncode == 0
    assert [len(video["events"]) for video in json.loads(result.stdout)["videos"]] == [0, 0, 0, 0, 1]
    assert {path: path.stat().st_ino for path in saved} == saved
    assert str(out / "index.html") in result.stderr


def test_an_event_on_standard_input_is_printed_before_the_input_ends(model, tmp_path):
    with start_detect("-", model, "--format=json") as process:
        process.stdin.write(write_scene(tmp_path / "a.ts", 9, crash_at=2).read_bytes())
        event = read_json_line(process)
        assert (event["kind"], event["start"]) == ("crash", pytest.approx(2 + LAG, abs=0.15))
        assert process.communicate(timeout=TIMEOUT) == (b"", b"")
        assert process.returncode == 0


def test_a_stream_without_events_ends_with_a_summary(model, tmp_path):
    with start_detect("-", model) as process:
        printed, _ = process.communicate(write_scene(tmp_path / "a.ts", 2).read_bytes(), timeout=TIMEOUT)
    assert printed == b"No crashes found in 2 s of footage. Everything was read.\n"


def test_a_camera_that_a_crash_cuts_off_gives_the_event_and_the_outage_and_no_password(model, tmp_path):
    content = write_scene(tmp_path / "a.ts", 3, crash_at=2).read_bytes()
    served = threading.Event()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            if served.is_set():
                return self.send_error(503)
            served.set()
            self.send_response(200)
            self.end_headers()
            chunk_size = len(content) // 30 + 1
            for start in range(0, len(content), chunk_size):
                self.wfile.write(content[start : start + chunk_size])
                time.sleep(0.1)

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with start_detect(
            f"http://me:secret@127.0.0.1:{server.server_port}/", model, "--format=json"
        ) as process:
            lines = [read_json_line(process)]
            while lines[-1]["kind"] != "unread" or lines[-1]["end"] < 3:
                lines.append(read_json_line(process))
            os.killpg(process.pid, signal.SIGINT)
            rest = process.communicate(timeout=TIMEOUT)
        server.shutdown()
    assert [line["kind"] for line in lines].count("crash") == 1
    assert "secret" not in f"{lines}{rest}"
    assert (process.returncode, rest[1]) == (130, b"crash-tf: interrupted\n")
