"""What the server keeps between requests: temporary files, the scan process and background writes."""

import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from crash_tf.catalog.originals import copy_originals
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.reports.page import write_page
from crash_tf.web.playback import ChunkCache
from crash_tf.web.scan_process import ScanRunner

PAGE_DELAY_SECONDS = 3.0
"""index.html is rewritten when no change has been made for this long."""
PAGE_DELAY_SECONDS_PER_INCIDENT = 0.005
"""Added to the delay: rendering a large catalog takes seconds, during which it slows the requests."""


class ServerState:
    def __init__(self, directory: Path, model: str | None) -> None:
        self.directory = directory
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix="crash-tf-", ignore_cleanup_errors=True
        )
        self.temporary_path = Path(self._temporary_directory.name)
        self.chunks = ChunkCache(self.temporary_path)
        self.scan_runner = ScanRunner(directory, model)
        self.temporary_files: dict[str, str | None] = {}
        """The names of the files in `temporary_path` that may be served, and their download names."""
        self.problems: list[str] = []
        """Failures of background writes."""
        self._executor = ThreadPoolExecutor(1)
        self._copies: list[Future[None]] = []
        self._lock = threading.Lock()
        self._page_timer: threading.Timer | None = None
        self._is_page_stale = False

    @property
    def copy_count(self) -> int:
        """The number of confirmed incidents whose originals are still being copied."""
        return sum(not future.done() for future in self._copies)

    def schedule_original_copy(self, incident_id: str) -> None:
        def copy(catalog: Catalog) -> list[str]:
            incident = catalog.get_incident(incident_id)
            return copy_originals(catalog, incident) if incident.verdict == "confirmed" else []

        self._copies.append(self._executor.submit(self._run_write, "copy the original files", copy))

    def schedule_page_update(self, catalog: Catalog) -> None:
        delay = PAGE_DELAY_SECONDS + PAGE_DELAY_SECONDS_PER_INCIDENT * catalog.count_incidents()
        with self._lock:
            if self._page_timer:
                self._page_timer.cancel()
            self._is_page_stale = True
            self._page_timer = threading.Timer(delay, self._executor.submit, [self._update_page])
            self._page_timer.daemon = True
            self._page_timer.start()

    def _update_page(self) -> None:
        if self._is_page_stale:
            self._is_page_stale = False
            self._run_write("update index.html", write_page)

    def _run_write(self, description: str, write: Callable[[Catalog], list[str] | None]) -> None:
        try:
            with Catalog(self.directory) as catalog:
                problems = write(catalog) or []
        except (CrashTfError, OSError) as error:
            problems = [f"cannot {description}: {error}"]
        self.problems += problems
        for problem in problems:
            print(f"crash-tf: {problem}", file=sys.stderr)

    def close(self) -> None:
        """Cancels a scan, and completes the copies and the page."""
        with self._temporary_directory:
            self.scan_runner.cancel()
            if self._page_timer:
                self._page_timer.cancel()
            self._executor.shutdown()
            self._update_page()
