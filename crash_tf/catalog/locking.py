"""Deletes the temporary files of killed processes, at a time when no process writes to the directory.

The lock is that of an empty SQLite file: it is portable, and the system releases it when a process dies.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from crash_tf.catalog import layout
from crash_tf.detection.cache import SCORES_DIRECTORY

_TEMPORARY_NAME = f".{12 * '[0-9a-f]'}.partial"
_WRITTEN_DIRECTORIES = (
    SCORES_DIRECTORY,
    layout.CLIPS_DIRECTORY,
    layout.PREVIEWS_DIRECTORY,
    layout.ANNOTATED_DIRECTORY,
    f"{layout.ORIGINALS_DIRECTORY}/*",
)
_TEMPORARY_PATTERNS = (f"{_TEMPORARY_NAME}.html", *(f"{d}/{_TEMPORARY_NAME}*" for d in _WRITTEN_DIRECTORIES))
"""At the top level only the page's: other commands, such as `pack`, may write there without the lock."""


def _connect(directory: Path, timeout: float) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(directory / layout.LOCK_FILE, timeout=timeout, autocommit=True))


@contextmanager
def protect_temporary_files(directory: Path) -> Iterator[None]:
    """Holds a shared lock. If `directory` cannot be written, the writes in the block report that."""
    with ExitStack() as stack:
        with suppress(sqlite3.Error):
            connection = stack.enter_context(_connect(directory, timeout=60))
            connection.execute("BEGIN")
            connection.execute("SELECT * FROM sqlite_schema").fetchall()
        yield


def delete_abandoned_files(directory: Path) -> None:
    """Does nothing while a process is in `protect_temporary_files`."""
    with suppress(sqlite3.Error, OSError), _connect(directory, timeout=0) as connection:
        connection.execute("PRAGMA journal_mode = MEMORY")
        connection.execute("BEGIN EXCLUSIVE")
        for pattern in _TEMPORARY_PATTERNS:
            for path in directory.glob(pattern):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
