"""Evaluates depth models, and a row-median baseline, on the same LiDAR samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from crash_tf.core.errors import CrashTfError
from crash_tf.media.image_reader import read_image
from crash_tf.streams.depth import MIN_INVERSE_DEPTH, DepthModel
from depth.lidar import Sample, SampleReaders
from depth.metrics import METRIC_TITLES, apply_median_scaling, compute_errors

BASELINE_FOLD_COUNT = 10
BASELINE_ROW_COUNT = 192
"""The baseline's rows are those of an image resized to this height, because image sizes vary."""


@dataclass(frozen=True)
class ModelResult:
    model: str
    checkpoint: str
    errors: dict[str, float]
    """Means over the images."""


@dataclass(frozen=True)
class Study:
    samples: int
    unread: dict[str, str]
    """The cause for each excluded sample."""
    max_depth: float
    models: list[ModelResult]
    baseline: dict[str, float]
    """The errors of `evaluate_baseline`."""
    has_garg_crop: bool


def read_ground_truth(readers: SampleReaders, max_depth: float) -> tuple[list[Sample], dict[str, str]]:
    """The samples with the points that are evaluated, and the cause for each sample that has none."""
    samples, unread = [], {}
    for name, read_sample in tqdm(readers.items(), "reading", unit="sample", disable=None, leave=False):
        try:
            sample = read_sample()
        except CrashTfError as error:
            unread[name] = str(error)
            continue
        points = sample.points[sample.points.depths < max_depth].round_to_pixels()
        if len(points.depths):
            samples.append(replace(sample, points=points))
        else:
            unread[name] = f"no LiDAR point nearer than {max_depth:g} m falls in {sample.image}"
    return samples, unread


def _average_errors(predictions: Iterable[tuple[np.ndarray, Sample]], max_depth: float) -> dict[str, float]:
    errors = [
        compute_errors(apply_median_scaling(depths, sample.points.depths, max_depth), sample.points.depths)
        for depths, sample in predictions
    ]
    return {key: float(np.mean([image_errors[key] for image_errors in errors])) for key in METRIC_TITLES}


def evaluate_model(model: DepthModel, samples: Sequence[Sample], max_depth: float) -> dict[str, float]:
    def predict_depths(sample: Sample) -> tuple[np.ndarray, Sample]:
        rgb, points = read_image(sample.image), sample.points
        inverse_depth = model.estimate_inverse_depth(rgb, (rgb.shape[0], rgb.shape[1]))
        return 1 / np.maximum(
            inverse_depth[points.rows, points.columns], MIN_INVERSE_DEPTH, dtype=float
        ), sample

    progress = tqdm(samples, model.info.checkpoint, unit="sample", disable=None, leave=False)
    return _average_errors(map(predict_depths, progress), max_depth)


def evaluate_baseline(samples: Sequence[Sample], max_depth: float) -> dict[str, float]:
    """Predicts each row's median LiDAR depth in the other folds, or in the sample if it is the only one."""

    def get_rows(sample: Sample) -> np.ndarray:
        return (sample.points.rows / sample.height * BASELINE_ROW_COUNT).astype(np.int16)

    predictions = []
    for fold in range(min(len(samples), BASELINE_FOLD_COUNT)):
        others = [sample for index, sample in enumerate(samples) if index % BASELINE_FOLD_COUNT != fold]
        rows = np.concatenate([get_rows(sample) for sample in others or samples])
        depths = np.concatenate([sample.points.depths for sample in others or samples])
        unique_rows = np.unique(rows)
        medians = ndimage.median(depths, rows, unique_rows)
        predictions += [
            (np.interp(get_rows(sample), unique_rows, medians), sample)
            for sample in samples[fold::BASELINE_FOLD_COUNT]
        ]
    return _average_errors(predictions, max_depth)
