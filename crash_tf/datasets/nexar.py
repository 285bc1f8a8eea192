"""Nexar, as on Kaggle or on Hugging Face: one instant for each collision or near miss."""

import math
from pathlib import Path

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Clip, Crash, ExcludedClip, Listing
from crash_tf.datasets.layout import find_match, list_videos, require_match
from crash_tf.datasets.table import Row, read_table

CRASH_SECONDS = 1.5
"""The dataset gives no end."""
TEST_DIRECTORIES = ("test", "test-*/positive", "test-*/negative")


def read_nexar(root: Path) -> Listing:
    if tables := find_match(root, "train/*tive/metadata.csv"):
        root = tables.parents[2]
        labels = _read_hugging_face_labels(root / "train")
    else:
        root = require_match(root, "train.csv", "Nexar").parent
        labels = _read_kaggle_labels(root)
    clips, excluded = [], []
    for row, video, is_positive in labels:
        name = f"nexar/{video.stem.zfill(5)}"
        crashes = (_parse_crash(row),) if is_positive else ()
        if video.is_file():
            clips.append(
                Clip(name, video, name, crashes, has_estimated_ends=True, source="nexar", origin=row.origin)
            )
        else:
            excluded.append(ExcludedClip(name, f"not found in {video.parent}"))
    for directory in (directory for pattern in TEST_DIRECTORIES for directory in sorted(root.glob(pattern))):
        reason = "Nexar's test clips stop before the event, so they cannot test detection"
        excluded += [
            ExcludedClip(f"nexar/{video.relative_to(root)}", reason) for video in list_videos(directory)
        ]
    return clips, excluded


def _read_hugging_face_labels(train: Path) -> list[tuple[Row, Path, bool]]:
    return [
        (row, table.parent / Path(row.cells["file_name"]).name, table.parent.name == "positive")
        for table in sorted(train.glob("*tive/metadata.csv"))
        for row in read_table(table, ("file_name",), ("time_of_event",))[0]
    ]


def _read_kaggle_labels(root: Path) -> list[tuple[Row, Path, bool]]:
    videos = {video.stem.zfill(5): video for video in list_videos(root / "train")}
    labels = []
    for row in read_table(root / "train.csv", ("id", "time_of_event", "target"))[0]:
        number, target = row.cells["id"].zfill(5), row.cells["target"]
        if target not in ("0", "1"):
            raise CrashTfError(f"{row.origin}: the target is {target!r}, not 0 or 1")
        labels.append((row, videos.get(number, root / "train" / f"{number}.mp4"), target == "1"))
    return labels


def _parse_crash(row: Row) -> Crash:
    text = row.cells["time_of_event"]
    try:
        start = float(text)
    except ValueError:
        start = math.nan
    if not 0 <= start < math.inf:
        raise CrashTfError(f"{row.origin}: a positive clip's time_of_event is {text!r}, not a time")
    return Crash(start, round(start + CRASH_SECONDS, 6), "ego")
