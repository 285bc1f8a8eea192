"""A CSV of the user's own clips: one row per crash, or per video without one."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from crash_tf.core.errors import CrashTfError
from crash_tf.core.formatting import truncate_list
from crash_tf.datasets.clip import Clip, Crash, Involves, Listing
from crash_tf.datasets.table import Row, read_table
from crash_tf.video.fingerprint import compute_fingerprint

COLUMNS = ("path", "start", "end", "group", "involves", "timing", "dataset")
INVOLVES: dict[str, Involves] = {"ego": "ego", "other": "other", "unknown": "unknown", "": "unknown"}
EXACT = {"good": True, "rough": False, "": True}
PLACEHOLDERS = {"-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "none", "null"}
TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:e[+-]0\d)?|[.,]\d+) ?(?:s|secs?|seconds?)?")
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
THOUSANDS_MARK = re.compile(r"(?<=\d)(?:[ ']|,(?=\d{3}\.)|\.(?=\d{3},))(?=\d{3}\b)")
MAX_LISTED_PROBLEMS = 20


@dataclass(frozen=True)
class _Label:
    origin: str
    group: str
    source: str
    crash: Crash | None


def read_csv(path: Path, fps: float | None = None, needs_labels: bool = True) -> Listing:
    """Raises one error that lists the invalid rows, so that they can all be corrected before any decoding."""
    if not path.is_file():
        raise CrashTfError(f"{path} is a directory: csv= takes the label file")
    required_count = 3 if needs_labels else 1
    rows, delimiter = read_table(path, COLUMNS[:required_count], COLUMNS[required_count:])
    decimal_marks = _detect_decimal_marks(rows, delimiter)
    labels: dict[Path, list[_Label]] = defaultdict(list)
    videos: dict[Path, Path] = {}
    # "Drive 1" and "drive 1" are one group, and must be in the same split.
    groups = {
        group.casefold(): group for group in sorted(_strip_placeholder(row.cells["group"]) for row in rows)
    }
    problems = []
    for row in rows:
        try:
            if row.has_extra_cells:
                raise ValueError(
                    f"it has more cells than the header: quote any cell that holds {delimiter!r}"
                )
            video = _resolve_video(row.cells["path"], path.parent, fps)
            video = videos.setdefault(video.resolve(), video)
            crash = _parse_crash(row.cells, decimal_marks)
            label = _Label(
                row.origin,
                groups[_strip_placeholder(row.cells["group"]).casefold()],
                row.cells["dataset"],
                crash,
            )
            _check_consistency(label, labels[video])
            labels[video].append(label)
        except (ValueError, OSError) as error:
            problems.append(f"{row.origin}: {error}")
    if problems or not rows:
        lines = truncate_list(problems, MAX_LISTED_PROBLEMS, " invalid rows")
        raise CrashTfError("\n".join(lines) or f"{path} has no rows under its header")
    return [_create_clip(video, video_labels, path.parent, fps) for video, video_labels in labels.items()], []


def _resolve_video(path_text: str, directory: Path, fps: float | None) -> Path:
    if not path_text:
        raise ValueError("the path is empty")
    video = Path(os.path.normpath(directory.absolute() / path_text.replace("\\", "/")))
    if not video.exists():
        raise ValueError(f"there is no file {path_text} (looked for {video})")
    if video.is_dir() and fps is None:
        raise ValueError(f"{path_text} is a directory: give the rate of its frames with --fps")
    return video


def _strip_placeholder(cell: str) -> str:
    return "" if cell.casefold() in PLACEHOLDERS else cell


def _parse_crash(cells: Mapping[str, str], decimal_marks: set[str]) -> Crash | None:
    texts = {name: _strip_placeholder(cells[name]) for name in ("start", "end")}
    if not any(texts.values()):
        if (involves := cells["involves"].casefold()) in ("ego", "other"):
            raise ValueError(f"involves is {involves}, but the crash has no start and end")
        return None
    start, end = (_parse_seconds(name, text, decimal_marks) for name, text in texts.items())
    if end <= start:
        relation = "before" if end < start else "the same as"
        raise ValueError(f"the end ({texts['end']}) is {relation} the start ({texts['start']})")
    return Crash(
        start, end, _parse_choice("involves", cells, INVOLVES), _parse_choice("timing", cells, EXACT)
    )


def _parse_choice[Choice](column: str, cells: Mapping[str, str], choices: Mapping[str, Choice]) -> Choice:
    if (word := _strip_placeholder(cells[column]).casefold()) not in choices:
        raise ValueError(
            f"{column} is {cells[column]!r}: it must be {', '.join(filter(None, choices))} or empty"
        )
    return choices[word]


def _detect_decimal_marks(rows: list[Row], delimiter: str) -> set[str]:
    """The file's unambiguous decimal marks. They decide whether 1,234 is 1.234 or 1234 seconds."""
    times = (row.cells[name] for row in rows for name in ("start", "end"))
    unambiguous = (THOUSANDS_MARK.sub("", time) for time in times if not MAYBE_THOUSANDS.fullmatch(time))
    marks = {mark for time in unambiguous for mark in ".," if mark in time}
    return marks or ({".", ","} if delimiter == ";" else {"."})


def _parse_seconds(column: str, text: str, decimal_marks: set[str]) -> float:
    if not text:
        raise ValueError(f"the {column} is missing: give both times, or neither for a video without a crash")
    if (grouped := MAYBE_THOUSANDS.fullmatch(text)) and grouped[1] not in decimal_marks:
        raise ValueError(f"the {column} {text} is ambiguous: write {text}0 or {text.replace(grouped[1], '')}")
    if match := TIME.fullmatch(THOUSANDS_MARK.sub("", unicodedata.normalize("NFKC", text).casefold())):
        hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
        if not (match[2] and seconds >= 60) and not (match[1] and minutes >= 60):
            return round(hours * 3600 + minutes * 60 + seconds, 6)
    raise ValueError(f"the {column} {text!r} is not a time in the video: write it as 83.5 or 1:23.5")


def _check_consistency(label: _Label, earlier: list[_Label]) -> None:
    if earlier and (earlier[0].crash is None) != (label.crash is None):
        raise ValueError(
            f"one row gives this video a crash and another says it has none ({earlier[0].origin})"
        )
    grouped = next((other for other in earlier if other.group), None)
    if grouped and label.group not in ("", grouped.group):
        raise ValueError(
            f"the group is {label.group}, but this video is in {grouped.group} ({grouped.origin})"
        )


def _create_clip(video: Path, labels: list[_Label], directory: Path, fps: float | None) -> Clip:
    directory = Path(os.path.normpath(directory.absolute()))
    crashes = {label.crash for label in labels if label.crash}
    return Clip(
        name=(video.relative_to(directory) if video.is_relative_to(directory) else video).as_posix(),
        path=video,
        # The fingerprint distinguishes this video from another dataset's of the same name.
        group=max(label.group for label in labels) or f"{video.name} {compute_fingerprint(video)[:8]}",
        crashes=tuple(sorted(crashes, key=lambda crash: (crash.start, crash.end, crash.involves))),
        fps=fps if video.is_dir() else None,
        source=max(label.source for label in labels) or "csv",
        # The latest label is the one to report if a label exceeds the video's duration.
        origin=max(labels, key=lambda label: label.crash.end if label.crash else 0).origin,
    )
