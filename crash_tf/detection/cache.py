"""Scores cached on disk, so that a scan resumes where it stopped and a new threshold needs no decoding."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.core.version import __version__
from crash_tf.detection.proxies import SourceScores
from crash_tf.detection.results import VideoResult
from crash_tf.detection.worker import FileScores
from crash_tf.recordings.thumbnails import ThumbnailSeries
from crash_tf.scoring.series import ScoreSeries

FORMAT_VERSION = 1
SCORES_DIRECTORY = "scores"
CACHED_FIELDS = ("duration", "camera_name", "fps", "recorded_at", "clock", "recovery")
"""The fields of VideoResult that come from decoding the file."""
MIN_INDEXED_FILE_COUNT = 20
"""A scan of fewer files saves no entries about the card as a whole: that work is quickly repeated."""

_FIELD_TYPES = {field.name: field.type for field in fields(VideoResult)}


class ScoreCache:
    """One file per entry, named by a hash of all that its scores depend on. Disabled without `output_dir`."""

    def __init__(self, output_dir: Path | None, settings: object) -> None:
        self._directory = output_dir and output_dir / SCORES_DIRECTORY
        self._settings = settings
        self.problem: str | None = None
        """The latest error in saving an entry, which does not stop the scan."""
        if self._directory:
            try:
                self._directory.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise CrashTfError(f"cannot write to {output_dir}: {error.strerror}") from error

    def load_file(self, key: object, path: Path) -> SourceScores | None:
        def unpack(entry: Mapping[str, np.ndarray]) -> SourceScores:
            cameras = json.loads(entry["cameras"].item())
            files = [_unpack_camera(path, camera, metadata, entry) for camera, metadata in enumerate(cameras)]
            return SourceScores(files, entry["proxy_use"].item() if "proxy_use" in entry else "unused")

        return self.load_entry(key, unpack)

    def save_file(self, key: object, scores: SourceScores) -> None:
        cameras = scores.cameras
        arrays = {
            f"{c.video.camera}/{name}": array for c in cameras for name, array in _get_arrays(c).items()
        }
        metadata = json.dumps([_get_metadata(camera) for camera in cameras])
        self.save_entry(key, cameras=metadata, proxy_use=scores.proxy_use, **arrays)

    def load_steps(self, key: object) -> np.ndarray | None:
        return self.load_entry(key, lambda entry: entry["steps"])

    def save_steps(self, key: object, steps: np.ndarray) -> None:
        self.save_entry(key, steps=steps)

    def load_json(self, key: object) -> Any:
        return self.load_entry(key, lambda entry: decode_json(entry["json"]))

    def save_json(self, key: object, value: object) -> None:
        self.save_entry(key, json=encode_json(value))

    def _get_filename(self, key: object) -> str:
        return f"{hashlib.sha256(ascii((__version__, self._settings, key)).encode()).hexdigest()[:32]}.npz"

    def load_entry[T](self, key: object, unpack: Callable[[Mapping[str, np.ndarray]], T]) -> T | None:
        """Any damage, which the archive's checksums reveal, is a cache miss."""
        if not self._directory:
            return None
        filename = self._get_filename(key)
        try:
            with (self._directory / filename).open("rb") as file, np.load(file, allow_pickle=False) as entry:
                is_valid = entry["format_version"] == FORMAT_VERSION and entry["name"] == filename
                return unpack(entry) if is_valid else None
        except Exception:
            return None

    def save_entry(self, key: object, **arrays: Any) -> None:
        if not self._directory:
            return
        filename = self._get_filename(key)
        try:
            with write_atomically(self._directory / filename) as temporary_path:
                np.savez(temporary_path, format_version=FORMAT_VERSION, name=filename, **arrays)
        except OSError as error:
            self.problem = f"cannot store scores in {self._directory}: {error.strerror}"


def encode_json(value: object) -> np.ndarray:
    """Bytes, because NumPy stores four for each character of a string."""
    fields = msgspec.to_builtins(
        value, enc_hook=lambda item: str(item) if isinstance(item, Path) else item.item()
    )
    return np.frombuffer(json.dumps(fields).encode(), np.uint8)


def decode_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def serialize_gap(gap: Gap) -> tuple[float, float, str, str]:
    return gap.start, gap.end, gap.reason, gap.problem.kind.name


def _get_metadata(file: FileScores) -> dict[str, Any]:
    gaps = list(map(serialize_gap, file.series.gaps))
    return msgspec.to_builtins({"gaps": gaps, **{name: getattr(file.video, name) for name in CACHED_FIELDS}})


def parse_gap(start: float, end: float, reason: str, kind: str | None = None) -> Gap:
    problem = Problem.parse(reason)
    return Gap(start, end, replace(problem, kind=ProblemKind[kind]) if kind else problem)


def _get_arrays(file: FileScores) -> dict[str, np.ndarray]:
    thumbnails = {f"trace_{name}": array for name, array in vars(file.thumbnails).items()}
    return {
        "steps": file.series.rows.T,
        "first_motion": file.first_inputs,
        "last_state": file.last_state,
        **thumbnails,
    }


def _unpack_camera(
    path: Path, camera: int, metadata: dict[str, Any], entry: Mapping[str, np.ndarray]
) -> FileScores:
    arrays = {name.partition("/")[2]: entry[name] for name in entry if name.startswith(f"{camera}/")}
    gaps = [parse_gap(*stored) for stored in metadata.pop("gaps")]
    metadata = {name: msgspec.convert(value, _FIELD_TYPES[name]) for name, value in metadata.items()}
    return FileScores(
        VideoResult(path, "ok", camera=camera, **metadata),
        ScoreSeries.from_rows(arrays["steps"].T, gaps),
        ThumbnailSeries(**{name[6:]: array for name, array in arrays.items() if name.startswith("trace_")}),
        arrays["first_motion"],
        arrays["last_state"],
    )
