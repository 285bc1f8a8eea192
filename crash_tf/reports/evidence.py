"""Writes the clips, previews and stills of incidents, and annotated copies of videos."""

import errno
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import av

from crash_tf.catalog.entities import Incident, Media, Span, Video, View
from crash_tf.catalog.layout import ANNOTATED_DIRECTORY, CLIPS_DIRECTORY, PREVIEWS_DIRECTORY
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError, get_cause
from crash_tf.core.formatting import escape_unprintable, format_timestamp, replace_reserved_characters
from crash_tf.detection.results import VideoResult
from crash_tf.media.annotation import write_annotated_copy
from crash_tf.media.encoder import encode_preview, encode_segments
from crash_tf.media.images import POSTER_SIDE, STRIP_SIDE, get_strip_times, read_frames_at, write_side_by_side
from crash_tf.media.remuxer import is_browser_playable, plan_remux_jobs
from crash_tf.recordings.timeline import LinkedVideo, RecordingIndex, Segment, get_span
from crash_tf.reports.output_directory import OutputDirectory
from crash_tf.reports.summary import format_video_name
from crash_tf.video.limits import MAX_FRAME_SIDE

MAX_NAME_PART_BYTES = 64
SPAN_TOLERANCE = 0.5
"""Seconds by which an existing clip may fall short of the requested interval and still be reused."""
KEY_FRAME_INTERVAL = 5.0
"""An upper bound, in seconds, on how much earlier than requested a clip begins."""


def _sanitize_name(text: str) -> str:
    """Valid on every file system, and neither hidden nor like a flag."""
    text = replace_reserved_characters(text).lstrip(".- ")
    return text.encode()[:MAX_NAME_PART_BYTES].decode(errors="ignore") or "video"


def format_clip_stem(incident: Incident, view: View) -> str:
    """VEHICLE_2026-05-02_000011_front, or without a clock VEHICLE_FILE_0m41s_front."""
    if clock := incident.wall_clock:
        time = f"{clock:%Y-%m-%d_%H%M%S}"
    else:
        time = "{}_{}m{:02}s".format(_sanitize_name(view.path.stem), *divmod(int(view.start), 60))
    camera = f"_{_sanitize_name(view.camera_name)}" if view.camera_name else ""
    return f"{_sanitize_name(incident.vehicle)}_{time}{camera}"


