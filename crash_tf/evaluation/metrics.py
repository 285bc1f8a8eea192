"""The metrics of a set of scored clips. The field names are the keys of the JSON report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Crash, is_in_crash
from crash_tf.evaluation.matching import MatchResult, ScoredClip, match_events, sum_negative_seconds
from crash_tf.evaluation.statistics import (
    Estimate,
    LabelledScores,
    collect_grid_scores,
    collect_step_scores,
    compute_bootstrap_intervals,
    compute_poisson_interval,
    compute_wilson_interval,
)

PAPER_THRESHOLD = 0.5
LOW_FRAME_RATE = 9.0
"""Footage below this has fewer frames than a model has steps."""


@dataclass(frozen=True)
class StepMetrics:
    """Of the model's own steps, at its threshold."""

    count: int
    positives: int
    always_no_crash_accuracy: float
    accuracy: Estimate
    precision: Estimate
    recall: Estimate
    f1: Estimate
    roc_auc: Estimate
    average_precision: Estimate


@dataclass(frozen=True)
class BalancedMetrics:
    """As in the paper's tables: at 0.5, with the two classes weighted equally."""

    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


@dataclass(frozen=True)
class Recall:
    found: int
    crashes: int
    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class FalseAlarms:
    count: int
    quiet_minutes: float
    per_hour: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Miss:
    clip: str
    start: float
    involves: str
    highest_score: float
    """From the crash's start to its end."""


@dataclass(frozen=True)
class FalseAlarm:
    clip: str
    start: float
    score: float


@dataclass(frozen=True)
class EventMetrics:
    thresholds: list[float]
    recall: dict[str, Recall]
    """For all, ego and other, and for unknown where there are such crashes."""
    recall_by_source: dict[str, dict[str, Recall]]
    false_alarms: FalseAlarms
    false_alarms_without_low_frame_rate: FalseAlarms
    false_alarms_by_source: dict[str, FalseAlarms]
    aftermath_events: int
    onset_error: Estimate
    onset_count: int
    misses: list[Miss]
    false_alarm_events: list[FalseAlarm]


@dataclass(frozen=True)
class Evaluation(EventMetrics):
    """The inherited metrics are of the crash tier alone."""

    clips: int
    groups: int
    steps: StepMetrics
    balanced: BalancedMetrics
    frame_auc: Estimate
    with_candidates: EventMetrics | None
    """Of crashes and candidates together. None if no model has a candidate threshold."""


def compute_metrics(scored: Sequence[ScoredClip]) -> Evaluation:
    if not any(len(clip.series.times) for clip in scored):
        raise CrashTfError("there is no scored clip to evaluate")
    if invalid := [clip.name for clip in scored if not np.isfinite(clip.series.scores).all()]:
        raise CrashTfError(f"the model's scores for {invalid[0]} are not numbers: its weights are invalid")
    clips = sorted(scored, key=lambda clip: clip.name)
    groups = np.array([clip.group for clip in clips])
    steps, grid = collect_step_scores(clips), collect_grid_scores(clips)
    has_candidates = any(clip.candidate_threshold is not None for clip in clips)
    return Evaluation(
        **vars(_compute_event_metrics(clips, with_candidates=False)),
        clips=len(clips),
        groups=len(set(groups)),
        steps=_compute_step_metrics(steps, np.array([clip.threshold for clip in clips]), groups),
        balanced=compute_balanced_metrics(steps),
        frame_auc=compute_bootstrap_intervals(lambda n: grid.compute_areas(n[grid.clip_indices]), groups)[0],
        with_candidates=_compute_event_metrics(clips, with_candidates=True) if has_candidates else None,
    )


