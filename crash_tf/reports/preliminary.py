"""Reports each incident while the scan is still running: to a callback, and in the catalog with its clips."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from crash_tf.catalog.entities import Kind
from crash_tf.catalog.preliminary import add_preliminary_incidents
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.detection.results import Scan, VideoResult
from crash_tf.reports.evidence import EvidenceWriter
from crash_tf.reports.publication import ReportOptions
from crash_tf.scoring.events import Event

type EventCallback = Callable[[Kind, Event, VideoResult], object]


class PreliminaryReporter:
    """Writes in a thread, so that the workers do not wait for a clip. Leaving the block drops the backlog."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: ReportOptions,
        model_name: str,
        threshold: float,
        on_event: EventCallback | None,
        on_stored: Callable[[], object] | None,
    ) -> None:
        """`on_stored` is called in that thread, when an incident is in the catalog with its clips."""
        self._paths, self._options, self._model_name, self._threshold = paths, options, model_name, threshold
        self._on_event, self._on_stored = on_event, on_stored
        self._reported: dict[tuple[Path, int, Kind], list[Event]] = defaultdict(list)
        self._executor = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)
        for write in self._writes:
            if not write.cancelled():
                write.result()

    def report_video(self, video: VideoResult) -> None:
        """An event that an excerpt or a chunk of the same video has shown is not reported again."""
        tiers: dict[Kind, Sequence[Event]] = {"crash": video.events, "candidate": video.candidates}
        has_new_event = False
        for kind, events in tiers.items():
            for event in events:
                reported = self._reported[video.path, video.camera, kind]
                if not any(event.start <= other.end and other.start <= event.end for other in reported):
                    reported.append(event)
                    has_new_event = True
                    if self._on_event:
                        self._on_event(kind, event, video)
        if has_new_event and self._options.output_directory:
            self._writes.append(self._executor.submit(self._store, video, self._options.output_directory))

    def _store(self, video: VideoResult, directory: Path) -> None:
        options, scan = self._options, Scan((video,), self._threshold)
        # The final result is written in the same way, and reports the errors.
        with suppress(CrashTfError, OSError), Catalog(directory, create=True) as catalog:
            incidents, results = add_preliminary_incidents(
                catalog, scan, self._paths, options.vehicle, self._model_name
            )
            writer = EvidenceWriter(catalog, results)
            for incident in incidents:
                writer.write_incident(incident, options.before, options.after)
                if self._on_stored:
                    self._on_stored()