class EvidenceWriter:
    """A failure is added to `errors` and does not stop the other files, unless the disk is full."""

    def __init__(self, catalog: Catalog, results: Mapping[str, VideoResult]) -> None:
        """`results` are the videos that can be read now, by id."""
        self.errors: list[str] = []
        self._catalog = catalog
        self._results = {key: result for key, result in results.items() if result.status != "unreadable"}
        self._ids = {(result.path, result.camera): key for key, result in self._results.items()}
        self._recordings = RecordingIndex(list(self._results.values()))
        self._directory = OutputDirectory(catalog, [result.path for result in results.values()])
        self._is_disk_full = False

    def write_incident(
        self, incident: Incident, before: float | None = None, after: float | None = None
    ) -> Incident:
        """Returns `incident` with its media. A padding of None keeps that of the existing clip."""
        views = []
        for index, view in enumerate(incident.views):
            if view.video.id in self._results and not (index and view.is_redundant):
                stored_before, stored_after = view.media.padding
                padding = (
                    stored_before if before is None else before,
                    stored_after if after is None else after,
                )
                view = self._write_view(incident, view, padding, has_strip=index == 0)
            views.append(view)
        return replace(incident, views=tuple(views))

    def _write_view(
        self, incident: Incident, view: View, padding: tuple[float, float], has_strip: bool
    ) -> View:
        result = self._results[view.video.id]
        segments = self._recordings.get_segments(result, view.start - padding[0], view.end + padding[1])
        if self._is_reusable(view, segments, padding):
            return view
        spans = [Span(self._ids[s.video.path, s.video.camera], s.start, s.end, s.offset) for s in segments]
        media = Media(tuple(spans), padding)
        stem, owner = format_clip_stem(incident, view), f"{incident.id}/{view.video.id}"
        time = format_timestamp(view.start)
        steps: list[tuple[str, Callable[[Media], Media]]] = [
            ("clip", partial(self._add_clips, stem, owner, segments)),
            ("preview", partial(self._add_preview, stem, owner, segments)),
            ("stills", partial(self._add_stills, stem, owner, view, segments, has_strip)),
        ]
        for name, step in steps:
            outcome = self._run_step(f"the {name} at {time}", view.video, partial(step, media))
            media = replace(media, problem=media.problem or outcome) if isinstance(outcome, str) else outcome
        if view.media.clips and not media.clips:
            return view
        with self._catalog.transaction():
            stored_views = self._catalog.get_incident(incident.id).views
            self._catalog.update_incident(
                incident.id,
                views=tuple(
                    replace(v, media=media) if v.video.id == view.video.id else v for v in stored_views
                ),
            )
        if not media.problem:
            self._directory.delete_files(view.media.files - media.files)
        return replace(view, media=media)

    def _is_reusable(self, view: View, segments: Sequence[Segment], padding: tuple[float, float]) -> bool:
        media = view.media
        if not media.clips:
            return False

        def contains(outer: tuple[float, float], inner: tuple[float, float]) -> bool:
            return outer[0] - SPAN_TOLERANCE <= inner[0] and inner[1] <= outer[1] + SPAN_TOLERANCE

        readable = self._recordings.get_segments(self._results[view.video.id], *media.interval)
        if (
            not contains(get_span(readable), media.interval)
            and (self._catalog.directory / media.clips[0]).exists()
        ):
            return True  # The clip holds footage from a file that is gone.
        is_complete = not media.problem and all(map(self._directory.is_unmodified, media.files))
        return is_complete and media.padding == padding and contains(media.interval, get_span(segments))

    def _run_step[T](self, description: str, video: Video, step: Callable[[], T]) -> T | str:
        """Returns the result of `step`, or the problem."""
        cause = "the disk is full"
        if not self._is_disk_full:
            try:
                return step()
            except (CrashTfError, OSError, ValueError, av.FFmpegError) as error:
                self._is_disk_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
                cause = escape_unprintable(get_cause(error))
                rest = f", or any later file, to {self._catalog.directory}" if self._is_disk_full else ""
                self.errors.append(f"{format_video_name(video)}: cannot write {description}{rest}: {cause}")
        return f"Could not write {description}: {cause}"

    def _add_clips(self, stem: str, owner: str, segments: Sequence[Segment], media: Media) -> Media:
        if segments[0].video.path.is_dir():
            write = partial(encode_segments, segments=segments, max_side=MAX_FRAME_SIDE)
            clips = [self._directory.write_file(f"{CLIPS_DIRECTORY}/{stem}.mp4", owner, write)]
        else:
            clips = [
                self._directory.write_file(
                    f"{CLIPS_DIRECTORY}/{stem}{f'_part{index + 1}' if index else ''}{job.suffix}",
                    owner,
                    job.write,
                )
                for index, job in enumerate(plan_remux_jobs(segments))
            ]
        start = float(clips[0][1])
        return replace(media, clips=tuple(name for name, _ in clips), clip_start=start, preview_start=start)

    def _add_preview(self, stem: str, owner: str, segments: Sequence[Segment], media: Media) -> Media:
        # Browsers stop at damage that the decoder skips.
        has_gap = any(
            gap.start < segment.end and gap.end > segment.start - KEY_FRAME_INTERVAL
            for segment in segments
            for gap in segment.video.gaps
        )
        if (
            not has_gap
            and len(media.clips) == 1
            and is_browser_playable(self._catalog.directory / media.clips[0])
        ):
            return replace(media, preview=media.clips[0])
        write = partial(encode_preview, segments=segments)
        name, start = self._directory.write_file(f"{PREVIEWS_DIRECTORY}/{stem}.mp4", owner, write)
        return replace(media, preview=name, preview_start=float(start))

    def _add_stills(
        self, stem: str, owner: str, view: View, segments: Sequence[Segment], has_strip: bool, media: Media
    ) -> Media:
        times = get_strip_times(view.start, segments)
        poster_time = next((time for time in times if time > view.start), times[-1])
        times = times if has_strip else [poster_time]
        near: Sequence[Segment] = self._recordings.get_segments(
            self._results[view.video.id], times[0], times[-1] + 0.01
        )
        if media.preview and media.preview not in media.clips:  # It is smaller, and so faster to decode.
            preview, offset = LinkedVideo(self._catalog.directory / media.preview), media.preview_start
            near = [Segment(preview, times[0] - offset, times[-1] + 0.01 - offset, offset)]
        frames = dict(zip(times, read_frames_at(near, times), strict=True))

        def write_still(kind: str, still_times: list[float], max_side: int) -> str:
            write = partial(
                write_side_by_side, frames=[frames[time] for time in still_times], max_side=max_side
            )
            return self._directory.write_file(f"{PREVIEWS_DIRECTORY}/{stem}_{kind}.jpg", owner, write)[0]

        media = replace(media, poster=write_still("poster", [poster_time], POSTER_SIDE))
        if has_strip:
            media = replace(media, strip=write_still("strip", times, STRIP_SIDE), strip_times=tuple(times))
        return media

    def write_annotated_copies(self, videos: Sequence[Video], threshold: float) -> None:
        """Skips a video whose copy already shows the same results."""
        existing = {file.owner: file for file in self._catalog.list_files()}
        for video in (video for video in videos if video.id in self._results):
            result = self._results[video.id]
            events = self._recordings.get_event_spans(result)
            recipe = hashlib.sha256(
                ascii((threshold, events, video.gaps)).encode() + result.scores.tobytes()
            ).hexdigest()
            file = existing.get(video.id)
            if file and file.recipe == recipe and self._directory.is_unmodified(file.path):
                continue
            camera = f"_camera{video.camera + 1}" if video.is_multi_camera_file else ""
            name = (
                file.path if file else f"{ANNOTATED_DIRECTORY}/{_sanitize_name(video.path.stem)}{camera}.mp4"
            )
            write = partial(write_annotated_copy, video=result, events=events, threshold=threshold)
            self._run_step(
                "the annotated copy",
                video,
                partial(self._directory.write_file, name, video.id, write, recipe),
            )
