import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from datetime import datetime, timedelta
from urllib.parse import quote

import pytest

from crash_tf.catalog.entities import OutputFile
from crash_tf.catalog.store import Catalog
from crash_tf.web.server import _create_listener
from tests.conftest import ROOT
from tests.incidents import publish_results
from tests.scans import create_result, read_timed_numbers
from tests.web.conftest import RELEASED, Client
from tools.browser import start_review_server


def list_ids(client, query=""):
    return [incident["id"] for incident in client.call("GET", f"incidents?{query}")["incidents"]]


def wait_for_scan(client):
    while (scan := client.call("GET", "activity")["scan"])["state"] == "running":
        time.sleep(0.05)
    return scan


def test_requests_need_the_token_the_host_and_the_origin(client):
    incident_id, body = list_ids(client)[0], '{"verdict": "dismissed"}'
    path, port = f"api/incidents/{incident_id}/verdict", client.address.port
    for target, headers in [
        (f"/{path}", {}),
        (f"/{'x' * 32}/{path}", {}),
        (f"/%C3%A9/{path}", {}),
        (f"{client.address.path[:-1]}x/{path}", {}),
        (path, {"Host": f"other.example:{port}"}),
        (path, {"Host": f"localhost.example:{port}"}),
        (path, {"Origin": "http://other.example"}),
        (path, {"Origin": "null"}),
        (path, {"Origin": f"http://127.0.0.1:{port + 1}"}),
    ]:
        assert client.send("PUT", target, body, headers).status == 403, (target, headers)
    assert client.send("GET", "/").status == 403
    assert client.send("GET", path).status != 200
    assert list_ids(client, "verdict=dismissed") == []
    headers = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert client.send("PUT", path, body, headers).status == 200
    assert list_ids(client, "verdict=dismissed") == [incident_id]


def test_only_files_of_the_catalog_are_served(client, output_directory):
    url = client.call("GET", f"incidents/{list_ids(client)[0]}")["sources"][0]["url"]
    content = client.send("GET", url).body
    partial = client.send("GET", url, headers={"Range": "bytes=4-7"})
    assert (partial.status, partial.body, content[4:8]) == (206, b"ftyp", b"ftyp")

    private = output_directory.parent / "private.mp4"
    for path in (private, output_directory / "clips/private.mp4", output_directory / "clips/page.html"):
        path.write_text("private")
    (output_directory / "clips/link.mp4").symlink_to(private)
    listed_names = ["../private.mp4", str(private), "clips/link.mp4"]
    with Catalog(output_directory) as catalog:
        for name in (*listed_names, "clips/page.html"):
            catalog.save_file(OutputFile(name, 7, "owner"))
    for name in (*listed_names, "clips/private.mp4", "catalog.sqlite", "clips", "\0"):
        for prefix in ("media/", "temporary/", ""):
            assert client.send("GET", prefix + quote(name, safe="")).status == 404, prefix + name
    assert client.send("GET", "media/clips/page.html").headers["content-type"] == "application/octet-stream"


def test_invalid_parameters_are_refused_with_a_message(client):
    incident = f"incidents/{list_ids(client)[0]}"
    video_id = client.call("GET", "trips?vehicle=van&day=2026-05-01")["trips"][0]["lanes"][0]["videos"][0][
        "id"
    ]
    for method, path, body, status in [
        ("PUT", f"{incident}/verdict", '{"verdict": "maybe"}', 400),
        ("PUT", f"{incident}/verdict", "[", 400),
        ("PUT", f"{incident}/verdict", "[1]", 400),
        ("PUT", f"{incident}/verdict", "", 400),
        ("PUT", f"{incident}/note", json.dumps({"note": "x" * 10_001}), 400),
        ("PUT", "incidents/unknown/verdict", '{"verdict": null}', 404),
        ("DELETE", incident, "", 409),
        ("GET", "incidents?date_from=May", "", 400),
        ("GET", "incidents?kind=bump", "", 400),
        ("GET", f"incidents?offset={10**30}", "", 400),
        ("GET", f"videos/{video_id}/chunk?time=nan", "", 400),
        ("POST", "incidents", json.dumps({"video_id": video_id, "time": 99}), 400),
        ("POST", "scan", '{"path": " "}', 400),
        ("POST", "scan", '{"path": "no such directory"}', 400),
        ("POST", "scan", '{"path": ".", "setting": "loud"}', 400),
    ]:
        response = client.send(method, f"api/{path}", body)
        assert (response.status, bool(json.loads(response.body)["error"])) == (status, True), path
    assert len(list_ids(client, "verdict=none")) == 3


def test_any_moment_of_any_codec_is_served_as_h264_with_its_start_time(client, cards, tmp_path):
    (trip,) = client.call("GET", "trips?vehicle=van&day=2026-05-01")["trips"]
    assert (trip["duration"], [marker["offset"] for marker in trip["incidents"]]) == (40, [10, 28])
    videos = [video for lane in trip["lanes"] for video in lane["videos"]]
    assert [(video["name"], video["offset"]) for video in videos] == [
        ("front.mp4", 0),
        ("front_2.avi", 20),
        ("rear.mp4", 2),
    ]
    for video, first_number in zip(videos, (0, 200, 1020), strict=True):
        chunk = client.call("GET", f"videos/{video['id']}/chunk?time=15.3")
        (tmp_path / "chunk.mp4").write_bytes(content := client.send("GET", chunk["url"]).body)
        assert b"avcC" in content
        frames = read_timed_numbers(tmp_path / "chunk.mp4")
        assert chunk["frame_times"] == pytest.approx([time for time, _ in frames], abs=1e-3)
        assert {round((chunk["start"] + time) * 10) - number for time, number in frames} == {-first_number}
        assert chunk["start"] <= 15.3 < chunk["end"]

    shutil.copyfile(cards / "car/no clock.mp4", cards / "van/front.mp4")
    response = client.send("GET", f"api/videos/{videos[0]['id']}/chunk?time=15.3")
    assert (response.status, b"missing or has changed" in response.body) == (409, True)


