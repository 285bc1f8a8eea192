"""Recognizes the files of output directories, so that a scan does not take them for footage."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from crash_tf.catalog.database import CatalogError, Database
from crash_tf.catalog.layout import CATALOG_FILE, ORIGINALS_DIRECTORY, is_output_directory
from crash_tf.catalog.migration import read_legacy_index

MAX_OUTPUT_DEPTH = 4
"""The path components from an output directory to a frame of a copied frame directory."""


def _read_file_sizes(directory: Path) -> dict[str, int]:
    """Unlike opening a Catalog, this creates nothing: `directory` is input here."""
    try:
        if (directory / CATALOG_FILE).is_file():
            with closing(Database(directory / CATALOG_FILE)) as database:
                if database.has_schema():
                    return dict(database.execute("SELECT path, size FROM files"))
        return {name: entry["size"] for name, entry in read_legacy_index(directory).items()}
    except CatalogError, OSError:
        return {}


def create_generated_filter(scanned_paths: Sequence[Path]) -> Callable[[Path], bool]:
    """Returns whether crash-tf wrote a path. A scan that begins below an output directory skips nothing."""

    roots = set(scanned_paths)

    @cache
    def get_file_sizes(directory: Path) -> dict[str, int] | None:
        is_scanned = directory in roots or not roots.isdisjoint(directory.parents)
        return _read_file_sizes(directory) if is_scanned and is_output_directory(directory) else None

    def is_generated(path: Path) -> bool:
        for directory in path.parents[:MAX_OUTPUT_DEPTH]:
            if (sizes := get_file_sizes(directory)) is not None:
                name = path.relative_to(directory).as_posix()
                is_temporary = path.name.startswith(".") and ".partial" in path.suffixes
                is_unmodified = name in sizes and path.is_file() and path.stat().st_size == sizes[name]
                if (
                    is_unmodified
                    or is_temporary
                    or name.startswith((CATALOG_FILE, f"{ORIGINALS_DIRECTORY}/"))
                ):
                    return True
        return False

    return is_generated
