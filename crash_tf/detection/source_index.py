"""Finds and identifies the sources of a scan, without reading unchanged files a second time."""

import hashlib
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from crash_tf.core.problems import UnreadableVideo
from crash_tf.detection.cache import MIN_INDEXED_FILE_COUNT, ScoreCache
from crash_tf.detection.sources import Source, identify_source
from crash_tf.video.discovery import find_videos, read_header_time
from crash_tf.video.fingerprint import compute_fingerprint

SAMPLE_BYTES = 4096


def find_sources(
    paths: Sequence[Path], fps: float | None, is_output: Callable[[Path], bool], cache: ScoreCache
) -> list[Source | UnreadableVideo]:
    """Returns the videos in recording order, then the problems. Skips the output of earlier scans."""
    key = "sources", [str(path.absolute()) for path in paths]
    index = _SourceIndex(cache.load_json(key) or {})
    result = find_videos(paths, fps, is_output, index.get_header_time)
    sources: list[Source | UnreadableVideo] = []
    for path in result.videos:
        source = identify_source(path, index.get_fingerprint)
        proxy = (
            identify_source(result.proxies[path], index.get_fingerprint) if path in result.proxies else None
        )
        if isinstance(source, Source):
            sources.append(replace(source, proxy=proxy) if isinstance(proxy, Source) else source)
        else:
            sources += [source, proxy] if proxy else [source]
    if len(sources) >= MIN_INDEXED_FILE_COUNT and index.entries != index.stored_entries:
        cache.save_json(key, index.entries)
    return [*sources, *result.problems]


class _SourceIndex:
    """Memoizes what is read from each file, under its path, size, times and a sample of its content."""

    def __init__(self, stored_entries: dict[str, dict[str, str]]) -> None:
        self.stored_entries = stored_entries
        self.entries: dict[str, dict[str, str]] = {}
        self._entries_by_path: dict[Path, dict[str, str]] = {}

    def _get_value(self, path: Path, name: str, read: Callable[[], str]) -> str:
        if (entry := self._entries_by_path.get(path)) is None:
            entry = self._entries_by_path[path] = {}
            if signature := _compute_signature(path):
                entry |= self.stored_entries.get(signature, {})
                self.entries[signature] = entry
        if name not in entry:
            entry[name] = read()
        return entry[name]

    def get_fingerprint(self, path: Path) -> str:
        return self._get_value(path, "fingerprint", lambda: compute_fingerprint(path))

    def get_header_time(self, path: Path) -> datetime | None:
        text = self._get_value(path, "time", lambda: str(read_header_time(path) or ""))
        return datetime.fromisoformat(text) if text else None


def _compute_signature(path: Path) -> str | None:
    """None unless `path` is a readable regular file.

    The samples detect a camera without a clock that overwrites a fixed-size file, wholly or in part.
    """
    with suppress(OSError):
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            sample = b""
            with path.open("rb", buffering=0) as file:
                for offset in (0, status.st_size // 4, max(status.st_size - SAMPLE_BYTES, 0)):
                    file.seek(offset)
                    sample += file.read(SAMPLE_BYTES)
            identity = ascii((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            return hashlib.sha256(identity.encode() + sample).hexdigest()[:32]
    return None
