"""Groups the detections of all cameras, copies and proxies into incidents."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter, itemgetter

import numpy as np

from crash_tf.catalog.alignment import CLOCK_TOLERANCE, Instant, VideoGraph
from crash_tf.catalog.entities import KINDS, FlagReason, Incident, Kind, Scores, Video, View
from crash_tf.catalog.identifiers import create_incident_id
from crash_tf.detection.results import VideoResult


@dataclass(frozen=True)
class Detection:
    """One reason for an incident, in one video."""

    kind: Kind
    view: View
    flag_reason: FlagReason | None = None

    @property
    def sort_key(self) -> tuple[object, ...]:
        """Strongest first. Ties are broken by content, so that ids do not depend on the order of paths."""
        video = self.view.video
        return (
            KINDS.index(self.kind),
            self.flag_reason == "locked",
            -(self.view.score or 0.0),
            video.copy_of is not None,
            video.camera_name not in (None, "front"),
            video.fingerprint or "",
            video.camera,
        )


@dataclass
class _Group:
    first: Detection
    instants: dict[str, Instant]
    """The start of `first` in each recording that shows it, by recording id."""
    views: dict[str, View] = field(default_factory=dict)
    """The views in which the model found it, by recording id."""
    flag_reason: FlagReason | None = None


def find_model_detections(video: Video, result: VideoResult) -> Iterator[Detection]:
    for event in result.events:
        yield Detection("crash", View(video, event.start, event.peak, event.end, event.score))
    for event in result.candidates:
        yield Detection("candidate", View(video, event.start, event.peak, event.end, event.score))


def find_locked_detections(graph: VideoGraph, scores: Mapping[str, Scores]) -> Iterator[Detection]:
    """One for each run of consecutive files locked for an impact. It spans the run: the time is unknown."""
    views = []
    for recording in graph.recordings:
        for is_locked, (first, *others) in groupby(recording, attrgetter("is_impact_locked")):
            if is_locked and first.status != "unreadable":
                times, values = scores.get(first.id, (np.empty(0), np.empty(0)))
                peak = float(times[values.argmax()]) if len(times) else 0.0
                end = first.duration + sum(video.duration - video.overlap for video in others)
                views.append(View(first, 0.0, peak, end))
    for view in [*views, *_join_locked_copies(graph, views)]:
        yield Detection("flagged", view, "locked")


def _join_locked_copies(graph: VideoGraph, views: Iterable[View]) -> Iterator[View]:
    """A copy is in no recording, so a run of adjacent copies gets a view in the recording that they copy."""
    intervals: dict[str, list[tuple[float, float, Instant]]] = defaultdict(list)
    for view in views:
        for alignment in view.video.alignments:
            if alignment.video_id == view.video.copy_of and alignment.video_id in graph.videos:
                instant = graph.normalize(Instant(graph.videos[alignment.video_id], alignment.offset))
                recording_id, start = graph.get_recording_time(instant)
                intervals[recording_id].append((start, start + view.end, instant))
    for own_intervals in intervals.values():
        runs: list[list[tuple[float, float, Instant]]] = []
        run_end = -np.inf
        for interval in sorted(own_intervals, key=itemgetter(0)):
            if interval[0] > run_end + CLOCK_TOLERANCE:
                runs.append([])
            runs[-1].append(interval)
            run_end = max(run_end, interval[1])
        for run in (run for run in runs if len(run) > 1):
            start, _, (video, time) = run[0]
            yield View(video, max(time, 0.0), max(time, 0.0), time + max(end for _, end, _ in run) - start)


def group_detections(graph: VideoGraph, detections: Iterable[Detection]) -> list[Incident]:
    """The likeliest incident comes first."""
    groups: list[_Group] = []
    index: dict[tuple[str, int], list[tuple[float, float, _Group]]] = defaultdict(list)
    for detection in sorted(detections, key=lambda detection: detection.sort_key):
        view, duration = detection.view, detection.view.end - detection.view.start
        recording_id, start = graph.get_recording_time(Instant(view.video, view.start))
        first, last = start - CLOCK_TOLERANCE, start + duration + CLOCK_TOLERANCE
        matches = [
            (abs(group_start - start), group)
            for minute in _list_minutes(first, last)
            for group_start, group_end, group in index[recording_id, minute]
            if group_start <= last and first <= group_end
            # Two events of one recording are two incidents, however close they are.
            if view.score is None or recording_id not in group.views
            # An adjacent locked recording is another incident, because the group's clips do not contain it.
            if group.first.flag_reason != "locked" or group_start <= start + duration / 2 <= group_end
        ]
        if matches:
            _, group = min(matches, key=lambda match: match[0])
        else:
            groups.append(group := _Group(detection, _find_instants(graph, view)))
            for other_id, time in map(graph.get_recording_time, group.instants.values()):
                for minute in _list_minutes(time, time + duration):
                    index[other_id, minute].append((time, time + duration, group))
        if not matches or view.score is not None:
            group.views[recording_id] = view
        group.flag_reason = group.flag_reason or detection.flag_reason

    ids: set[str] = set()
    return [_create_incident(graph, group, ids) for group in groups]


def _list_minutes(start: float, end: float) -> range:
    return range(int(start // 60), int(end // 60) + 1)


def _find_instants(graph: VideoGraph, view: View) -> dict[str, Instant]:
    """The view's start in each recording that shows its start or its end."""
    instants: dict[str, Instant] = {}
    for delay in (0.0, view.end - view.start):
        origin = Instant(view.video, view.start + delay)
        for video, time in graph.find_simultaneous(graph.normalize(origin) if delay else origin):
            instants.setdefault(graph.get_recording_time(Instant(video, 0))[0], Instant(video, time - delay))
    return instants


def _create_incident(graph: VideoGraph, group: _Group, taken_ids: set[str]) -> Incident:
    first = group.first.view
    views = list(group.views.values())
    others = [instant for key, instant in group.instants.items() if key not in group.views]
    for video, time in sorted(
        others, key=lambda other: (not other.is_in_video, other.video.copy_of is not None)
    ):
        # The clock tolerance also admits the file before or after the one that shows the incident.
        has_camera = any(view.camera_name == video.camera_name for view in views)
        end = time + first.end - first.start
        if (time <= video.duration and end >= 0) or not has_camera:
            times = np.clip([time, time + first.peak - first.start, end], 0, None).tolist()
            views.append(View(video, min(times[0], video.duration), *times[1:]))
    views.sort(key=lambda view: view.is_redundant)
    anchor = graph.normalize(Instant(first.video, first.peak))
    incident_id = create_incident_id(anchor.video, anchor.time, taken_ids)
    taken_ids.add(incident_id)
    return Incident(incident_id, group.first.kind, tuple(views), first.score, flag_reason=group.flag_reason)
