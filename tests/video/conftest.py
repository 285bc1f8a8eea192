import pytest

from tests.videos import generate_driving_frames


@pytest.fixture(scope="session")
def road():
    """Twelve seconds of driving at 30 frames a second."""
    return generate_driving_frames(12, size=(72, 128))
