"""Finds a public dataset's files under the path that the user gave."""

from pathlib import Path

from crash_tf.core.errors import CrashTfError


def find_match(root: Path, pattern: str) -> Path | None:
    """The first match of `pattern` up to two levels below `root`: archives unpack into subdirectories."""
    matches = (match for depth in range(3) for match in sorted(root.glob("*/" * depth + pattern)))
    return next(matches, None)


def require_match(root: Path, pattern: str, dataset: str) -> Path:
    if match := find_match(root, pattern):
        return match
    raise CrashTfError(f"{root} is not the {dataset} dataset: there is no {pattern} in it")


def list_videos(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*.[mM][pP]4"))
