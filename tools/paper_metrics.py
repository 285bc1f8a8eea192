"""The metrics of the paper's tables that evaluate does not report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from crash_tf.evaluation.matching import ScoredClip
from crash_tf.evaluation.metrics import compute_balanced_metrics
from crash_tf.evaluation.statistics import Estimate, collect_step_scores, compute_bootstrap_intervals

WARM_UP_SECONDS = 1.5
"""The source check skips these, because a model can recognise the padded windows at the start of a clip."""


@dataclass(frozen=True)
class SourceCheck:
    """ROC AUCs of steps. A lead-in is the part of a crash clip before its first crash."""

    crash_vs_lead_in: Estimate
    """Both classes are from the same clips, so a score that depends only on the source gives 0.5."""
    crash_vs_negative_clips: Estimate
    lead_in_vs_negative_clips: Estimate
    """Neither class has a crash, so a value above 0.5 shows a response to something else."""


def estimate_balanced_accuracy(clips: Sequence[ScoredClip]) -> Estimate:
    steps = collect_step_scores(clips)

    def compute_accuracy(draw_counts: np.ndarray) -> list[float]:
        accuracy = compute_balanced_metrics(steps, draw_counts[steps.clip_indices]).accuracy
        return [math.nan if accuracy is None else accuracy]

    return compute_bootstrap_intervals(compute_accuracy, np.array([clip.group for clip in clips]))[0]


def compute_source_check(clips: Sequence[ScoredClip]) -> SourceCheck:
    steps, times = collect_step_scores(clips), np.concatenate([clip.series.times for clip in clips])
    first_starts = np.array([min((crash.start for crash in c.crashes), default=math.inf) for c in clips])
    starts = first_starts[steps.clip_indices]
    negative_clip = np.isinf(starts)
    lead_in = ~negative_clip & ~steps.labels & (times < starts)
    comparisons = [
        (replace(steps, labels=positive), (positive | negative) & (times >= WARM_UP_SECONDS))
        for positive, negative in (
            (steps.labels, lead_in),
            (steps.labels, negative_clip),
            (lead_in, negative_clip),
        )
    ]

    def compute_areas(draw_counts: np.ndarray) -> list[float]:
        weights = draw_counts[steps.clip_indices]
        return [scores.compute_areas(weights * mask)[0] for scores, mask in comparisons]

    return SourceCheck(*compute_bootstrap_intervals(compute_areas, np.array([clip.group for clip in clips])))
