"""CCD: 1,500 crash clips labelled frame by frame, and 3,000 normal ones."""

import re
from collections.abc import Iterator
from pathlib import Path

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Clip, ExcludedClip, Listing
from crash_tf.datasets.frame_labels import LABEL_RATE, convert_flags_to_crashes
from crash_tf.datasets.layout import find_match, list_videos, require_match
from crash_tf.datasets.table import read_label_text

CRASH_DIRECTORY, NORMAL_DIRECTORY = "Crash-1500", "Normal"
LABEL_LINE = re.compile(r"(\d+),\[?([01](?:, ?[01])*)\]?,\d\d+,(\d+),\w+,\w+,(Yes|No)")
SPLIT_LINE = re.compile(r"(?:.*/)?(positive|negative|Crash-1500|Normal)/(\d+)\b.*")


def read_ccd(root: Path) -> Listing:
    labels = require_match(root, f"{CRASH_DIRECTORY}.txt", "CCD")
    crash_directory, normal_directory = (
        find_match(root, f"{name}/") or labels.parent / name for name in (CRASH_DIRECTORY, NORMAL_DIRECTORY)
    )
    splits = _read_official_splits(root.parent if root.name == "videos" else root)
    clips, excluded = [], []
    for origin, (number, flags_text, compilation, ego) in _parse_lines(labels, LABEL_LINE):
        name, video = f"ccd/{CRASH_DIRECTORY}/{number}", crash_directory / f"{number}.mp4"
        flags = [int(flag) for flag in flags_text.split(",")]
        if not video.is_file():
            excluded.append(ExcludedClip(name, f"not found in {crash_directory}"))
            continue
        clips.append(
            Clip(
                name,
                video,
                group=f"ccd_youtube_{compilation}",
                crashes=convert_flags_to_crashes(flags, "ego" if ego == "Yes" else "other"),
                duration=len(flags) / LABEL_RATE,
                label_rate=LABEL_RATE,
                split=splits.get(name),
                source="ccd",
                origin=origin,
            )
        )
    for video in list_videos(normal_directory):
        name = f"ccd/{NORMAL_DIRECTORY}/{video.stem}"
        clips.append(Clip(name, video, group=name, split=splits.get(name), source="ccd", origin=name))
    return clips, excluded


def _read_official_splits(root: Path) -> dict[str, str]:
    splits = {}
    for split in ("train", "test"):
        if path := find_match(root, f"vgg16_features/{split}.txt"):
            for _, (directory, number) in _parse_lines(path, SPLIT_LINE):
                category = CRASH_DIRECTORY if directory in ("positive", CRASH_DIRECTORY) else NORMAL_DIRECTORY
                splits[f"ccd/{category}/{number}"] = split
    return splits


def _parse_lines(path: Path, pattern: re.Pattern[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for number, line in enumerate(read_label_text(path).splitlines(), 1):
        if match := pattern.fullmatch(line.strip()):
            yield f"{path}, line {number}", match.groups()
        elif line.strip():
            raise CrashTfError(
                f"{path}, line {number}: this is not a line of CCD's {path.name}: {line[:60]!r}"
            )
