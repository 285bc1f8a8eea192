"""A scan in a child process, which can be cancelled and whose failure does not affect the server.

The child reads its options as JSON from standard input, and prints each status change as a line of JSON.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from crash_tf.core.errors import CrashTfError
from crash_tf.core.parallel import SINGLE_THREAD_ENVIRONMENT

TERMINATION_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ScanStatus:
    path: str
    state: Literal["running", "finished", "failed", "cancelled"] = "running"
    fraction: float = 0.0
    done_count: int = 0
    file_count: int = 0
    stored_count: int = 0
    """The number of preliminary incidents that the scan has written to the catalog."""
    message: str = ""


class ScanRunner:
    """Runs one scan at a time."""

    def __init__(self, output_directory: Path, model: str | None) -> None:
        self.status: ScanStatus | None = None
        self._options = {"output_dir": str(output_directory), "model": model}
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._monitor: threading.Thread | None = None
        self._is_cancelled = False

    def start(self, path: Path, vehicle: str | None, setting: str) -> None:
        with self._lock:
            if self.status and self.status.state == "running":
                raise CrashTfError(f"a scan of {self.status.path} is already running")
            # The child imports the same package as this process, and nothing from the working directory.
            environment = os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
            )
            self.status, self._is_cancelled = ScanStatus(str(path)), False
            options = self._options | {"paths": [str(path)], "vehicle": vehicle, "setting": setting}
            self._monitor = threading.Thread(
                target=self._monitor_process, args=[self._process, options], daemon=True
            )
            self._monitor.start()

    def _monitor_process(self, process: subprocess.Popen[bytes], options: dict[str, object]) -> None:
        assert process.stdin and process.stdout and self.status
        status = self.status
        with process:
            with suppress(OSError), process.stdin:
                process.stdin.write(json.dumps(options).encode())
            for line in process.stdout:
                with suppress(ValueError, TypeError):  # A library's output, or a line cut off by termination.
                    status = replace(status, **json.loads(line))
                if status.state == "running":
                    self.status = status
        if status.state == "running":
            message = f"the process ended with exit status {process.returncode}"
            status = replace(status, state="cancelled" if self._is_cancelled else "failed", message=message)
        self.status = status

    def cancel(self) -> None:
        """Returns when the process has ended. The scores of finished files stay in the cache."""
        with self._lock:
            if self._process and self._monitor:
                self._is_cancelled = True
                self._process.terminate()
                self._monitor.join(TERMINATION_TIMEOUT_SECONDS)
                self._process.kill()
                self._monitor.join()


def _print_status(**changes: object) -> None:
    print(f"{json.dumps(changes)}\n", end="", flush=True)  # One write, because two threads call it.


def _run_scan() -> None:
    from crash_tf.api.detect import scan_paths
    from crash_tf.reports.summary import format_summary

    def print_progress(fraction: float, done_count: int, file_count: int) -> None:
        _print_status(fraction=fraction, done_count=done_count, file_count=file_count)

    stored_counts = itertools.count(1)

    def print_stored_count() -> None:
        _print_status(stored_count=next(stored_counts))

    try:
        scan = scan_paths(**json.load(sys.stdin), progress=print_progress, on_stored=print_stored_count)
    except (CrashTfError, OSError) as error:
        _print_status(state="failed", message=str(error))
    else:
        summary = format_summary(scan.catalog_videos, scan.incidents)
        _print_status(state="finished", message="\n".join([summary, *scan.write_errors, *scan.notices]))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _run_scan()
