"""Process timing and the Markdown table of results."""

import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from crash_tf.core.errors import CrashTfError

CRASH_TF = (sys.executable, "-m", "crash_tf")


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    output: str


def convert_maxrss_to_megabytes(maxrss: float) -> float:
    return maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def run_process(*command: object) -> ProcessResult:
    """Raises CrashTfError on a nonzero exit status, which includes a scan with unread footage."""
    arguments = list(map(str, command))
    start = time.perf_counter()
    completed = subprocess.run(arguments, capture_output=True, text=True)
    if completed.returncode:
        raise CrashTfError(f"{' '.join(arguments)} failed: {completed.stderr[-2000:]}")
    return ProcessResult(time.perf_counter() - start, completed.stdout)


def run_median_of_five(*command: object) -> ProcessResult:
    """For short commands, whose single timings are noisy."""
    return sorted((run_process(*command) for _ in range(5)), key=lambda run: run.seconds)[2]


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Isolates `function`, so that TensorFlow's threads and memory do not affect later measurements."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@dataclass(frozen=True)
class Row:
    name: str
    value: float
    unit: str
    baseline: str
    baseline_value: float
    is_speedup: bool = False
    """Whether the ratio is `baseline_value / value`, and not its inverse."""

    def format_cells(self) -> list[str]:
        ratio = self.value / self.baseline_value
        return [
            self.name,
            f"{_format_number(self.value)} {self.unit}",
            self.baseline,
            f"{_format_number(self.baseline_value)} {self.unit}",
            f"{1 / ratio:.1f} times as fast" if self.is_speedup else f"{ratio:.2f}",
        ]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_table_line(format_cells: Iterable[str]) -> str:
    return f"| {' | '.join(format_cells)} |"


TABLE_HEADER = format_table_line(["Path", "Measured", "Baseline", "Measured", "Ratio"]) + "\n|" + "---|" * 5
