"""index.html: everything in the catalog, in one static file that needs no network."""

import os
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np

from crash_tf.catalog.conversion import normalize_path
from crash_tf.catalog.entities import Incident, Video, View
from crash_tf.catalog.layout import PAGE_FILE, PAGE_MARKER, check_output_directory
from crash_tf.catalog.locking import protect_temporary_files
from crash_tf.catalog.store import Catalog
from crash_tf.core.files import write_text
from crash_tf.core.formatting import escape_unprintable, format_duration, format_timestamp
from crash_tf.reports.summary import (
    FLAG_DESCRIPTIONS,
    format_clock,
    format_incident_clock,
    format_measurements,
    format_summary,
    format_video_name,
    group_unread_videos,
)
from crash_tf.streams.sampler import MAX_HOLD_SECONDS

if TYPE_CHECKING:
    import jinja2

CHART_WIDTH, CHART_HEIGHT = 1000, 100
MAX_PLAYER_COUNT = 50
"""Per section. The incidents after these get a row with links: browsers limit the players in a page."""
MAX_RENDER_COUNT = 3
SECTIONS = {
    "crash": ("Possible crashes", "highest score first"),
    "manual": ("Manual incidents", "marked in the review app"),
    "candidate": ("Candidates", "weaker moments, not counted as crashes"),
    "flagged": ("Flagged recordings", "the camera registered an impact, and the model found nothing"),
    "dismissed": ("Dismissed", ""),
}


def build_score_path(times: np.ndarray, scores: np.ndarray, duration: float) -> str:
    """SVG path data of bounded size. Each column shows its highest score, so no peak is lost."""
    if not len(times) or duration <= 0:
        return ""
    columns = np.clip((times / duration * CHART_WIDTH).astype(int), 0, CHART_WIDTH - 1)
    first_indices = np.flatnonzero(np.diff(columns, prepend=-1))
    maxima = np.maximum.reduceat(np.nan_to_num(scores), first_indices)
    levels = np.round(CHART_HEIGHT * (1 - maxima)).astype(int)
    lefts = columns[first_indices]
    # A score holds until the next one, but not across a gap.
    max_width = max(1, round(MAX_HOLD_SECONDS / duration * CHART_WIDTH))
    rights = np.minimum(np.append(lefts[1:], CHART_WIDTH), lefts + max_width)
    commands, x, y = [f"M0 {CHART_HEIGHT}"], 0, CHART_HEIGHT
    for left, right, level in zip(lefts.tolist(), rights.tolist(), levels.tolist(), strict=True):
        if left > x and y != CHART_HEIGHT:
            commands.append(f"H{x}V{CHART_HEIGHT}")
            y = CHART_HEIGHT
        if level != y:
            commands.append(f"H{left}V{level}")
        x, y = right, level
    return "".join(commands) + f"H{x}V{CHART_HEIGHT}"


@cache
def _load_template() -> jinja2.Template:
    import jinja2  # A scan without an output directory does not need it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("crash_tf.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        url=lambda name: quote(os.fsencode(name)),
        timestamp=format_timestamp,
        duration=format_duration,
        video_clock=format_clock,
        incident_clock=format_incident_clock,
        printable=escape_unprintable,
        video_name=format_video_name,
        measurements=format_measurements,
    )
    return environment.get_template("page.html")


def _shorten_path(video: Video) -> Video:
    """Starts the path at the scanned directory, because the page may be sent to other people."""
    part_count = video.relative_path.count("/") + 2 if video.relative_path else 1
    path = Path(*video.absolute_path.parts[1:][-part_count:])
    return replace(
        video, path=path, problem=video.problem and video.problem.replace(str(video.path), str(path))
    )


def _get_source_url(output_directory: Path, video: Video) -> str:
    """A relative URL, or nothing if that would name directories above the scanned one."""
    directory, path = str(output_directory), str(video.absolute_path)
    depth = video.relative_path.count("/") + 1
    if not f"{directory}{os.sep}".startswith(path.rsplit(os.sep, depth + 1)[0] + os.sep):
        return ""
    return quote(os.fsencode(os.path.relpath(path, directory).replace(os.sep, "/")))


def _render_page(catalog: Catalog) -> str:
    with catalog.transaction(write=False):
        incidents, videos, files = catalog.list_incidents(), catalog.list_videos(), catalog.list_files()
        videos = [*catalog.list_unfinished_paths(), *videos]
    videos = [_shorten_path(v) for v in videos if not (v.is_overwritten and v.status == "unreadable")]
    output_directory = normalize_path(catalog.directory)
    sections: dict[str, list[Incident]] = {key: [] for key in SECTIONS}
    marks = defaultdict(list)
    linked_files = set()
    for incident in incidents:
        sections["dismissed" if incident.verdict == "dismissed" else incident.kind].append(incident)
        for view in incident.views:
            linked_files |= view.media.files
            if incident.verdict != "dismissed":
                marks[view.video.id].append((incident, view))
    files = [
        file for file in files if file.path not in linked_files and (catalog.directory / file.path).exists()
    ]
    video_ids = {video.id for video in videos}

    def build_view_path(view: View) -> str:
        times, scores = catalog.get_view_scores(view)
        start, end = view.media.interval
        return build_score_path(times - start, scores, end - start)

    def build_video_chart(video: Video) -> tuple[str, float, float | None]:
        """The path data, and the time and value of the highest score."""
        times, scores = catalog.get_scores(video.id)
        if not len(times):
            return "", 0.0, None
        return build_score_path(times, scores, video.duration), times[scores.argmax()], scores.max()

    return _load_template().render(
        CHART_WIDTH=CHART_WIDTH,
        CHART_HEIGHT=CHART_HEIGHT,
        FLAG_DESCRIPTIONS=FLAG_DESCRIPTIONS,
        MAX_PLAYER_COUNT=MAX_PLAYER_COUNT,
        PAGE_MARKER=PAGE_MARKER,
        SECTIONS=SECTIONS,
        build_view_path=build_view_path,
        build_video_chart=build_video_chart,
        summary=format_summary(videos, incidents),
        unread=group_unread_videos([video for video in videos if not video.is_overwritten]),
        get_source_url=partial(_get_source_url, output_directory),
        shorten_path=_shorten_path,
        sections=sections,
        videos=[video for video in videos if video.duration],
        marks=marks,
        speed_unit=catalog.speed_unit,
        terms_notice=catalog.get_setting("terms_notice"),
        annotated_copies={file.owner: file.path for file in files if file.owner in video_ids},
        other_files=[
            file.path for file in files if file.owner not in video_ids and not file.path.endswith(".jpg")
        ],
    )


def write_page(catalog: Catalog) -> None:
    """Renders again if another process changed the catalog meanwhile, whose page this may replace."""
    check_output_directory(catalog.directory)
    for _ in range(MAX_RENDER_COUNT):
        version = catalog.data_version
        with protect_temporary_files(catalog.directory):
            write_text(catalog.directory / PAGE_FILE, _render_page(catalog))
        if catalog.data_version == version:
            return
