"""Matches a clip's events with its labelled crashes, and chooses thresholds from the matches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from crash_tf.datasets.clip import TIME_EPSILON, Crash
from crash_tf.scoring.events import Event, find_tiers
from crash_tf.scoring.series import ScoreSeries
from crash_tf.streams.sampler import MAX_HOLD_SECONDS

MAX_LEAD_SECONDS, MAX_DELAY_SECONDS = 1.5, 2.0
"""An event matches a crash if it starts at most this long before, or after, the crash's start."""

FALSE_ALARMS_PER_HOUR = {"sensitive": 30.0, "default": 2.0, "strict": 1.0}
FALSE_ALARMS_PER_HOUR_WITH_CANDIDATES = {"sensitive": 60.0, "default": 15.0, "strict": 5.0}
THRESHOLD_GRID = np.round(1 / (1 + np.exp(-np.linspace(-4, 9, 105))), 6)
"""From 0.02 to 0.9999, evenly spaced in log-odds."""


@dataclass(frozen=True)
class ScoredClip:
    name: str
    group: str
    source: str
    crashes: tuple[Crash, ...]
    duration: float
    series: ScoreSeries
    threshold: float
    """That of the model that scored it, so that the clips of several folds can be pooled."""
    frame_rate: float | None = None
    candidate_threshold: float | None = None


class Thresholds(NamedTuple):
    """The ModelInfo fields of the same names."""

    thresholds: dict[str, float]
    candidate_thresholds: dict[str, float] | None


@dataclass(frozen=True)
class MatchResult:
    clip: ScoredClip
    matches: tuple[tuple[Crash, Event | None], ...]
    """Each crash, and the first event that matches it."""
    false_alarms: tuple[Event, ...]
    aftermath: tuple[Event, ...]
    """Events that neither match a crash nor start in negative time."""


def match_events(clip: ScoredClip, threshold: float, candidate_threshold: float | None = None) -> MatchResult:
    """With `candidate_threshold`, candidates are matched too, after the crashes."""
    events = list(chain(*find_tiers(clip.series, threshold, candidate_threshold)))
    matches = tuple((crash, next((e for e in events if _is_match(e, crash)), None)) for crash in clip.crashes)
    unmatched = [event for event in events if not any(_is_match(event, crash) for crash in clip.crashes)]
    negative_intervals = _get_negative_intervals(clip.crashes)
    false_alarms = tuple(
        e for e in unmatched if any(start <= e.start < end for start, end in negative_intervals)
    )
    return MatchResult(clip, matches, false_alarms, tuple(e for e in unmatched if e not in false_alarms))


def sum_negative_seconds(clip: ScoredClip) -> float:
    """The scored time in which an event would be a false alarm."""
    return sum(
        max(0.0, min(negative_end, end) - max(negative_start, start))
        for negative_start, negative_end in _get_negative_intervals(clip.crashes)
        for start, end in get_scored_intervals(clip)
    )


def get_scored_intervals(clip: ScoredClip) -> list[tuple[float, float]]:
    """The whole clip, except its gaps and the intervals without steps."""
    if not len(times := clip.series.times):
        return []
    spacings = np.diff(times)
    max_spacing = (
        max(MAX_HOLD_SECONDS, float(spacings.min()) if len(spacings) else clip.duration) + TIME_EPSILON
    )
    breaks = np.flatnonzero(spacings > max_spacing)
    unscored = [(gap.start, gap.end) for gap in clip.series.gaps]
    unscored += zip(times[breaks].tolist(), times[breaks + 1].tolist(), strict=True)
    unscored.append((min(clip.duration, float(times[-1]) + max_spacing), math.inf))
    intervals, start = [], float(times[0])
    for gap_start, gap_end in sorted(unscored):
        if start < gap_start:
            intervals.append((start, gap_start))
        start = max(start, gap_end)
    return intervals


def _is_match(event: Event, crash: Crash) -> bool:
    return -MAX_LEAD_SECONDS - TIME_EPSILON <= event.start - crash.start <= MAX_DELAY_SECONDS + TIME_EPSILON


def _get_negative_intervals(crashes: tuple[Crash, ...]) -> list[tuple[float, float]]:
    """All of a clip without a crash; otherwise the time before the first crash, and between crashes."""
    intervals, start = [], -math.inf
    for crash in sorted(crashes, key=lambda crash: crash.start):
        intervals.append((start, crash.start - MAX_LEAD_SECONDS))
        start = max(start, crash.end, crash.start + MAX_DELAY_SECONDS)
    return intervals or [(start, math.inf)]


def choose_thresholds(clips: Sequence[ScoredClip], minimum: float = 0.0) -> Thresholds:
    """A crash threshold maximises recall within its false alarm budget; ties take the median, for a margin.

    A candidate threshold is the lowest within its budget. No threshold is below `minimum`.
    """
    found, false_alarms = np.zeros((2, len(THRESHOLD_GRID)), int)
    for index, threshold in enumerate(THRESHOLD_GRID):
        for result in (match_events(clip, threshold) for clip in clips):
            found[index] += sum(event is not None for _, event in result.matches)
            false_alarms[index] += len(result.false_alarms)
    # A very low threshold merges many false alarms into one, so the count is made monotonic.
    false_alarms = np.maximum.accumulate(false_alarms[::-1])[::-1]
    negative_hours = sum(map(sum_negative_seconds, clips)) / 3600
    thresholds, candidate_thresholds, index = {}, {}, 0

    def get_allowed(budget: float) -> np.ndarray:
        return false_alarms <= max(budget * negative_hours, false_alarms[-1])

    for setting, budget in FALSE_ALARMS_PER_HOUR.items():
        allowed = get_allowed(budget)
        best = np.flatnonzero(allowed & (found == found[allowed].max()))
        # If no threshold finds a crash, there is no upper bound to keep a margin from.
        index = max(index, best[len(best) // 2 if found[best[0]] else 0])
        thresholds[setting] = max(float(THRESHOLD_GRID[index]), minimum)
        lowest_allowed = get_allowed(FALSE_ALARMS_PER_HOUR_WITH_CANDIDATES[setting]).argmax()
        candidate_thresholds[setting] = max(float(THRESHOLD_GRID[lowest_allowed]), minimum)
    return Thresholds(thresholds, candidate_thresholds)
