"""Classifies a file as a video, as footage that cannot be scanned, or as irrelevant."""

import re
import tarfile
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.container import get_camera_streams, open_container, read_head
from crash_tf.video.mp4 import is_mp4
from crash_tf.video.naming import IMAGE_SUFFIXES, PROXY_SUFFIXES


def _parse_suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


CLOCK_SUFFIXES = _parse_suffixes("mp4 mov m4v 3gp mkv webm avi")
"""Containers whose header can state the recording time."""
VIDEO_SUFFIXES = (CLOCK_SUFFIXES | PROXY_SUFFIXES) | _parse_suffixes(
    "ts mts m2ts mpg mpeg vob flv wmv asf ogv mxf dv dav ifv nut y4m "
    "h264 264 avc h265 265 hevc mjpeg mjpg jdr"
)
_OTHER_MEDIA_SUFFIXES = IMAGE_SUFFIXES | _parse_suffixes(
    "thm gif tif tiff heic heif avif dng cr2 cr3 m4a aac"
)
"""Never opened: a card has thousands of images, and some of these formats share a video's container."""
_NON_VIDEO_SUFFIXES = _OTHER_MEDIA_SUFFIXES | _parse_suffixes(
    "gps gpx nmea kml 3gf srt log txt json xml csv ini cfg db "
    "html md pdf wav mp3 m3u m3u8 exe dll msi dmg pkg apk npz docx xlsx pptx keras"
)
_VIDEO_SIGNATURE = re.compile(
    # MP4, AVI, Matroska, FLV, and a transport stream whose first packet is a table.
    rb"\0...ftyp(?!M4A)|RIFF....AVI |\x1a\x45\xdf\xa3|FLV\x01|G\x40[\0\x11].{185}(?:G.{187}){3}",
    re.DOTALL,
)
_RECOVERED_NAME = re.compile(r".*\.chk|fsck\d+\.rec", re.IGNORECASE)
"""A chain of clusters that a disk check found. If it is not recognised, it may be part of a video."""
_OTHER_SIGNATURE = re.compile(
    rb"[\t\n\r -~]+\0*\Z|\xff\xd8\xff|\x89PNG|%PDF|SQLite format|RIFF....WAVE", re.DOTALL
)
_ARCHIVE_SUFFIXES = _parse_suffixes("zip tar tgz tbz2 txz 7z rar iso")
_COMPRESSION_SUFFIXES = _parse_suffixes("gz bz2 xz zst")
_ARCHIVE_SIGNATURE = re.compile(rb"PK\x03\x04|7z\xbc\xaf|Rar!|.{257}ustar", re.DOTALL)
MAX_PHOTO_BYTES = 1 << 20
MIN_REPORTED_BYTES = 16 << 20
"""An unrecognised file of this size may be footage in a proprietary format."""
MIN_FRAME_COUNT = 8
"""Fewer numbered images are not reported as footage."""

ARCHIVE = "an archive that may hold videos; extract it and scan the extracted files"


def may_be_video(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        return True
    if suffix in _OTHER_MEDIA_SUFFIXES or not (size := path.stat().st_size):
        return False
    head = read_head(path)
    if suffix in _NON_VIDEO_SUFFIXES:
        return bool(_VIDEO_SIGNATURE.match(head))
    # A power loss leaves names such as NAME.MP4.tmp, and a disk check leaves FILE0000.CHK.
    if (
        is_mp4(head)
        or head[8:12] == b"AVI "
        or VIDEO_SUFFIXES.intersection(map(str.lower, path.suffixes[-2:]))
    ):
        return True
    with suppress(UnreadableVideo), open_container(path) as container:
        is_photo = container.format.name == "jpeg_pipe" and size < MAX_PHOTO_BYTES
        return bool(get_camera_streams(container)) and not is_photo
    if _RECOVERED_NAME.fullmatch(path.name) and not _OTHER_SIGNATURE.match(head):
        return True
    return size >= MIN_REPORTED_BYTES and suffix != ".bin"  # .bin is firmware.


def is_archive(path: Path) -> bool:
    *_, inner_suffix, suffix = "", "", *map(str.lower, path.suffixes)
    if suffix in _COMPRESSION_SUFFIXES:
        return inner_suffix == ".tar" or inner_suffix in VIDEO_SUFFIXES
    if suffix in _ARCHIVE_SUFFIXES:
        return True
    # Opening a named pipe would block.
    is_unknown_file = suffix not in VIDEO_SUFFIXES and suffix not in _NON_VIDEO_SUFFIXES and path.is_file()
    return is_unknown_file and bool(_ARCHIVE_SIGNATURE.match(read_head(path)))


def may_hold_footage(archive: Path) -> bool:
    """Returns True if `archive` has a member that may be footage, or cannot be listed without extraction."""
    members = _list_members(archive)
    if members is None:
        return True
    suffixes = [(PurePosixPath(name).suffix.lower(), size) for name, size in members]
    image_counts = Counter(suffix for suffix, _ in suffixes if suffix in IMAGE_SUFFIXES)
    return max(image_counts.values(), default=0) >= MIN_FRAME_COUNT or any(
        suffix in VIDEO_SUFFIXES | _ARCHIVE_SUFFIXES | _COMPRESSION_SUFFIXES
        or (size >= MAX_PHOTO_BYTES and suffix not in _NON_VIDEO_SUFFIXES and suffix != ".bin")
        for suffix, size in suffixes
    )


def _list_members(archive: Path) -> list[tuple[str, int]] | None:
    """Returns each member's name and size, for a ZIP or an uncompressed tar file."""
    with suppress(zipfile.BadZipFile, tarfile.TarError, NotImplementedError, ValueError):
        if read_head(archive).startswith(b"PK"):
            with zipfile.ZipFile(archive) as zip_file:
                return [(member.filename, member.file_size) for member in zip_file.infolist()]
        with tarfile.open(archive, "r:") as tar_file:
            members = [(member.name, member.size) for member in tar_file]
            # The listing ends without an error at a corrupt header. Only padding may follow it.
            if members and archive.stat().st_size - tar_file.offset < 2 * tarfile.RECORDSIZE:
                return members
    return None