def test_a_missing_clip_is_named_and_the_other_camera_remains(client, output_directory):
    for path in output_directory.glob("previews/*rear.mp4"):
        path.write_bytes(b"damaged")
    incident = client.call("GET", f"incidents/{list_ids(client)[0]}")
    assert [source["label"] for source in incident["sources"]] == ["front"]
    assert [problem.split(":")[0] for problem in incident["problems"]] == ["rear"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file name that is not UTF-8")
def test_a_directory_with_a_non_utf8_name_is_listed_and_scanned(client, tmp_path):
    card = tmp_path / "new" / os.fsdecode(b"caf\xe9")
    card.mkdir(parents=True)
    shutil.copyfile(RELEASED / "card/20260502_081500_F.mp4", card / os.fsdecode(b"\xff.mp4"))
    (directory,) = client.call("POST", "directories", path=f'"{card.parent}"')["directories"]
    client.call("POST", "scan", path=directory["path"], vehicle="bus")
    assert client.send("POST", "api/scan", json.dumps({"path": directory["path"]})).status == 409
    assert wait_for_scan(client)["state"] == "finished"
    (incident_id,) = list_ids(client, "vehicle=bus&kind=crash")
    (source,) = client.call("GET", f"incidents/{incident_id}")["sources"]
    assert client.send("GET", source["url"]).status == 200


def test_a_failed_scan_reports_its_cause(tmp_path, cards):
    (tmp_path / "empty").mkdir()
    with start_review_server(tmp_path / "empty", model=str(cards)) as url:
        client = Client(url)
        client.call("POST", "scan", path=str(cards))
        scan = wait_for_scan(client)
    assert (scan["state"], "model.json" in scan["message"]) == ("failed", True)


def test_a_day_is_split_into_trips_at_pauses_and_after_an_hour(tmp_path):
    minutes = [-0.1, 0.5, 30, *range(60, 130, 4)]
    results = [
        create_result(
            tmp_path / f"{minute}.mp4", recorded_at=datetime(2026, 5, 2) + timedelta(minutes=minute)
        )
        for minute in minutes
    ]
    publish_results(*results, vehicle="van", output_directory=tmp_path / "output")
    with start_review_server(tmp_path / "output") as url:
        assert Client(url).call("GET", "days?vehicle=van") == {"days": ["2026-05-02", "2026-05-01"]}
        trips = Client(url).call("GET", "trips?vehicle=van&day=2026-05-02")["trips"]
    assert [(trip["day_offset"], trip["duration"]) for trip in trips] == [
        (-6, 56),
        (1800, 20),
        (3600, 3380),
        (7200, 500),
    ]


def test_an_output_directory_of_release_0_1_0_opens_without_its_card(tmp_path):
    with start_review_server(shutil.copytree(RELEASED / "output", tmp_path / "output")) as url:
        client = Client(url)
        (incident_id,) = list_ids(client)
        (source,) = client.call("GET", f"incidents/{incident_id}")["sources"]
        assert source["start"] == pytest.approx(-5.05, abs=0.1)
        assert client.send("GET", source["url"]).status == 200
        assert client.call("GET", "unscanned")["count"] == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_opens_the_browser_and_completes_its_writes_on_exit(
    output_directory, tmp_path, signal_number
):
    opened, temporary_directory = tmp_path / "opened", tmp_path / "temporary"
    temporary_directory.mkdir()
    browser_command = f"sh -c 'echo $0 > {opened}' %s"
    with subprocess.Popen(
        [sys.executable, "-m", "crash_tf", "review", output_directory],
        cwd=ROOT,
        env=os.environ | {"BROWSER": browser_command, "TMPDIR": str(temporary_directory)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            client = Client(process.stdout.readline().strip())
            while not (opened.exists() and opened.read_text()):
                time.sleep(0.05)
            incident = f"incidents/{list_ids(client)[0]}"
            client.call("PUT", f"{incident}/note", note="the other driver's plate")
            client.call("PUT", f"{incident}/verdict", verdict="confirmed")
        finally:
            process.send_signal(signal_number)
        assert (process.wait(), "Traceback" in process.stderr.read()) == (0, False)
    assert opened.read_text().strip() == client.url
    assert client.address.hostname == "127.0.0.1"
    assert {path.name for path in output_directory.glob("originals/*/*")} == {
        "front.mp4",
        "front.nmea",
        "rear.mp4",
    }
    assert "the other driver" in (output_directory / "index.html").read_text()
    assert not any(temporary_directory.iterdir())


def test_the_command_refuses_a_foreign_directory_and_a_busy_port(cli, cards, tmp_path):
    for directory, cause in ((cards, "has no catalog.sqlite"), (tmp_path / "typo", "is not a directory")):
        result = cli("review", directory, "--nobrowser")
        assert (result.returncode, cause in result.stderr) == (1, True)
    assert sorted(path.name for path in cards.iterdir()) == ["car", "van"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = cli("review", cards, "--port", listener.getsockname()[1])
    assert (result.returncode, "cannot listen on port" in result.stderr) == (1, True)


def test_connections_send_small_responses_without_delay():
    with (
        _create_listener(0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
