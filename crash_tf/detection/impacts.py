"""Reads the impacts in the telemetry of a scan's files, in a thread beside the scoring."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

from crash_tf.detection.cache import MIN_INDEXED_FILE_COUNT, ScoreCache
from crash_tf.detection.sources import Source
from crash_tf.telemetry.analysis import find_impacts
from crash_tf.telemetry.reader import find_side_files, read_telemetry

type ImpactTimes = tuple[float, ...] | None
"""None for a file without telemetry."""


def read_file_impacts(path: Path) -> ImpactTimes:
    telemetry = read_telemetry(path)
    return tuple(float(impact.time) for impact in find_impacts(telemetry)) if telemetry else None


def compute_telemetry_signature(path: Path, content_key: object) -> str:
    """Changes with the video's `content_key` and with its side files."""
    side_files = []
    with suppress(OSError):
        for side_file in find_side_files(path):
            status = side_file.stat()
            side_files.append((side_file.name, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii((content_key, side_files)).encode()).hexdigest()[:32]


@contextmanager
def read_impacts_in_background(
    sources: Sequence[Source], cache: ScoreCache, key: object, on_impact: Callable[[Path, float], object]
) -> Iterator[dict[Path, ImpactTimes]]:
    """Yields a mapping that is complete when the block ends. The thread passes each impact to `on_impact`."""
    impact_times: dict[Path, ImpactTimes] = {}
    stored, entries, is_cancelled = cache.load_json(key) or {}, {}, Event()

    def read_sources() -> None:
        for source in sources:
            if is_cancelled.is_set():
                return
            signature = compute_telemetry_signature(source.path, source.key)
            times = stored[signature] if signature in stored else read_file_impacts(source.path)
            impact_times[source.path] = None if times is None else tuple(times)
            if times is not None or source.path.exists():  # The card may have been removed.
                entries[signature] = times
            for time in times or ():
                on_impact(source.path, time)

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(read_sources)
        try:
            yield impact_times
            future.result()
        finally:
            is_cancelled.set()
    if len(sources) >= MIN_INDEXED_FILE_COUNT and entries.keys() != stored.keys():
        cache.save_json(key, entries)
