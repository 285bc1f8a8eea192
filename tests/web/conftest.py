import json
import shutil
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from crash_tf.core.problems import Gap, Problem
from tests.incidents import add_candidate, align_cameras, publish_results
from tests.scans import create_result, write_numbered_video
from tools.browser import start_review_server

MARKUP = "<img src=x onerror=\"document.title='run'\"> #1 100%"
RELEASED = Path(__file__).parents[1] / "released/v0.1.0"


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes


class Client:
    """Sends paths and headers exactly as given."""

    def __init__(self, url):
        self.url = url
        self.address = urlsplit(url)

    def send(self, method, path, body=None, headers=None):
        connection = HTTPConnection(self.address.netloc)
        try:
            target = path if path.startswith("/") else self.address.path + path
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, dict(response.headers), response.read())
        finally:
            connection.close()

    def call(self, method, endpoint, **body):
        response = self.send(method, f"api/{endpoint}", json.dumps(body) if body else None)
        assert response.status == 200, response.body
        return json.loads(response.body)


@pytest.fixture(scope="session")
def source_cards(tmp_path_factory):
    """Each frame shows its index. The rear camera is HEVC, starts 2 s late and counts from 1020."""
    directory = tmp_path_factory.mktemp("cards")
    write_numbered_video(directory / "van/front.mp4", sound="aac")
    write_numbered_video(directory / "van/rear.mp4", 18, first=1020, codec="libx265")
    write_numbered_video(directory / "van/front_2.avi", first=200, codec="mjpeg")
    write_numbered_video(directory / "car/no clock.mp4", first=2000)
    lines = [
        f"$GPRMC,1200{second:02}.00,A,{4425 + second / 100:.4f},N,02606.2,E,"
        + f"{27 * (second < 11)},0,010526,,,A*00\n"
        + "".join(f"$GSENSORD,{3 * (second == 10 and index < 3)},0.0{index},1\n" for index in range(10))
        for second in range(20)
    ]
    (directory / "van/front.nmea").write_text("".join(lines))
    return directory


@pytest.fixture
def cards(source_cards, tmp_path):
    return shutil.copytree(source_cards, tmp_path / "cards")


@pytest.fixture
def output_directory(cards, tmp_path):
    """The queue is a two-camera crash (0.9), a crash of the vehicle MARKUP (0.7) and a candidate (0.3)."""
    van, output = cards / "van", tmp_path / "output"

    def create_van_result(name, second, camera_name, **fields):
        recorded_at = datetime(2026, 5, 1, 12, 0, second)
        return create_result(van / name, recorded_at=recorded_at, camera_name=camera_name, **fields)

    gap = Gap(17, 18, Problem.parse("the picture is black"))
    second_file = create_van_result(
        "front_2.avi",
        20,
        "front",
        follows=van / "front.mp4",
        status="partial",
        problem=gap.reason,
        gaps=(gap,),
    )
    scans = [
        publish_results(
            *align_cameras(
                create_van_result("front.mp4", 0, "front", crashes={10: 0.9}),
                create_van_result("rear.mp4", 2, "rear", duration=18.0),
            ),
            add_candidate(second_file, 8),
            vehicle="van",
            output_directory=output,
        ),
        publish_results(
            create_result(cards / "car/no clock.mp4", crashes={6: 0.7}),
            create_result(cards / "car/<b>cut.mp4", 0.0, status="unreadable", problem=f"no index {MARKUP}"),
            vehicle=MARKUP,
            output_directory=output,
        ),
    ]
    assert [scan.write_errors for scan in scans] == [(), ()]
    return output


@pytest.fixture
def client(output_directory):
    with start_review_server(output_directory, str(RELEASED / "model")) as url:
        yield Client(url)
