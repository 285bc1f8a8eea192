"""Scans, incidents and live items as text for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import datetime

from crash_tf.catalog.entities import Incident, Video
from crash_tf.catalog.ingestion import IncidentScan
from crash_tf.core.formatting import escape_unprintable, format_timestamp, format_wall_clock
from crash_tf.core.problems import Gap
from crash_tf.detection.results import Candidate, Score
from crash_tf.reports.summary import (
    FLAG_DESCRIPTIONS,
    format_incident_clock,
    format_measurements,
    format_summary,
    format_video_name,
    group_unread_videos,
)
from crash_tf.scoring.events import Event
from crash_tf.telemetry.units import SpeedUnit

LINE_WIDTH = 100


def _join_fields(*fields: object) -> str:
    return "  ".join(str(field) for field in fields if field)


def _format_interval(start: float, end: float) -> str:
    return f"{format_timestamp(start)} to {format_timestamp(end)}"


def format_item_text(item: Event | Candidate | Gap | Score, started_at: datetime | None) -> str:
    if isinstance(item, Score):
        return f"{format_timestamp(item.time)}  score {item.score:.4f}"
    clock = f"  at {format_wall_clock(started_at, item.start)}" if started_at else ""
    if isinstance(item, Gap):
        return (
            f"not scored {_format_interval(item.start, item.end)}{clock}: {escape_unprintable(item.reason)}"
        )
    kind = "candidate" if isinstance(item, Candidate) else "crash"
    return f"{kind} {_format_interval(item.start, item.end)}  score {item.score:.2f}{clock}"


def _iterate_incident_lines(
    incident: Incident, unit: SpeedUnit, continued_ids: set[str | None]
) -> Iterator[str]:
    first, *others = incident.views
    yield format_video_name(first.video)
    yield "  " + _join_fields(
        f"{incident.kind} {_format_interval(first.start, first.end)}",
        incident.score is not None and f"score {incident.score:.2f}",
        incident.wall_clock and f"at {format_incident_clock(incident)}",
        incident.kind == "flagged"
        and incident.flag_reason
        and f"({FLAG_DESCRIPTIONS[incident.flag_reason]})",
        first.end > first.video.duration
        and first.video.id in continued_ids
        and "(continues in the next file)",
    )
    yield "  " + _join_fields(
        f"id {incident.id}",
        f"vehicle {incident.vehicle}",
        format_measurements(incident, unit),
        incident.verdict,
    )
    for view in others:
        yield f"  also in {format_video_name(view.video)} at {format_timestamp(view.start)}"
    if incident.note:
        yield f"  note: {escape_unprintable(incident.note)}"


def _format_incidents(incidents: Sequence[Incident], videos: Sequence[Video], unit: SpeedUnit) -> list[str]:
    """One paragraph for each kind."""
    continued_ids = {video.follows for video in videos}
    paragraphs: dict[str, list[str]] = {}
    for incident in incidents:
        paragraphs.setdefault(incident.kind, []).extend(
            _iterate_incident_lines(incident, unit, continued_ids)
        )
    return ["\n".join(lines) for lines in paragraphs.values()]


def _wrap_detail(text: str) -> list[str]:
    return textwrap.wrap(text, LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")


def _format_recoveries(videos: Sequence[Video]) -> str:
    lines = []
    for video in videos:
        if video.recovery:
            lines += [format_video_name(video), *_wrap_detail(escape_unprintable(video.recovery))]
    return "\n".join(lines)


def _format_unread(videos: Sequence[Video]) -> str:
    lines: list[str] = []
    for (status, cause), names in group_unread_videos(videos).items():
        lines += [*names, *_wrap_detail(f"{status}: {cause}")]
    return "\n".join(lines)


def _format_scores(scan: IncidentScan) -> str:
    lines = []
    for video, result in zip(scan.catalog_videos, scan.videos, strict=True):
        if len(result.times):
            lines.append(f"Scores of {format_video_name(video)}")
            lines += [
                f"  {time:9.2f}  {score:.4f}" for time, score in zip(result.times, result.scores, strict=True)
            ]
    return "\n".join(lines)


def _join_paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def format_scan_text(scan: IncidentScan, scores: bool = False) -> str:
    """Dismissed incidents are only counted. With `new_only` there is no summary, so the text may be empty."""
    videos = scan.catalog_videos
    listed = [incident for incident in scan.incidents if incident.verdict != "dismissed"]
    return _join_paragraphs(
        _format_scores(scan) if scores else "",
        *_format_incidents(listed, videos, scan.speed_unit),
        _format_recoveries([video for video in videos if not scan.new_only or video.status != "ok"]),
        _format_unread(videos),
        "" if scan.new_only else format_summary(videos, scan.incidents),
    )


def format_incidents_text(incidents: Sequence[Incident], videos: Sequence[Video], unit: SpeedUnit) -> str:
    """`videos` are those of the catalog, of which the unread ones are named."""
    empty_text = "No incidents." if videos else "No scan has been stored in this directory."
    return _join_paragraphs(
        *_format_incidents(incidents, videos, unit) or [empty_text], _format_unread(videos)
    )
