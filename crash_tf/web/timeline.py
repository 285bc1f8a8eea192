"""Endpoints of the timeline: a vehicle's day as trips, and playback of any moment."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Annotated

import numpy as np
from msgspec import Meta

from crash_tf.catalog.alignment import Instant, VideoGraph
from crash_tf.catalog.entities import Incident, Video
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.core.formatting import escape_unprintable
from crash_tf.web.files import publish_temporary_file
from crash_tf.web.playback import read_frame_times
from crash_tf.web.routing import Context, Router
from crash_tf.web.serialization import Json, serialize_clock, serialize_gaps, serialize_series

MAX_PAUSE_SECONDS = 300
"""A longer interval without footage ends a trip."""
MAX_TRIP_SECONDS = 3600
"""Longer trips are split, so that one pixel stays a few seconds."""

type Trip = list[tuple[Video, float]]
"""Videos, each with the time of its first frame in seconds from the trip's start."""

router = Router()


def _get_clock(video: Video) -> datetime:
    assert video.recorded_at
    return video.recorded_at.replace(tzinfo=None)


def _group_by_clock(videos: Sequence[Video]) -> list[Trip]:
    trips: list[Trip] = []
    trip_start, trip_duration = datetime.min, -float("inf")
    for video in sorted(videos, key=_get_clock):
        offset = (_get_clock(video) - trip_start).total_seconds()
        if offset > trip_duration + MAX_PAUSE_SECONDS or offset >= MAX_TRIP_SECONDS:
            trips.append([])
            trip_start, trip_duration, offset = _get_clock(video), 0.0, 0.0
        trips[-1].append((video, offset))
        trip_duration = max(trip_duration, offset + video.duration)
    return trips


def _group_by_recording(videos: Sequence[Video]) -> list[Trip]:
    """For videos without a clock, only the consecutive files of a recording share a time axis."""
    graph = VideoGraph(videos)
    return [
        [(video, graph.get_recording_time(Instant(video, 0.0))[1]) for video in recording]
        for recording in graph.recordings
    ]


def _serialize_video(catalog: Catalog, video: Video, offset: float) -> Json:
    """The scores are the highest of each second."""
    times, scores = catalog.get_scores(video.id)
    seconds, first_indices = np.unique(np.floor(times), return_index=True)
    return {
        "id": video.id,
        "name": escape_unprintable(video.path.name),
        "clock": serialize_clock(video.recorded_at),
        "offset": offset,
        "duration": video.duration,
        "threshold": video.threshold,
        "gaps": serialize_gaps(video),
        "scores": serialize_series(seconds + 0.5, np.maximum.reduceat(scores, first_indices)),
    }


def _serialize_trip(
    catalog: Catalog, trip: Trip, day: date | None, incidents: dict[str, list[Incident]]
) -> Json:
    """`incidents` are keyed by the video id of their first view."""
    first_video = trip[0][0]
    lanes, unreadable = defaultdict(list), []
    for video, offset in trip:
        if video.status == "unreadable":
            unreadable.append(
                {"name": escape_unprintable(video.path.name), "problem": video.problem, "offset": offset}
            )
        else:
            key = video.copy_of is not None, video.camera_name or "camera", video.camera
            lanes[key].append(_serialize_video(catalog, video, offset))
    return {
        "name": escape_unprintable(first_video.path.name),
        "clock": serialize_clock(first_video.recorded_at),
        "day_offset": day
        and (_get_clock(first_video) - datetime.combine(day, datetime.min.time())).total_seconds(),
        "duration": max(offset + video.duration for video, offset in trip),
        "lanes": [
            {"camera_name": f"{name} copy" if is_copy else name, "videos": videos}
            for (is_copy, name, _), videos in sorted(lanes.items())
        ],
        "unreadable": unreadable,
        "incidents": [
            {
                "id": incident.id,
                "kind": incident.kind,
                "verdict": incident.verdict,
                "offset": offset + incident.views[0].start,
            }
            for video, offset in trip
            for incident in incidents[video.id]
        ],
    }


@router.add_route("GET", "/api/days")
def list_days(context: Context, vehicle: str) -> Json:
    """The latest day first, then None if some videos have no clock."""
    days = sorted(context.catalog.list_days(vehicle), key=lambda day: day or date.min, reverse=True)
    return {"days": [day and day.isoformat() for day in days]}


@router.add_route("GET", "/api/trips")
def list_trips(context: Context, vehicle: str, day: date | None = None) -> Json:
    catalog = context.catalog
    videos = catalog.list_day_videos(vehicle, day)
    if not videos:
        return {"trips": []}
    # A video may extend into the previous or the next day.
    margin = timedelta(days=1)
    incidents = defaultdict(list)
    for incident in catalog.list_incidents(
        vehicle=vehicle, date_from=day and day - margin, date_to=day and day + margin
    ):
        incidents[incident.views[0].video.id].append(incident)
    trips = _group_by_clock(videos) if day else _group_by_recording(videos)
    return {"trips": [_serialize_trip(catalog, trip, day, incidents) for trip in trips]}


@router.add_route("GET", "/api/videos/{video_id}/chunk")
def get_chunk(context: Context, video_id: str, time: Annotated[float, Meta(ge=0, lt=2**31)]) -> Json:
    video = context.catalog.get_video(video_id)
    if not (source := context.catalog.find_source(video)):
        path = escape_unprintable(video.absolute_path)
        raise CrashTfError(
            f"{path} is missing or has changed. Insert the card, or scan it at its new location."
        )
    chunk = context.server.chunks.get_chunk(video, source, time)
    return {
        "url": publish_temporary_file(context.server, chunk.path),
        "start": chunk.start,
        "end": chunk.end,
        "frame_times": read_frame_times(chunk.path),
        "label": video.camera_name,
    }
