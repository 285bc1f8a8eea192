"""Reads an output directory of release 0.1.0, which has no catalog: its page is the only list of results."""

import html
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from crash_tf.catalog.conversion import derive_vehicle_name, find_common_directory
from crash_tf.catalog.database import CatalogError
from crash_tf.catalog.entities import Incident, Media, OutputFile, Scores, Span, Video, VideoGap, View
from crash_tf.catalog.identifiers import create_incident_id, create_video_id
from crash_tf.catalog.layout import LEGACY_INDEX_FILE, PAGE_FILE, has_generated_page
from crash_tf.video.naming import parse_filename

_FILE_NAME = re.compile(r"(clips|previews|annotated)/[^/\\:]+")
_PAGE_HEADING = '<h1>Dashcam review</h1>\n  <p id="verdict">'
_OUTLINE_WIDTH, _OUTLINE_HEIGHT = 1000, 100
_STEP_SECONDS = 0.1


@dataclass
class LegacyContent:
    videos: list[Video] = field(default_factory=list)
    scores: dict[str, Scores] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    files: list[OutputFile] = field(default_factory=list)


def read_legacy_directory(directory: Path) -> LegacyContent:
    """Empty for a directory that 0.1.0 did not write to."""
    index = read_legacy_index(directory)
    content = LegacyContent(files=[OutputFile(name, entry["size"], "") for name, entry in index.items()])
    if has_generated_page(directory):
        page = (directory / PAGE_FILE).read_text(encoding="utf-8", errors="replace")
        try:
            if _PAGE_HEADING in page:
                _PageParser(page, index, content).parse()
        except (LookupError, ValueError) as error:
            raise CatalogError(
                f"cannot import the results in {directory / PAGE_FILE}, which was edited or is damaged: "
                "move it out of the directory"
            ) from error
    return content


def read_legacy_index(directory: Path) -> dict[str, dict[str, Any]]:
    """A missing or damaged index lists no files, which leaves all files to the user."""
    try:
        files = json.loads((directory / LEGACY_INDEX_FILE).read_bytes())["files"]
        return {
            name: {"size": int(entry["size"]), "fingerprints": entry["source"].split()}
            for name, entry in files.items()
            if _FILE_NAME.fullmatch(name) and (directory / name).is_file()
        }
    except (FileNotFoundError, AttributeError, KeyError, TypeError, ValueError):
        return {}


def _find_all(pattern: str, markup: str) -> list[str]:
    """The page escapes all text, so a pattern that contains a quote or a bracket matches only markup."""
    return [html.unescape(text) for text in re.findall(pattern, markup, re.DOTALL)]


def _find(pattern: str, markup: str) -> str:
    return next(iter(_find_all(pattern, markup)), "")


def _split_items(section_id: str, tag: str, page: str) -> list[str]:
    section = page.partition(f'<section id="{section_id}">')[2].partition("</section>")[0]
    return re.findall(rf"<{tag}\b.*?</{tag}>", section, re.DOTALL)


def _parse_outline(outline: str, duration: float) -> Scores:
    """The chart keeps scores to two decimals, and 1000 columns a video."""
    columns, levels = np.array([(0, _OUTLINE_HEIGHT), *re.findall(r"H(\d+)V(\d+)", outline)], float).T
    column_times = columns / _OUTLINE_WIDTH * duration
    times = np.arange(0, duration, _STEP_SECONDS)
    indices = np.searchsorted(column_times, times, side="right") - 1
    return times, 1 - levels[indices] / _OUTLINE_HEIGHT


def _parse_timestamp(text: str) -> float:
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


