import pytest

from crash_tf.core import parallel
from crash_tf.detection import worker
from tests.model_fixtures import model, nan_model, unsure_model  # noqa: F401


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that scans open. For that, jobs run in this process."""
    names = []
    open_road_video = worker.open_road_video

    def open_and_record(path, *options):
        names.append(path.name)
        return open_road_video(path, *options)

    monkeypatch.setattr(worker, "open_road_video", open_and_record)
    monkeypatch.setattr(parallel, "_run_in_processes", parallel._run_in_current_process)
    return names
