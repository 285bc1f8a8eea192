"""Resuming, overwriting, folds, starting from another model, and bad input."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import crash_tf
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.models.architectures import load_model
from crash_tf.scoring.model_directory import read_model_info
from crash_tf.training import export, fit
from crash_tf.training.checkpoint import Progress, restore_checkpoint
from crash_tf.training.distribution import join_cluster
from crash_tf.training.plan import Plan, TrainingOptions, require_matching_records, resolve_options
from crash_tf.training.summaries import compute_epoch_metrics
from crash_tf.training.train import train_model
from tests.training.synthetic_tasks import read_logged_scalars, write_task_records

pytestmark = pytest.mark.tensorflow

SHORT_RUN = TrainingOptions("motion", epochs=3, steps_per_epoch=5, learning_rate=1e-3)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def interrupt_in_second_epoch(plan, directory, monkeypatch, **options):
    def train_epoch(*arguments, original=fit._train_epoch):
        if arguments[-1].desc.startswith("Epoch 2/"):
            raise KeyboardInterrupt
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit, "_train_epoch", train_epoch)
        train_model(plan, directory, **options)


def test_l2_applies_only_to_kernels_and_is_not_in_the_reported_loss():
    inputs = {"motion": keras.Input((1,), name="motion")}
    dense = keras.layers.Dense(1, kernel_initializer="ones", bias_initializer="ones")
    model = keras.Model(inputs, {"score": dense(inputs["motion"])[:, 0]})
    trainer = fit.Trainer(
        model, keras.optimizers.SGD(1.0), lambda outputs, _: {"crash": 0 * outputs["score"]}, {}, l2=0.1
    )
    batches = tf.data.Dataset.from_tensors(({"motion": [[1.0]]}, {"label": [1.0]}))
    assert trainer.label_columns(trainer.train_batches(iter(batches), 1))["loss"] == 0
    assert [weight.item() for weight in dense.get_weights()] == pytest.approx([1 - 2 * 0.1, 1])


def test_learning_rate_decreases_after_two_epochs_without_improvement():
    progress, rates = Progress(1.0), []
    for loss in (5, 4, 4, 3, 6, 3, 7, 8, 2):
        progress.end_epoch(loss, patience=2)
        rates.append(progress.learning_rate)
    assert rates == pytest.approx([1, 1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01])
    assert (progress.best_epoch, progress.best_loss) == (9, 2)


@pytest.mark.parametrize(
    ("balanced", "loss", "accuracy", "precision"), [(False, 2, 3 / 4, 1 / 2), (True, 3, 5 / 6, 3 / 4)]
)
def test_epoch_metrics(balanced, loss, accuracy, precision):
    results = {"label": [0, 0, 0, 1], "score": [0.1, 0.2, 0.9, 0.8], "loss": [1, 1, 1, 5]}
    summary = compute_epoch_metrics({name: np.array(values) for name, values in results.items()}, balanced)
    expected = {"loss": loss, "accuracy": accuracy, "precision": precision, "recall": 1, "auc": 2 / 3}
    assert summary == pytest.approx(expected)


@pytest.mark.usefixtures("without_export")
def test_resumed_and_uninterrupted_runs_give_equal_weights(get_records, backbone, tmp_path, monkeypatch):
    """With dropout, batch norm and augmentation, and over a model that must stay intact during the run."""
    plan = Plan(get_records("rgb"), replace(SHORT_RUN, architecture="frames", backbone=backbone, window=1))
    train_model(plan, tmp_path)
    uninterrupted, before = load_model(tmp_path).get_weights(), read_files(tmp_path)

    interrupt_in_second_epoch(plan, tmp_path, monkeypatch, overwrite=True)
    assert before.items() < read_files(tmp_path).items()
    (tmp_path / "notes.txt").write_text("left here during the training")
    train_model(plan, tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").exists()
    np.testing.assert_equal(load_model(tmp_path).get_weights(), uninterrupted)
    assert len(read_logged_scalars(tmp_path, "train")["loss"]) == 3
    assert not (tmp_path / "unfinished").exists()


@pytest.mark.usefixtures("without_export")
def test_another_runs_checkpoint_is_neither_resumed_nor_lost(get_records, tmp_path, monkeypatch):
    plan = Plan(get_records("motion"), SHORT_RUN)
    interrupt_in_second_epoch(plan, tmp_path, monkeypatch)
    before, other = read_files(tmp_path), replace(plan, options=replace(SHORT_RUN, window=2))
    with pytest.raises(CrashTfError, match="unfinished training that differs in window"):
        train_model(other, tmp_path)
    assert read_files(tmp_path) == before

    (tmp_path / "unfinished" / "checkpoint.npz").write_bytes(b"PK\3\4 cut off")
    with pytest.raises(CrashTfError, match=r"checkpoint\.npz is damaged"):
        train_model(plan, tmp_path)
    assert train_model(other, tmp_path, overwrite=True).window == 2


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "checkpoint.npz", progress=np.array([Touch()]))
    with pytest.raises(CrashTfError, match="damaged"):
        restore_checkpoint(tmp_path / "checkpoint.npz", [])
    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("without_export")
def test_the_best_epoch_is_kept_and_the_rate_is_reduced(get_records, tmp_path):
    """The validation loss is patched to increase from the first epoch on."""
    original = fit.Trainer.test_batches
    snapshots = []

    def test_batches(trainer, batches):
        snapshots.append(trainer._model.get_weights())
        rows = original(trainer, batches)
        rows[:, trainer.columns.index("loss")] = len(snapshots)
        return rows

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit.Trainer, "test_batches", test_batches)
        info = train_model(Plan(get_records("motion"), replace(SHORT_RUN, epochs=4)), tmp_path)
    assert info.training["best_epoch"] == 1
    np.testing.assert_equal(load_model(tmp_path).get_weights(), snapshots[0])
    assert read_logged_scalars(tmp_path, "train")["learning_rate"] == pytest.approx([1e-3, 1e-3, 1e-3, 1e-4])
    changes = [
        max(abs(a - b).max() for a, b in zip(*snapshots[epoch : epoch + 2], strict=True)) for epoch in (1, 2)
    ]
    assert changes[1] < changes[0] / 3


@pytest.mark.parametrize(("fold", "held_out"), [(None, {10, 11, 12, 13}), (2, {2, 7, 12}), ("all", set())])
@pytest.mark.usefixtures("without_export")
def test_model_info_lists_the_training_groups(get_records, tmp_path, fold, held_out):
    info = train_model(Plan(get_records("motion"), replace(SHORT_RUN, epochs=1), fold), tmp_path)
    assert set(info.seen_groups) == {f"clip{index}" for index in range(14) if index not in held_out}
    assert read_model_info(tmp_path).training["fold"] == fold


def test_init_from_inherits_weights_and_training_groups(get_trained_model, tmp_path, cli):
    initial, records = get_trained_model("motion", "motion"), tmp_path / "records"
    new_records = write_task_records(records, ["motion"], ("rgb", "motion"), name="mine")
    options = resolve_options({"epochs": 1, "steps_per_epoch": 2}, new_records, initial)
    train_model(Plan(new_records, options, "all", init_from=initial), tmp_path / "tuned")

    before, after = read_model_info(initial), read_model_info(tmp_path / "tuned")
    assert (after.architecture, after.window, after.inputs) == ("motion", 2, before.inputs)
    assert set(after.seen_groups) == {*before.seen_groups, *(f"mine{index}" for index in range(14))}
    assert set(after.seen_videos) > set(before.seen_videos)
    weights = zip(
        *(load_model(directory).get_weights() for directory in (initial, tmp_path / "tuned")), strict=True
    )
    assert 0 < max(abs(old - new).max() for old, new in weights) < 1e-3

    # The saved flags parse, and then the trained model is not replaced.
    kept = read_files(tmp_path / "tuned")
    flags = "--records", records, "--model", tmp_path / "tuned"
    again = cli("train", "--flagfile", tmp_path / "tuned" / "flags.cfg", *flags)
    assert (again.returncode, "--overwrite" in again.stderr) == (1, True)
    assert read_files(tmp_path / "tuned") == kept


def test_init_from_rejects_mismatched_options_and_records(get_trained_model, get_records, tmp_path):
    initial = get_trained_model("motion", "motion")
    with pytest.raises(UsageError, match=r"--window=9, but .* has 2"):
        resolve_options({"window": 9}, get_records("motion"), initial)
    slower = write_task_records(tmp_path / "slower", ["motion"], ("motion",), step_rate=5.0)
    for records, cause in (
        (slower, "5 steps a second and it takes 10"),
        (get_records("rgb"), "it takes motion"),
    ):
        with pytest.raises(CrashTfError, match=f"{cause}.*crash-tf prepare .*--init_from"):
            train_model(
                Plan(records, resolve_options({}, records, initial), init_from=initial), tmp_path / "model"
            )


def test_a_diverged_training_gives_no_model(get_records, tmp_path):
    with pytest.raises(CrashTfError, match="diverged"):
        train_model(Plan(get_records("motion"), replace(SHORT_RUN, learning_rate=1e30)), tmp_path)
    assert not (tmp_path / "model.json").exists()


def test_export_restores_the_files_and_names_a_damaged_model(get_trained_model, tmp_path, cli):
    directory = shutil.copytree(get_trained_model("motion", "motion"), tmp_path / "model")
    (directory / "model.tflite").unlink()
    shutil.rmtree(directory / "saved_model")
    result = cli("export", "--model", directory)
    assert (result.returncode, result.stderr) == (0, "")
    assert (directory / "model.tflite").is_file()
    assert (directory / "saved_model" / "saved_model.pb").is_file()

    assert "add --records" in cli("export", "--model", directory, "--window=7").stderr
    assert "has no model.json" in cli("export", "--model", tmp_path).stderr
    (directory / "model.keras").write_bytes((directory / "model.keras").read_bytes()[:500])
    with pytest.raises(CrashTfError, match=r"model\.keras is damaged"):
        load_model(directory)


def test_an_export_with_other_scores_is_not_written(get_trained_model, tmp_path, monkeypatch):
    model, wrong = (load_model(get_trained_model("motion", "motion")) for _ in range(2))
    wrong.set_weights([weight * 0 + 0.01 for weight in wrong.get_weights()])
    monkeypatch.setattr(
        export,
        "build_streaming_model",
        lambda _, window, original=export.build_streaming_model: original(wrong, window),
    )
    with pytest.raises(CrashTfError, match="differs from Keras's"):
        export.export_model(model, 2, tmp_path)
    assert not list(tmp_path.iterdir())


def test_records_are_never_upscaled(get_records, get_trained_model, tmp_path):
    with pytest.raises(UsageError, match="their images are 16x16, smaller than 16x32"):
        crash_tf.train(get_records("rgb").folder, tmp_path / "model", image_size=(16, 32))
    info = read_model_info(get_trained_model("frames", "rgb"))
    larger = replace(info, inputs=replace(info.inputs, image_size=(32, 32)))
    with pytest.raises(CrashTfError, match=r"smaller than 32x32.*--init_from"):
        require_matching_records(tmp_path, larger, get_records("rgb"))


@pytest.mark.parametrize(
    ("status", "visible", "has_advice"), [(0, "0", True), (0, "-1", False), (9, "0", False)]
)
@pytest.mark.skipif(
    sys.platform == "win32" or bool(tf.config.list_physical_devices("GPU")), reason="needs sh, no GPU"
)
def test_devices_are_printed_with_advice_for_an_unusable_gpu(
    tmp_path, monkeypatch, capsys, status, visible, has_advice
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexit {status}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    join_cluster().log_devices()
    devices, *advice = capsys.readouterr().err.splitlines()
    assert devices == "Devices: CPU:0"
    assert ["[gpu]" in line for line in advice] == [True] * has_advice
