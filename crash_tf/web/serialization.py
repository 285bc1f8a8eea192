"""Catalog entities as the JSON that the page shows."""

from datetime import datetime
from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike

from crash_tf.catalog.entities import Incident, Video, View
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.core.formatting import escape_unprintable
from crash_tf.telemetry.analysis import get_chart_series
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.units import convert_speed, format_map_url, format_speed
from crash_tf.web.files import find_media_file, get_media_url
from crash_tf.web.playback import read_frame_times

type Json = dict[str, Any]


def serialize_clock(clock: datetime | None) -> str | None:
    return clock.replace(tzinfo=None).isoformat(timespec="milliseconds") if clock else None


def serialize_series(times: ArrayLike, values: ArrayLike, origin: float = 0.0) -> Json:
    offsets = np.asarray(times) - origin
    return {"time": offsets.round(2).tolist(), "value": np.asarray(values).round(3).tolist()}


def serialize_gaps(video: Video, offset: float = 0.0) -> list[Json]:
    return [
        {"start": gap.start + offset, "end": gap.end + offset, "reason": gap.reason} for gap in video.gaps
    ]


def serialize_summary(incident: Incident) -> Json:
    """An entry of the queue."""
    view = incident.views[0]
    return {
        "id": incident.id,
        "kind": incident.kind,
        "flag_reason": incident.flag_reason,
        "vehicle": incident.vehicle,
        "wall_clock": serialize_clock(incident.wall_clock),
        "is_clock_coarse": bool(view.video.clock and view.video.clock.resolution > 1),
        "file_name": escape_unprintable(view.path.name),
        "start": view.start,
        "score": incident.score,
        "verdict": incident.verdict,
        "is_preliminary": incident.is_preliminary,
        "poster": view.media.poster and get_media_url(view.media.poster),
    }


def _serialize_source(catalog: Catalog, view: View) -> Json:
    path = find_media_file(catalog, view.media.preview)
    if not (view.media.preview and path):
        raise CrashTfError(view.media.problem or "the clip is missing")
    if not (frame_times := read_frame_times(path)):
        raise CrashTfError("the clip has no frames")
    return {
        "url": get_media_url(view.media.preview),
        "start": view.media.preview_start - view.start,
        "frame_times": frame_times,
        "label": view.camera_name,
    }


def _serialize_telemetry(catalog: Catalog, incident: Incident) -> Json:
    unit, origin = catalog.speed_unit, incident.views[0].start
    series = get_chart_series(catalog.get_telemetry(incident.id) or Telemetry())
    speed, acceleration = series["speed"], series["acceleration"]
    speeds = {"speed_before": incident.speed_before_kmh, "speed_after": incident.speed_after_kmh}
    return {
        "speed_unit": unit,
        "speed": serialize_series(speed["time"], [convert_speed(kmh, unit) for kmh in speed["kmh"]], origin),
        "acceleration": serialize_series(acceleration["time"], acceleration["g"], origin),
        "peak_acceleration_g": incident.peak_acceleration_g,
        "map_url": incident.position and format_map_url(*incident.position),
        **{name: None if kmh is None else format_speed(kmh, unit) for name, kmh in speeds.items()},
    }


def serialize_details(catalog: Catalog, incident: Incident) -> Json:
    """The times in `sources`, `gaps` and the series are seconds from the incident's start."""
    first_view = incident.views[0]
    sources, problems = [], []
    for view in incident.views:
        if view is first_view or not view.is_redundant:
            try:
                sources.append(_serialize_source(catalog, view))
            except (CrashTfError, av.FFmpegError) as error:
                problems.append(escape_unprintable(f"{view.camera_name or view.path.name}: {error}"))
    return {
        **serialize_summary(incident),
        **_serialize_telemetry(catalog, incident),
        "note": incident.note,
        "duration": first_view.end - first_view.start,
        "sources": sources,
        "problems": problems,
        "scores": serialize_series(*catalog.get_view_scores(first_view), first_view.start),
        "threshold": first_view.video.threshold,
        "gaps": [
            gap
            for span in first_view.media.spans
            for gap in serialize_gaps(catalog.get_video(span.video_id), span.offset - first_view.start)
        ],
        "files": [
            {
                "path": escape_unprintable(view.video.absolute_path),
                "start": view.start,
                "clips": [get_media_url(clip) for clip in view.media.clips if find_media_file(catalog, clip)],
            }
            for view in incident.views
        ],
    }
