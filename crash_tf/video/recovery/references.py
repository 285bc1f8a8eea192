"""Finds the files that may come from the same camera as a broken one."""

import os
import re
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from crash_tf.video.naming import parse_filename

MAX_FILES_PER_DIRECTORY = 32
MAX_DIRECTORY_COUNT = 32
_SUFFIXES = (".mp4", ".mov", ".m4v", ".3gp")
SETTLING_SECONDS = 3
"""FAT rounds times to 2 s, so a directory that changed this recently may change again at the same time."""
LISTING_TTL_SECONDS = 10
"""Cameras often leave a directory's modification time unchanged when they add a file."""


@dataclass(frozen=True)
class _Listing:
    """Each list is sorted by name."""

    files: list[Path] = field(default_factory=list)
    files_by_pattern: dict[tuple[int, ...], list[Path]] = field(default_factory=dict)
    directories: list[Path] = field(default_factory=list)


def find_reference_files(path: Path) -> Iterator[Path]:
    """Yields MP4 and MOV files, the most likely first.

    Cameras put a locked file in a directory of its own, so the card's other directories are searched too.
    There a file counts only if its name has the same pattern.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow a link out of the card)
    yield from _rank_files(path, _read_listing(path.parent).files)
    for directory in islice(_find_adjacent_directories(path), MAX_DIRECTORY_COUNT):
        yield from _rank_files(path, _read_listing(directory).files_by_pattern.get(_get_pattern(path), []))


def _get_pattern(path: Path) -> tuple[int, ...]:
    """Returns the lengths of the numbers in the name. Its letters vary with the recording mode."""
    return tuple(len(number) for number in re.findall(r"\d{2,}", path.stem))


def _rank_files(path: Path, files: list[Path]) -> list[Path]:
    """Of the nearest names, prefers the same letters, then the same last letter: often the camera."""
    index = bisect_left(files, path.name, key=lambda file: file.name)
    before = files[max(index - MAX_FILES_PER_DIRECTORY, 0) : index]
    files = [*before, *(file for file in files[index : index + MAX_FILES_PER_DIRECTORY + 1] if file != path)]
    nearest = sorted(range(len(files)), key=lambda i: abs(i + 0.6 - len(before)))[:MAX_FILES_PER_DIRECTORY]
    letters = re.sub(r"\d", "", path.stem)

    def compare_letters(file: Path) -> tuple[bool, bool]:
        other = re.sub(r"\d", "", file.stem)
        return other != letters, other[-1:] != letters[-1:]

    return sorted((files[other] for other in nearest), key=compare_letters)


def _find_adjacent_directories(path: Path) -> Iterator[Path]:
    directory, parent = path.parent, path.parent.parent
    yield from _read_listing(directory).directories
    if _is_inside_card(directory, path):
        yield parent
        yield from (sibling for sibling in _read_listing(parent).directories if sibling != directory)
        if _is_inside_card(parent, path):
            # Event/Front has its counterpart in Normal/Front.
            others = [other for other in _read_listing(parent.parent).directories if other != parent]
            yield from (other / directory.name for other in others)
            yield from others


def _is_inside_card(directory: Path, path: Path) -> bool:
    """Whether a camera may have created `directory`. Unknown cameras are assumed to capitalise its name."""
    if os.path.ismount(directory) or directory.parent == Path.home():
        return False
    return parse_filename(path).card_directory in directory.parents or bool(
        re.match("[A-Z0-9]", directory.name)
    )


def _read_listing(directory: Path) -> _Listing:
    """Cached, because listing the directory for each broken file would take quadratic time."""
    with suppress(OSError):
        modified = directory.stat().st_mtime
        is_settled = abs(time.time() - modified) > SETTLING_SECONDS
        version = (modified, time.time() // LISTING_TTL_SECONDS) if is_settled else time.time()
        return _read_listing_version(directory, version)
    return _Listing()


@lru_cache(maxsize=4 * MAX_DIRECTORY_COUNT)
def _read_listing_version(directory: Path, _version: object) -> _Listing:
    listing = _Listing()
    for path in sorted(directory.iterdir(), key=lambda path: path.name):
        if path.suffix.lower() in _SUFFIXES:
            listing.files.append(path)
            listing.files_by_pattern.setdefault(_get_pattern(path), []).append(path)
        elif path.info.is_dir():
            listing.directories.append(path)
    return listing
