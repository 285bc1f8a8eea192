import functools

import pytest

from crash_tf.training.plan import Plan, TrainingOptions
from tests.tiny_models import make_backbone
from tests.training.synthetic_tasks import write_task_records


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return str(make_backbone(tmp_path_factory.mktemp("backbone")))


@pytest.fixture(scope="session")
def get_records(tmp_path_factory):
    """Returns records in which only the named streams correlate with the label."""
    streams = {
        "motion": ("motion",),
        "rgb": ("rgb",),
        "depth": ("rgb", "depth"),
        "rgb depth": ("rgb", "depth"),
    }
    return functools.cache(
        lambda signal_streams: write_task_records(
            tmp_path_factory.mktemp("records"), signal_streams.split(), streams[signal_streams]
        )
    )


@pytest.fixture
def without_export(monkeypatch):
    """Skips the export, which is most of a short run's time. Session fixtures must not train with it."""
    monkeypatch.setattr("crash_tf.training.train.export_model", lambda *_: None)


@pytest.fixture(scope="session")
def get_trained_model(tmp_path_factory, get_records, backbone):
    """Returns the model directory of an architecture that was trained on a task."""
    from crash_tf.training.train import train_model

    @functools.cache
    def train_once(architecture, signal_streams):
        options = TrainingOptions(architecture, backbone, 2, epochs=2, steps_per_epoch=30, learning_rate=3e-3)
        directory = tmp_path_factory.mktemp(architecture)
        train_model(Plan(get_records(signal_streams), options), directory)
        return directory

    return train_once
