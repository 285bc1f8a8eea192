"""From records to a cascade's model directory: fit each stage, calibrate on the validation split, export."""

import math
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import keras
import numpy as np
import tensorflow as tf

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import write_atomically, write_text
from crash_tf.models.backbones import load_backbone, set_precision
from crash_tf.models.cascade import assemble_cascade
from crash_tf.models.cascade_proposer import build_proposer
from crash_tf.models.cascade_verifier import FEATURE_STRIDES, build_verifier_encoder, build_verifier_head
from crash_tf.scoring.model_directory import KERAS_FILE, ModelInfo, write_model_info
from crash_tf.training import run_directory
from crash_tf.training.cascade_batches import STEP_RATE, compute_targets
from crash_tf.training.cascade_cache import cache_features, cache_summaries, sample_frames
from crash_tf.training.cascade_calibration import calibrate_cascade
from crash_tf.training.cascade_export import export_cascade
from crash_tf.training.cascade_inference import embed_clips
from crash_tf.training.cascade_replay import Examples, select_replay, write_replay
from crash_tf.training.cascade_stages import Schedule, fit_proposer, fit_verifier, fit_whitening
from crash_tf.training.checkpoint import Progress, restore_checkpoint, save_checkpoint
from crash_tf.training.distribution import Cluster, translate_cluster_errors
from crash_tf.training.plan import CASCADE_OPTIONS, Plan
from crash_tf.training.progress import create_progress_bar

MOBILENET_OUTPUT_LAYERS = ("block_4_1", "block_5_2")
"""The last blocks of strides 16 and 32 in MobileNetV3-Large, which declares no feature pyramid."""


class _EpochLogger(keras.callbacks.Callback):
    def __init__(self, stage: str, cluster: Cluster, logs_directory: Path) -> None:
        super().__init__()
        self._stage, self._cluster, self._directory = stage, cluster, logs_directory / stage / "train"

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._title = f"Epoch {epoch + 1}/{self.params['epochs']} of the {self._stage}"
        self._progress_bar = create_progress_bar(self.params["steps"], self._title, "batch")

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self._progress_bar.update()

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._progress_bar.close()
        if not math.isfinite(logs["loss"]):
            raise CrashTfError(f"training diverged in epoch {epoch + 1}: try a lower --learning_rate")
        with closing(tf.summary.create_file_writer(str(self._directory))) as writer, writer.as_default():
            tf.summary.scalar("loss", logs["loss"], epoch + 1)
        self._cluster.log_message(f"{self._title}: loss {logs['loss']:.4f}")


def select_device() -> Cluster:
    if os.environ.get("TF_CONFIG"):
        raise UsageError("a cascade trains on one device: unset TF_CONFIG")
    return Cluster(
        tf.distribute.OneDeviceStrategy("GPU:0" if tf.config.list_physical_devices("GPU") else "CPU:0")
    )


def load_feature_backbone(name: str) -> keras.Model:
    """Returns one feature map for each of FEATURE_STRIDES."""
    if name == "mobilenetv3_large":
        backbone = load_backbone(name)
        outputs = [backbone.get_layer(layer).output for layer in MOBILENET_OUTPUT_LAYERS]
    else:
        backbone = load_backbone(name, pyramid=True)
        outputs = backbone.output[-len(FEATURE_STRIDES) :]
    return keras.Model(backbone.input, outputs, name="backbone")


def write_cascade(model: keras.Model, info: ModelInfo, replay: Examples, directory: Path) -> None:
    """Writes every file that detection, export and fine-tuning need."""
    export_cascade(model, info, directory)
    with write_atomically(directory / KERAS_FILE) as temporary_path:
        model.save(temporary_path)
    write_replay(directory, replay)
    write_model_info(directory, info)


