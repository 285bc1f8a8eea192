import pytest

from tests.telemetry.cameras import SECONDS, STEM
from tests.videos import generate_numbered_frames, write_video


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    """The content of an MP4 file without telemetry."""
    path = tmp_path_factory.mktemp("telemetry") / "plain.mp4"
    return write_video(path, generate_numbered_frames(SECONDS * 10), 10).read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / f"{STEM}.mp4"
