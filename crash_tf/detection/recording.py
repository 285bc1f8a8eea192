"""The scores of a recording's files as one series, and each file's final result."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from crash_tf.core.formatting import format_reasons
from crash_tf.core.problems import Gap
from crash_tf.detection.results import VideoResult
from crash_tf.detection.worker import FileScores
from crash_tf.recordings.linking import Link, link_files
from crash_tf.recordings.thumbnails import FileSummary
from crash_tf.recordings.timeline import RecordingIndex, Timeline
from crash_tf.scoring.events import Event, find_tiers
from crash_tf.scoring.series import ScoreSeries

STEP_TOLERANCE = 0.02
"""Steps of two files that are this close on the timeline, in seconds, are the same step."""
ONSET_TOLERANCE = 2.0
"""Seconds by which the onsets of one crash may differ between two encodings of its footage."""
MAX_LISTED_SPANS = 3


@dataclass(frozen=True)
class ScoredRecording:
    """A recording whose scores are final. It does not depend on the thresholds."""

    timeline: Timeline[VideoResult]
    series: ScoreSeries
    file_gaps: Sequence[Sequence[Gap]]
    """For each file, in its own time."""

    def _assign_to_files(self, events: list[Event]) -> list[tuple[Event, ...]]:
        """Each event belongs to the file whose new footage contains its start, and has that file's times."""
        by_file: list[list[Event]] = [[] for _ in self.file_gaps]
        for event in events:
            index = max(bisect_right(self.timeline.starts, event.start) - 1, 0)
            by_file[index].append(event.shift(-self.timeline.offsets[index]))
        return list(map(tuple, by_file))

    def get_results(self, threshold: float, candidate_threshold: float | None) -> Iterator[VideoResult]:
        """Yields each file with its part of the series, its events and its status."""
        timeline = self.timeline
        tiers = find_tiers(self.series, threshold, candidate_threshold)
        events, candidates = map(self._assign_to_files, tiers)
        for index, (video, offset) in enumerate(zip(timeline.videos, timeline.offsets, strict=True)):
            end = np.inf if index + 1 == len(self.file_gaps) else timeline.ends[index]
            first, last = np.searchsorted(self.series.times, [offset - 1e-6, end - 1e-6])
            steps = self.series[first:last]
            own = ScoreSeries(np.maximum(steps.times - offset, 0), steps.scores, steps.ages)
            own = own.add_gaps(self.file_gaps[index])
            if np.isnan(own.scores).any():
                own = own.drop_invalid(video.duration)
            if own.gaps:
                video = replace(video, status="partial", problem=_describe_gaps(own.gaps))
            yield replace(video, events=events[index], candidates=candidates[index], **vars(own))


class Recording:
    def __init__(self, timeline: Timeline[VideoResult], files: Sequence[FileScores]) -> None:
        self.timeline, self.files = timeline, files
        self.extra_gaps: list[list[Gap]] = [[] for _ in files]
        self.new_steps: list[np.ndarray] = []
        """For each file, the indices of its steps that are in `series`."""
        parts, end = [], -np.inf
        for file, offset, start in zip(files, timeline.offsets, timeline.starts, strict=True):
            shifted = file.series.shift(offset)
            # A later file's first step has no motion yet, and its repeated steps are in the series already.
            is_new = shifted.times > (max(end, start) + STEP_TOLERANCE if self.new_steps else -1)
            self.new_steps.append(np.flatnonzero(is_new))
            parts.append(shifted[is_new])
            end = parts[-1].times.max(initial=end)
        self.series = ScoreSeries.concatenate(parts)

    def replace_steps(self, start: float, steps: ScoreSeries) -> None:
        """Replaces the steps after `start`, up to the last time of `steps`."""
        old = self.series
        first, last = np.searchsorted(old.times, [start, steps.times[-1]], side="right")
        if last - first == len(steps.times):  # In place, so that many boundaries take linear time.
            old.times[first:last], old.scores[first:last], old.ages[first:last] = steps.rows.T
        else:
            rows = np.concatenate([old[:first].rows, steps.rows, old[last:].rows])
            self.series = ScoreSeries.from_rows(rows, old.gaps)

    def finish(self) -> ScoredRecording:
        gaps = [[*file.series.gaps, *extra] for file, extra in zip(self.files, self.extra_gaps, strict=True)]
        return ScoredRecording(self.timeline, self.series, gaps)


def get_standalone_result(
    file: FileScores, threshold: float, candidate_threshold: float | None
) -> VideoResult:
    """Returns the result of a file that is taken as a whole recording."""
    return next(
        Recording(Timeline([file.video]), [file]).finish().get_results(threshold, candidate_threshold)
    )


def _describe_gaps(gaps: Sequence[Gap]) -> str:
    spans_by_reason = defaultdict(list)
    for gap in gaps:
        end = max(gap.end, round(gap.start, 1) + 0.1)
        spans_by_reason[gap.reason].append(f"{gap.start:.1f} s to {end:.1f} s")
    return "; ".join(format_reasons(spans_by_reason, MAX_LISTED_SPANS))


def find_recordings(scored: Sequence[FileScores]) -> list[Recording]:
    """Every video is in exactly one recording, which may have no other file."""
    summaries = [
        FileSummary(
            video.path, video.camera, video.fingerprint, video.recorded_at, video.duration, thumbnails
        )
        for file in scored
        if (video := file.video).fingerprint and (thumbnails := file.thumbnails) is not None
    ]
    links = {(s.path, s.camera): link for s, link in zip(summaries, link_files(summaries), strict=True)}
    files = {(file.video.path, file.video.camera): file for file in scored}
    videos = [replace(file.video, **vars(links.get(key, Link()))) for key, file in files.items()]
    return [
        Recording(timeline, [files[video.path, video.camera] for video in timeline.videos])
        for timeline in RecordingIndex(videos).timelines
    ]


def deduplicate_events(videos: Sequence[VideoResult]) -> list[VideoResult]:
    """Drops an event if an original's recording has one of the same or a higher tier at that time."""
    recordings = RecordingIndex(videos)

    def get_original_tiers(video: VideoResult) -> tuple[list[Event], list[Event]]:
        """In the time of `video`. An event near a boundary may belong to a neighbour of the original."""
        crashes: list[Event] = []
        candidates: list[Event] = []
        for original in video.originals:
            timeline, index = recordings.locate_video(original.path, original.camera)
            for near in range(max(index - 1, 0), min(index + 2, len(timeline.videos))):
                shift = timeline.offsets[near] - timeline.offsets[index] - original.offset
                crashes += [event.shift(shift) for event in timeline.videos[near].events]
                candidates += [event.shift(shift) for event in timeline.videos[near].candidates]
        return crashes, candidates

    def deduplicate(video: VideoResult) -> VideoResult:
        crashes, candidates = get_original_tiers(video)
        return replace(
            video,
            events=_exclude_simultaneous(video.events, crashes),
            candidates=_exclude_simultaneous(video.candidates, crashes + candidates),
        )

    return [deduplicate(video) if video.originals else video for video in videos]


def _exclude_simultaneous(events: Sequence[Event], others: Sequence[Event]) -> tuple[Event, ...]:
    def is_simultaneous(a: Event, b: Event) -> bool:
        return abs(a.start - b.start) <= ONSET_TOLERANCE or (a.start <= b.end and b.start <= a.end)

    return tuple(event for event in events if not any(is_simultaneous(event, other) for other in others))
