"""Turns a scan into incidents, and adds them to a catalog."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from crash_tf.catalog.alignment import Instant, VideoGraph
from crash_tf.catalog.cards import assign_card_ids, find_overwritten_videos
from crash_tf.catalog.conversion import convert_results, normalize_path
from crash_tf.catalog.entities import Incident, ScanRecord, Scores, Video, View
from crash_tf.catalog.grouping import (
    Detection,
    find_locked_detections,
    find_model_detections,
    group_detections,
)
from crash_tf.catalog.identifiers import create_incident_id
from crash_tf.catalog.measurements import collect_impact_times
from crash_tf.catalog.merging import EVENT_TOLERANCE, merge_incidents
from crash_tf.catalog.preliminary import is_replaceable, reuse_media
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import UsageError
from crash_tf.detection.results import Scan, VideoResult
from crash_tf.telemetry.units import SpeedUnit

MANUAL_INCIDENT_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class IncidentScan(Scan):
    """A scan with its incidents, the likeliest first."""

    incidents: tuple[Incident, ...]
    catalog_videos: tuple[Video, ...]
    """One for each of `videos`."""
    new_only: bool = False
    """Whether `incidents` omits those that an earlier scan reported."""
    speed_unit: SpeedUnit = "kmh"
    write_errors: tuple[str, ...] = ()
    """A message for each file that could not be written to the output directory."""
    notices: tuple[str, ...] = ()

    @property
    def results_by_id(self) -> dict[str, VideoResult]:
        return {video.id: result for video, result in zip(self.catalog_videos, self.videos, strict=True)}


def find_incidents(scan: Scan, paths: Sequence[Path], vehicle: str | None, model_name: str) -> IncidentScan:
    """For a scan without a catalog."""
    videos = convert_results(scan, paths, vehicle, model_name, [], lambda _: (np.empty(0), np.empty(0)))
    return _group_scan(scan, videos, collect_impact_times(scan))


def _group_scan(
    scan: Scan, videos: Sequence[Video], impact_times: Mapping[Path, tuple[float, ...] | None]
) -> IncidentScan:
    videos = [replace(video, impact_times=impact_times.get(video.path)) for video in videos]
    graph = VideoGraph(videos)
    detections = [
        *(item for video, result in zip(videos, scan.videos, strict=True) for item in _detect(video, result)),
        *find_locked_detections(graph, _collect_scores(videos, scan)),
    ]
    incidents = group_detections(graph, detections)
    return IncidentScan(**vars(scan), incidents=tuple(incidents), catalog_videos=tuple(videos))


def _collect_scores(videos: Sequence[Video], scan: Scan) -> dict[str, Scores]:
    pairs = zip(videos, scan.videos, strict=True)
    return {video.id: (result.times, result.scores) for video, result in pairs if len(result.times)}


def _detect(video: Video, result: VideoResult) -> Iterator[Detection]:
    yield from find_model_detections(video, result)
    for impact_time in video.impact_times or ():
        # After a power cut, the log may end later than the frames.
        time = float(np.clip(impact_time, 0, video.duration or None))
        yield Detection("flagged", View(video, time, time, time), "acceleration")


def create_scan_record(paths: Sequence[Path], vehicle: str | None, threshold: float) -> ScanRecord:
    return ScanRecord(tuple(map(normalize_path, paths)), vehicle, threshold, datetime.now())


def ingest_scan(
    catalog: Catalog,
    scan: Scan,
    paths: Sequence[Path],
    vehicle: str | None,
    model_name: str,
    started: tuple[ScanRecord, int] | None = None,
) -> tuple[IncidentScan, set[str]]:
    """Stores the scan in one transaction. Its incidents get their stored ids, verdicts and media.

    `started` is the scan's stored record and its id. Also returns the files that only the replaced
    preliminary incidents used.
    """
    with catalog.transaction():
        stored_videos = {video.id: video for video in catalog.list_videos()}
        converted = convert_results(
            scan, paths, vehicle, model_name, [*stored_videos.values()], catalog.get_scores
        )
        impact_times = collect_impact_times(scan, [*stored_videos.values()])
        found = _group_scan(scan, assign_card_ids(converted, stored_videos), impact_times)
        # A read error now does not undo an earlier scan of the same content.
        videos = {
            video.id: video
            for video in found.catalog_videos
            if video.status != "unreadable" or stored_videos.get(video.id, video).status == "unreadable"
        }
        scores = _collect_scores(found.catalog_videos, scan)
        stored = catalog.list_incidents()
        replaced = {incident.id: incident for incident in stored if is_replaceable(incident, scores)}
        incidents, changed = merge_incidents(
            found.incidents, [incident for incident in stored if incident.id not in replaced], videos
        )
        incidents = [reuse_media(incident, replaced.get(incident.id)) for incident in incidents]
        for incident_id in replaced:
            catalog.delete_incident(incident_id)
        for video in stored_videos.values():
            if not video.relative_path and video.vehicle_source != "import" and video.id not in videos:
                catalog.delete_video(video.id)  # A path that was missing or empty is no footage.
        catalog.save_scan(
            [
                *(video for video in videos.values() if video != stored_videos.get(video.id)),
                *find_overwritten_videos(videos, stored_videos),
            ],
            {key: series for key, series in scores.items() if not catalog.has_scores(key, series)},
            [replace(incident, is_preliminary=False) for incident in incidents + changed],
        )
        record, scan_id = started or (create_scan_record(paths, vehicle, scan.threshold), None)
        catalog.save_scan_record(
            replace(
                record, finished_at=datetime.now(), video_count=len(videos), incident_count=len(incidents)
            ),
            scan_id,
        )
    # The catalog may know a stronger kind from an earlier scan. The result says what this scan found.
    reported = [
        replace(merged, kind=incident.kind, score=incident.score, is_preliminary=False)
        for merged, incident in zip(incidents, found.incidents, strict=True)
    ]
    return replace(found, incidents=tuple(reported)), _list_files(replaced.values()) - _list_files(incidents)


def _list_files(incidents: Iterable[Incident]) -> set[str]:
    return {name for incident in incidents for view in incident.views for name in view.media.files}


def insert_manual_incident(catalog: Catalog, video_id: str, time: float) -> Incident:
    """Returns the incident at `time` in the video, which is a new `manual` one if there was none."""
    with catalog.transaction():
        video = catalog.get_video(video_id)
        if not 0 <= time <= video.duration:
            raise UsageError(f"time must be from 0 to {video.duration:.1f} s in {video.path}, not {time}")
        graph = VideoGraph(catalog.list_videos(video.vehicle))
        instants = {
            other.id: other_time for other, other_time in graph.find_simultaneous(Instant(video, time))
        }
        for incident in catalog.list_incidents(vehicle=video.vehicle):
            # A flagged incident may span a whole recording, and does not say when the crash was.
            if incident.kind != "flagged" and any(
                view.start - EVENT_TOLERANCE <= instants[view.video.id] <= view.end + EVENT_TOLERANCE
                for view in incident.views
                if view.video.id in instants
            ):
                return incident
        view = View(video, time, time, time + MANUAL_INCIDENT_SECONDS)
        (incident,) = group_detections(graph, [Detection("manual", view)])
        incident_id = create_incident_id(video, time, catalog.list_verdicts())
        catalog.save_incident(incident := replace(incident, id=incident_id, is_new=False))
    return incident
