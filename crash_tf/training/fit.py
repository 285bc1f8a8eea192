"""Epochs of training and validation, with a checkpoint after each."""

import math
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path

import keras
import numpy as np
from tqdm import tqdm

from crash_tf.core.errors import CrashTfError
from crash_tf.models.architectures import get_architecture
from crash_tf.training.checkpoint import Progress, restore_checkpoint, save_checkpoint
from crash_tf.training.data import TrainingData
from crash_tf.training.distribution import Cluster
from crash_tf.training.plan import TrainingOptions
from crash_tf.training.progress import create_progress_bar
from crash_tf.training.run_directory import CHECKPOINT_FILE, LOGS_DIRECTORY
from crash_tf.training.summaries import TensorBoardLogger, compute_epoch_metrics
from crash_tf.training.trainer import Results, Trainer

VECTOR_STEPS_PER_CALL = 100
"""Without images, a training step takes less time than a call from Python."""


def fit_model(
    model: keras.Model, data: TrainingData, options: TrainingOptions, cluster: Cluster, directory: Path
) -> Progress:
    """Leaves `model`, built in the strategy's scope, with its best weights. `directory` stores the state."""
    architecture, strategy = get_architecture(options.architecture), cluster.strategy
    with strategy.scope():
        optimizer = keras.optimizers.Adam(options.learning_rate)
        if any(layer.compute_dtype == "float16" for layer in model._flatten_layers()):
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        loss_weights = {"depth": options.depth_loss_weight}
        trainer = Trainer(model, optimizer, architecture.losses, loss_weights, options.l2)
    checkpoint, variables = directory / CHECKPOINT_FILE, [*model.variables, *optimizer.variables]
    progress, best_weights = Progress(options.learning_rate), model.get_weights()
    if checkpoint.exists():
        progress, best_weights = restore_checkpoint(checkpoint, variables)
        cluster.log_message(f"Resuming after epoch {progress.epochs}")
    if len(set(cluster.gather_rows(np.array([progress.epochs], float)))) > 1:
        raise CrashTfError(f"not all workers can read {checkpoint}: --model must be on shared storage")

    window = 1 if architecture.averages_frames else options.window
    shard = cluster.worker_index, cluster.worker_count
    replica_batch_size = math.ceil(options.batch_size / strategy.num_replicas_in_sync)
    step_count = options.steps_per_epoch or math.ceil(sum(c.steps for c in data.train) / options.batch_size)
    steps_per_call = 1 if data.spec.has_images else VECTOR_STEPS_PER_CALL
    first_batch = progress.epochs * step_count * len(strategy.extended.worker_devices)
    training = data.read_training_windows(window, replica_batch_size, options, shard, first_batch)
    validation = data.read_validation_windows(window, replica_batch_size, shard)
    batches = iter(strategy.distribute_datasets_from_function(lambda _: training))

    with (
        closing(TensorBoardLogger(directory / LOGS_DIRECTORY))
        if cluster.is_chief
        else nullcontext() as logger
    ):
        if logger and not progress.epochs:
            logger.write_samples(*data.read_sample_batch(window, options))
        for epoch in range(progress.epochs + 1, options.epochs + 1):
            title = f"Epoch {epoch}/{options.epochs}"
            optimizer.learning_rate = progress.learning_rate
            with create_progress_bar(step_count, title, "batch", cluster.is_chief) as progress_bar:
                train_results = _train_epoch(trainer, batches, step_count, steps_per_call, progress_bar)
            # Every worker receives all validation results, so all make the same decisions.
            validation_results = trainer.label_columns(cluster.gather_rows(trainer.test_batches(validation)))
            train_metrics = compute_epoch_metrics(train_results, options.balance)
            validation_metrics = compute_epoch_metrics(validation_results, options.balance)
            if not math.isfinite(validation_metrics["loss"]):
                raise CrashTfError(f"training diverged in epoch {epoch}: try a lower --learning_rate")

            learning_rate = train_metrics["learning_rate"] = progress.learning_rate
            progress.end_epoch(validation_metrics["loss"], options.patience)
            if progress.best_epoch == epoch:
                best_weights = model.get_weights()
            if logger:
                logger.write_epoch("train", epoch, train_metrics, train_results)
                logger.write_epoch("validation", epoch, validation_metrics, validation_results)
                save_checkpoint(checkpoint, progress, variables, best_weights)
            cluster.log_message(
                f"{title}: loss {train_metrics['loss']:.4f}, learning rate {learning_rate:.2g}; "
                f"validation loss {validation_metrics['loss']:.4f}, AUC {validation_metrics['auc']:.3f}"
            )
    model.set_weights(best_weights)
    return progress


def _train_epoch(
    trainer: Trainer, batches: Iterator, step_count: int, steps_per_call: int, progress_bar: tqdm
) -> Results:
    rows = []
    for first_step in range(0, step_count, steps_per_call):
        call_steps = min(steps_per_call, step_count - first_step)
        rows.append(trainer.train_batches(batches, call_steps))
        progress_bar.update(call_steps)
    trainer.average_statistics()
    return trainer.label_columns(np.concatenate(rows))
