"""The videos that a scan reads, each with the values that identify its content."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.fingerprint import compute_fingerprint
from crash_tf.video.naming import list_frame_files, parse_filename


@dataclass(frozen=True)
class Source:
    path: Path
    size: int
    fingerprint: str
    modified: int
    """The modification time in nanoseconds, which reveals a change between the fingerprint's samples."""
    proxy: Self | None = None
    """The file whose name says that it is a low-resolution copy of this one."""

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Identifies the content and all that a scan derives from the path, but not the mount point."""
        name = parse_filename(self.path)
        key = self.fingerprint, self.modified, self.path.absolute().name, name.mode, str(name.time)
        return (*key, self.proxy.key) if self.proxy else key

    def is_modified(self) -> bool:
        """Whether it, or its proxy, has changed since it was identified. Raises OSError if one is gone."""
        return _read_size_and_time(self.path) != (self.size, self.modified) or bool(
            self.proxy and self.proxy.is_modified()
        )


def _read_size_and_time(path: Path) -> tuple[int, int]:
    stats = [file.stat() for file in (list_frame_files(path) if path.is_dir() else [path])]
    return sum(stat.st_size for stat in stats), max((stat.st_mtime_ns for stat in stats), default=0)


def identify_source(
    path: Path, get_fingerprint: Callable[[Path], str] = compute_fingerprint
) -> Source | UnreadableVideo:
    try:
        fingerprint = get_fingerprint(path)
        size, modified = _read_size_and_time(path)
    except UnreadableVideo as error:
        return error
    except OSError as error:
        return UnreadableVideo.from_os_error(path, error)
    return Source(path, size, fingerprint, modified)
