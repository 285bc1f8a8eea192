"""An architecture from another package, written as docs/models.md shows it."""

import sys
from dataclasses import replace

import keras
import pytest

import crash_tf
from crash_tf.core.errors import CrashTfError
from crash_tf.models import architectures
from crash_tf.scoring.model_directory import write_model_info
from tests.training.manual import read_python_example
from tests.training.synthetic_tasks import compute_test_auc

pytestmark = pytest.mark.tensorflow


def install_package(directory, source, monkeypatch):
    (directory / "my_models-1.dist-info").mkdir(parents=True)
    (directory / "my_models-1.dist-info/METADATA").write_text("Name: my_models\nVersion: 1\n")
    entry_points = "[crash_tf.architectures]\npooled = my_models:POOLED\n"
    (directory / "my_models-1.dist-info/entry_points.txt").write_text(entry_points)
    (directory / "my_models.py").write_text(source)
    monkeypatch.syspath_prepend(directory)


def unload_package():
    sys.modules.pop("my_models", None)
    architectures.ARCHITECTURES.pop("pooled", None)
    keras.saving.get_custom_objects().pop("my_models>MaxOverTime", None)


def test_plugin_trains_and_its_model_loads_only_while_it_is_installed(get_records, tmp_path, cli, request):
    request.addfinalizer(unload_package)
    source = read_python_example("models.md", "Add an architecture")
    records, options = (
        get_records("motion"),
        {"window": 1, "epochs": 1, "steps_per_epoch": 60, "learning_rate": 0.01},
    )
    with pytest.MonkeyPatch.context() as patch:
        install_package(tmp_path / "site", source, patch)
        patch.setenv("PYTHONPATH", str(tmp_path / "site"))
        assert "|pooled>" in cli("train", "--help").stdout
        trained = crash_tf.train(records.folder, tmp_path / "model", architecture="pooled", **options)
        unload_package()
        assert compute_test_auc(trained.directory, records) > 0.97
    unload_package()

    # The module is importable from the model directory, but no installed package declares it.
    (trained.directory / "my_models.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(trained.directory)
        for name in ("pooled", "my_models:POOLED"):
            write_model_info(trained.directory, replace(trained.info, architecture=name))
            with pytest.raises(
                CrashTfError, match=f"needs the package that provides the architecture '{name}'"
            ):
                architectures.load_model(trained.directory)
    assert "my_models" not in sys.modules


@pytest.mark.parametrize(
    ("source", "message"), [("import absent", "cannot import"), ("POOLED = 1", "is not an")]
)
def test_invalid_plugin_gives_a_message(tmp_path, monkeypatch, request, source, message):
    request.addfinalizer(unload_package)
    install_package(tmp_path, source, monkeypatch)
    with pytest.raises(CrashTfError, match=message):
        architectures.get_architecture("pooled")
