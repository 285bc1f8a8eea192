"""Calibrates a cascade on held-out outputs of its two stages, and chooses its gate and thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Crash
from crash_tf.evaluation.matching import ScoredClip, choose_thresholds
from crash_tf.models.cascade import MAX_AGE_SECONDS
from crash_tf.models.cascade_proposer import PROPOSER_WINDOW
from crash_tf.models.cascade_verifier import VERIFIER_STEP_INTERVAL, VERIFIER_WINDOW
from crash_tf.models.options import CASCADE
from crash_tf.scoring.model_directory import ModelInfo, VerifierInfo
from crash_tf.scoring.series import ScoreSeries
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.cascade_batches import STEP_RATE, compute_targets

GATE_FRACTION = 0.08
"""The fraction of negative steps that reach the gate."""
HARD_NEGATIVE_FRACTION = 0.15
"""The combiner is fitted on this fraction of negative steps. Easier ones would understate the verifier."""
UNVERIFIED_QUANTILE = 0.05
"""A step below the gate is scored as if the verifier gave this quantile of its logits on negative steps."""
MIN_PROPOSAL_WEIGHT = 0.01
"""The gate needs a first-stage score that increases with the logit."""


@dataclass(frozen=True)
class EmbeddedClip:
    """A clip with both stages' merged embeddings. Calibration needs only their first two columns."""

    name: str
    group: str
    source: str
    crashes: tuple[Crash, ...]
    duration: float
    times: np.ndarray
    proposal: np.ndarray
    """(steps, size)."""
    verification: np.ndarray
    """(steps, size). It may be zero on the steps below the gate, except for calibration."""
    frame_rate: float | None = None

    def compute_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The masks of the positive and of the negative steps. The others are ignored, as in training."""
        targets = compute_targets(self.times, self.crashes)
        return targets[:, 0] > 0, targets[:, 1] > 0


def compute_proposal_scores(model: keras.Model, proposal: np.ndarray) -> np.ndarray:
    kernel, bias = model.get_layer("proposal_calibration").get_weights()
    return expit(proposal[:, 0].astype(np.float32) * kernel.item() + bias.item())


def run_combiner(model: keras.Model, clips: Sequence[EmbeddedClip]) -> list[dict[str, np.ndarray]]:
    """Each clip's `logit`, `score` and `age` with the gate open. Missing columns are taken as zero."""
    combiner, inputs = model.get_layer("combiner"), {}
    for name, tensor in combiner.input.items():
        values = np.concatenate([getattr(clip, name) for clip in clips], dtype=np.float32)
        inputs[name] = np.pad(values, [(0, 0), (0, tensor.shape[1] - values.shape[1])])
    boundaries = np.cumsum([len(clip.times) for clip in clips])[:-1]
    outputs = {n: np.split(keras.ops.convert_to_numpy(x), boundaries) for n, x in combiner(inputs).items()}
    return [dict(zip(outputs, parts, strict=True)) for parts in zip(*outputs.values(), strict=True)]


def score_embedded_clips(
    model: keras.Model,
    gate: float,
    clips: Sequence[EmbeddedClip],
    threshold: float = 0.5,
    candidate_threshold: float | None = None,
) -> list[ScoredClip]:
    """Gives the scores of detection: the combiner's from `gate` up, and the first stage's below it."""
    scored = []
    for clip, outputs in zip(clips, run_combiner(model, clips), strict=True):
        proposal_scores = compute_proposal_scores(model, clip.proposal)
        is_verified = proposal_scores >= gate
        scores = np.where(is_verified, outputs["score"], proposal_scores)
        ages = np.where(is_verified, outputs["age"], clip.proposal[:, 1].clip(0, MAX_AGE_SECONDS))
        metadata = clip.name, clip.group, clip.source, clip.crashes, clip.duration
        series = ScoreSeries(clip.times, scores, ages)
        scored.append(ScoredClip(*metadata, series, threshold, clip.frame_rate, candidate_threshold))
    return scored


def calibrate_cascade(
    model: keras.Model, clips: Sequence[EmbeddedClip], gate_fraction: float = GATE_FRACTION, **fields: Any
) -> ModelInfo:
    """Sets the calibration layers from held-out `clips`. `fields` are the other fields of the ModelInfo."""
    logits = np.concatenate(
        [np.column_stack([c.proposal[:, 0], c.verification[:, 0]]) for c in clips], dtype=float
    )
    is_positive, is_negative = np.concatenate([clip.compute_labels() for clip in clips], axis=1)
    if not np.isfinite(logits).all():
        raise CrashTfError("training diverged: try a lower --learning_rate")
    if not (is_positive.any() and is_negative.any()):
        raise CrashTfError("the validation clips need an impact, and footage more than 1 s before one")
    is_hard = logits[:, 0] >= np.quantile(logits[is_negative, 0], 1 - HARD_NEGATIVE_FRACTION)
    is_fitted = is_positive | is_negative & is_hard
    regression = LogisticRegression().fit(logits[is_fitted], is_positive[is_fitted])
    weights, bias = np.maximum(regression.coef_[0], (MIN_PROPOSAL_WEIGHT, 0)), regression.intercept_
    model.get_layer("combiner").get_layer("calibration").set_weights([weights[:, None], bias])
    proposal_bias = bias + weights[1] * np.quantile(logits[is_negative, 1], UNVERIFIED_QUANTILE)
    model.get_layer("proposal_calibration").set_weights([weights[:1, None], proposal_bias])
    gate = float(np.quantile(compute_proposal_scores(model, logits[is_negative]), 1 - gate_fraction))

    # An event must come from verified steps.
    thresholds, candidate_thresholds = choose_thresholds(score_embedded_clips(model, gate, clips), gate)
    image_size = model.input["rgb"].shape[2:4]
    return ModelInfo(
        CASCADE,
        StreamSpec(("motion",), STEP_RATE, image_size),
        PROPOSER_WINDOW,
        thresholds,
        candidate_thresholds=candidate_thresholds,
        verifier=VerifierInfo(image_size, VERIFIER_STEP_INTERVAL, VERIFIER_WINDOW, gate),
        **fields,
    )
