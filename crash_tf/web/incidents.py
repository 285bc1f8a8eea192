"""Endpoints of the incident queue: listing, verdicts, notes, manual incidents and evidence packages."""

import uuid
from datetime import date
from typing import Annotated

from msgspec import Meta

from crash_tf.api.incidents import add_manual_incident, delete_manual_incident
from crash_tf.api.pack import pack_incident
from crash_tf.catalog.entities import Verdict
from crash_tf.catalog.store import IncidentFilter
from crash_tf.core.formatting import escape_unprintable
from crash_tf.telemetry.units import SpeedUnit
from crash_tf.web.files import publish_temporary_file
from crash_tf.web.routing import Context, Router
from crash_tf.web.serialization import Json, serialize_details, serialize_summary

PAGE_SIZE = 50
MAX_LISTED_VIDEOS = 200
MAX_NOTE_LENGTH = 10_000

router = Router()


@router.add_route("GET", "/api/vehicles")
def list_vehicles(context: Context) -> Json:
    return {"vehicles": context.catalog.list_vehicles()}


@router.add_route("GET", "/api/unscanned")
def list_unscanned_videos(context: Context) -> Json:
    # Parking recordings come last, so that they cannot displace a damaged file from the list.
    videos = sorted(context.catalog.list_unread_videos(), key=lambda video: video.is_low_frame_rate)
    return {
        "count": len(videos),
        "videos": [
            {
                "vehicle": video.vehicle,
                "path": escape_unprintable(video.path),
                "problem": video.problem,
                "is_unfinished_scan": not video.id,
            }
            for video in videos[:MAX_LISTED_VIDEOS]
        ],
    }


@router.add_route("DELETE", "/api/unfinished_scans")
def delete_unfinished_scans(context: Context) -> None:
    """For a scan of the wrong directory, which the user cancelled and will not repeat."""
    context.catalog.delete_unfinished_scans()
    context.server.schedule_page_update(context.catalog)


@router.add_route("GET", "/api/incidents")
def list_incidents(
    context: Context,
    vehicle: str | None = None,
    kind: str | None = None,
    verdict: str | None = None,
    date_from: date | None = None,
    date_to: date | None = None,
    offset: Annotated[int, Meta(ge=0, lt=2**31)] = 0,
) -> Json:
    incidents = context.catalog.list_incidents(
        PAGE_SIZE + 1,
        offset,
        vehicle=vehicle,
        kind=kind,
        verdict=verdict,
        date_from=date_from,
        date_to=date_to,
    )
    return {
        "incidents": list(map(serialize_summary, incidents[:PAGE_SIZE])),
        "has_more": len(incidents) > PAGE_SIZE,
    }


@router.add_route("GET", "/api/incident_counts")
def count_incidents(
    context: Context,
    vehicle: str | None = None,
    kind: str | None = None,
    date_from: date | None = None,
    date_to: date | None = None,
) -> Json:
    filters = IncidentFilter(vehicle=vehicle, kind=kind, date_from=date_from, date_to=date_to)
    return {
        "total": context.catalog.count_incidents(**filters),
        "unreviewed": context.catalog.count_incidents(**filters | IncidentFilter(verdict="none")),
    }


@router.add_route("GET", "/api/incidents/{incident_id}")
def get_incident(context: Context, incident_id: str) -> Json:
    return serialize_details(context.catalog, context.catalog.get_incident(incident_id))


@router.add_route("PUT", "/api/incidents/{incident_id}/verdict")
def set_verdict(context: Context, incident_id: str, verdict: Verdict | None) -> Json:
    incident = context.catalog.set_verdict(incident_id, verdict)
    if verdict == "confirmed":
        context.server.schedule_original_copy(incident.id)
    context.server.schedule_page_update(context.catalog)
    return serialize_summary(incident)


@router.add_route("PUT", "/api/incidents/{incident_id}/note")
def set_note(
    context: Context, incident_id: str, note: Annotated[str, Meta(max_length=MAX_NOTE_LENGTH)]
) -> None:
    context.catalog.set_note(incident_id, note)
    context.server.schedule_page_update(context.catalog)


@router.add_route("PUT", "/api/speed_unit")
def set_speed_unit(context: Context, unit: SpeedUnit) -> None:
    context.catalog.set_speed_unit(unit)
    context.server.schedule_page_update(context.catalog)


@router.add_route("POST", "/api/incidents")
def mark_crash(context: Context, video_id: str, time: float) -> Json:
    """An incident that is already at `time` is confirmed instead. The result lets the page undo either."""
    verdicts = context.catalog.list_verdicts()
    incident = add_manual_incident(context.server.directory, video_id, time)
    context.server.schedule_original_copy(incident.id)  # Reports the copies that failed.
    return {
        "id": incident.id,
        "is_created": incident.id not in verdicts,
        "previous_verdict": verdicts.get(incident.id),
    }


@router.add_route("DELETE", "/api/incidents/{incident_id}")
def delete_incident(context: Context, incident_id: str) -> None:
    delete_manual_incident(context.server.directory, incident_id)


@router.add_route("POST", "/api/incidents/{incident_id}/package")
def create_package(context: Context, incident_id: str) -> Json:
    server, incident = context.server, context.catalog.get_incident(incident_id)
    package = pack_incident(server.directory, incident.id, server.temporary_path / f"{uuid.uuid4().hex}.zip")
    clock = f"_{incident.wall_clock:%Y-%m-%d_%H%M%S}" if incident.wall_clock else ""
    url = publish_temporary_file(server, package.path, f"incident{clock}_{incident.id}.zip")
    return {"url": url, "warnings": package.warnings}
