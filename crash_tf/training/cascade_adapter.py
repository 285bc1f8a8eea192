"""Fits the adapter, which corrects a cascade's logit for a user's cameras and for the moments they judged."""

import keras
import numpy as np
from keras import layers, ops
from scipy.optimize import minimize
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from crash_tf.models.cascade_verifier import SCENE_SIZE
from crash_tf.models.windowed import Tensor
from crash_tf.training.cascade_replay import ExampleKind, Examples

CAMERA_MARGIN, KERNEL_MARGIN = 1.2, 2.0
"""In log-odds: added to the DISMISSAL_QUANTILE logit, and to each error that the kernel term corrects."""
DISMISSAL_QUANTILE = 0.7
"""The camera term applies in full up to this quantile of the dismissed steps' logits, plus its margin."""
MAX_CAMERA_SHIFT = 1.2
"""In log-odds. It about halves false alarms, and a larger one would hide more weak crashes."""
CAMERA_L2_WEIGHT, CAMERA_PRIOR_LOGIT = 200.0, 3.0
"""A few clips show few of a camera's scenes, so the classifier is smooth and favours the user's camera."""
KERNEL_SHARPNESS = 2.0
"""The kernel is exp(KERNEL_SHARPNESS * (cosine similarity - 1)) of embeddings without their scene."""
REPLAY_WEIGHT, KERNEL_L2_WEIGHT = 0.1, 0.01
"""A verdict has a weight of 1, so it prevails over a replayed example that resembles it."""
NEIGHBOR_COUNT, MAX_CENTER_COUNT = 100, 2000
MAX_ITERATIONS = 150


def _apply_dense(inputs: Tensor, kernel: np.ndarray, bias: float, activation: str | None = None) -> Tensor:
    dense = layers.Dense(kernel.shape[1], activation)
    outputs = dense(inputs)
    dense.set_weights([kernel, np.full(kernel.shape[1], bias)])
    return outputs


def _fit_camera_term(
    scenes: np.ndarray, is_user: np.ndarray, shift: float, spared_logit: float
) -> keras.Model:
    """Lowers a logit by up to `shift` in scenes like the user's. The effect ends at `spared_logit`."""
    classifier = LogisticRegression(alpha=CAMERA_L2_WEIGHT, class_weight="balanced").fit(scenes, is_user)
    scene, logits = keras.Input((SCENE_SIZE,)), keras.Input((1,))
    bias = classifier.intercept_[0] + CAMERA_PRIOR_LOGIT
    resemblance = _apply_dense(scene, classifier.coef_.T, bias, "sigmoid")
    return keras.Model([scene, logits], -resemblance * ops.clip(spared_logit - logits, 0, shift))


def _fit_kernel_term(
    standardized: np.ndarray, required: np.ndarray, signs: np.ndarray, weights: np.ndarray
) -> keras.Model:
    """Radial basis functions that move each example by `required` in the direction of its sign."""
    directions = standardized / (np.linalg.norm(standardized, axis=1, keepdims=True) + 1e-9)
    # The nearest other examples are centres too, so that the correction can be cancelled around them.
    center_count = min((required > 0).sum() + NEIGHBOR_COUNT, MAX_CENTER_COUNT)
    centers = np.argsort(-(directions @ directions[required > 0].T).max(axis=1))[:center_count]
    kernel = np.exp(KERNEL_SHARPNESS * (directions @ directions[centers].T - 1))

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        corrections = kernel @ coefficients
        violations = np.maximum(required - signs * corrections, 0)
        loss = weights @ violations**2 + KERNEL_L2_WEIGHT * coefficients @ corrections[centers]
        return loss, 2 * (KERNEL_L2_WEIGHT * corrections[centers] - (weights * signs * violations) @ kernel)

    coefficients = minimize(
        compute_loss, np.zeros(len(centers)), jac=True, method="L-BFGS-B", options={"maxiter": MAX_ITERATIONS}
    ).x
    inputs = keras.Input(standardized.shape[1:])
    similarities = _apply_dense(
        layers.UnitNormalization()(inputs),
        KERNEL_SHARPNESS * directions[centers].T,
        -KERNEL_SHARPNESS,
        "exponential",
    )
    return keras.Model(inputs, _apply_dense(similarities, coefficients[:, None], 0))


def fit_adapter(
    examples: Examples, logits: np.ndarray, threshold: float, candidate_threshold: float
) -> keras.Model | None:
    """`logits` are those of `examples` without an adapter. Returns None if none needs a correction.

    The camera term is bounded by the distance between the thresholds, so it leaves every crash a candidate.
    The kernel term moves the user's other errors past the thresholds. It is penalised for lowering a replayed
    crash and for raising a replayed negative, whatever their logits, which training made too confident.
    """
    kinds = examples.kinds
    crash_logit, candidate_logit = logit(np.clip([threshold, candidate_threshold], 1e-6, 1 - 1e-6)).tolist()
    is_dismissed = (kinds == ExampleKind.USER_NEGATIVE) & (logits >= candidate_logit)
    if not (is_dismissed | (kinds == ExampleKind.USER_CRASH) & (logits < crash_logit)).any():
        return None
    is_replayed = np.isin(kinds, (ExampleKind.CRASH, ExampleKind.NEGATIVE))
    embeddings = examples.embeddings.astype(float)
    mean, variance = embeddings[is_replayed].mean(axis=0), embeddings[is_replayed].var(axis=0)
    variance += 0.1 * np.median(variance) + 1e-6
    standardized = (embeddings - mean) / np.sqrt(variance)
    inputs = [keras.Input(mean.shape), keras.Input((1,))]
    normalized = layers.Normalization(mean=mean.tolist(), variance=variance.tolist())(inputs[0])
    terms = []

    if is_dismissed.any():
        dismissed_logit = float(np.quantile(logits[is_dismissed], DISMISSAL_QUANTILE)) + CAMERA_MARGIN
        scenes, shift = standardized[:, -SCENE_SIZE:], min(MAX_CAMERA_SHIFT, crash_logit - candidate_logit)
        camera_term = _fit_camera_term(scenes, ~is_replayed, shift, dismissed_logit + shift)
        terms.append(camera_term([normalized[:, -SCENE_SIZE:], inputs[1]]))
        logits = logits + ops.convert_to_numpy(camera_term([scenes, logits[:, None]]))[:, 0]

    is_crash = np.isin(kinds, (ExampleKind.USER_CRASH, ExampleKind.CRASH))
    is_judged = np.isin(kinds, (ExampleKind.USER_CRASH, ExampleKind.USER_NEGATIVE))
    errors = is_judged * np.where(is_crash, crash_logit - logits, logits - candidate_logit)
    required = errors + KERNEL_MARGIN * (errors > 0)
    if (required > 0).any():
        signs, weights = np.where(is_crash, 1, -1), is_judged + REPLAY_WEIGHT * is_replayed
        terms.append(
            _fit_kernel_term(standardized[:, :-SCENE_SIZE], required, signs, weights)(
                normalized[:, :-SCENE_SIZE]
            )
        )
    return keras.Model(inputs, sum(terms[1:], terms[0]), name="adapter")
