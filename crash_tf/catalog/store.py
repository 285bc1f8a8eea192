"""Queries and updates of the catalog in an output directory."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import astuple, replace
from datetime import date, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from crash_tf.catalog.database import CatalogError, Database, decode_entity, encode_json
from crash_tf.catalog.entities import (
    KINDS,
    VERDICTS,
    Incident,
    OutputFile,
    ScanRecord,
    Scores,
    Verdict,
    Video,
    View,
)
from crash_tf.catalog.layout import CATALOG_FILE, ORIGINALS_DIRECTORY, is_output_directory
from crash_tf.core.errors import CrashTfError, check_choice
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.units import SpeedUnit
from crash_tf.video.fingerprint import compute_fingerprint

_SCORE_DTYPE = np.dtype("<f4")
_INCIDENT_ORDER = "kind_rank, score DESC, wall_clock, id"
_FILTER_CONDITIONS = {
    "vehicle": "vehicle = :vehicle",
    "kind": "kind = :kind",
    "verdict": "coalesce(verdict, 'none') = :verdict",
    "date_from": "substr(wall_clock, 1, 10) >= :date_from",
    "date_to": "substr(wall_clock, 1, 10) <= :date_to",
}


class NotFoundError(CrashTfError):
    """The catalog has no incident or video with the given id."""


class IncidentFilter(TypedDict, total=False):
    vehicle: str | None
    kind: str | None
    verdict: str | None
    """A verdict, or "none"."""
    date_from: date | None
    date_to: date | None


def _build_condition(filters: IncidentFilter) -> tuple[str, dict[str, object]]:
    check_choice("kind", filters.get("kind"), KINDS)
    check_choice("verdict", filters.get("verdict"), (*VERDICTS, "none"))
    parameters: dict[str, object] = {name: str(value) for name, value in filters.items() if value is not None}
    return " AND ".join(_FILTER_CONDITIONS[name] for name in parameters) or "true", parameters


def _format_clock(clock: datetime | None) -> str | None:
    return clock.replace(tzinfo=None).isoformat(timespec="milliseconds") if clock else None


def _encode_scores(scores: Scores) -> list[bytes]:
    return [array.astype(_SCORE_DTYPE).tobytes() for array in scores]


def _omit_field(entity: object, name: str) -> dict[str, Any]:
    return {key: value for key, value in vars(entity).items() if key != name}


def check_catalog(directory: Path) -> None:
    """Raises CatalogError for a foreign, damaged or newer catalog, before a scan spends hours on it."""
    if (directory / CATALOG_FILE).exists():
        with closing(Database(directory / CATALOG_FILE)) as database:
            database.has_schema()


class Catalog:
    """One connection to the catalog. Use one instance per thread."""

    def __init__(self, directory: str | os.PathLike[str], create: bool = False) -> None:
        self.directory = Path(directory)
        if create:
            self.directory.mkdir(parents=True, exist_ok=True)
        elif not is_output_directory(self.directory):
            raise CatalogError(f"{directory} has no {CATALOG_FILE}: give the --output_dir of a scan")
        self._database = Database(self.directory / CATALOG_FILE)
        self.transaction = self._database.transaction
        try:
            if not self._database.has_schema():
                self._initialize()
        except BaseException:
            self.close()
            raise

    def _initialize(self) -> None:
        from crash_tf.catalog.migration import read_legacy_directory

        with self.transaction():
            if self._database.has_schema():  # Another process got the lock first.
                return
            self._database.create_schema()
            legacy = read_legacy_directory(self.directory)
            self.save_scan(legacy.videos, legacy.scores, legacy.incidents)
            for file in legacy.files:
                self.save_file(file)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def data_version(self) -> int:
        """Changes when another connection commits."""
        return self._database.query_value("PRAGMA data_version")

    # Incidents

    def _query_incidents(self, selection: str, parameters: Mapping[str, object]) -> list[Incident]:
        rows = self._database.execute(
            f"""SELECT selected.id, selected.data, views.data, videos.data
            FROM (SELECT * FROM incidents {selection}) AS selected
            JOIN views ON incident_id = selected.id JOIN videos ON videos.id = video_id
            ORDER BY kind_rank, score DESC, wall_clock, selected.id, rank""",
            parameters,
        )
        return [
            decode_entity(
                Incident, data, views=[json.loads(row[2]) | {"video": json.loads(row[3])} for row in views]
            )
            for (_, data), views in groupby(rows, lambda row: row[:2])
        ]

    def list_incidents(
        self, limit: int | None = None, offset: int = 0, **filters: Unpack[IncidentFilter]
    ) -> list[Incident]:
        """In the order of KINDS, then by descending score."""
        condition, parameters = _build_condition(filters)
        return self._query_incidents(
            f"WHERE {condition} ORDER BY {_INCIDENT_ORDER} LIMIT :limit OFFSET :offset",
            parameters | {"limit": -1 if limit is None else limit, "offset": offset},
        )

    def list_incidents_near(self, video: Video) -> list[Incident]:
        """Those with a view in `video`, and those of its vehicle within a minute of it by the clock."""
        return self._query_incidents(
            "WHERE id IN (SELECT incident_id FROM views WHERE video_id = :id) "
            "OR (vehicle = :vehicle AND wall_clock BETWEEN :start AND :end)",
            {
                "id": video.id,
                "vehicle": video.vehicle,
                "start": _format_clock(video.get_wall_clock(-60)),
                "end": _format_clock(video.get_wall_clock(video.duration + 60)),
            },
        )

    def count_incidents(self, **filters: Unpack[IncidentFilter]) -> int:
        condition, parameters = _build_condition(filters)
        return self._database.query_value(f"SELECT count(*) FROM incidents WHERE {condition}", parameters)

    def list_verdicts(self) -> dict[str, Verdict | None]:
        """By id, for all incidents."""
        return dict(self._database.execute("SELECT id, verdict FROM incidents"))

    def get_incident(self, incident_id: str) -> Incident:
        if incident_id.isascii():
            for incident in self._query_incidents("WHERE id = :id", {"id": incident_id.strip().lower()}):
                return incident
        raise NotFoundError(f"{self.directory} has no incident with id {incident_id!r}")

    def save_incident(self, incident: Incident) -> None:
        """Inserts or replaces it. Its videos must be in the catalog."""
        with self.transaction():
            self._database.upsert(
                "incidents",
                id=incident.id,
                vehicle=incident.vehicle,
                kind=incident.kind,
                kind_rank=KINDS.index(incident.kind),
                score=incident.score,
                wall_clock=_format_clock(incident.wall_clock),
                verdict=incident.verdict,
                data=encode_json(_omit_field(incident, "views")),
            )
            self._database.execute("DELETE FROM views WHERE incident_id = ?", [incident.id])
            for rank, view in enumerate(incident.views):
                data = encode_json(_omit_field(view, "video"))
                self._database.upsert(
                    "views", incident_id=incident.id, rank=rank, video_id=view.video.id, data=data
                )

    def update_incident(self, incident_id: str, **changes: Any) -> Incident:
        with self.transaction():
            incident = replace(self.get_incident(incident_id), **changes)
            self.save_incident(incident)
        return incident

    def delete_incident(self, incident_id: str) -> None:
        self._database.execute("DELETE FROM incidents WHERE id = ?", [incident_id])

    def set_verdict(self, incident_id: str, verdict: Verdict | None, note: str | None = None) -> Incident:
        """`verdict=None` clears the verdict. `note=None` keeps the note."""
        check_choice("verdict", verdict, VERDICTS)
        return self.update_incident(incident_id, verdict=verdict, **({} if note is None else {"note": note}))

    def set_note(self, incident_id: str, note: str) -> Incident:
        return self.update_incident(incident_id, note=note)

    def get_telemetry(self, incident_id: str) -> Telemetry | None:
        """The telemetry during the incident's clip, on the time axis of its first view."""
        data = self._database.query_value("SELECT data FROM telemetry WHERE incident_id = ?", [incident_id])
        if data is None:
            return None
        stored = json.loads(data)
        shift = self.get_incident(incident_id).views[0].start - stored["start"]
        return Telemetry.from_dict(stored["telemetry"]).shift(shift)

    def save_telemetry(self, incident_id: str, telemetry: Telemetry, start: float) -> None:
        """`start` is the incident's start on the time axis of `telemetry`."""
        data = json.dumps({"start": start, "telemetry": telemetry.to_dict()})
        self._database.upsert("telemetry", incident_id=incident_id, data=data)

    # Videos

    def _query_videos(self, selection: str, *parameters: object) -> list[Video]:
        rows = self._database.execute(f"SELECT data FROM videos {selection}", parameters)
        return [decode_entity(Video, data) for (data,) in rows]

    def get_video(self, video_id: str) -> Video:
        for video in self._query_videos("WHERE id = ?", video_id):
            return video
        raise NotFoundError(f"{self.directory} has no video with id {video_id!r}")

    def list_videos(self, vehicle: str | None = None) -> list[Video]:
        return self._query_videos(
            "WHERE vehicle = coalesce(?, vehicle) ORDER BY vehicle, starts_at NULLS LAST, rowid", vehicle
        )

    def list_unread_videos(self) -> list[Video]:
        """The paths of unfinished scans, then the unreadable and the partial videos that may still exist."""
        videos = self._query_videos("WHERE status IN ('unreadable', 'partial') ORDER BY status DESC, rowid")
        return [*self.list_unfinished_paths(), *(video for video in videos if not video.is_overwritten)]

    def find_videos(self, fingerprint: str | None, name: str) -> list[Video]:
        """The videos that have `fingerprint`, and at least all those whose file is called `name`."""
        return self._query_videos(
            "WHERE instr(data, ?) OR instr(data, ?)", json.dumps(fingerprint or name), json.dumps(name)[1:]
        )

    def list_day_videos(self, vehicle: str, day: date | None) -> list[Video]:
        """The videos that overlap `day`, or with None those without a clock."""
        if day is None:
            return self._query_videos("WHERE vehicle = ? AND starts_at IS NULL ORDER BY rowid", vehicle)
        return self._query_videos(
            "WHERE vehicle = ? AND starts_at < ? AND ends_at >= ? ORDER BY starts_at, rowid",
            vehicle,
            str(day + timedelta(days=1)),
            str(day),
        )

    def list_vehicles(self) -> list[str]:
        return [name for (name,) in self._database.execute("SELECT DISTINCT vehicle FROM videos ORDER BY 1")]

    def list_days(self, vehicle: str) -> list[date | None]:
        """The days with footage in ascending order, then None if some videos have no clock."""
        rows = self._database.execute(
            "SELECT substr(starts_at, 1, 10) AS day FROM videos WHERE vehicle = :vehicle UNION "
            "SELECT substr(ends_at, 1, 10) FROM videos WHERE vehicle = :vehicle ORDER BY day NULLS LAST",
            {"vehicle": vehicle},
        )
        return [day and date.fromisoformat(day) for (day,) in rows]

    def delete_video(self, video_id: str) -> None:
        """Does nothing if an incident refers to the video."""
        self._database.execute(
            "DELETE FROM videos WHERE id = ? AND id NOT IN (SELECT video_id FROM views)", [video_id]
        )

    def get_scores(self, video_id: str) -> Scores:
        rows = self._database.execute("SELECT times, scores FROM scores WHERE video_id = ?", [video_id])
        times, scores = (np.frombuffer(blob, _SCORE_DTYPE) for blob in (rows[0] if rows else (b"", b"")))
        return times.astype(float).round(3), scores.astype(float)

    def has_scores(self, video_id: str, scores: Scores) -> bool:
        """Whether saving `scores` would change nothing."""
        return bool(
            self._database.execute(
                "SELECT 1 FROM scores WHERE video_id = ? AND times = ? AND scores = ?",
                [video_id, *_encode_scores(scores)],
            )
        )

    def get_view_scores(self, view: View) -> Scores:
        """The scores during the view's clip, on the time axis of its video."""
        parts = [np.empty((2, 0))]
        for span in view.media.spans:
            times, scores = self.get_scores(span.video_id)
            parts.append(
                np.stack([times + span.offset, scores])[:, (times >= span.start) & (times < span.end)]
            )
        times, scores = np.concatenate(parts, axis=1)
        return times, scores

    def get_original_path(self, video: Video) -> Path:
        """The destination of the video's file when one of its incidents is confirmed."""
        return self.directory / ORIGINALS_DIRECTORY / f"{video.fingerprint}"[:12] / video.absolute_path.name

    def find_source(self, video: Video) -> Path | None:
        """The copy in the output directory, or else the scanned file if its content is unchanged."""
        for path in (self.get_original_path(video), video.absolute_path):
            try:
                if compute_fingerprint(path) == video.fingerprint:
                    return path
            except CrashTfError:
                continue
        return None

    # Scans

    def save_scan(
        self,
        videos: Iterable[Video],
        scores: Mapping[str, Scores],
        incidents: Iterable[Incident],
    ) -> None:
        """Inserts or replaces all arguments in one transaction. `scores` is keyed by video id."""
        with self.transaction():
            for video in videos:
                self._database.upsert(
                    "videos",
                    id=video.id,
                    vehicle=video.vehicle,
                    status=video.status,
                    starts_at=_format_clock(video.recorded_at),
                    ends_at=_format_clock(video.get_wall_clock(video.duration)),
                    data=encode_json(video),
                )
            for video_id, series in scores.items():
                times, values = _encode_scores(series)
                self._database.upsert("scores", video_id=video_id, times=times, scores=values)
            for incident in incidents:
                self.save_incident(incident)

    def save_scan_record(self, record: ScanRecord, scan_id: int | None = None) -> int:
        """Inserts it, or replaces the record `scan_id`. Returns its id."""
        return self._database.query_value(
            "INSERT OR REPLACE INTO scans VALUES (?, ?) RETURNING id", [scan_id, encode_json(record)]
        )

    def delete_unfinished_scans(self) -> None:
        self._database.execute("DELETE FROM scans WHERE json_extract(data, '$.finished_at') IS NULL")

    def list_unfinished_paths(self) -> list[Video]:
        """A placeholder without an id for each path of an unfinished scan that no later scan has covered."""
        unfinished: dict[Path, ScanRecord] = {}
        for record in self.list_scans():
            if record.finished_at is None:
                unfinished |= dict.fromkeys(record.paths, record)
            else:
                covered = set(record.paths)
                unfinished = {p: r for p, r in unfinished.items() if covered.isdisjoint([p, *p.parents])}
        return [
            Video(
                "",
                record.vehicle or path.name,
                path,
                path,
                status="unreadable",
                problem=f"the scan that started at {record.started_at:%F %R} has not finished; "
                "unless it is still running, scan this path again",
            )
            for path, record in unfinished.items()
        ]

    def list_scans(self) -> list[ScanRecord]:
        rows = self._database.execute("SELECT data FROM scans ORDER BY id")
        return [decode_entity(ScanRecord, data) for (data,) in rows]

    # Output files and settings

    def list_files(self) -> list[OutputFile]:
        return [OutputFile(*row) for row in self._database.execute("SELECT * FROM files ORDER BY path")]

    def get_file(self, path: str) -> OutputFile | None:
        rows = self._database.execute("SELECT * FROM files WHERE path = ?", [path])
        return OutputFile(*rows[0]) if rows else None

    def has_file(self, path: str) -> bool:
        return self.get_file(path) is not None

    def save_file(self, file: OutputFile) -> None:
        self._database.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", astuple(file))

    def delete_file(self, path: str) -> None:
        self._database.execute("DELETE FROM files WHERE path = ?", [path])

    def get_setting(self, name: str) -> Any:
        return self._database.query_value("SELECT value FROM settings WHERE name = ?", [name])

    def set_setting(self, name: str, value: str) -> None:
        self._database.upsert("settings", name=name, value=value)

    @property
    def speed_unit(self) -> SpeedUnit:
        return self.get_setting("speed_unit") or "kmh"

    def set_speed_unit(self, unit: SpeedUnit) -> None:
        self.set_setting("speed_unit", unit)
