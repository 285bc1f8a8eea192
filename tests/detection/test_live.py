from datetime import datetime, timedelta

import pytest

import crash_tf
from crash_tf import Candidate, Event, Gap, Score
from crash_tf.core.problems import Problem
from crash_tf.detection.live import MAX_EVENT_DELAY, StreamClock, detect_live
from crash_tf.scoring.model import Model
from crash_tf.video.frame import ArrayFrame
from crash_tf.video.live import DROPPED, OUTAGE
from tests.scenes import FPS, LAG, generate_scene

pytestmark = pytest.mark.tensorflow


def create_frames(seconds, crash_at=None, start=0):
    return [
        ArrayFrame(start + index / FPS, rgb) for index, rgb in enumerate(generate_scene(seconds, crash_at))
    ]


def collect_reports(model, stream, threshold=0.5):
    """Each event and gap, with the time of the latest score when it was reported."""
    now, reported = 0, []
    for item in detect_live(Model(model), stream, threshold):
        if isinstance(item, Score):
            now = item.time
        else:
            reported.append((item, now))
    return reported


def test_an_event_is_reported_once_and_soon(model):
    ((event, reported_at),) = collect_reports(model, create_frames(8, crash_at=2))
    assert event.start == pytest.approx(2 + LAG, abs=0.11)
    assert event.end <= reported_at <= event.start + MAX_EVENT_DELAY + 0.11


@pytest.mark.parametrize(
    ("problem", "kinds"), [(OUTAGE, [Candidate, Gap, Gap]), (DROPPED, [Gap, Gap, Candidate])]
)
def test_an_outage_ends_a_candidate_and_dropped_frames_do_not(unsure_model, problem, kinds):
    items = detect_live(
        Model(unsure_model), [*create_frames(3), Gap(3, 5, problem), Gap(5, 35, problem)], 0.5, 0.1
    )
    assert [type(item) for item in items if not isinstance(item, Score)] == kinds


def test_an_event_that_goes_on_is_not_held_back_or_repeated(model):
    ((event, reported_at),) = collect_reports(model, create_frames(8), threshold=0)
    assert (event.start, reported_at) == (0, MAX_EVENT_DELAY)


def test_a_crash_that_cuts_the_stream_is_reported_with_the_outage_and_its_return_is_no_crash(model):
    outage = Gap(2.5, 20, Problem.parse("lost"))
    (event, reported_at), (gap, _) = collect_reports(
        model, [*create_frames(2.5, crash_at=2), outage, *create_frames(3, start=20)]
    )
    assert (type(event), gap, reported_at) == (Event, outage, 2.5)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, crash_tf.CrashTfError])
def test_a_pending_event_is_reported_before_an_interruption(model, stop):
    def stream():
        yield from create_frames(2.5, crash_at=2)
        raise stop

    reported = []
    with pytest.raises(stop):
        for item in detect_live(Model(model), stream(), 0.5):
            reported.append(item)
    assert isinstance(reported[-1], Event)


def test_scores_that_are_not_numbers_are_reported_as_they_go_on(nan_model):
    gaps = [gap for gap, _ in collect_reports(nan_model, create_frames(7, crash_at=2))]
    assert len(gaps) == 2
    assert [time for gap in gaps for time in (gap.start, gap.end)] == pytest.approx([2, 5, 5, 7], abs=0.3)


@pytest.mark.parametrize(("crash_at", "expected_types"), [(2.6, [Gap]), (1.5, [Event, Gap])])
def test_an_event_at_a_freeze_is_ignored_and_an_earlier_one_is_not(model, crash_at, expected_types):
    frames = create_frames(3, crash_at)
    frames += [ArrayFrame(3 + index / FPS, frames[-1].pixels) for index in range(4 * FPS)]
    items = list(detect_live(Model(model), frames, 0.5))
    assert any(item.score >= 0.5 for item in items if isinstance(item, Score))
    reports = [item for item in items if not isinstance(item, Score)]
    assert list(dict.fromkeys(map(type, reports))) == expected_types
    assert "frozen" in reports[-1].reason


def test_a_black_image_is_reported_while_it_lasts(model):
    black = [ArrayFrame(frame.time, 0 * frame.pixels) for frame in create_frames(6)]
    gap, reported_at = collect_reports(model, black)[0]
    assert "black" in gap.reason
    assert reported_at < 4


@pytest.mark.parametrize(("elapsed", "start"), [(60, 0), (60.5, 0.5), (6, None), (120, None)])
def test_only_a_stream_that_keeps_to_real_time_has_a_wall_clock(elapsed, start):
    noon, clock = datetime(2024, 5, 1, 12), StreamClock()
    clock.update(0, noon)
    clock.update(60, noon + timedelta(seconds=elapsed))
    assert clock.started_at == (None if start is None else noon + timedelta(seconds=start))


def test_watch_sends_a_file_to_detect():
    with pytest.raises(crash_tf.CrashTfError, match="not a live source"):
        next(crash_tf.watch("drive.mp4"))
