import numpy as np
import pytest

from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.scoring.events import Event, find_events, find_tiers
from crash_tf.scoring.series import ScoreSeries


def find_rounded_events(elevated):
    """From {step: (score, age)} in 20 seconds of zero scores."""
    steps = np.zeros((200, 2))
    steps[list(elevated)] = list(elevated.values())
    found = find_events(ScoreSeries(np.arange(200) / 10, *steps.T), threshold=0.5)
    return [Event(round(event.start, 2), event.peak, event.end, event.score) for event in found]


@pytest.mark.parametrize(
    ("elevated", "expected"),
    [
        ({50: (0.49, 0)}, []),
        ({50: (0.6, 0), 55: (0.9, 0), 70: (0.5, 0)}, [Event(5.0, 5.5, 7.0, 0.9)]),
        ({50: (0.6, 0), 75: (0.7, 0)}, [Event(5.0, 5.0, 5.0, 0.6), Event(7.5, 7.5, 7.5, 0.7)]),
        ({50: (0.6, 1.2)}, [Event(3.8, 5.0, 5.0, 0.6)]),
        ({50: (0.6, 1.2), 58: (0.8, 0.3)}, [Event(5.5, 5.8, 5.8, 0.8)]),
        ({50: (0.9, 0.2), 52: (0.9, 0.4), 68: (0.8, 0.3)}, [Event(4.8, 5.0, 6.8, 0.9)]),
        ({50: (0.6, 0.2), 68: (0.7, 2), 85: (0.75, 0.1)}, [Event(4.8, 8.5, 8.5, 0.75)]),
        ({50: (0.6, 0.2), 68: (0.7, 2), 85: (0.99, 0.1)}, [Event(8.4, 8.5, 8.5, 0.99)]),
        ({50: (0.5, 1), 55: (0.4, 0.7), 56: (0.01, 0.1)}, [Event(4.8, 5.0, 5.0, 0.5)]),
        ({50: (0.6, 0.2), 60: (0.59, 0.1)}, [Event(5.0, 5.0, 6.0, 0.6)]),
        ({50: (0.7, 0.2), 55: (0.6, 0.6)}, [Event(4.8, 5.0, 5.5, 0.7)]),
        ({3: (0.6, 1.0)}, [Event(0.0, 0.3, 0.3, 0.6)]),
        ({199: (0.6, 0.1)}, [Event(19.8, 19.9, 19.9, 0.6)]),
    ],
    ids=[
        "below the threshold",
        "dips",
        "two",
        "onset from the age",
        "onset updated",
        "second impact",
        "impact after the voting",
        "impact after a swerve",
        "votes below the threshold",
        "onset no later than the peak",
        "votes that agree with the peak",
        "at the start",
        "at the end",
    ],
)
def test_scores_become_events(elevated, expected):
    assert find_rounded_events(elevated) == expected


def test_the_last_score_of_a_recording_has_the_same_threshold():
    assert find_rounded_events({199: (0.49, 0.3)}) == []


def test_candidates_are_the_weaker_events_that_overlap_no_crash():
    scores = np.zeros(300)
    scores[[20, 100, 110, 125, 200]] = 0.3, 0.3, 0.9, 0.3, 0.1
    series = ScoreSeries(np.arange(300) / 10, scores, np.zeros(300))
    assert find_tiers(series, 0.5, 0.2) == ([Event(11, 11, 11, 0.9)], [Event(2, 2, 2, 0.3)])
    assert find_tiers(series, 0.5, None)[1] == []


@pytest.mark.parametrize(
    ("start", "kind", "count"),
    [
        (5.2, ProblemKind.FROZEN, 0),
        (4, ProblemKind.FROZEN, 0),
        (5.5, ProblemKind.FROZEN, 1),
        (5.2, ProblemKind.BLACK, 1),
    ],
)
def test_the_start_of_a_freeze_is_no_crash(start, kind, count):
    series = ScoreSeries.from_rows([(4, 0, 0), (5.6, 0.9, 0.6), (9, 0, 0)], [Gap(start, 12, Problem(kind))])
    assert len(find_events(series, 0.5)) == count
