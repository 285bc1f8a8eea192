"""The peak memory of a command together with its worker processes."""

import subprocess
import tempfile
from contextlib import suppress

import psutil

from crash_tf.core.errors import CrashTfError

SAMPLE_INTERVAL = 0.1


def _measure_resident_bytes(root: psutil.Process) -> int:
    """Shared pages, which are the libraries' code, are counted once."""
    usages = []
    with suppress(psutil.Error):  # A process may exit at any time.
        for process in (root, *root.children(recursive=True)):
            usages.append(process.memory_full_info())
    return sum(usage.uss for usage in usages) + max((usage.rss - usage.uss for usage in usages), default=0)


def measure_peak_megabytes(*command: object) -> float:
    """Samples the whole process tree. That takes CPU time, so such a run is not timed."""
    arguments, peak_bytes = list(map(str, command)), 0
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=errors) as process,
    ):
        root = psutil.Process(process.pid)
        while process.returncode is None:
            peak_bytes = max(peak_bytes, _measure_resident_bytes(root))
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_INTERVAL)
        if process.returncode:
            errors.seek(0)
            raise CrashTfError(f"{' '.join(arguments)} failed: {errors.read()[-2000:]}")
    return peak_bytes / 1e6
