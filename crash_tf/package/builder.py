"""Collects the files of one incident into a package."""

import errno
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import av
import numpy as np

from crash_tf.catalog.entities import Incident, Video, View
from crash_tf.catalog.originals import list_source_videos
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically
from crash_tf.core.formatting import escape_unprintable
from crash_tf.package import description
from crash_tf.package.archive import CHECKSUM_FILE, Archive, sanitize_name
from crash_tf.package.chart import render_chart
from crash_tf.package.clips import EMAIL_BYTES, write_phone_clip
from crash_tf.package.document import Report, render_report
from crash_tf.telemetry.reader import find_side_files
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.units import SpeedUnit, format_map_url
from crash_tf.video.naming import list_frame_files

FIRST_VIEW_STILLS, OTHER_VIEW_STILLS = [-1.0, 0.0, 1.0], [0.0]
"""Seconds from the start of the incident."""


@dataclass(frozen=True)
class Package:
    path: Path
    files: list[str]
    """The names of the members of the zip file."""
    warnings: list[str]
    """What is missing from the package or was recovered. The package contains the same text."""


def write_package(catalog: Catalog, incident: Incident, path: Path, speed_unit: SpeedUnit) -> Package:
    with (
        write_atomically(path) as temporary_path,
        ZipFile(temporary_path, "w") as zip_file,
        TemporaryDirectory(prefix="crash-tf-") as work_directory,
    ):
        builder = _Builder(catalog, incident, Archive(zip_file), Path(work_directory))
        builder.add_members(speed_unit)
        return Package(path, zip_file.namelist(), builder.warnings)


class _Builder:
    def __init__(self, catalog: Catalog, incident: Incident, archive: Archive, work_directory: Path) -> None:
        self._catalog, self._incident, self._archive = catalog, incident, archive
        self._work_directory = work_directory
        self._stills: list[tuple[str, np.ndarray]] = []
        self.warnings: list[str] = []

    def add_members(self, speed_unit: SpeedUnit) -> None:
        videos = list_source_videos(self._catalog, self._incident)
        if missing := [sanitize_name(video.path.name) for video in videos if not self._add_original(video)]:
            listed = ", ".join(missing)
            self.warnings.append(
                f"Original files are missing (overwritten, or the card was removed): {listed}."
            )
        for video in (video for video in videos if video.recovery):
            name = sanitize_name(video.path.name)
            self.warnings.append(f"{name} is damaged and may not play. Its footage was {video.recovery}.")
        views = [view for view in self._incident.views if not view.is_redundant]
        names = [sanitize_name(view.camera_name or "camera") for view in views]
        for index, (view, name) in enumerate(zip(views, names, strict=True)):
            unique_name = name if names.count(name) == 1 else f"{name}_{index + 1}"
            self._add_clips(view, unique_name, EMAIL_BYTES // len(views))
        if not self._archive.hashes:
            raise CrashTfError(f"incident {self._incident.id} has no footage left. {' '.join(self.warnings)}")
        if self._incident.note:
            self._add_bytes("note.txt", f"{self._incident.note}\n".encode(errors="replace"))
        if self.warnings:
            self._add_bytes("warnings.txt", "".join(f"{warning}\n" for warning in self.warnings).encode())
        self._add_bytes("report.pdf", render_report(self._create_report(speed_unit)))
        self._add_bytes(CHECKSUM_FILE, self._archive.format_checksums().encode())

    def _add_bytes(self, name: str, data: bytes) -> None:
        (self._work_directory / name).write_bytes(data)
        self._archive.add_file(name, self._work_directory / name)

    def _add_original(self, video: Video) -> bool:
        """Returns whether the file still exists."""
        if not (source := self._catalog.find_source(video)):
            return False
        name = sanitize_name(video.path.name)
        if source.is_dir():
            files = {f"{name}/{sanitize_name(frame.name)}": frame for frame in list_frame_files(source)}
        else:
            files = {name: source} | {sanitize_name(path.name): path for path in find_side_files(source)}
        self._archive.add_file_group("originals", files)
        return True

    def _add_clips(self, view: View, name: str, max_email_bytes: int) -> None:
        phone_path, email_path = self._work_directory / "phone.mp4", self._work_directory / "email.mp4"
        try:
            clip = write_phone_clip(self._catalog, view, phone_path)
            clip.write_email_clip(email_path, view.end - view.start, max_email_bytes)
            stills = clip.read_stills(OTHER_VIEW_STILLS if self._stills else FIRST_VIEW_STILLS)
        except (CrashTfError, av.FFmpegError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            # The text of the error is omitted because it contains a local path.
            self.warnings.append(f"There is no clip of {name}: its footage is missing or unreadable.")
            return
        self._archive.add_file(f"clips/{name}.mp4", phone_path)
        self._archive.add_file(f"email/{name}.mp4", email_path)
        self._stills += [(f"{name}, {offset:+.1f} s", pixels) for offset, pixels in stills.items()]

    def _create_report(self, speed_unit: SpeedUnit) -> Report:
        incident = self._incident
        telemetry = self._catalog.get_telemetry(incident.id) or Telemetry()
        note_lines = (" ".join(line.split()) for line in incident.note.splitlines())
        return Report(
            title=f"Dashcam incident {incident.id}",
            facts=description.describe_facts(incident, telemetry, speed_unit),
            links={description.POSITION_LABEL: format_map_url(*incident.position)}
            if incident.position
            else {},
            warnings=self.warnings,
            stills=self._stills,
            chart=render_chart(telemetry, incident.views[0].start, speed_unit),
            note="\n".join(escape_unprintable(line) for line in note_lines if line),
            statements=description.describe_methods(incident, telemetry),
            hashes=self._archive.hashes,
        )
