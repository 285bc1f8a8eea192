"""Converts between a scan's results and the catalog's videos, whose ids and vehicles outlast the scan."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from crash_tf.catalog.entities import Alignment, Scores, Video, VideoGap
from crash_tf.catalog.identifiers import create_video_id
from crash_tf.core.formatting import escape_unprintable
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.detection.results import Scan, VideoResult
from crash_tf.video.clock import read_clock
from crash_tf.video.naming import parse_filename

_LOW_FRAME_RATE_KINDS = (ProblemKind.LOW_FRAME_RATE, ProblemKind.TIME_LAPSE)


def normalize_path(path: Path) -> Path:
    """Absolute and without `..`. Unlike `resolve`, it keeps the name of a symbolic link."""
    return Path(os.path.normpath(path.absolute()))


def find_common_directory(paths: Iterable[Path]) -> Path:
    """Unlike `os.path.commonpath`, it accepts paths on different drives, and relative with absolute."""
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    return Path(*(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)))


def derive_vehicle_name(directory: Path) -> str:
    """The root of a Windows drive has no name, and gives its letter."""
    return escape_unprintable(directory.name or directory.drive.rstrip(":")) or "vehicle"


def convert_results(
    scan: Scan,
    paths: Sequence[Path],
    vehicle: str | None,
    model_name: str,
    stored_videos: Sequence[Video],
    get_stored_scores: Callable[[str], Scores],
) -> list[Video]:
    """One video for each of `scan.videos`. A video that is in `stored_videos` keeps its id.

    Without `vehicle`, a video keeps its stored vehicle, and a new one is named after the scanned directory.
    """
    roots = {normalize_path(path) for path in paths}
    drafts = [_create_video(result, roots, vehicle, scan.threshold, model_name) for result in scan.videos]
    matcher = _VideoMatcher(stored_videos, get_stored_scores)
    # Of several identical files, the original gets the id that a scan of one of them alone would give.
    order = sorted(range(len(drafts)), key=lambda index: scan.videos[index].copy_of is not None)
    remounted: dict[Path, Video] = {}
    matches = {}
    for index in order:
        directory, draft = drafts[index]
        video_id, stored = matcher.match(draft, scan.videos[index])
        drafts[index] = directory, replace(draft, id=video_id)
        is_provisional = stored and stored.is_preliminary and stored.vehicle_source == "directory"
        if stored and stored.fingerprint and stored.vehicle_source != "import" and not is_provisional:
            matches[index] = stored
            if stored.relative_path == draft.relative_path:
                remounted.setdefault(directory, stored)

    ids = {
        (result.path, result.camera): draft.id for result, (_, draft) in zip(scan.videos, drafts, strict=True)
    }

    def get_id(path: Path | None, camera: int) -> str | None:
        return ids.get((path, camera)) if path else None

    videos = []
    for index, (result, (directory, video)) in enumerate(zip(scan.videos, drafts, strict=True)):
        if vehicle is None and (named := matches.get(index) or remounted.get(directory)):
            video = replace(video, vehicle=named.vehicle, vehicle_source=named.vehicle_source)
        alignments = [
            Alignment(other_id, other.offset)
            for other in (*result.views, *result.originals)
            if (other_id := get_id(other.path, other.camera))
        ]
        videos.append(
            replace(
                video,
                follows=get_id(result.follows, result.camera),
                copy_of=get_id(
                    result.copy_of, result.originals[0].camera if result.originals else result.camera
                ),
                alignments=tuple(alignments),
            )
        )
    return videos


def _create_video(
    result: VideoResult, roots: set[Path], vehicle: str | None, threshold: float, model_name: str
) -> tuple[Path, Video]:
    """The scanned directory that contains the video, and the video without its id and relations."""
    path = normalize_path(result.path)
    is_empty_root = path in roots and result.fingerprint is None and not path.is_file()
    directory = (
        path if is_empty_root else next((parent for parent in path.parents if parent in roots), path.parent)
    )
    name = parse_filename(path)
    # The clock in its name puts an unreadable file on the timeline of its day.
    name_clock = read_clock(path, {}) if result.status == "unreadable" else None
    return directory, Video(
        id="",
        vehicle=derive_vehicle_name(directory) if vehicle is None else escape_unprintable(vehicle),
        vehicle_source="directory" if vehicle is None else "option",
        path=result.path,
        absolute_path=path,
        relative_path="" if is_empty_root else path.relative_to(directory).as_posix(),
        fingerprint=result.fingerprint,
        status=result.status,
        problem=result.problem and result.problem.removeprefix(f"{result.path}: "),
        recovery=result.recovery,
        duration=float(result.duration),
        gaps=tuple(
            VideoGap(float(gap.start), float(gap.end), gap.reason, gap.problem.kind in _LOW_FRAME_RATE_KINDS)
            for gap in result.gaps
        ),
        recorded_at=name_clock.start if name_clock else result.recorded_at,
        clock=name_clock or result.clock,
        camera=result.camera,
        camera_name=result.camera_name or name.camera_name,
        is_multi_camera_file=result.camera_name is not None,
        fps=result.fps,
        overlap=float(result.overlap),
        is_locked=name.is_locked,
        is_impact_locked=name.mode == "impact",
        threshold=threshold,
        model_name=model_name,
    )


class _VideoMatcher:
    """Gives each video of a scan the id of the stored video with the same footage, or else a new id."""

    def __init__(self, stored_videos: Sequence[Video], get_stored_scores: Callable[[str], Scores]) -> None:
        self._get_stored_scores = get_stored_scores
        self._by_content, self._by_name = defaultdict(list), defaultdict(list)
        for video in stored_videos:
            self._by_content[self._get_content_key(video), video.camera].append(video)
            self._by_name[video.path.name, video.camera].append(video)
        self._taken_ids = {video.id for video in stored_videos}
        self._matched_ids: set[str] = set()

    @staticmethod
    def _get_content_key(video: Video) -> str:
        return video.fingerprint or f"{video.vehicle}/{video.relative_path or video.absolute_path}"

    def match(self, video: Video, result: VideoResult) -> tuple[str, Video | None]:
        key = self._get_content_key(video)
        candidates = self._by_content[key, video.camera] or [
            stored
            for stored in self._by_name[video.path.name, video.camera]
            if _is_imported_version(stored, video) or self._has_grown(stored, video, result)
        ]
        for stored in sorted(candidates, key=lambda stored: stored.relative_path != video.relative_path):
            is_other_vehicle = (
                stored.vehicle_source == video.vehicle_source == "option" and stored.vehicle != video.vehicle
            )
            if stored.id not in self._matched_ids and not is_other_vehicle:
                self._matched_ids.add(stored.id)
                return stored.id, stored
        video_id = create_video_id(key, video.camera, self._taken_ids)
        self._taken_ids.add(video_id)
        return video_id, None

    def _has_grown(self, stored: Video, video: Video, result: VideoResult) -> bool:
        """Whether `stored` was scanned while the file was being written: its first scores are the same."""
        if stored.absolute_path != video.absolute_path or stored.recorded_at not in (None, video.recorded_at):
            return False
        if stored.status == "unreadable":
            return video.status != "unreadable"
        _, scores = self._get_stored_scores(stored.id)
        count = len(scores) // 2
        is_longer = len(result.scores) > len(scores) > 1
        return is_longer and np.array_equal(scores[:count], result.scores[:count].astype(np.float32))


def _is_imported_version(stored: Video, video: Video) -> bool:
    """Release 0.1.0 recorded no fingerprint for a video without clips."""
    is_anonymous = stored.vehicle_source == "import" and stored.fingerprint is None
    return is_anonymous and abs(stored.duration - video.duration) < 0.5


def restore_results(videos: Sequence[Video], sources: Mapping[str, Path]) -> dict[str, VideoResult]:
    """What cutting clips needs of each video that has a path in `sources`, by id."""
    return {
        video.id: VideoResult(
            sources[video.id],
            status=video.status,
            duration=video.duration,
            gaps=tuple(Gap(gap.start, gap.end, Problem.parse(gap.reason)) for gap in video.gaps),
            camera=video.camera,
            fps=video.fps,
            recorded_at=video.recorded_at,
            clock=video.clock,
            follows=sources.get(video.follows or ""),
            overlap=video.overlap,
        )
        for video in videos
        if video.id in sources
    }
