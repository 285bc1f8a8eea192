"""The consecutive files of a recording on one time axis."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal

from crash_tf.video.frame import Frame
from crash_tf.video.reader import Video, open_video

MIN_SEGMENT_SECONDS = 0.05
"""A clip does not continue into the next file for less than this."""


@dataclass(frozen=True)
class LinkedVideo:
    """One camera's video in one file, and its position in a recording."""

    path: Path
    _: KW_ONLY
    camera: int = 0
    """The index of the camera within the file."""
    duration: float = 0.0
    fps: float | None = None
    """The frame rate that was given for frame directories and raw streams."""
    follows: Path | None = None
    """The previous file of the recording."""
    overlap: float = 0.0
    """The seconds at the start that repeat the end of the previous file."""


@dataclass(frozen=True)
class Segment[V: LinkedVideo = Any]:
    """An interval of one video, in that video's time."""

    video: V
    start: float
    end: float
    offset: float = 0.0
    """Added to the video's time, it gives the time on the timeline."""


class Timeline[V: LinkedVideo]:
    def __init__(self, videos: Sequence[V]) -> None:
        self.videos = videos
        self.offsets = list(accumulate((a.duration - b.overlap for a, b in pairwise(videos)), initial=0.0))
        """The time of each video's first frame."""
        self.starts = [offset + video.overlap for offset, video in zip(self.offsets, videos, strict=True)]
        """The time at which each video's new footage starts."""
        self.ends = [offset + video.duration for offset, video in zip(self.offsets, videos, strict=True)]

    def get_segments(
        self, start: float, end: float, overlap_source: Literal["earlier", "later"], origin: int = 0
    ) -> list[Segment[V]]:
        """Times count from the first frame of the video at index `origin`.

        Scores take repeated seconds from the earlier file. Clips take them from the later one, which starts
        with a key frame.
        """
        base, is_later = self.offsets[origin], overlap_source == "later"
        boundaries = self.offsets if is_later else self.starts
        first = max(bisect_right(boundaries, start + base) - 1, 0)
        segments = []
        for index in range(min(first, origin) if is_later else first, len(self.videos)):
            video, offset = self.videos[index], self.offsets[index] - base
            is_last = index + 1 == len(self.videos)
            is_last |= end - offset <= video.duration + (MIN_SEGMENT_SECONDS if is_later else 0)
            limit = video.duration - (self.videos[index + 1].overlap if is_later and not is_last else 0)
            if is_last or start - offset < limit:
                own_start = max(start - offset, 0.0 if is_later else video.overlap)
                segments.append(Segment(video, own_start, min(end - offset, limit), offset))
            if is_last:
                break
        return segments


class RecordingIndex[V: LinkedVideo]:
    """Groups videos into timelines."""

    def __init__(self, videos: Sequence[V]) -> None:
        keys = {(video.path, video.camera) for video in videos}
        successors = {(video.follows, video.camera): video for video in videos if video.follows}
        self.timelines: list[Timeline[V]] = []
        for chain in ([video] for video in videos if (video.follows, video.camera) not in keys):
            while successor := successors.get((chain[-1].path, chain[-1].camera)):
                chain.append(successor)
            self.timelines.append(Timeline(chain))
        self._positions = {(v.path, v.camera): (t, i) for t in self.timelines for i, v in enumerate(t.videos)}

    def locate_video(self, path: Path, camera: int) -> tuple[Timeline[V], int]:
        """Returns the video's timeline and its index there."""
        return self._positions[path, camera]

    def get_segments(self, video: V, start: float, end: float) -> list[Segment[V]]:
        """The segments of a clip from `start` to `end`, in the time of `video`."""
        timeline, index = self.locate_video(video.path, video.camera)
        return timeline.get_segments(start, end, "later", index)

    def get_event_spans(self, video: Any) -> list[tuple[float, float]]:
        """The start and end of the video's events, and of those that continue from the previous file."""
        timeline, index = self.locate_video(video.path, video.camera)
        spans = [(event.start, event.end) for event in video.events]
        for previous in timeline.videos[max(index - 1, 0) : index]:
            shift = previous.duration - video.overlap
            spans += [(e.start - shift, e.end - shift) for e in previous.events if e.end > shift]  # type: ignore[attr-defined]
        return spans


def get_span(segments: Sequence[Segment]) -> tuple[float, float]:
    return segments[0].start + segments[0].offset, segments[-1].end + segments[-1].offset


def read_segment_frames(
    segments: Sequence[Segment],
    open_camera: Callable[[Path, float | None, int], AbstractContextManager[Video]] = open_video,
) -> Iterator[tuple[float, Frame]]:
    """Yields each frame with its time on the timeline."""
    for segment in segments:
        with open_camera(segment.video.path, segment.video.fps, segment.video.camera) as video:
            for frame in video.frames(segment.start, segment.end):
                yield frame.time + segment.offset, frame
