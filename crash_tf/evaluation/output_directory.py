"""The files of evaluate's --output_dir. An existing file is replaced only if evaluate wrote it."""

import json
from pathlib import Path

from PIL import Image

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_text
from crash_tf.evaluation.report import CSV_COLUMNS, EvaluationResult, format_json_report, format_step_csv

REPORT_FILE = "evaluation.json"
STEPS_FILE = "steps.csv"
PLOT_FILES = ("roc.png", "precision_recall.png", "recall_false_alarms.png", "calibration.png")
PLOT_METADATA = {"Software": "crash-tf evaluate"}
UNMARKED_PLOT_SIZE = (728, 572)
"""The plots of version 0.1.0 have no PLOT_METADATA. They are recognised by this size, beside their report."""


def _read_report_keys(path: Path) -> set[str]:
    """Empty unless `path` is a report of evaluate."""
    try:
        keys = set(json.loads(path.read_bytes()))
    except OSError, TypeError, ValueError:
        return set()
    return keys if {"frame_auc", "seen_left_out", "false_alarm_events"} <= keys else set()


def _is_own_plot(path: Path, accept_unmarked: bool) -> bool:
    try:
        with Image.open(path) as image:
            is_marked = PLOT_METADATA.items() <= image.info.items()
            return is_marked or (accept_unmarked and image.size == UNMARKED_PLOT_SIZE)
    except OSError:
        return False


def _is_own_csv(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.readline(1000).rstrip() == ",".join(CSV_COLUMNS).encode()
    except OSError:
        return False


def require_own_outputs(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise CrashTfError(f"--output_dir {directory} is not a directory")
    keys = _read_report_keys(directory / REPORT_FILE)
    is_own = {
        name: _is_own_plot(directory / name, bool(keys) and "version" not in keys) for name in PLOT_FILES
    }
    is_own |= {REPORT_FILE: bool(keys), STEPS_FILE: _is_own_csv(directory / STEPS_FILE)}
    if names := ", ".join(
        n for n in is_own if (directory / n).exists(follow_symlinks=False) and not is_own[n]
    ):
        raise CrashTfError(
            f"{directory} has {names}, which evaluate did not write: choose another --output_dir"
        )


def write_outputs(result: EvaluationResult, directory: Path) -> None:
    from crash_tf.evaluation.plots import write_plots  # Matplotlib is a slow import.

    require_own_outputs(directory)  # Files may have been added during the evaluation.
    subtitle = "Footage used in training, not a test" if result.run.seen_scored else ""
    write_plots(result.run.scored, [directory / name for name in PLOT_FILES], subtitle, PLOT_METADATA)
    write_text(directory / STEPS_FILE, format_step_csv(result) + "\n")
    write_text(directory / REPORT_FILE, format_json_report(result))
