"""An epoch's metrics, and the summaries that TensorBoard shows."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from sklearn.metrics import roc_auc_score
from tensorboard.plugins.pr_curve import summary as pr_curve

from crash_tf.models.windowed import Tensors
from crash_tf.training.trainer import Results


def compute_epoch_metrics(results: Results, balanced: bool) -> dict[str, float]:
    """At threshold 0.5. With `balanced` both classes have equal weight, as in balanced batches."""
    labels, predicted = results["label"] > 0, results["score"] >= 0.5
    weights = 1 / np.bincount(labels)[labels.astype(int)] if balanced else np.ones(len(labels))

    def compute_mean(values: np.ndarray, mask: np.ndarray | slice = np.s_[:]) -> float:
        return float(np.average(values[mask], weights=weights[mask])) if weights[mask].size else 0.0

    has_auc = 0 < labels.sum() < len(labels) and np.isfinite(results["score"]).all()
    return {name: compute_mean(values) for name, values in results.items() if name.startswith("loss")} | {
        "accuracy": compute_mean(predicted == labels),
        "precision": compute_mean(labels, predicted),
        "recall": compute_mean(predicted, labels),
        "auc": float(roc_auc_score(labels, results["score"])) if has_auc else np.nan,
    }


class TensorBoardLogger:
    def __init__(self, directory: Path) -> None:
        splits = "train", "validation"
        self._writers = {split: tf.summary.create_file_writer(str(directory / split)) for split in splits}

    def write_epoch(self, split: str, epoch: int, scalars: dict[str, float], results: Results) -> None:
        curve = pr_curve.pb("pr_curve", results["label"] > 0, results["score"], num_thresholds=101)
        with self._writers[split].as_default(epoch):
            for name, value in scalars.items():
                tf.summary.scalar(name, value)
            tf.summary.experimental.write_raw_pb(curve.SerializeToString())

    def write_samples(self, inputs: Tensors, targets: Tensors) -> None:
        """One image for each window, with time on the horizontal axis."""
        labels = targets["label"].numpy() > 0
        with self._writers["train"].as_default(0):
            for stream, batch in inputs.items():
                images = _render_windows(batch.numpy())
                tf.summary.image(f"{stream}/crash", images[labels], max_outputs=len(labels))
                tf.summary.image(f"{stream}/normal", images[~labels], max_outputs=len(labels))

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


def _render_windows(batch: np.ndarray) -> np.ndarray:
    """Concatenates frames horizontally; draws vectors as a heat map with one row for each feature."""
    if batch.ndim == 5 and batch.shape[-1] in (1, 3):
        return np.concatenate(list(batch.swapaxes(0, 1)), axis=2)
    rows = batch.reshape(*batch.shape[:2], -1).swapaxes(1, 2)[..., None]
    rows = rows - rows.min(axis=(0, 2), keepdims=True)
    return rows / (rows.max(axis=(0, 2), keepdims=True) + 1e-9)
