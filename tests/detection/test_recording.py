from pathlib import Path

import pytest

from crash_tf import Event, VideoResult
from crash_tf.detection.recording import deduplicate_events
from crash_tf.recordings.linking import Alignment


def create_events(*starts):
    return tuple(Event(start, start + 0.5, start + 1, 0.9) for start in starts)


def deduplicate_copy(first_fields, second_fields):
    """The copy starts 50 s into the first of two 60 s files, with a crash at 12 s and a candidate at 5 s."""
    first = VideoResult(Path("a"), "ok", duration=60, **first_fields)
    second = VideoResult(Path("b"), "ok", duration=60, follows=first.path, overlap=1, **second_fields)
    tiers = {"events": create_events(12), "candidates": create_events(5)}
    copy = VideoResult(
        Path("c"), "ok", copy_of=first.path, originals=(Alignment(first.path, 0, 50),), **tiers
    )
    *originals, copy = deduplicate_events([first, second, copy])
    assert originals == [first, second]
    return len(copy.events), len(copy.candidates)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {}, (1, 1)),
        ({"events": create_events(20)}, {"events": create_events(12)}, (1, 1)),
        ({}, {"events": create_events(3.4)}, (0, 1)),
        ({"events": (Event(54, 55, 63, 0.9),)}, {}, (0, 0)),
        ({"candidates": create_events(55)}, {"candidates": create_events(3)}, (1, 0)),
    ],
    ids=["missed", "other crashes", "in the next file", "a long event", "only candidates"],
)
def test_an_event_of_a_copy_is_dropped_only_if_the_original_has_it_at_that_time(first, second, expected):
    assert deduplicate_copy(first, second) == expected
