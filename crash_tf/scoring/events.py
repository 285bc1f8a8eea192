"""Groups scores into events, one per crash."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

from crash_tf.core.problems import ProblemKind
from crash_tf.scoring.series import ScoreSeries

EVENT_TIMEOUT_SECONDS = 2.0
"""An event ends once the score has stayed below the threshold for this long."""
VOTING_SECONDS = 3.0
"""The steps of this long after the trigger vote on the onset. Later ones may be of a second impact."""
VOTING_ODDS_RATIO = math.exp(-3)
"""A step votes if its odds are at least this multiple of the threshold's."""
ONSET_QUANTILE = 0.7
"""Above the median, because the steps of a swerve or of hard braking vote for a time before the impact."""
ONSET_TOLERANCE_SECONDS = 0.15
"""If the votes agree with the peak's own estimate this closely, that one is used: it has no late bias."""
RETRIGGER_SECONDS, RETRIGGER_ODDS_RATIO = 1.5, math.e
"""A peak this long after the trigger, with this multiple of the earlier odds, extends the voting."""
FREEZE_MARGIN_SECONDS = 0.3
"""A freeze looks like an instant stop, so an onset in a frozen interval or this soon before it is ignored."""


@dataclass(frozen=True)
class Event:
    """A crash: its onset, the time of its highest score, its end, and that score. Times are seconds."""

    start: float
    peak: float
    end: float
    score: float

    def shift(self, seconds: float) -> Self:
        return replace(self, start=self.start + seconds, peak=self.peak + seconds, end=self.end + seconds)


def _compute_odds(score: float) -> float:
    return score / max(1 - score, 1e-9)


class EventFinder:
    """Push scores in order of time. Each step with an age votes for an onset, weighted by its odds' root."""

    def __init__(self, threshold: float) -> None:
        self._threshold, odds = threshold, VOTING_ODDS_RATIO * _compute_odds(min(threshold, 1))
        self.voting_threshold = min(odds / (1 + odds), threshold)
        """A lower score cannot affect an event."""
        self.last_end = -math.inf
        """The latest time at which the score reached the threshold."""
        self.triggered_at = 0.0
        """The time at which the latest event's score first reached the threshold."""
        self._peak: tuple[float, float] | None = None
        """The time and the score."""
        self._votes: list[tuple[float, float]] = []
        self._retriggered_at = self._trigger_odds = self._peak_onset = 0.0

    @property
    def current(self) -> Event | None:
        """The event that has started and not ended."""
        if self._peak is None:
            return None
        (peak, score), start = self._peak, self.triggered_at
        if votes := sorted(self._votes):
            totals = list(accumulate(weight for _, weight in votes))
            start = votes[bisect_left(totals, ONSET_QUANTILE * totals[-1])][0]
            start = self._peak_onset if abs(start - self._peak_onset) <= ONSET_TOLERANCE_SECONDS else start
        return Event(min(start, peak), peak, self.last_end, score)

    def pop_event(self) -> Event | None:
        """Ends the current event and returns it."""
        event, self._peak, self._votes = self.current, None, []
        return event

    def push(self, time: float, score: float, age: float) -> Event | None:
        """Returns the event that has just ended, if any. `age` is 0 if the model does not estimate it."""
        ended = self.pop_event() if self._peak and time - self.last_end > EVENT_TIMEOUT_SECONDS else None
        if score >= self._threshold:
            self.last_end = time
            if self._peak is None:
                self.triggered_at = self._retriggered_at = time
            if self._peak is None or score > self._peak[1]:
                self._peak, odds = (time, score), _compute_odds(score)
                is_early = time - self._retriggered_at < RETRIGGER_SECONDS
                if is_early or odds > RETRIGGER_ODDS_RATIO * self._trigger_odds:
                    self._trigger_odds, self._peak_onset = odds, max(0.0, time - age)
                    self._retriggered_at = self._retriggered_at if is_early else time
        if (
            self._peak
            and age
            and score >= self.voting_threshold
            and time - self._retriggered_at <= VOTING_SECONDS
        ):
            self._votes.append((max(0.0, time - age), math.sqrt(_compute_odds(score))))
        return ended


def find_events(series: ScoreSeries, threshold: float) -> list[Event]:
    finder = EventFinder(threshold)
    found = [finder.push(*row) for row in series[series.scores >= finder.voting_threshold].rows.tolist()]
    events = [event for event in (*found, finder.current) if event]
    freezes = [gap for gap in series.gaps if gap.problem.kind == ProblemKind.FROZEN]
    return [e for e in events if not any(g.start - FREEZE_MARGIN_SECONDS <= e.start < g.end for g in freezes)]


def find_tiers(
    series: ScoreSeries, threshold: float, candidate_threshold: float | None
) -> tuple[list[Event], list[Event]]:
    """Returns the crashes, and the candidates: the events at `candidate_threshold` that overlap no crash."""
    crashes = find_events(series, threshold)
    if candidate_threshold is None:
        return crashes, []

    def overlaps_crash(event: Event) -> bool:
        index = bisect_left(crashes, event.start, key=lambda crash: crash.end)
        return index < len(crashes) and crashes[index].start <= event.end

    return crashes, [e for e in find_events(series, candidate_threshold) if not overlaps_crash(e)]
