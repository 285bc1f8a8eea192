"""The linked recordings of a whole scan as one cache entry, from which an unchanged card is rescanned."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from crash_tf.detection.cache import ScoreCache, decode_json, encode_json, parse_gap, serialize_gap
from crash_tf.detection.recording import ScoredRecording
from crash_tf.detection.results import VideoResult
from crash_tf.detection.sources import Source
from crash_tf.recordings.timeline import Timeline
from crash_tf.scoring.series import ScoreSeries

_VIDEO_FIELDS = [field.name for field in fields(VideoResult) if field.type is not np.ndarray]


@dataclass(frozen=True)
class Snapshot:
    recordings: list[ScoredRecording]
    incomplete_paths: set[Path]
    """The files that are in no recording, because they could not be read. Each scan tries them again."""


def _compute_digest(sources: Sequence[Source]) -> str:
    """Relations depend on the directories too, and results hold the paths as they were given."""
    paths = [(str(source.path), str(source.proxy and source.proxy.path), source.key) for source in sources]
    return hashlib.sha256(ascii((str(sources[0].path.absolute()), paths)).encode()).hexdigest()


def save_snapshot(cache: ScoreCache, key: object, sources: Sequence[Source], snapshot: Snapshot) -> None:
    recordings = [
        {
            "videos": [{name: getattr(v, name) for name in _VIDEO_FIELDS} for v in recording.timeline.videos],
            "file_gaps": [list(map(serialize_gap, gaps)) for gaps in recording.file_gaps],
            "gaps": list(map(serialize_gap, recording.series.gaps)),
            "step_count": len(recording.series.times),
        }
        for recording in snapshot.recordings
    ]
    cache.save_entry(
        key,
        digest=_compute_digest(sources),
        json=encode_json({"recordings": recordings, "incomplete_paths": list(snapshot.incomplete_paths)}),
        steps=np.concatenate([np.empty((0, 3)), *(r.series.rows for r in snapshot.recordings)]),
    )


def load_snapshot(cache: ScoreCache, key: object, sources: Sequence[Source]) -> Snapshot | None:
    """Returns None unless the entry was saved for exactly these sources."""

    def unpack(entry: Mapping[str, np.ndarray]) -> Snapshot | None:
        if entry["digest"] != _compute_digest(sources):
            return None
        stored = decode_json(entry["json"])
        ends = np.cumsum([recording["step_count"] for recording in stored["recordings"]], dtype=int)
        recordings = list(map(_unpack_recording, stored["recordings"], np.split(entry["steps"], ends)))
        return Snapshot(recordings, set(map(Path, stored["incomplete_paths"])))

    return cache.load_entry(key, unpack)


def _unpack_recording(stored: dict[str, Any], steps: np.ndarray) -> ScoredRecording:
    videos = msgspec.convert(stored["videos"], list[VideoResult], dec_hook=lambda kind, value: kind(value))
    return ScoredRecording(
        Timeline(videos),
        ScoreSeries.from_rows(steps, [parse_gap(*gap) for gap in stored["gaps"]]),
        [[parse_gap(*gap) for gap in gaps] for gaps in stored["file_gaps"]],
    )
