"""Copies of a confirmed incident's source files, which outlast the card."""

import os
import shutil
from collections.abc import Container
from pathlib import Path

from crash_tf.catalog.entities import Incident, Video
from crash_tf.catalog.locking import protect_temporary_files
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError, get_cause
from crash_tf.core.files import write_atomically, write_directory_atomically
from crash_tf.core.formatting import escape_unprintable
from crash_tf.telemetry.reader import find_side_files
from crash_tf.video.fingerprint import compute_fingerprint
from crash_tf.video.naming import list_frame_files


def list_source_videos(catalog: Catalog, incident: Incident) -> list[Video]:
    """One video for each distinct file in the incident's views and clips."""
    videos: dict[object, Video] = {}
    for view in incident.views:
        for video in (view.video, *(catalog.get_video(span.video_id) for span in view.media.spans)):
            videos.setdefault(video.fingerprint or video.absolute_path, video)
    return list(videos.values())


def copy_originals(
    catalog: Catalog, incident: Incident, video_ids: Container[str] | None = None
) -> list[str]:
    """Copies the files that have no copy yet, or only those in `video_ids`. Returns the failures."""
    errors = []
    for video in list_source_videos(catalog, incident):
        destination = catalog.get_original_path(video)
        try:
            if not destination.exists() and (video_ids is None or video.id in video_ids):
                with protect_temporary_files(catalog.directory):
                    _copy_original(video, destination)
        except (CrashTfError, OSError) as error:
            errors.append(escape_unprintable(f"cannot copy the original {video.path}: {get_cause(error)}"))
    return errors


def _copy_original(video: Video, destination: Path) -> None:
    def check_fingerprint(path: Path) -> None:
        if compute_fingerprint(path) != video.fingerprint:
            raise CrashTfError("the file has changed since the scan")

    source = video.absolute_path
    check_fingerprint(source)
    if source.is_dir():
        with write_directory_atomically(destination) as temporary_path:
            for frame in list_frame_files(source):
                shutil.copyfile(frame, temporary_path / frame.name)
        return
    # The video comes last, so that its presence implies that of its side files.
    for path in (*find_side_files(source), source):
        with write_atomically(destination.with_name(path.name)) as temporary_path:
            shutil.copyfile(path, temporary_path)
            # Not copystat: a locked recording is read-only, which on Windows prevents deleting the copy.
            status = path.stat()
            os.utime(temporary_path, ns=(status.st_atime_ns, status.st_mtime_ns))
            if path == source:
                check_fingerprint(temporary_path)