class _PageParser:
    def __init__(self, page: str, index: dict[str, dict[str, Any]], content: LegacyContent) -> None:
        self._page, self._index, self._content = page, index, content
        self._cards = {
            _find(r'id="(event-\d+)"', card): card for card in _split_items("events", "article", page)
        }
        self._problems = {
            name: _find(r"</p>\s*<p>([^<]*)</p>", item)
            for item in _split_items("unread", "li", page)
            for name in _find_all(r'<bdi class="file">([^<]*)', item)
        }
        self._camera_counts: Counter[Path] = Counter()
        self._ids: set[str] = set()

    def parse(self) -> None:
        rows = _split_items("videos", "li", self._page)
        names = [_find(r'data-name="([^"]*)"', row) for row in rows]
        paths = [Path(name).absolute() for name in (*names, *self._problems)]
        vehicle = derive_vehicle_name(find_common_directory(paths))
        owners = {}
        for name, row in zip(names, rows, strict=True):
            video = self._parse_video(name, row, vehicle)
            self._content.scores[video.id] = _parse_outline(_find(r'<path d="([^"]*)"', row), video.duration)
            owners[self._find_file(r'<a href="([^"]*)">annotated', row)] = video.id
            self._content.incidents += self._parse_incidents(video, row)
        for name in self._problems.keys() - set(names):
            self._add_video(name, None, vehicle, status="unreadable", problem=self._problems[name])
        self._content.files = [replace(file, owner=owners.get(file.path, "")) for file in self._content.files]

    def _find_file(self, pattern: str, markup: str) -> str | None:
        return unquote(_find(pattern, markup)) or None

    def _add_video(self, name: str, fingerprint: str | None, vehicle: str, **fields: Any) -> Video:
        path = Path(name)
        camera = self._camera_counts[path]
        self._camera_counts[path] += 1
        video_id = create_video_id(fingerprint or name, camera, self._ids)
        self._ids.add(video_id)
        fields = {"absolute_path": path.absolute(), "camera": camera, "vehicle_source": "import", **fields}
        self._content.videos.append(Video(video_id, vehicle, path, fingerprint=fingerprint, **fields))
        return self._content.videos[-1]

    def _parse_video(self, name: str, row: str, vehicle: str) -> Video:
        duration = float(_find(r'data-duration="([^"]*)"', row))
        camera_name = _find(r'<span class="tag">([^<]*)', row) or None
        clock = _find(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) · ", _find(r'<p class="quiet">([^<]*)', row))
        source = _find(r'data-source="(file:[^"]*)"', row)
        gaps = re.findall(r'class="gap" style="left:(.*?)%;width:(.*?)%"\s*title="([^"]*)"', row)
        scale = duration / 100
        return self._add_video(
            name.removesuffix(f" [{camera_name}]"),
            next(self._iterate_fingerprints(row), None),
            vehicle,
            status="partial" if name in self._problems else "ok",
            problem=self._problems.get(name),
            duration=duration,
            gaps=tuple(
                VideoGap(float(left) * scale, (float(left) + float(width)) * scale, html.unescape(reason))
                for left, width, reason in gaps
            ),
            recorded_at=datetime.fromisoformat(clock) if clock else None,
            camera_name=camera_name or parse_filename(Path(name)).camera_name,
            is_multi_camera_file=camera_name is not None,
            threshold=float(_find(r'style="--threshold:(.*?)%', self._page)) / 100,
            **({"absolute_path": Path.from_uri(source)} if source else {}),
        )

    def _iterate_fingerprints(self, row: str) -> Iterator[str]:
        """The index has each file's sources. One that begins before 0 s begins in the previous video."""
        files = [(self._find_file(r'<a href="([^"]*)">annotated', row), False)]
        for card in (self._cards[card_id] for card_id in _find_all(r'href="#(event-\d+)"', row)):
            files.append((self._find_file(r'<img src="([^"]*)"', card), 'data-show="-' in card))
            files.append((self._find_file(r'class="button" href="([^"]*)"', card), 'data-from="-' in card))
        for name, begins_earlier in files:
            if name in self._index:
                yield from self._index[name]["fingerprints"][int(begins_earlier) :][:1]

    def _parse_incidents(self, video: Video, row: str) -> Iterator[Incident]:
        times, scores = self._content.scores[video.id]
        for card in (self._cards[card_id] for card_id in _find_all(r'href="#(event-\d+)"', row)):
            start, end = map(_parse_timestamp, _find(r"In the video</dt><dd>([^<]*)", card).split(" to "))
            if play_time := _find(r'data-play="([^"]*)"', card):
                start = float(play_time) + 2
            score = round(float(_find(r'class="meter"><span style="width:(.*?)%', card)) / 100, 3)
            peak = float(_find(r'data-peak="([^"]*)"', row))
            if not start <= peak <= end + _STEP_SECONDS:
                peak = max(start, times[np.argmax(scores * ((times >= start) & (times <= end)))].item())
            span = [float(_find(rf'data-{edge}="([^"]*)"', card)) for edge in ("from", "to")]
            media = Media(
                spans=(Span(video.id, *span),),
                clips=tuple(map(unquote, _find_all(r'class="button" href="([^"]*)"', card))),
                preview=self._find_file(r'<video [^>]*src="([^"]*)"', card),
                preview_start=float(_find(r'data-start="([^"]*)"', card)),
                poster=self._find_file(r'poster="([^"]*)"', card),
                strip=self._find_file(r'<img src="([^"]*)"', card),
                strip_times=tuple(map(float, _find_all(r'data-show="([^"]*)"', card))),
                problem=_find(r'<p class="problem">([^<]*)', card) or None,
            )
            if not all(map(_FILE_NAME.fullmatch, media.files)):
                raise ValueError(f"{media.files} are not all in the output directory")
            incident_id = create_incident_id(video, peak, self._ids)
            self._ids.add(incident_id)
            yield Incident(
                incident_id, "crash", (View(video, start, peak, end, score, media),), score, is_new=False
            )
