"""Lists the videos under a set of paths in recording order, and the footage that cannot be scanned."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video import filetypes
from crash_tf.video.clock import read_clock
from crash_tf.video.container import open_container, read_head
from crash_tf.video.naming import get_natural_sort_key, list_frame_series, parse_filename

type TimeReader = Callable[[Path], datetime | None]

_SYSTEM_ENTRY = re.compile(
    r"system volume information|\$recycle\.bin|recycle[rd]|#recycle|__macosx|@eadir|\._.*|\.(?:ds_store"
    r"|trash(?:es|-\d+|ed-.*)?|spotlight-v100|fseventsd|temporaryitems|documentrevisions-v100|appledouble"
    r"|@__thumb|thumbnails|thumbdata.*|stversions|snapshots?|cache|local|config|git|hg|svn|venv"
    r"|[0-9a-f]{12}\.partial\.?\w*)",  # The last is a temporary file of `write_atomically`.
    re.IGNORECASE,
)
_PHOTO_DIRECTORY = re.compile(r"photo|picture|snapshot|screenshot|thumb", re.IGNORECASE)

HIDDEN = "a hidden video file; to scan it, give its path or remove the leading dot from its name"
FRAMES_WITHOUT_FPS = "a directory of numbered frames; to scan it, give their frame rate with --fps"
OTHER_FRAME_SERIES = "starts a second series of numbered frames; to scan it, move it to its own directory"


@dataclass(frozen=True)
class DiscoveryResult:
    videos: list[Path] = field(default_factory=list)
    """Files and frame directories: in the order of the given paths, and then in recording order."""
    problems: list[UnreadableVideo] = field(default_factory=list)
    """Paths that are missing, cannot be listed, hold no video, or may hold footage that is not scanned."""
    proxies: dict[Path, Path] = field(default_factory=dict)
    """Maps videos to the files that by their names are low-resolution copies. Those are not in `videos`."""


def find_videos(
    paths: Iterable[Path | str],
    fps: float | None = None,
    is_output: Callable[[Path], bool] = lambda _: False,
    get_header_time: TimeReader | None = None,
) -> DiscoveryResult:
    """A file in `paths` is always included. Directories of numbered frames are included if `fps` is given.

    The search skips files for which `is_output` returns True. `get_header_time` replaces `read_header_time`.
    """
    videos: dict[object, Path] = {}
    problems: dict[object, UnreadableVideo] = {}
    proxies: dict[Path, Path] = {}
    resolve_directory = cache(os.path.realpath)

    def resolve_path(path: Path) -> str:
        if path.is_symlink() or path.name in ("", ".."):
            return os.path.realpath(path)
        return os.path.join(resolve_directory(path.parent), path.name)  # noqa: PTH118

    for path in map(Path, paths):
        result = _Search(bool(fps), is_output).run(path, get_header_time or read_header_time)
        proxies |= result.proxies
        for video in result.videos:
            videos.setdefault(resolve_path(video), video)
        for problem in result.problems:
            problems.setdefault(resolve_path(Path(problem.source)), problem)
    return DiscoveryResult(
        list(videos.values()),
        [problem for key, problem in problems.items() if key not in videos],
        {original: proxy for original, proxy in proxies.items() if resolve_path(proxy) not in videos},
    )


class _Search:
    def __init__(self, has_fps: bool, is_output: Callable[[Path], bool]) -> None:
        self._has_fps, self._is_output = has_fps, is_output
        self._visited: set[str] = set()
        self._videos: list[Path] = []
        self._problems: list[UnreadableVideo] = []
        self._empty_hint = ""

    def run(self, root: Path, get_header_time: TimeReader) -> DiscoveryResult:
        pending = [root]
        while pending:
            path = pending.pop()
            try:
                path.stat()
                if path.is_dir():
                    pending += reversed(self._visit_directory(path, path is root))
                else:
                    self._visit_file(path, path is root)
            except OSError as error:
                self._problems.append(UnreadableVideo.from_os_error(path, error))
        if not self._videos and not self._problems:
            self._add_problem(root, f"there is no video in this directory{self._empty_hint}")
        proxies = _pair_proxies(self._videos)
        paired = set(proxies.values())
        videos = [path for path in self._videos if path not in paired]
        if len(videos) > 1:
            videos.sort(key=lambda path: _get_sort_key(path, get_header_time))
        return DiscoveryResult(videos, self._problems, proxies)

    def _add_problem(self, path: Path, reason: str) -> None:
        self._problems.append(UnreadableVideo(path, reason))

    def _visit_directory(self, directory: Path, is_root: bool) -> list[Path]:
        """Returns the entries to visit."""
        if (real_path := os.path.realpath(directory)) in self._visited:
            return []
        self._visited.add(real_path)
        entries = sorted(path for path in directory.iterdir() if not _SYSTEM_ENTRY.fullmatch(path.name))
        frames, *other_series = [
            [path for path in series if not self._is_output(path)]
            for series in list_frame_series(directory) or [[]]
        ]
        if len(frames) > 1 and (is_root or not _PHOTO_DIRECTORY.search(directory.name)):
            videos = [path for path in entries if path.suffix.lower() in filetypes.VIDEO_SUFFIXES]
            is_sequence = _is_frame_sequence(frames, videos)
            if self._has_fps and (is_sequence or not videos):
                self._videos.append(directory)
            elif is_sequence:
                self._add_problem(directory, FRAMES_WITHOUT_FPS)
            else:
                self._empty_hint = "; if its images are frames, give their frame rate with --fps"
            if self._has_fps or not is_sequence:
                for series in other_series:
                    if _is_frame_sequence(series, videos):
                        self._add_problem(series[0], OTHER_FRAME_SERIES)
        return entries

    def _visit_file(self, path: Path, is_root: bool) -> None:
        if not is_root and self._is_output(path):
            self._empty_hint = ", apart from the output of an earlier scan"
        elif filetypes.is_archive(path):
            if is_root or filetypes.may_hold_footage(path):
                self._add_problem(path, filetypes.ARCHIVE)
        elif is_root or filetypes.may_be_video(path):
            if is_root or not path.name.startswith("."):
                self._videos.append(path)
            elif path.stat().st_size:
                self._add_problem(path, HIDDEN)


def _is_frame_sequence(images: list[Path], videos: list[Path]) -> bool:
    """Distinguishes video frames from photos, timestamped snapshots and the thumbnails of `videos`."""
    if len(images) < filetypes.MIN_FRAME_COUNT:
        return False
    video_stems = {video.stem for video in videos}
    if any(image.stem in video_stems for image in images) and len(images) <= 2 * len(videos):
        return False
    first, last = (parse_filename(image).time for image in (images[0], images[-1]))
    if first and last and abs(last - first).total_seconds() > 2 * len(images):
        return False
    return b"Exif\0\0" not in read_head(images[0])


def _pair_proxies(videos: list[Path]) -> dict[Path, Path]:
    """Maps originals to the proxies that have their names."""

    def get_recording_key(path: Path) -> tuple[object, ...]:
        name = parse_filename(path)
        # A counter restarts in each directory, so only a time identifies a recording on the whole card.
        return (
            name.card_directory if name.time else path.parent,
            name.series,
            name.mode,
            name.time,
            name.counters,
        )

    proxies = {get_recording_key(path): path for path in videos if parse_filename(path).is_proxy}
    return {
        path: proxies.pop(key)
        for path in videos
        if proxies and not parse_filename(path).is_proxy and (key := get_recording_key(path)) in proxies
    }


def read_header_time(path: Path) -> datetime | None:
    with suppress(UnreadableVideo), open_container(path) as container:
        if clock := read_clock(path, container.metadata):
            return clock.start
    return None


def _get_sort_key(path: Path, get_header_time: TimeReader) -> tuple[datetime, list[list[tuple[str, int]]]]:
    """Orders by the camera's clock, then by name. File system dates change on copying, and are not used."""
    time = parse_filename(path).time
    if time is None and path.suffix.lower() in filetypes.CLOCK_SUFFIXES:
        time = get_header_time(path)
    return time or datetime.max, [get_natural_sort_key(part) for part in path.parts]
