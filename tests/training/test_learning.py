"""Each architecture through the whole path: train, export, score and detect."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import crash_tf
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.litert import open_interpreter
from crash_tf.models.architectures import load_model
from crash_tf.models.backbones import get_backbone, load_backbone
from crash_tf.models.windowed import get_window_indices
from crash_tf.records.manifest import read_manifest
from crash_tf.records.shards import read_step_batches
from crash_tf.scoring.model_directory import read_model_info
from crash_tf.training import feature_cache
from crash_tf.training.export import run_steps
from crash_tf.training.inference import score_records
from crash_tf.training.plan import Plan, TrainingOptions
from crash_tf.training.train import train_model
from tests.training.synthetic_tasks import compute_test_auc, read_logged_scalars
from tests.videos import write_video

pytestmark = pytest.mark.tensorflow

LEARNABLE = [
    ("motion", "motion"),
    ("lstm", "rgb"),
    ("frames", "rgb"),
    ("four_channel", "depth"),
    ("two_stream", "depth"),
]
TOLERANCES = {"rtol": 2e-4, "atol": 1e-9}
ALL = [*LEARNABLE, ("auxiliary_depth", "rgb depth")]


@pytest.mark.parametrize(("architecture", "signal_streams"), LEARNABLE)
def test_architecture_learns_a_synthetic_task(get_trained_model, get_records, architecture, signal_streams):
    assert (
        compute_test_auc(get_trained_model(architecture, signal_streams), get_records(signal_streams)) > 0.97
    )


def test_rgb_model_cannot_learn_a_signal_in_depth(get_trained_model, get_records):
    assert compute_test_auc(get_trained_model("lstm", "depth"), get_records("depth")) < 0.7


def test_auxiliary_loss_decreases_and_the_export_drops_the_decoder(get_trained_model):
    directory = get_trained_model("auxiliary_depth", "rgb depth")
    first, last = read_logged_scalars(directory, "train")["loss/depth"]
    assert last < 0.9 * first
    assert read_model_info(directory).inputs.streams == ("rgb",)
    assert not (directory / "depth").exists()
    sizes = [(f / "model.tflite").stat().st_size for f in (directory, get_trained_model("lstm", "depth"))]
    assert sizes[0] == pytest.approx(sizes[1], abs=5000)


@pytest.mark.parametrize(("architecture", "signal_streams"), ALL)
def test_windowed_streaming_and_exported_scores_agree(
    get_trained_model, get_records, architecture, signal_streams
):
    directory, records = get_trained_model(architecture, signal_streams), get_records(signal_streams)
    info, clip = read_model_info(directory), records.select("test")[0]
    (frames,) = read_step_batches(records.folder, clip, info.inputs.streams, clip.steps)
    frames = {name: stream.astype(np.float32) for name, stream in frames.items()}
    rows = get_window_indices(clip.steps, info.window)
    expected = load_model(directory)({name: stream[rows] for name, stream in frames.items()})["score"].numpy()
    assert np.ptp(expected) > 1e-3

    litert = open_interpreter(directory / "model.tflite").get_signature_runner()
    saved, state = (
        tf.saved_model.load(directory / "saved_model"),
        litert.get_input_details()["state"]["shape"],
    )
    for step in (litert, saved.signatures["serving_default"]):
        np.testing.assert_allclose(run_steps(step, frames, state)["score"], expected, **TOLERANCES)
    (scored,) = score_records(directory, records.folder, [clip])
    np.testing.assert_allclose(scored.series.scores, expected, **TOLERANCES)
    assert scored.frame_rate == clip.frame_rate


def test_each_model_detects_without_tensorflow(get_trained_model, tmp_path):
    """The tiny depth model maps brightness to nearness, so every image model scores a flash as a crash."""
    rng = np.random.default_rng(0)
    frames = [rng.integers(50, size=(64, 64, 3), dtype=np.uint8) + 200 * (20 <= i < 30) for i in range(50)]
    write_video(tmp_path / "flash.mp4", frames, fps=10)
    script = """
