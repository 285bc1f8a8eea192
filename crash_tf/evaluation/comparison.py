"""Compares models on the same clips, with paired bootstrap intervals for their differences."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import ExcludedClip
from crash_tf.evaluation.matching import ScoredClip, match_events, sum_negative_seconds
from crash_tf.evaluation.metrics import Evaluation, compute_balanced_metrics, compute_metrics
from crash_tf.evaluation.runner import EvaluationRun
from crash_tf.evaluation.statistics import (
    Estimate,
    collect_grid_scores,
    collect_step_scores,
    compute_bootstrap_intervals,
    divide_or_nan,
)

type MetricsFunction = Callable[[np.ndarray], dict[str, float]]
"""Computes each metric from the number of times that each clip was drawn."""


@dataclass(frozen=True)
class Difference:
    baseline: float | None
    model: float | None
    difference: Estimate
    """`model` minus `baseline`. Both are evaluated on the same resampled groups."""


@dataclass(frozen=True)
class Comparison:
    run: EvaluationRun
    metrics: Evaluation
    differences: dict[str, Difference]


def select_common_clips(runs: Sequence[EvaluationRun]) -> list[EvaluationRun]:
    """Restricts every run to the clips that all of them scored. Each then lists the exclusions of all."""
    scored_names = [{clip.name for clip in run.scored} for run in runs]
    if not (common := set.intersection(*scored_names)):
        raise CrashTfError(
            "the models have no test clip in common: compare them on other footage, or --split all"
        )
    seen = {clip.name: clip for run in runs for clip in run.assignment.seen}
    unread = {clip.name: clip for run in runs for clip in run.unread}
    left_out = {clip.name: clip for run in runs for clip in run.left_out}
    for name in sorted(set.union(*scored_names) - common - seen.keys() - unread.keys()):
        left_out[name] = ExcludedClip(name, "it is not in this split for every model")
    return [
        replace(
            run,
            scored=[clip for clip in run.scored if clip.name in common],
            assignment=replace(run.assignment, seen=list(seen.values())),
            left_out=list(left_out.values()),
            unread=list(unread.values()),
        )
        for run in runs
    ]


def compare_runs(baseline: EvaluationRun, run: EvaluationRun) -> Comparison:
    """Both runs must have the same clips."""
    return Comparison(run, compute_metrics(run.scored), compare_clips(baseline.scored, run.scored))


def compare_clips(baseline: Sequence[ScoredClip], scored: Sequence[ScoredClip]) -> dict[str, Difference]:
    """The difference in each metric between two models' scores for the same clips."""
    baseline_clips, clips = (sorted(items, key=lambda clip: clip.name) for items in (baseline, scored))
    compute_baseline, compute_model = (
        _create_metrics_function(baseline_clips),
        _create_metrics_function(clips),
    )

    def compute_differences(draw_counts: np.ndarray) -> list[float]:
        baseline_values = compute_baseline(draw_counts)
        return [value - baseline_values[name] for name, value in compute_model(draw_counts).items()]

    estimates = compute_bootstrap_intervals(compute_differences, np.array([clip.group for clip in clips]))
    before, after = (
        {name: None if math.isnan(value) else value for name, value in compute(np.ones(len(clips))).items()}
        for compute in (compute_baseline, compute_model)
    )
    return {n: Difference(before[n], after[n], e) for n, e in zip(after, estimates, strict=True)}


def _create_metrics_function(clips: Sequence[ScoredClip]) -> MetricsFunction:
    ratios: dict[str, np.ndarray] = {}  # For each clip, a numerator and a denominator.
    for suffix in ("", "_with_candidates"):
        results = [match_events(c, c.threshold, c.candidate_threshold if suffix else None) for c in clips]
        for kind in ("all", "ego", "other"):
            found = [[bool(e) for crash, e in r.matches if kind in ("all", crash.involves)] for r in results]
            ratios[f"recall_{kind}{suffix}"] = np.array([(sum(flags), len(flags)) for flags in found])
        rates = [(len(result.false_alarms), sum_negative_seconds(result.clip) / 3600) for result in results]
        ratios[f"false_alarms_per_hour{suffix}"] = np.array(rates)
    steps, grid = collect_step_scores(clips), collect_grid_scores(clips)

    def compute_values(draw_counts: np.ndarray) -> dict[str, float]:
        frame_auc, average_precision = grid.compute_areas(draw_counts[grid.clip_indices])
        accuracy = compute_balanced_metrics(steps, draw_counts[steps.clip_indices]).accuracy
        return {name: divide_or_nan(*draw_counts @ pairs) for name, pairs in ratios.items()} | {
            "frame_auc": frame_auc,
            "frame_average_precision": average_precision,
            "balanced_accuracy": math.nan if accuracy is None else accuracy,
        }

    return compute_values
