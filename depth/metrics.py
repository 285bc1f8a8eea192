"""The standard error metrics of a depth map against LiDAR."""

import numpy as np

MIN_DEPTH = 1e-3
"""Metres. Predictions are clamped to it, so that their logarithm is finite."""
METRIC_TITLES = {
    "abs_rel": "Abs Rel",
    "sq_rel": "Sq Rel",
    "rmse": "RMSE",
    "rmse_log": "RMSE log",
    "delta_1": "d < 1.25",
    "delta_2": "d < 1.25^2",
    "delta_3": "d < 1.25^3",
}


def apply_median_scaling(prediction: np.ndarray, truth: np.ndarray, max_depth: float) -> np.ndarray:
    """Monocular depth has no scale, so `prediction` is scaled to the median of `truth`."""
    return np.clip(prediction * (np.median(truth) / np.median(prediction)), MIN_DEPTH, max_depth)


def compute_errors(prediction: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """One image's errors, under the keys of METRIC_TITLES."""
    difference = prediction - truth
    ratio = np.maximum(prediction / truth, truth / prediction)
    return {
        "abs_rel": float(np.mean(np.abs(difference) / truth)),
        "sq_rel": float(np.mean(difference**2 / truth)),
        "rmse": float(np.sqrt(np.mean(difference**2))),
        "rmse_log": float(np.sqrt(np.mean(np.log(ratio) ** 2))),
        **{f"delta_{power}": float(np.mean(ratio < 1.25**power)) for power in (1, 2, 3)},
    }
