"""Finds one instant in all videos that show it: other cameras, locked copies and proxies."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from crash_tf.catalog.entities import Alignment, Video

CLOCK_TOLERANCE = 2.5
"""Seconds by which the clocks of one vehicle's cameras may differ."""


class Instant(NamedTuple):
    video: Video
    time: float

    @property
    def is_in_video(self) -> bool:
        return 0 <= self.time <= self.video.duration


class VideoGraph:
    """Videos, connected by `follows` into recordings and by `alignments` across recordings."""

    def __init__(self, videos: Iterable[Video]) -> None:
        self.videos = {video.id: video for video in videos}
        self._alignments: dict[str, list[Alignment]] = defaultdict(list)
        for video in self.videos.values():
            for alignment in video.alignments:
                other = self.videos.get(alignment.video_id)
                if other and other.vehicle == video.vehicle:
                    self._alignments[video.id].append(alignment)
                    self._alignments[other.id].append(Alignment(video.id, -alignment.offset))

        self._recordings: dict[str, list[Video]] = {}
        self._offsets: dict[str, float] = {}
        successors = {video.follows: video for video in self.videos.values() if video.follows}
        for first in sorted(self.videos.values(), key=lambda video: video.follows in self.videos):
            recording: list[Video] = []
            member: Video | None = first
            end = first.overlap
            while member and member.id not in self._offsets:
                recording.append(member)
                self._recordings[member.id], self._offsets[member.id] = recording, end - member.overlap
                end += member.duration - member.overlap
                member = successors.get(member.id)

    @property
    def recordings(self) -> list[list[Video]]:
        return [videos for video_id, videos in self._recordings.items() if videos[0].id == video_id]

    def get_recording(self, video: Video) -> list[Video]:
        return self._recordings[video.id]

    def get_recording_time(self, instant: Instant) -> tuple[str, float]:
        """The id of the recording's first video, and the time from its first frame."""
        return self.get_recording(instant.video)[0].id, self._offsets[instant.video.id] + instant.time

    def normalize(self, instant: Instant) -> Instant:
        """The same instant in the file of the recording that contains it, or else in the nearest."""
        recording, (_, time) = self.get_recording(instant.video), self.get_recording_time(instant)
        index = bisect_right(recording, time, key=lambda video: self._offsets[video.id] + video.overlap)
        video = recording[max(index - 1, 0)]
        return instant if video is instant.video else Instant(video, time - self._offsets[video.id])

    def find_simultaneous(self, instant: Instant) -> list[Instant]:
        """`instant`, then the same instant in each other recording. A time may be outside its video."""
        found = {self.get_recording_time(instant)[0]: instant}
        pending = [instant]
        for video, time in pending:
            for alignment in self._alignments[video.id]:
                other = self.normalize(Instant(self.videos[alignment.video_id], time + alignment.offset))
                recording_id, _ = self.get_recording_time(other)
                is_near = -CLOCK_TOLERANCE <= other.time <= other.video.duration + CLOCK_TOLERANCE
                if is_near and recording_id not in found:
                    found[recording_id] = other
                    pending.append(other)
        return pending
