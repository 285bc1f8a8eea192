"""Scans, incidents and live items as JSON or CSV, and the choice of format. No result ends in a newline."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.catalog.entities import Incident, Video, View
from crash_tf.catalog.ingestion import IncidentScan
from crash_tf.core.formatting import escape_unprintable, format_csv_text, format_iso_clock
from crash_tf.core.problems import Gap
from crash_tf.detection.results import Candidate, Score, VideoResult
from crash_tf.reports.text import format_incidents_text, format_item_text, format_scan_text
from crash_tf.scoring.events import Event
from crash_tf.telemetry.units import SpeedUnit

FORMATS = ("text", "json", "csv")
CSV_COLUMNS = ("path", "camera", "kind", "start", "peak", "end", "score", "wall_clock", "status", "problem")
CSV_HEADER = ",".join(CSV_COLUMNS)
INCIDENT_CSV_COLUMNS = (
    *("id", "kind", "vehicle", "wall_clock", "score", "verdict", "note"),
    *("speed_before_kmh", "speed_after_kmh", "peak_acceleration_g"),
    *("path", "camera_name", "start", "end", "clip", "view_count"),
)

_ITEM_KINDS = {Event: "crash", Candidate: "candidate", Gap: "unread", Score: "score"}

type Fields = dict[str, Any]


def _round_value(value: float | None, digits: int) -> float | None:
    return None if value is None else round(float(value), digits)


def _serialize_item(item: Event | Candidate | Gap | Score, recorded_at: datetime | None) -> Fields:
    fields = {
        key: value if key == "reason" else _round_value(value, 6 if key == "score" else 3)
        for key, value in (item.to_json() if isinstance(item, Gap) else asdict(item)).items()
    }
    return fields | {
        "wall_clock": format_iso_clock(recorded_at, item.time if isinstance(item, Score) else item.start)
    }


def _serialize_scores(video: VideoResult) -> Fields:
    return {
        "time": np.round(video.times.astype(float), 3).tolist(),
        "score": np.round(video.scores.astype(float), 6).tolist(),
    }


def _serialize_video(video: VideoResult, scores: bool) -> Fields:
    return {
        "path": str(video.path),
        "status": video.status,
        "problem": video.problem,
        "recovery": video.recovery,
        "duration": _round_value(video.duration, 3),
        "events": [_serialize_item(event, video.recorded_at) for event in video.events],
        "candidates": [_serialize_item(event, video.recorded_at) for event in video.candidates],
        "gaps": [_serialize_item(gap, video.recorded_at) for gap in video.gaps],
        "camera": video.camera,
        "camera_name": video.camera_name,
        "recorded_at": format_iso_clock(video.recorded_at),
        "follows": video.follows and str(video.follows),
        "copy_of": video.copy_of and str(video.copy_of),
        "scanned_proxy": video.scanned_proxy and str(video.scanned_proxy),
        **({"scores": _serialize_scores(video)} if scores else {}),
    }


def _serialize_view(view: View) -> Fields:
    return {
        "path": str(view.path),
        "camera": view.video.camera,
        "camera_name": view.camera_name,
        "start": _round_value(view.start, 3),
        "end": _round_value(view.end, 3),
        "score": _round_value(view.score, 6),
        "clip": view.clip,
    }


def serialize_incident(incident: Incident) -> Fields:
    """Leaves out the position, which is private."""
    return {
        "id": incident.id,
        "kind": incident.kind,
        "vehicle": incident.vehicle,
        "wall_clock": format_iso_clock(incident.wall_clock),
        "score": _round_value(incident.score, 6),
        "verdict": incident.verdict,
        "note": incident.note or None,
        "flag_reason": incident.flag_reason,
        "is_preliminary": incident.is_preliminary,
        "speed_before_kmh": _round_value(incident.speed_before_kmh, 1),
        "speed_after_kmh": _round_value(incident.speed_after_kmh, 1),
        "peak_acceleration_g": _round_value(incident.peak_acceleration_g, 2),
        "views": [_serialize_view(view) for view in incident.views],
    }


def _format_path_cell(path: Path) -> str:
    """A name that a spreadsheet would take for a formula, number or date gets ./ and is still a path."""
    text = escape_unprintable(path)
    is_text = path.is_absolute() or (path.suffix[1:2].isalpha() and format_csv_text(text) == text)
    return text if is_text else f"./{text}"


def _create_item_row(item: Event | Candidate | Gap | Score, recorded_at: datetime | None) -> Fields:
    row = {"kind": _ITEM_KINDS[type(item)], **_serialize_item(item, recorded_at)}
    if isinstance(item, Gap):
        row["problem"] = format_csv_text(row.pop("reason"))
    if isinstance(item, Score):
        row["start"] = row.pop("time")
    return row


def _create_source_cells(video: Video) -> Fields:
    camera = format_csv_text(video.camera_name if video.is_multi_camera_file else None)
    return {"path": _format_path_cell(video.path), "camera": camera, "status": video.status}


def _iterate_scan_rows(scan: IncidentScan, scores: bool) -> Iterator[Fields]:
    """Each video's crashes, gaps and scores; then all candidates; then the flagged incidents."""
    intervals: dict[str, list[tuple[float, float]]] = {}
    for view in (view for incident in scan.incidents for view in incident.views):
        intervals.setdefault(view.video.id, []).append((view.start, view.end))

    def select_events(video: Video, events: Sequence[Event]) -> Iterator[Event]:
        for event in events:
            overlaps = (
                start <= event.end and event.start <= end for start, end in intervals.get(video.id, [])
            )
            if not scan.new_only or any(overlaps):
                yield event

    pairs = list(zip(scan.catalog_videos, scan.videos, strict=True))
    for video, result in pairs:
        items: list[Event | Gap] = [*select_events(video, result.events), *result.gaps]
        rows = [_create_item_row(item, result.recorded_at) for item in items]
        if video.status == "unreadable" or (video.status == "partial" and not video.gaps):
            rows.append({"kind": "unread", "problem": format_csv_text(video.problem)})
        if scores:
            steps = zip(*_serialize_scores(result).values(), strict=True)
            rows += [{"kind": "score", "start": time, "score": score} for time, score in steps]
        source_cells = _create_source_cells(video)
        yield from (source_cells | row for row in rows)
    for video, result in pairs:
        for event in select_events(video, result.candidates):
            yield (
                _create_source_cells(video)
                | _create_item_row(event, result.recorded_at)
                | {"kind": "candidate"}
            )
    for incident in (incident for incident in scan.incidents if incident.kind == "flagged"):
        view = incident.views[0]
        yield _create_source_cells(view.video) | {
            "kind": "flagged",
            "start": _round_value(view.start, 3),
            "end": _round_value(view.end, 3),
            "wall_clock": format_iso_clock(incident.wall_clock),
        }


