"""Session fixtures of exported models with known behaviour."""

import pytest

from tests.scenes import write_custom_model
from tests.tiny_models import write_change_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_change_model(tmp_path_factory.mktemp("model"), window=11)


@pytest.fixture(scope="session")
def nan_model(tmp_path_factory):
    """Scores 0 on dark frames, and NaN once the frame is bright."""

    def step(tf, rgb, state):
        return tf.math.log(120 - tf.reduce_mean(rgb)) * 1e-9 + 1e-6, state + 1

    return write_custom_model(tmp_path_factory.mktemp("nan_model"), "rgb", 1, step)


@pytest.fixture(scope="session")
def unsure_model(tmp_path_factory):
    """Always scores 0.2, for an impact 0.3 s ago."""

    def step(tf, rgb, state):
        return 0.2 + 1e-12 * tf.reduce_mean(rgb), state + 1

    return write_custom_model(tmp_path_factory.mktemp("unsure_model"), "rgb", 1, step, age=0.3)
