"""Fits an ensemble's members, each with one partition of the groups held out.

Every group is then scored by the member that was not trained on it. These out-of-fold scores calibrate the
model and set its thresholds on all the footage; the validation split alone would have only a few minutes.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from crash_tf.datasets.clip import is_in_crash
from crash_tf.datasets.splits import assign_folds
from crash_tf.evaluation.matching import ScoredClip
from crash_tf.models.motion import get_ensemble_members, set_calibration
from crash_tf.training.checkpoint import Progress
from crash_tf.training.data import TrainingData
from crash_tf.training.distribution import Cluster
from crash_tf.training.fit import fit_model
from crash_tf.training.inference import score_clips
from crash_tf.training.plan import TrainingOptions
from crash_tf.training.run_directory import LOGS_DIRECTORY


def split_ensemble_data(data: TrainingData, options: TrainingOptions) -> list[TrainingData]:
    """Partitions the union of the train and validation splits differently for each member."""
    names = {clip.name for clip in (*data.train, *data.validation)}
    clips = [clip for clip in data.records.clips if clip.name in names]
    originals = [clip for clip in clips if not clip.copy]
    folds = assign_folds(originals, options.seed, options.members)
    partitions = []
    for index in range(options.members):
        validation = [clip for clip in originals if folds[clip.name] == index]
        data.records.require_both_classes(validation, f"member {index} validation")
        train = [clip for clip in clips if folds[clip.name] != index]
        partitions.append(replace(data, train=train, validation=validation))
    return partitions


def fit_members(
    model: keras.Model,
    partitions: list[TrainingData],
    options: TrainingOptions,
    cluster: Cluster,
    directory: Path,
) -> list[Progress]:
    progress = []
    for index, (member, data) in enumerate(zip(get_ensemble_members(model), partitions, strict=True)):
        name, member_options = f"member{index}", replace(options, seed=options.seed + index)
        progress.append(fit_model(member, data, member_options, cluster, directory / name))
        if cluster.is_chief:
            shutil.copytree(
                directory / name / LOGS_DIRECTORY, directory / LOGS_DIRECTORY / name, dirs_exist_ok=True
            )
    return progress


def calibrate_members(model: keras.Model, partitions: list[TrainingData], window: int) -> list[ScoredClip]:
    """Fits Platt scaling to the out-of-fold scores, and returns them calibrated."""
    clips = [
        clip
        for member, data in zip(get_ensemble_members(model), partitions, strict=True)
        for clip in score_clips(member, data.spec, window, data.records, data.validation)
    ]
    logits = [logit(clip.series.scores.astype(float).clip(1e-7, 1 - 1e-7)) for clip in clips]
    labels = np.concatenate([is_in_crash(clip.crashes, clip.series.times, clip.duration) for clip in clips])
    regression = LogisticRegression().fit(np.concatenate(logits)[:, None], labels)
    slope, intercept = regression.coef_.item(), regression.intercept_.item()
    set_calibration(model, slope, intercept)
    return [
        replace(clip, series=replace(clip.series, scores=expit(slope * x + intercept)))
        for clip, x in zip(clips, logits, strict=True)
    ]
