"""Clips of datasets that label the frames of a video taken at 10 a second."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crash_tf.datasets.clip import Clip, Crash, ExcludedClip, Involves, Listing
from crash_tf.streams.sampler import TIME_TOLERANCE
from crash_tf.video.naming import list_frame_files

LABEL_RATE = 10.0
FPS_FILTER_DELAY = 0.5 / LABEL_RATE - TIME_TOLERANCE - 1e-5
"""The labels refer to the output of ffmpeg's fps filter, whose frame k is the last before (k + 0.5) / rate.
A clip whose time starts this much later samples exactly those frames."""
VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm", ".avi", ".mov")

NumberedDirectory = tuple[Path, range]
"""A frame directory and the numbers in its files' names."""


def convert_flags_to_crashes(flags: Sequence[int] | np.ndarray, involves: Involves) -> tuple[Crash, ...]:
    """One crash for each run of ones."""
    edges = np.flatnonzero(np.diff(np.asarray(flags, bool), prepend=False, append=False)).reshape(-1, 2)
    return tuple(Crash(start / LABEL_RATE, end / LABEL_RATE, involves) for start, end in edges.tolist())


@dataclass(frozen=True)
class Excerpt:
    """A labelled part of a YouTube compilation."""

    key: str
    video_id: str
    first_frame: int
    """In the compilation, from 0."""
    frame_count: int
    crashes: tuple[Crash, ...]
    origin: str
    split: str | None = None


def locate_excerpts(excerpts: Sequence[Excerpt], root: Path, source: str, first_number: int) -> Listing:
    """Finds each excerpt as its own frame directory, else in its compilation's frames, else in the video.

    `first_number` is that of the first file in an excerpt's own directory. A compilation's is 1.
    """
    names = {name for excerpt in excerpts for name in (excerpt.key, excerpt.video_id)}
    directories, videos = _index_sources(root, names)
    clips, excluded = [], []
    for excerpt in excerpts:
        name, start = f"{source}/{excerpt.key}", excerpt.first_frame / LABEL_RATE
        if excerpt.key in directories:
            (path, numbers), offset = directories[excerpt.key], 0.0
            is_start_missing = numbers.start > first_number and len(numbers) < excerpt.frame_count
        elif excerpt.video_id in directories:
            (path, numbers), offset = directories[excerpt.video_id], start
            is_start_missing = numbers.start > 1
        elif excerpt.video_id in videos:
            path, offset, is_start_missing = videos[excerpt.video_id], start + FPS_FILTER_DELAY, False
        else:
            reason = f"not found in {root}; it may have been removed from YouTube: video {excerpt.video_id}"
            excluded.append(ExcludedClip(name, reason))
            continue
        if is_start_missing:
            reason = f"{path} lacks its first frames, so the labels would be misaligned"
            excluded.append(ExcludedClip(name, reason, unreadable=True))
            continue
        clips.append(
            Clip(
                name,
                path,
                group=f"{source}_{excerpt.video_id}",
                crashes=excerpt.crashes,
                offset=offset,
                duration=excerpt.frame_count / LABEL_RATE,
                fps=LABEL_RATE if path.is_dir() else None,
                label_rate=LABEL_RATE,
                split=excerpt.split,
                source=source,
                origin=excerpt.origin,
            )
        )
    return clips, excluded


def _index_sources(root: Path, names: set[str]) -> tuple[dict[str, NumberedDirectory], dict[str, Path]]:
    """The frame directories and the videos with these names, up to two levels below `root`."""
    directories: dict[str, NumberedDirectory] = {}
    videos: dict[str, Path] = {}
    parents = [root]
    for _ in range(3):
        entries, parents = [entry for parent in parents for entry in sorted(parent.iterdir())], []
        for entry in entries:
            if entry.stem in names and entry.suffix.lower() in VIDEO_SUFFIXES:
                videos.setdefault(entry.stem, entry)
            elif entry.name in names and entry.is_dir():
                if numbered := _find_numbered_frames(entry / "images") or _find_numbered_frames(entry):
                    directories.setdefault(entry.name, numbered)
            elif entry.is_dir() and os.access(entry, os.R_OK) and not entry.name.startswith((".", "__")):
                parents.append(entry)
    return directories, videos


def _find_numbered_frames(directory: Path) -> NumberedDirectory | None:
    files = list_frame_files(directory) if directory.is_dir() else []
    numbers = [int(re.findall(r"\d+", file.stem)[-1]) for file in files[:1] + files[-1:]]
    return (directory, range(numbers[0], numbers[1] + 1)) if files else None
