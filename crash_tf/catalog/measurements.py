"""The speed, acceleration and position of an incident, from the telemetry in its videos."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crash_tf.catalog.entities import Incident, Video, View
from crash_tf.catalog.store import Catalog
from crash_tf.detection.impacts import ImpactTimes, compute_telemetry_signature, read_file_impacts
from crash_tf.detection.results import Scan, VideoResult
from crash_tf.recordings.timeline import RecordingIndex, Segment
from crash_tf.telemetry.analysis import summarize_telemetry
from crash_tf.telemetry.reader import read_recording_telemetry
from crash_tf.telemetry.series import Telemetry

CONTEXT_SECONDS = 15.0
"""The least telemetry that is kept on each side of an incident."""
_TIMED_FIELDS = ("speed_before_kmh", "speed_after_kmh", "peak_acceleration_g")


def collect_impact_times(scan: Scan, stored_videos: Sequence[Video] = ()) -> dict[Path, ImpactTimes]:
    """A file whose telemetry is gone, such as a side file, keeps the impacts of its stored video."""
    stored = {video.fingerprint: video.impact_times for video in stored_videos}
    impact_times = {}
    for path, fingerprint in {v.path: v.fingerprint for v in scan.videos if v.fingerprint}.items():
        times = scan.impact_times[path] if path in scan.impact_times else read_file_impacts(path)
        impact_times[path] = stored.get(fingerprint) if times is None else times
    return impact_times


def measure_incidents(
    incidents: Sequence[Incident], results: Mapping[str, VideoResult], catalog: Catalog | None = None
) -> tuple[Incident, ...]:
    """Adds the measurements, and stores them in `catalog`. `results` are the scanned videos, by id."""
    recordings = RecordingIndex(list(results.values()))

    def find_intervals(incident: Incident) -> Iterator[tuple[View, float, float, list[Segment]]]:
        for view in (view for view in incident.views if view.video.id in results):
            before, after = (max(seconds, CONTEXT_SECONDS) for seconds in view.media.padding)
            start, end = view.start - before, view.end + after
            yield view, start, end, recordings.get_segments(results[view.video.id], start, end)

    def compute_digest(incident: Incident) -> str:
        """Of all that the measurements depend on."""
        inputs: list[object] = [incident.is_timed, float(incident.views[0].start)]
        for _, start, end, segments in find_intervals(incident):
            inputs += [float(start), float(end)]
            for segment in segments:
                path, key = segment.video.path, (segment.video.fingerprint, float(segment.offset))
                inputs += [compute_telemetry_signature(path, key), path.exists()]
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]

    def read_incident_telemetry(incident: Incident) -> Telemetry:
        """On the time axis of the first view. Often only the front camera's file has any."""
        found = Telemetry()
        for view, start, end, segments in find_intervals(incident):
            telemetry = read_recording_telemetry((segment.video.path, segment.offset) for segment in segments)
            telemetry = telemetry.select(start, end).shift(incident.views[0].start - view.start)
            if telemetry.gps:
                return telemetry
            found = found or telemetry
        return found

    def select_telemetry(incident: Incident) -> Telemetry:
        """The stored telemetry stays if it has more samples: its files may have been overwritten since."""
        stored = catalog.get_telemetry(incident.id) if catalog else None
        return max(
            read_incident_telemetry(incident),
            stored or Telemetry(),
            key=lambda telemetry: (len(telemetry.gps), len(telemetry.acceleration)),
        )

    def measure_incident(incident: Incident) -> Incident:
        digest = compute_digest(incident) if catalog else None
        if digest and digest == incident.measurement_digest:
            return incident
        changes: dict[str, Any] = {"measurement_digest": digest}
        if telemetry := select_telemetry(incident):
            changes |= _summarize_incident(incident, telemetry)
        if catalog:
            with catalog.transaction():
                catalog.update_incident(incident.id, **changes)
                if telemetry:
                    catalog.save_telemetry(incident.id, telemetry, incident.views[0].start)
        return replace(incident, **changes)

    return tuple(map(measure_incident, incidents))


def _summarize_incident(incident: Incident, telemetry: Telemetry) -> dict[str, Any]:
    summary = summarize_telemetry(telemetry, incident.views[0].start)
    latitude, longitude = summary.latitude, summary.longitude
    return {
        **{name: getattr(summary, name) if incident.is_timed else None for name in _TIMED_FIELDS},
        "position": None if latitude is None or longitude is None else (latitude, longitude),
    }
