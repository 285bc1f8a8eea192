"""Atomic writes of files and directories."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crash_tf.core.errors import CrashTfError

type PathLike = str | os.PathLike[str]


def _create_temporary_path(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which is renamed to `path` if the block succeeds."""
    temporary_path = _create_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yields an empty temporary directory, which replaces `path` if the block succeeds."""
    path = path.resolve()
    temporary_path, backup_path = _create_temporary_path(path), _create_temporary_path(path)
    temporary_path.mkdir()
    try:
        yield temporary_path
        if path.exists():
            path.rename(backup_path)
        temporary_path.rename(path)
        shutil.rmtree(backup_path, ignore_errors=True)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def check_new_file(path: Path) -> None:
    """Raises CrashTfError if writing `path` would replace something."""
    if path.exists(follow_symlinks=False):
        raise CrashTfError(f"{path} already exists; choose another output, or delete it")
