"""The model directory during training. An existing model stays usable until the new one is complete."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_text
from crash_tf.scoring import model_directory as layout

UNFINISHED_DIRECTORY = "unfinished"
RUN_FILE = "run.json"
CHECKPOINT_FILE = "checkpoint.npz"
LOGS_DIRECTORY = "logs"
FLAGS_FILE = "flags.cfg"
REPLAY_FILE = "replay.npz"

_MODEL_ENTRIES = {
    **dict.fromkeys(
        (layout.KERAS_FILE, layout.LITERT_FILE, *layout.VERIFIER_FILES, REPLAY_FILE, FLAGS_FILE), ""
    ),
    layout.SAVED_MODEL_DIRECTORY: r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-[\dof-]+)",
    layout.DEPTH_DIRECTORY: r"depth\.json|model\.tflite",
    LOGS_DIRECTORY: r"(\w+/)?(train|validation)/events\.out\.tfevents\..+",
    layout.INFO_FILE: "",
}
"""A model's entries, in the order of installation, with the pattern of the files in each subdirectory."""


def require_own_files(directory: Path, *entries: str) -> None:
    """Raises if replacing these subdirectories of a model would delete a file that crash-tf did not write."""
    for entry in entries:
        for path in (directory / entry).rglob("*"):
            is_own = re.fullmatch(_MODEL_ENTRIES[entry], path.relative_to(directory / entry).as_posix())
            if not (is_own or path.is_dir() or path.name == ".DS_Store"):
                raise CrashTfError(f"{path}, which crash-tf did not write, would be deleted: move it first")


def require_replaceable(directory: Path, overwrite: bool) -> None:
    """Refuses a trained model, unless `overwrite` is set, and any file that train did not write."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise CrashTfError(f"{directory} is not a directory")
    info_path, run_directory = directory / layout.INFO_FILE, directory / UNFINISHED_DIRECTORY
    is_trained = info_path.is_file() and b'"seen_groups"' in info_path.read_bytes()
    if is_trained and not overwrite:
        raise CrashTfError(
            f"{directory} already has a trained model: choose another --model, or add --overwrite"
        )
    # Hidden files are never modified. Other workers may list the directory while the chief starts the run.
    names = {entry.name for entry in directory.glob("[!.]*")}
    if (run_directory / RUN_FILE).is_file():
        names &= _MODEL_ENTRIES.keys()
    elif not any(run_directory.glob("[!.]*")):
        names.discard(UNFINISHED_DIRECTORY)
    if is_trained or (run_directory / "replaced").is_dir():  # An interrupted installation has no INFO_FILE.
        names -= _MODEL_ENTRIES.keys()
    if names:
        listed = ", ".join(sorted(names)[:3])
        raise CrashTfError(f"{directory} has {listed}, which train did not write: choose another --model")
    require_own_files(directory, *_MODEL_ENTRIES)


def can_resume(directory: Path, identity: dict[str, Any], overwrite: bool) -> bool:
    """Whether `directory` has a checkpoint with this identity. Discarding another run's needs `overwrite`."""
    run_directory = directory / UNFINISHED_DIRECTORY
    if not any(run_directory.rglob(CHECKPOINT_FILE)):
        return False
    try:
        stored = dict(json.loads((run_directory / RUN_FILE).read_text(encoding="utf-8")))
    except FileNotFoundError, TypeError, ValueError:
        stored = {}
    changed = [name for name, value in json.loads(json.dumps(identity)).items() if stored.get(name) != value]
    if changed and not overwrite:
        raise CrashTfError(
            f"{directory} has an unfinished training that differs in {', '.join(changed)}: "
            "repeat its command to resume it, or add --overwrite"
        )
    return not changed


def start_run(directory: Path, identity: dict[str, Any]) -> None:
    shutil.rmtree(directory / UNFINISHED_DIRECTORY, ignore_errors=True)
    write_text(directory / UNFINISHED_DIRECTORY / RUN_FILE, json.dumps(identity, indent=1))


@contextmanager
def write_model_atomically(directory: Path) -> Iterator[Path]:
    """Yields an empty staging directory, whose files become the model if the block succeeds.

    They are moved one by one, because `directory` may be a mount point. INFO_FILE marks a complete model,
    so it is removed first and installed last; a run that is killed in between resumes and installs again.
    """
    run_directory = directory / UNFINISHED_DIRECTORY
    staging, replaced = run_directory / "new", run_directory / "replaced"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    yield staging
    if (run_directory / LOGS_DIRECTORY).exists():
        shutil.copytree(run_directory / LOGS_DIRECTORY, staging / LOGS_DIRECTORY)
    require_replaceable(directory, overwrite=True)  # Files may have been added during the run.
    shutil.rmtree(replaced, ignore_errors=True)
    replaced.mkdir()
    moves = (directory, replaced, reversed(_MODEL_ENTRIES)), (staging, directory, _MODEL_ENTRIES)
    for source, target, names in moves:
        for name in names:
            if (source / name).exists():
                (source / name).rename(target / name)
    shutil.rmtree(run_directory)