@translate_cluster_errors()
def train_cascade(plan: Plan, directory: Path, overwrite: bool = False) -> ModelInfo:
    """Trains, or resumes after the last complete epoch."""
    options, identity = plan.options, plan.get_identity() | {"epochs": plan.options.epochs}
    is_resuming = run_directory.can_resume(directory, identity, overwrite)
    spec, cluster = plan.select_spec(("rgb", "motion")), select_device()
    train, validation = plan.select_clips("train"), plan.select_clips("validation")
    if rates := {clip.step_rate for clip in train + validation} - {STEP_RATE}:
        raise UsageError(f"a cascade needs records with --step_rate={STEP_RATE:g}, not {min(rates):g}")
    labels = np.concatenate(
        [compute_targets(np.arange(clip.steps) / STEP_RATE, clip.crashes) for clip in train]
    )
    if not labels[:, :2].any(axis=0).all():
        raise CrashTfError("the training clips need an impact, and footage more than 1 s before one")
    keras.utils.set_random_seed(options.seed)
    backbone = load_feature_backbone(options.backbone)
    proposer, head = build_proposer(options.members), build_verifier_head(spec.image_size)
    encoder = build_verifier_encoder(backbone, spec.image_size)
    cluster.log_devices()
    if not is_resuming:
        run_directory.start_run(directory, identity)
    state_directory = directory / run_directory.UNFINISHED_DIRECTORY

    schedule = Schedule(
        options.epochs,
        options.steps_per_epoch or 240,
        options.batch_size,
        options.learning_rate,
        options.seed,
    )

    def fit_first_stage(cache: BinaryIO, callbacks: Sequence) -> None:
        clips = cache_summaries(proposer.get_layer("summarizer"), plan.records, spec, train, cache)
        fit_proposer(proposer, clips, schedule, callbacks)

    def fit_second_stage(cache: BinaryIO, callbacks: Sequence) -> None:
        fit_whitening(encoder, sample_frames(plan.records, spec, train, options.seed))
        if options.mixed_precision:
            set_precision(backbone, "mixed_bfloat16")
        clips = cache_features(encoder, plan.records, spec, train, cache)
        fit_verifier(head, spec.image_size, clips, schedule, callbacks)

    def fit_stage(stage: str, networks: Sequence[keras.Model], fit: Callable) -> None:
        checkpoint = state_directory / stage / run_directory.CHECKPOINT_FILE
        variables = [variable for network in networks for variable in network.weights]
        if checkpoint.exists():
            restore_checkpoint(checkpoint, variables)
            cluster.log_message(f"Resuming after the {stage}")
            return
        logger = _EpochLogger(stage, cluster, state_directory / run_directory.LOGS_DIRECTORY)
        backup = keras.callbacks.BackupAndRestore(
            str(state_directory / stage / "backup"), double_checkpoint=True
        )
        state_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=state_directory) as cache:
            fit(cache, [logger, backup])
        save_checkpoint(checkpoint, Progress(schedule.learning_rate, schedule.epochs), variables, [])

    fit_stage("proposer", [proposer], fit_first_stage)
    # The layer computes with a copy of its statistics, which restoring a checkpoint does not update.
    proposer.get_layer("classifier").get_layer("normalization").finalize_state()
    fit_stage("verifier", [encoder, head], fit_second_stage)

    cluster.log_message("Choosing thresholds and exporting")
    set_precision(backbone, "float32")
    model = assemble_cascade(proposer, encoder, head)
    held_out = embed_clips(model, plan.records, validation)
    info = calibrate_cascade(
        model, held_out, **plan.describe_training(CASCADE_OPTIONS, best_epoch=options.epochs)
    )
    assert info.verifier
    originals = embed_clips(
        model, plan.records, [clip for clip in train if not clip.copy], info.verifier.gate
    )
    with run_directory.write_model_atomically(directory) as staging:
        write_cascade(model, info, select_replay(model, info.verifier.gate, originals + held_out), staging)
        write_text(staging / run_directory.FLAGS_FILE, plan.format_flagfile(info, spec))
    return info