import json, sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
import crash_tf
scans = (crash_tf.detect(sys.argv[1], model=model) for model in sys.argv[2:])
print(json.dumps([scan.videos[0].scores.tolist() for scan in scans]))
"""
    command = [
        sys.executable,
        "-c",
        script,
        tmp_path / "flash.mp4",
        *(get_trained_model(*case) for case in ALL),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    scores = dict(zip((name for name, _ in ALL), json.loads(result.stdout), strict=True))
    assert all(len(values) == 50 for values in scores.values())
    for name in ("lstm", "frames", "four_channel", "two_stream"):
        assert scores[name][25] > max(scores[name][10], scores[name][40]), name


def test_tensorboard_logs_have_losses_metrics_curves_and_samples(get_trained_model):
    directory = get_trained_model("two_stream", "depth")
    training, validation = (
        read_logged_scalars(directory, "train"),
        read_logged_scalars(directory, "validation"),
    )
    for log in (training, validation):
        assert all(len(log[tag]) == 2 for tag in ("loss", "accuracy", "precision", "recall", "auc"))
        assert log["pr_curve/pr_curves"][0].shape == (6, 101)
    assert training["learning_rate"] == pytest.approx([3e-3, 3e-3])
    for tag in ("rgb/crash", "rgb/normal", "depth/crash", "depth/normal"):
        assert list(training[tag][0][:2]) == [b"32", b"16"]


def test_frames_model_supports_every_window(get_trained_model, get_records, tmp_path):
    directory, records = (
        shutil.copytree(get_trained_model("frames", "rgb"), tmp_path / "model"),
        get_records("rgb"),
    )
    clips = records.select("test")[:1]
    single, seven = (
        score_records(directory, records.folder, clips, window)[0].series.scores for window in (1, 7)
    )
    np.testing.assert_allclose(seven, single[get_window_indices(len(single), 7)].mean(axis=1), atol=1e-6)

    crash_tf.export(directory, records=records.folder, window=7)
    assert read_model_info(directory).window == 7
    (frames,) = read_step_batches(records.folder, clips[0], ["rgb"], clips[0].steps)
    litert = open_interpreter(directory / "model.tflite").get_signature_runner()
    stepped = run_steps(litert, {"rgb": np.float32(frames["rgb"])}, (1, 1 + 7 * 16))
    np.testing.assert_allclose(stepped["score"], seven, atol=1e-5)

    with pytest.raises(UsageError, match="only a frames model"):
        score_records(get_trained_model("lstm", "rgb"), records.folder, clips, window=7)


def test_cached_features_are_encoded_once_and_train_the_same_model(
    get_records, backbone, tmp_path, monkeypatch
):
    encoded = []
    monkeypatch.setattr(
        feature_cache,
        "read_step_batches",
        lambda *arguments: encoded.append(arguments[1]) or read_step_batches(*arguments),
    )
    records = get_records("depth")
    options = TrainingOptions("two_stream", backbone, 2, "all", epochs=2, steps_per_epoch=3, augment=False)
    plan = Plan(records, options, image_size=(12, 16))
    direct = train_model(plan, tmp_path / "direct")
    cached = train_model(replace(plan, feature_cache=tmp_path / "cache"), tmp_path / "cached")
    assert cached.training["validation_loss"] == pytest.approx(direct.training["validation_loss"], abs=1e-4)
    assert cached.inputs.image_size == (12, 16)

    other = replace(plan, options=replace(options, architecture="frames"), fold=1)
    train_model(replace(other, feature_cache=tmp_path / "cache"), tmp_path / "other")
    assert encoded == list(records.clips)
    kept = get_backbone(load_model(tmp_path / "direct")).get_weights()
    np.testing.assert_equal(kept, load_backbone(backbone).get_weights())


def test_mixed_precision_learns_and_exports_in_float32(get_records, backbone, tmp_path):
    options = TrainingOptions(
        "frames", backbone, 1, epochs=1, steps_per_epoch=40, learning_rate=3e-3, mixed_precision=True
    )
    train_model(Plan(get_records("rgb"), options), tmp_path)
    assert compute_test_auc(tmp_path, get_records("rgb")) > 0.97
    assert {layer.compute_dtype for layer in load_model(tmp_path)._flatten_layers()} == {"float32"}
    types = {tensor["dtype"] for tensor in open_interpreter(tmp_path / "model.tflite").get_tensor_details()}
    assert types <= {np.float32, np.int32}


@pytest.mark.parametrize("architecture", ["four_channel", "two_stream", "auxiliary_depth"])
def test_missing_depth_stream_error_names_the_prepare_command(get_records, architecture, tmp_path):
    with pytest.raises(CrashTfError, match=r"no depth stream.*crash-tf prepare .*--depth_model"):
        train_model(Plan(get_records("rgb"), TrainingOptions(architecture)), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_records_of_another_depth_model_are_refused(get_trained_model, get_records, tmp_path):
    records = read_manifest(shutil.copytree(get_records("depth").folder, tmp_path / "records"))
    with (records.folder / "depth" / "model.tflite").open("ab") as file:
        file.write(b"other weights")
    with pytest.raises(CrashTfError, match="another depth model"):
        score_records(get_trained_model("two_stream", "depth"), records.folder, records.select("test"))
