"""A small cascade through training, export and detection."""

import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import crash_tf
from crash_tf.models.architectures import load_model
from crash_tf.scoring.model import Model
from crash_tf.scoring.model_directory import write_model_info
from crash_tf.scoring.pipeline import collect_series, score_steps
from crash_tf.streams.sampler import Step
from crash_tf.training import cascade
from crash_tf.training.inference import score_records
from crash_tf.video.frame import ArrayFrame
from tests.training.synthetic_tasks import read_logged_scalars
from tests.videos import generate_driving_frames, write_video

pytestmark = pytest.mark.tensorflow

RELEASED = Path(__file__).parents[1] / "released/v0.1.0"
OPTIONS = {
    "architecture": "cascade",
    "backbone": "resnet18",
    "members": 2,
    "epochs": 2,
    "steps_per_epoch": 12,
    "batch_size": 4,
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cascade") / "records"
    return crash_tf.prepare(f"csv={RELEASED / 'clips.csv'}", directory, image_size=(32, 48))


def build_small_backbone(name, pyramid):
    rgb = keras.Input((None, None, 3))
    finer = keras.layers.Conv2D(8, 4, 4, name="stack0")(rgb)
    coarser = keras.layers.Conv2D(8, 4, 4, name="stack1")(finer)
    return keras.Model(rgb, [finer, coarser, keras.layers.MaxPooling2D(padding="same")(coarser)])


@pytest.fixture(scope="module")
def trained(records):
    """The training is interrupted in the verifier's second epoch, and resumed."""
    directory, titles = records.folder.parent / "model", []

    def create_progress_bar(total, title, unit, original=cascade.create_progress_bar):
        titles.append(title)
        if len(titles) == 4:
            raise KeyboardInterrupt
        return original(total, title, unit)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cascade, "load_backbone", build_small_backbone)
        patch.setattr(cascade, "create_progress_bar", create_progress_bar)
        with pytest.raises(KeyboardInterrupt):
            crash_tf.train(records.folder, directory, **OPTIONS, learning_rate=3e-3)
        model = crash_tf.train(records.folder, directory, **OPTIONS, learning_rate=3e-3)
    assert titles[4:] == ["Epoch 2/2 of the verifier"]
    return model


def test_cascade_finds_held_out_crashes_in_videos_and_in_records(trained, records):
    from_videos = crash_tf.evaluate(trained, datasets=f"csv={RELEASED / 'clips.csv'}", split="test")
    recall = from_videos.metrics.recall["all"]
    assert recall.found == recall.crashes > 0
    (from_records,) = score_records(trained.directory, records.folder, records.select("test")[:1])
    np.testing.assert_allclose(from_records.series.scores, from_videos.run.scored[0].series.scores, atol=0.05)
    assert min(trained.info.candidate_thresholds.values()) >= trained.info.verifier.gate
    assert len(read_logged_scalars(trained.directory, "verifier/train")["loss"]) == 2


def test_streaming_equals_the_batched_export_and_keras_on_random_frames(trained, tmp_path):
    rng, keras_model = np.random.default_rng(0), load_model(trained.directory)
    rgb = rng.integers(256, size=(45, 32, 48, 3), dtype=np.uint8)
    motion = rng.random((45, keras_model.input["motion"].shape[-1]), np.float32)
    motion[:, 0] = 1

    def score_streaming(directory):
        steps = (Step(i / 10, {"motion": motion[i]}, ArrayFrame(i / 10, rgb[i])) for i in range(45))
        return collect_series(score_steps(Model(directory), steps))

    saved_model = tf.saved_model.load(trained.directory / "saved_model")
    batched = saved_model.signatures["serving_default"](motion=motion[None], rgb=np.float32(rgb[None]))
    streamed = score_streaming(trained.directory)
    np.testing.assert_allclose(
        [streamed.scores, streamed.ages], [batched["score"][0], batched["age"][0]], atol=2e-3
    )

    expected = keras_model(
        {
            "motion": motion[None, -trained.info.window :],
            "rgb": rgb[None, ::2][:, -trained.info.verifier.window :],
        }
    )
    directory = shutil.copytree(trained.directory, tmp_path / "model")
    for gate, name in ((0.0, "score"), (1.0, "proposal_score")):
        write_model_info(directory, replace(trained.info, verifier=replace(trained.info.verifier, gate=gate)))
        assert score_streaming(directory).scores[-1] == pytest.approx(float(expected[name][0]), rel=0.01)


def test_dismissals_alone_remove_held_out_false_alarms(trained, tmp_path, cli):
    """The model's crashes, in new videos, are labelled as false alarms."""
    for seed in range(3):
        write_video(tmp_path / f"{seed}.mp4", generate_driving_frames(3, 10, (72, 128), 1.8, 20 + seed), 10)
    (tmp_path / "clips.csv").write_text("path,start,end\n0.mp4,,\n1.mp4,,\n2.mp4,,\n")
    result = cli(
        "train",
        "--init_from",
        trained.directory,
        f"--dataset=csv={tmp_path}/clips.csv",
        f"--model={tmp_path}/mine",
    )
    assert result.returncode == 0, result.stderr
    assert ["False", "alarms", "3", "0"] in map(str.split, result.stdout.splitlines())
    assert "recall was not measured" in result.stdout
    before, after = (
        crash_tf.detect(tmp_path / "0.mp4", model=m).videos[0] for m in (trained, tmp_path / "mine")
    )
    assert (len(before.events), len(after.events)) == (1, 0)