def _compute_event_metrics(clips: Sequence[ScoredClip], with_candidates: bool) -> EventMetrics:
    results = [
        match_events(c, c.threshold, c.candidate_threshold if with_candidates else None) for c in clips
    ]
    sources = sorted({clip.source for clip in clips})
    by_source = {source: [result for result in results if result.clip.source == source] for source in sources}
    onset_error, onset_count = _compute_onset_error(results)
    return EventMetrics(
        thresholds=sorted(
            {(with_candidates and clip.candidate_threshold) or clip.threshold for clip in clips}
        ),
        recall=compute_recalls(results),
        recall_by_source={source: compute_recalls(subset) for source, subset in by_source.items()},
        false_alarms=compute_false_alarms(results),
        false_alarms_without_low_frame_rate=compute_false_alarms(
            [result for result in results if (result.clip.frame_rate or math.inf) >= LOW_FRAME_RATE]
        ),
        false_alarms_by_source={source: compute_false_alarms(subset) for source, subset in by_source.items()},
        aftermath_events=sum(len(result.aftermath) for result in results),
        onset_error=onset_error,
        onset_count=onset_count,
        misses=[_create_miss(r.clip, crash) for r in results for crash, event in r.matches if not event],
        false_alarm_events=[
            FalseAlarm(r.clip.name, e.start, e.score) for r in results for e in r.false_alarms
        ],
    )


def compute_recalls(results: Sequence[MatchResult]) -> dict[str, Recall]:
    found: dict[str, list[bool]] = {"all": [], "ego": [], "other": []}
    for crash, event in (match for result in results for match in result.matches):
        for kind in ("all", crash.involves):
            found.setdefault(kind, []).append(event is not None)
    counts = {kind: (sum(flags), len(flags)) for kind, flags in found.items()}
    return {kind: Recall(*pair, **vars(compute_wilson_interval(*pair))) for kind, pair in counts.items()}


def compute_false_alarms(results: Sequence[MatchResult]) -> FalseAlarms:
    count = sum(len(result.false_alarms) for result in results)
    minutes = sum(sum_negative_seconds(result.clip) for result in results) / 60
    rate = compute_poisson_interval(count, minutes / 60)
    return FalseAlarms(count, minutes, rate.value, rate.low, rate.high)


def _compute_step_metrics(steps: LabelledScores, thresholds: np.ndarray, groups: np.ndarray) -> StepMetrics:
    predicted = steps.scores >= thresholds[steps.clip_indices]

    def compute_statistics(draw_counts: np.ndarray) -> tuple[float, ...]:
        weights = draw_counts[steps.clip_indices]
        return *steps.score_predictions(predicted, weights), *steps.compute_areas(weights)

    count, positives = len(predicted), int(steps.labels.sum())
    estimates = compute_bootstrap_intervals(compute_statistics, groups)
    return StepMetrics(count, positives, 1 - positives / count, *estimates)


def compute_balanced_metrics(steps: LabelledScores, weights: np.ndarray | float = 1.0) -> BalancedMetrics:
    """The expected metrics of a test set with equally many positive and negative steps."""
    positives, negatives = (weights * steps.labels).sum(), (weights * ~steps.labels).sum()
    if not (positives and negatives):
        return BalancedMetrics()
    class_weights = np.where(steps.labels, negatives, positives)
    values = steps.score_predictions(steps.scores >= PAPER_THRESHOLD, weights * class_weights)
    return BalancedMetrics(*(None if math.isnan(value) else value for value in values))


def _compute_onset_error(results: Sequence[MatchResult]) -> tuple[Estimate, int]:
    samples = [
        (result.clip.group, abs(event.start - crash.start))
        for result in results
        for crash, event in result.matches
        if event and crash.exact
    ]
    if not samples:
        return Estimate(), 0
    groups, errors = map(np.array, zip(*samples, strict=True))
    return compute_bootstrap_intervals(lambda n: [float(np.median(errors.repeat(n)))], groups)[0], len(
        samples
    )


def _create_miss(clip: ScoredClip, crash: Crash) -> Miss:
    highest_score = clip.series.scores[is_in_crash([crash], clip.series.times, clip.duration)].max(
        initial=0.0
    )
    return Miss(clip.name, crash.start, crash.involves, float(highest_score))
