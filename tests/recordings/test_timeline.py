from pathlib import Path

import pytest

from crash_tf.recordings.timeline import LinkedVideo, RecordingIndex

# On the timeline: a is 0..10, b is 8..18 and c is 18..28.
A = LinkedVideo(path=Path("a"), duration=10)
B = LinkedVideo(path=Path("b"), duration=10, follows=A.path, overlap=2)
C = LinkedVideo(path=Path("c"), duration=10, follows=B.path)
REAR = LinkedVideo(path=Path("a"), duration=10, camera=1)


def test_videos_are_chained_per_camera_in_any_order():
    timelines = RecordingIndex([C, REAR, B, A]).timelines
    assert [timeline.videos for timeline in timelines] == [[REAR], [A, B, C]]
    assert (timelines[1].offsets, timelines[1].starts) == ([0, 8, 18], [0, 10, 18])


@pytest.mark.parametrize(
    ("start", "end", "overlap_source", "origin", "expected"),
    [
        (7, 12, "earlier", 0, [(A, 7, 10, 0), (B, 2, 4, 8)]),
        (7, 12, "later", 0, [(A, 7, 8, 0), (B, 0, 4, 8)]),
        (7, 10, "later", 0, [(A, 7, 10, 0)]),
        (9, 12, "later", 0, [(B, 1, 4, 8)]),
        (-1, 4, "later", 1, [(A, 7, 8, -8), (B, 0, 4, 0)]),
        (-5, 99, "earlier", 0, [(A, 0, 10, 0), (B, 2, 10, 8), (C, 0, 10, 18)]),
    ],
)
def test_segments_cover_the_interval_once(start, end, overlap_source, origin, expected):
    (timeline,) = RecordingIndex([A, B, C]).timelines
    segments = timeline.get_segments(start, end, overlap_source, origin)
    assert [(s.video, s.start, s.end, s.offset) for s in segments] == expected