def _create_incident_row(incident: Incident) -> Fields:
    view = incident.views[0]
    row: Fields = _serialize_view(view) | serialize_incident(incident) | {"view_count": len(incident.views)}
    row |= {name: format_csv_text(row[name]) for name in ("vehicle", "note", "camera_name")}
    row["path"] = _format_path_cell(view.path)
    return {name: row[name] for name in INCIDENT_CSV_COLUMNS}


def _format_csv(rows: Iterable[Fields], columns: Sequence[str], has_header: bool = True) -> str:
    """Quotes all text, which keeps a name in one cell also where a spreadsheet splits at semicolons."""
    output = io.StringIO()
    if has_header:
        print(*columns, sep=",", file=output)
    csv.DictWriter(output, columns, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return output.getvalue().rstrip("\n")


def format_scan(scan: IncidentScan, format: str, scores: bool = False) -> str:
    if format == "json":
        videos = [_serialize_video(video, scores) for video in scan.videos]
        incidents = [serialize_incident(incident) for incident in scan.incidents]
        return json.dumps({"videos": videos, "incidents": incidents, "threshold": scan.threshold})
    if format == "csv":
        return _format_csv(_iterate_scan_rows(scan, scores), CSV_COLUMNS)
    return format_scan_text(scan, scores)


def format_incidents(
    incidents: Sequence[Incident], videos: Sequence[Video], format: str, unit: SpeedUnit
) -> str:
    """`videos` are those of the catalog. Text and JSON name the unread ones."""
    if format == "json":
        unread = [
            {
                "path": str(video.path),
                "vehicle": video.vehicle,
                "status": video.status,
                "problem": video.problem,
            }
            for video in videos
            if video.status != "ok"
        ]
        return json.dumps(
            {"incidents": [serialize_incident(incident) for incident in incidents], "unread": unread}
        )
    if format == "csv":
        return _format_csv(map(_create_incident_row, incidents), INCIDENT_CSV_COLUMNS)
    return format_incidents_text(incidents, videos, unit)


def format_live_item(
    item: Event | Candidate | Gap | Score, format: str, source: str, started_at: datetime | None = None
) -> str:
    """One line. `source` must not contain a password. CSV lines go under CSV_HEADER."""
    if format == "json":
        return json.dumps(
            {"path": source, "kind": _ITEM_KINDS[type(item)], **_serialize_item(item, started_at)}
        )
    if format == "csv":
        row = {"path": format_csv_text(source), **_create_item_row(item, started_at)}
        return _format_csv([row], CSV_COLUMNS, has_header=False)
    return format_item_text(item, started_at)
