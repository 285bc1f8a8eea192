"""Classification metrics of weighted steps, and 95 % confidence intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crash_tf.datasets.clip import TIME_EPSILON, is_in_crash
from crash_tf.evaluation.matching import ScoredClip, get_scored_intervals

GRID_RATE = 10
TAIL_PROBABILITY = 0.025
RESAMPLE_COUNT = 500


def divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


@dataclass(frozen=True)
class LabelledScores:
    """The pooled samples of many clips. Methods take a weight a sample, and return NaN where undefined."""

    labels: np.ndarray
    scores: np.ndarray
    clip_indices: np.ndarray

    @cached_property
    def _ranks(self) -> np.ndarray:
        # Ranked once, because a bootstrap computes the curves under hundreds of weightings.
        return np.unique(-self.scores, return_inverse=True)[1]

    def count_positives(self, weights: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """True and false positives at every threshold, descending from above the highest score."""
        true, false = (np.bincount(self._ranks, weights * mask) for mask in (self.labels, ~self.labels))
        return np.append(0, true.cumsum()), np.append(0, false.cumsum())

    def compute_areas(self, weights: np.ndarray) -> tuple[float, float]:
        """ROC AUC and average precision."""
        true, false = self.count_positives(weights)
        precision = true[1:] / np.maximum(true[1:] + false[1:], 1e-12)
        return (
            divide_or_nan((np.diff(false) * (true[1:] + true[:-1])).sum() / 2, true[-1] * false[-1]),
            divide_or_nan((np.diff(true) * precision).sum(), true[-1]),
        )

    def score_predictions(self, predicted: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
        """Accuracy, precision, recall and F1 of the boolean array `predicted`."""
        tn, fp, fn, tp = np.bincount(2 * self.labels + predicted, weights, minlength=4)
        return (
            divide_or_nan(tp + tn, weights.sum()),
            divide_or_nan(tp, tp + fp),
            divide_or_nan(tp, tp + fn),
            divide_or_nan(2 * tp, 2 * tp + fp + fn),
        )


def collect_step_scores(clips: Sequence[ScoredClip]) -> LabelledScores:
    return _pool_samples(clips, [(clip.series.times, clip.series.scores) for clip in clips])


def collect_grid_scores(clips: Sequence[ScoredClip]) -> LabelledScores:
    """Samples the latest score at GRID_RATE, within the scored intervals."""
    samples = []
    for clip in clips:
        grid = np.arange(math.ceil((clip.duration - TIME_EPSILON) * GRID_RATE)) / GRID_RATE
        is_scored = np.zeros(len(grid), bool)
        for start, end in get_scored_intervals(clip):
            is_scored |= (start - TIME_EPSILON <= grid) & (grid <= end + TIME_EPSILON)
        latest = np.searchsorted(clip.series.times, grid[is_scored] + TIME_EPSILON) - 1
        samples.append((grid[is_scored], clip.series.scores[latest]))
    return _pool_samples(clips, samples)


def _pool_samples(
    clips: Sequence[ScoredClip], samples: list[tuple[np.ndarray, np.ndarray]]
) -> LabelledScores:
    times, scores = zip(*samples, strict=True)
    labels = [is_in_crash(clip.crashes, t, clip.duration) for clip, t in zip(clips, times, strict=True)]
    clip_indices = np.repeat(np.arange(len(clips)), list(map(len, times)))
    return LabelledScores(np.concatenate(labels), np.concatenate(scores).astype(np.float64), clip_indices)


@dataclass(frozen=True)
class Estimate:
    """A value and its interval. None means undefined, such as an AUC without a crash."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def compute_wilson_interval(successes: int, trials: int) -> Estimate:
    from scipy.special import ndtri

    if not trials:
        return Estimate()
    z = float(ndtri(1 - TAIL_PROBABILITY))
    center, margin = successes + z**2 / 2, z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4)
    low, high = ((center + sign * margin) / (trials + z**2) for sign in (-1, 1))
    return Estimate(successes / trials, max(low, 0.0), min(high, 1.0))


def compute_poisson_interval(count: int, exposure: float) -> Estimate:
    """The exact interval of the rate `count / exposure`."""
    from scipy.special import gammaincinv

    if exposure <= 0:
        return Estimate()
    low = float(gammaincinv(count, TAIL_PROBABILITY)) if count else 0.0
    high = float(gammaincinv(count + 1, 1 - TAIL_PROBABILITY))
    return Estimate(count / exposure, low / exposure, high / exposure)


def compute_bootstrap_intervals(
    compute_statistics: Callable[[np.ndarray], Sequence[float]], groups: np.ndarray
) -> list[Estimate]:
    """Resamples whole groups. `compute_statistics` takes each item's draw count; NaN means undefined."""
    names, group_indices = np.unique(groups, return_inverse=True)
    values, count = compute_statistics(np.ones(len(groups), int)), len(names)
    draws = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLE_COUNT * (count > 1))
    resampled = np.reshape([compute_statistics(draw[group_indices]) for draw in draws], (-1, len(values)))
    estimates = []
    for value, column in zip(values, resampled.T, strict=True):
        defined = column[~np.isnan(column)]
        bounds = (
            np.quantile(defined, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist() if len(defined) else []
        )
        estimates.append(Estimate() if math.isnan(value) else Estimate(float(value), *bounds))
    return estimates
