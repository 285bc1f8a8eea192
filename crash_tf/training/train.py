"""From records to a model directory: build or load, fit, choose thresholds, export."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import keras
import tensorflow as tf

from crash_tf.core.errors import UsageError
from crash_tf.core.files import write_text
from crash_tf.evaluation.matching import ScoredClip, Thresholds, choose_thresholds, sum_negative_seconds
from crash_tf.models.architectures import build_model, get_architecture, load_model
from crash_tf.models.backbones import freeze_backbone, get_backbone, set_precision
from crash_tf.scoring.model_directory import (
    DEPTH_DIRECTORY,
    KERAS_FILE,
    ModelInfo,
    write_model_info,
)
from crash_tf.streams.depth import copy_depth_model, read_depth_info
from crash_tf.training import run_directory
from crash_tf.training.checkpoint import Progress
from crash_tf.training.data import TrainingData
from crash_tf.training.distribution import Cluster, join_cluster, translate_cluster_errors
from crash_tf.training.ensemble import calibrate_members, fit_members, split_ensemble_data
from crash_tf.training.export import export_model
from crash_tf.training.feature_cache import cache_features
from crash_tf.training.fit import fit_model
from crash_tf.training.inference import score_clips
from crash_tf.training.plan import OPTION_NAMES, Plan

MIN_NEGATIVE_SECONDS, MIN_CRASH_COUNT = 600, 10
"""A fine-tuned model keeps its thresholds unless the validation split has this much."""


@dataclass(frozen=True)
class FittedModel:
    model: keras.Model
    data: TrainingData
    progress: list[Progress]
    """One for each member of an ensemble, or else one."""
    partitions: list[TrainingData]
    """The data of each member of an ensemble, or else empty."""
    trainable: tuple[keras.Model, TrainingData]
    """`model` and `data` or, with a feature cache, the layers after the backbone and their inputs."""


@translate_cluster_errors()
def fit_plan(plan: Plan, directory: Path, overwrite: bool = False) -> FittedModel:
    """Trains or resumes. `directory` is left as an unfinished training, which `train_model` can export."""
    run_directory.require_replaceable(directory, overwrite)
    is_resuming = run_directory.can_resume(directory, plan.get_identity(), overwrite)
    data, cluster = _select_data(plan), join_cluster()
    partitions = split_ensemble_data(data, plan.options) if plan.trains_ensemble else []
    model = _create_initial_model(plan, data, cluster)
    cluster.log_devices()
    if cluster.is_chief and not is_resuming:
        run_directory.start_run(directory, plan.get_identity())
    cluster.wait_for_workers()

    state_directory = directory / run_directory.UNFINISHED_DIRECTORY
    trainable = model, data
    if partitions:
        progress = fit_members(model, partitions, plan.options, cluster, state_directory)
    else:
        if plan.feature_cache:
            with cluster.strategy.scope():
                trainable = cache_features(model, data, plan.feature_cache)
        progress = [fit_model(*trainable, plan.options, cluster, state_directory)]
    return FittedModel(model, data, progress, partitions, trainable)


@translate_cluster_errors()
def train_model(plan: Plan, directory: Path, overwrite: bool = False) -> ModelInfo | None:
    """Trains or resumes, and writes an exported model to `directory`. Only the chief returns its info."""
    fitted, cluster, info = fit_plan(plan, directory, overwrite), join_cluster(), None
    model, data = fitted.model, fitted.data
    if cluster.is_chief:
        cluster.log_message("Choosing thresholds and exporting")
        if backbone := get_backbone(model):
            freeze_backbone(backbone, "none")
            set_precision(backbone, "float32")
        with run_directory.write_model_atomically(directory) as staging:
            model.save(staging / KERAS_FILE)
            model = load_model(staging)  # Replaces the strategy's distributed variables with plain ones.
            if fitted.partitions:
                scored = calibrate_members(model, fitted.partitions, plan.options.window)
                model.save(staging / KERAS_FILE)
            else:
                scored = score_clips(model, data.spec, plan.options.window, plan.records, data.validation)
            info = _create_model_info(plan, data, model, scored, fitted.progress)
            export_model(model, info.window, staging)
            if info.inputs.needs_depth_model:
                copy_depth_model(plan.records.folder / DEPTH_DIRECTORY, staging / DEPTH_DIRECTORY)
            write_model_info(staging, info)
            write_text(staging / run_directory.FLAGS_FILE, plan.format_flagfile(info, data.spec))
    cluster.wait_for_workers()
    return info


def _select_data(plan: Plan) -> TrainingData:
    architecture = get_architecture(name := plan.options.architecture)
    if plan.feature_cache and not architecture.caches_features:
        raise UsageError(f"--feature_cache does not support {name}, which needs more than pooled features")
    spec = plan.select_spec(architecture.streams + architecture.target_streams)
    if spec.needs_depth_model:
        read_depth_info(plan.records.folder / DEPTH_DIRECTORY)
    return TrainingData(plan.records, spec, plan.select_clips("train"), plan.select_clips("validation"))


def _create_initial_model(plan: Plan, data: TrainingData, cluster: Cluster) -> keras.Model:
    options = plan.options
    keras.utils.set_random_seed(options.seed)
    with cluster.strategy.scope():
        model = load_model(plan.init_from) if plan.init_from else build_model(data.spec, options)
    if not plan.init_from and (adapt := get_architecture(options.architecture).adapt):
        adapt(model, data.read_statistics_batches(options))
    if backbone := get_backbone(model):
        freeze_backbone(backbone, options.freeze)
        if options.mixed_precision:
            has_gpu = tf.config.list_logical_devices("GPU")
            set_precision(backbone, "mixed_float16" if has_gpu else "mixed_bfloat16")
    return model


def _select_thresholds(plan: Plan, scored: list[ScoredClip]) -> Thresholds:
    negative_seconds, crash_count = (
        sum(map(sum_negative_seconds, scored)),
        sum(len(c.crashes) for c in scored),
    )
    if plan.initial_info and (negative_seconds < MIN_NEGATIVE_SECONDS or crash_count < MIN_CRASH_COUNT):
        return Thresholds(plan.initial_info.thresholds, plan.initial_info.candidate_thresholds)
    return choose_thresholds(scored)


def _create_model_info(
    plan: Plan, data: TrainingData, model: keras.Model, scored: list[ScoredClip], progress: list[Progress]
) -> ModelInfo:
    unused_options = () if get_backbone(model) else ("backbone", "freeze")
    return ModelInfo(
        architecture=plan.options.architecture,
        inputs=replace(data.spec, streams=get_architecture(plan.options.architecture).streams),
        window=plan.options.window,
        **_select_thresholds(plan, scored)._asdict(),
        **plan.describe_training(
            (name for name in OPTION_NAMES if name not in unused_options),
            best_epoch=max(member.best_epoch for member in progress),
            validation_loss=fmean(member.best_loss for member in progress),
        ),
    )
