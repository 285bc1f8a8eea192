"""A live stream's events, each reported as soon as it is known."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.detection.results import Candidate, Score
from crash_tf.scoring.events import FREEZE_MARGIN_SECONDS, Event, EventFinder
from crash_tf.scoring.model import Model
from crash_tf.scoring.pipeline import score_frames
from crash_tf.video.frame import Frame

MAX_EVENT_DELAY = 3.0
"""An event that has not ended this many seconds after its first step is reported as it is."""
MAX_RECENT_FREEZES = 4

LiveItem = Event | Candidate | Gap | Score


class StreamClock:
    """Maps a stream's time to the wall clock, for as long as the stream runs in real time."""

    def __init__(self) -> None:
        self._first_estimate: datetime | None = None
        self.started_at: datetime | None = None

    def update(self, time: float, now: datetime) -> None:
        estimate = now - timedelta(seconds=time)
        self._first_estimate = self._first_estimate or estimate
        drift = abs((estimate - self._first_estimate).total_seconds())
        self.started_at = estimate if drift < 1 + time / 10 else None


class _LiveReporter:
    """Turns scores into events, each reported once, and invalid scores into gaps."""

    def __init__(self, threshold: float, candidate_threshold: float | None) -> None:
        self.finder = EventFinder(threshold)
        self._candidate_finder = EventFinder(math.inf if candidate_threshold is None else candidate_threshold)
        self._is_reported = False
        self._invalid: Gap | None = None

    def push(self, time: float, score: float, age: float) -> Iterator[LiveItem]:
        is_valid = not math.isnan(score)
        if is_valid:
            yield Score(time, score)
        if ended := self.finder.push(time, score, age):
            yield from () if self._is_reported else [ended]
            self._is_reported = False
        yield from self._report_candidate(self._candidate_finder.push(time, score, age))
        if time - self.finder.triggered_at >= MAX_EVENT_DELAY:
            yield from self.flush_event()
        if self._invalid or not is_valid:
            start = self._invalid.start if self._invalid else time
            self._invalid = Gap(start, time, problem := Problem(ProblemKind.INVALID_SCORE))
            if is_valid or time - start >= MAX_EVENT_DELAY:
                yield self._invalid
                self._invalid = None if is_valid else Gap(time, time, problem)

    def _report_candidate(self, event: Event | None) -> list[Candidate]:
        return [Candidate(**vars(event))] if event and self.finder.last_end < event.start else []

    def flush_candidate(self) -> list[Candidate]:
        return self._report_candidate(self._candidate_finder.pop_event())

    def flush_event(self) -> list[Event]:
        if self._is_reported or not (event := self.finder.current):
            return []
        self._is_reported = True
        return [event]

    def flush(self) -> list[LiveItem]:
        return [*self.flush_event(), *self.flush_candidate(), *([self._invalid] if self._invalid else [])]


def detect_live(
    model: Model, stream: Iterable[Frame | Gap], threshold: float, candidate_threshold: float | None = None
) -> Iterator[LiveItem]:
    """Yields scores, events, candidates and gaps. Pending items are yielded before an exception is raised."""
    # An abrupt freeze is reported after 2 s, which is no later than the end of an event that it caused.
    freezes: deque[Gap] = deque(maxlen=MAX_RECENT_FREEZES)
    for item in _report_items(model, stream, _LiveReporter(threshold, candidate_threshold)):
        if isinstance(item, Gap) and item.problem.kind is ProblemKind.FROZEN:
            freezes.append(item)
        if not isinstance(item, Event | Candidate) or not any(
            gap.start - FREEZE_MARGIN_SECONDS <= item.start < gap.end for gap in freezes
        ):
            yield item


def _report_items(model: Model, stream: Iterable[Frame | Gap], reporter: _LiveReporter) -> Iterator[LiveItem]:
    try:
        for item in score_frames(model, stream, is_live=True):
            if isinstance(item, Gap):
                if item.problem.kind in (ProblemKind.OUTAGE, ProblemKind.DISCONNECTED):
                    yield from reporter.flush_candidate()
                # A crash may have caused the gap, so its event does not wait for the stream to resume.
                items: list[LiveItem] = [*reporter.flush_event(), item]
                # A freeze comes first, so that the event that it caused can be ignored.
                yield from reversed(items) if item.problem.kind is ProblemKind.FROZEN else items
            else:
                yield from reporter.push(*item[:3])
    except Exception, KeyboardInterrupt:
        yield from reporter.flush()
        raise
    yield from reporter.flush()
