"""Finds the segments of an interval of a recording without a scan, by decoding only the ends of files."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.problems import UnreadableVideo
from crash_tf.detection.results import VideoResult
from crash_tf.recordings.linking import link_files
from crash_tf.recordings.thumbnails import MAX_OVERLAP_SECONDS, FileSummary, ThumbnailSampler
from crash_tf.recordings.timeline import RecordingIndex, Segment, get_span
from crash_tf.video.discovery import find_videos
from crash_tf.video.fingerprint import compute_fingerprint
from crash_tf.video.naming import get_natural_sort_key, parse_filename
from crash_tf.video.reader import open_video

MAX_CANDIDATE_COUNT = 3
"""Files tried as the neighbour of one file. Locked copies can sort between two consecutive files."""

type Time = float | datetime
type _File = tuple[VideoResult, FileSummary]


def find_interval_segments(
    path: Path, start: Time, end: Time, camera: str | None
) -> tuple[list[Segment], tuple[float, float]]:
    """Returns the segments, and `start` and `end` as seconds on their time axis."""
    if path.is_dir():
        path, camera = _select_file(path, start, camera)
    anchor = _read_file(path.absolute(), _find_camera_index(path, camera))
    start, end = _convert_to_seconds(start, anchor[0]), _convert_to_seconds(end, anchor[0])
    if end <= start:
        raise UsageError(f"end ({end:g} s) must be after start ({start:g} s)")
    files, anchor_index = _extend_recording(anchor, start, end)
    videos = [video for video, _ in files]
    segments = RecordingIndex(videos).get_segments(videos[anchor_index], start, end)
    if not (segments := [segment for segment in segments if segment.end > segment.start]):
        whole = RecordingIndex(videos).get_segments(
            videos[anchor_index], min(start, 0), max(end, anchor[0].duration)
        )
        first, last = get_span(whole)
        raise CrashTfError(
            f"{path}: there is no footage from {start:g} s to {end:g} s; the recording covers {first:g} s to "
            f"{last:.1f} s. For a time of day, give the date too, as in 2026-05-14T12:01:23"
        )
    return segments, (start, end)


def _get_sort_key(path: Path) -> tuple[object, ...]:
    name = parse_filename(path)
    return name.time or datetime.min, name.counters, get_natural_sort_key(path.name)


def _select_file(directory: Path, start: Time, camera: str | None) -> tuple[Path, str | None]:
    """Returns the file that contains the date and time `start`, or else the first file.

    Also returns `camera` if it does not name a series of files, and so has to be a camera within the file.
    """
    paths = sorted(find_videos([directory]).videos, key=_get_sort_key)
    if not paths:
        raise CrashTfError(f"{directory}: there is no video file in this directory")
    if len(cards := {parse_filename(path).card_directory for path in paths}) > 1:
        raise UsageError(f"{directory} has videos in {len(cards)} directories; give one of them, or a file")
    named = [path for path in paths if parse_filename(path).camera_name == (camera or "front").casefold()]
    paths = named or paths
    paths = [path for path in paths if parse_filename(path).series == parse_filename(paths[0]).series]
    if isinstance(start, datetime):
        paths = [
            path for path in reversed(paths) if (_read_start_time(path) or datetime.max) <= start
        ] or paths
    return paths[0], None if named else camera


def _read_start_time(path: Path) -> datetime | None:
    if time := parse_filename(path).time:
        return time
    try:
        with open_video(path) as video:
            return video.recorded_at
    except UnreadableVideo:
        return None


def _find_camera_index(path: Path, camera: str | None) -> int:
    with open_video(path) as video:
        names = video.cameras if len(video.cameras) > 1 else [parse_filename(path).camera_name or "1"]
    for index, name in enumerate(names):
        if camera is None or camera.casefold() in (name.casefold(), str(index + 1)):
            return index
    raise UsageError(f"{path}: there is no camera {camera!r}; it has {', '.join(names)}")


def _convert_to_seconds(time: Time, video: VideoResult) -> float:
    if not isinstance(time, datetime):
        return time
    if video.recorded_at is None:
        raise UsageError(f"{video.path}: the file states no date and time; give start and end in seconds")
    return (time - video.recorded_at).total_seconds()


def _read_file(path: Path, camera: int) -> _File:
    sampler, last_time = ThumbnailSampler(), -1.0
    with open_video(path, camera=camera) as video:
        # The stated duration of a truncated file can be past its last frame, which `frames` then yields.
        tail_start = max((video.duration_hint or 0.0) - MAX_OVERLAP_SECONDS - 1, MAX_OVERLAP_SECONDS)
        for interval in ((0.0, MAX_OVERLAP_SECONDS), (tail_start, None)):
            for frame in video.frames(*interval):
                if frame.time > last_time:
                    sampler.observe(frame)
                    last_time = frame.time
    result = VideoResult(
        path, "ok", duration=video.duration, camera=camera, recorded_at=video.recorded_at, clock=video.clock
    )
    fingerprint = compute_fingerprint(path)
    return result, FileSummary(path, camera, fingerprint, video.recorded_at, video.duration, sampler.finish())


def _list_series(path: Path) -> list[Path]:
    """Returns the files of the same camera on the same card, in recording order."""
    name, paths = parse_filename(path), {path}
    for directory, subdirectories, file_names in name.card_directory.walk():
        subdirectories[:] = [
            child
            for child in subdirectories
            if parse_filename(directory / child / path.name).card_directory == name.card_directory
        ]
        candidates = (directory / file_name for file_name in file_names if not file_name.startswith("."))
        same_suffix = (other for other in candidates if other.suffix.lower() == path.suffix.lower())
        paths.update(other for other in same_suffix if parse_filename(other).series == name.series)
    return sorted(paths, key=_get_sort_key)


def _extend_recording(anchor: _File, start: float, end: float) -> tuple[list[_File], int]:
    """Returns consecutive files that cover as much of the interval as exists, and the index of `anchor`."""
    files, anchor_index, first_time, last_time = [anchor], 0, 0.0, anchor[0].duration
    series = _list_series(anchor[0].path) if start < first_time or end > last_time else []
    while start < first_time:
        candidates = _read_candidates(series[::-1], files[0][0])
        if not (pair := next(filter(None, (_link_pair(other, files[0]) for other in candidates)), None)):
            break
        files[:1], anchor_index = pair, anchor_index + 1
        first_time -= pair[0][0].duration - pair[1][0].overlap
    while end > last_time:
        candidates = _read_candidates(series, files[-1][0])
        if not (pair := next(filter(None, (_link_pair(files[-1], other) for other in candidates)), None)):
            break
        files[-1:] = pair
        last_time += pair[1][0].duration - pair[1][0].overlap
    return files, anchor_index


def _read_candidates(series: list[Path], video: VideoResult) -> Iterator[_File]:
    for path in series[series.index(video.path) + 1 :][:MAX_CANDIDATE_COUNT]:
        try:
            yield _read_file(path, video.camera)
        except UnreadableVideo:
            continue


def _link_pair(earlier: _File, later: _File) -> tuple[_File, _File] | None:
    """Returns both files, with the link set on `later`, if it continues `earlier`."""
    link = link_files([earlier[1], later[1]])[1]
    if link.follows != earlier[0].path:
        return None
    return earlier, (replace(later[0], follows=link.follows, overlap=link.overlap), later[1])
