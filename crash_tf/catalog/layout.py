"""The names in an output directory."""

from pathlib import Path

from crash_tf.core.errors import CrashTfError

CATALOG_FILE = "catalog.sqlite"
LOCK_FILE = f"{CATALOG_FILE}-lock"
PAGE_FILE = "index.html"
PAGE_MARKER = '<meta name="generator" content="crash-tf">'
LEGACY_INDEX_FILE = ".evidence.json"
CLIPS_DIRECTORY = "clips"
PREVIEWS_DIRECTORY = "previews"
ANNOTATED_DIRECTORY = "annotated"
ORIGINALS_DIRECTORY = "originals"


def has_generated_page(directory: Path) -> bool:
    if not (directory / PAGE_FILE).is_file():
        return False
    with (directory / PAGE_FILE).open("rb") as page:
        return PAGE_MARKER.encode() in page.read(4096)


def is_output_directory(directory: Path) -> bool:
    has_index = (directory / CATALOG_FILE).is_file() or (directory / LEGACY_INDEX_FILE).is_file()
    return has_index or has_generated_page(directory)


def check_output_directory(directory: Path) -> None:
    """Raises CrashTfError if the page would overwrite a file that crash-tf did not write."""
    if (directory / PAGE_FILE).exists() and not has_generated_page(directory):
        raise CrashTfError(
            f"{directory / PAGE_FILE} was not written by crash-tf: move it, or give another --output_dir"
        )
