"""Opens a video file without following its references, and reads its header."""

import re
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.mp4 import is_mp4
from crash_tf.video.naming import IMAGE_SUFFIXES
from crash_tf.video.recovery.repair import find_repair
from crash_tf.video.recovery.repaired_file import RepairedFile

HEAD_BYTES = 4096
_MAX_LOST_HEAD_BYTES = 64 << 20

SAFE_OPTIONS = {
    # Only self-contained formats: no playlist, script or session description.
    "format_whitelist": "mov,matroska,mpegts,avi,h264,hevc,mjpeg,jpeg_pipe,mpjpeg,m4v,mpeg,mpegvideo,flv,"
    "live_flv,asf,ogg,mxf,dv,dhav,ifv,nut,ivf,obu,yuv4mpegpipe,gif,rm",
    # Probing opens no decoder. Headers and parsers suffice at a fraction of the cost, and a frame
    # beyond the size limit is never allocated.
    "codec_whitelist": "none",
    "merge_pmt_versions": "1",
}

_THUMBNAIL_DISPOSITIONS = Disposition.attached_pic | Disposition.still_image | Disposition.timed_thumbnails
_ECRYPTFS_MARKER = 0x3C81B7F5
_PLAYLIST = re.compile(rb"#EXTM3U|ffconcat|<MPD|\[playlist\]|^v=0\s|^file ")
_NO_INDEX_MESSAGE = (
    "the recording has no index, as when the power is cut before the camera closes the file. This file may "
    "be the one with the crash: keep it, and scan it again with a healthy file from the same camera in its "
    "directory. If that fails, repair a copy with untrunc, or put a copy of the card back in the camera, "
    "which may repair it when it starts"
)


def open_container(path: Path, hardware: HWAccel | None = None, *, probe: bool = False) -> InputContainer:
    """Opens `path`, with a repaired index if it is a broken MP4 or MOV.

    `probe` decodes the start of each stream, to find the properties that a muxer needs.
    """
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableVideo(path, "not a regular file")
        if not status.st_size:
            raise UnreadableVideo(path, "the file is empty")
        # With sortdts an AVI is read by its index, which keeps timestamps correct after damaged data.
        options = {**SAFE_OPTIONS, "protocol_whitelist": "file", "fflags": "+sortdts"}
        if path.suffix.lower() in IMAGE_SUFFIXES:
            raise UnreadableVideo(
                path, "a photo, not a video; for numbered frames, give their directory and --fps"
            )
        if probe:
            del options["codec_whitelist"]
        try:
            if repair := find_repair(path):
                return av.open(RepairedFile(path, repair.index), "r", "mov", options, hwaccel=hardware)
            return av.open(f"file:{path}", "r", options=options, hwaccel=hardware)
        except av.FFmpegError as error:
            if container := _open_transport_stream(path, options, hardware):
                return container
            raise UnreadableVideo(path, _diagnose_open_failure(path)) from error
    except OSError as error:
        raise UnreadableVideo.from_os_error(path, error) from error


def _open_transport_stream(
    path: Path, options: dict[str, str], hardware: HWAccel | None
) -> InputContainer | None:
    """Format detection fails if the first sectors are lost, but a transport stream can start anywhere."""
    if path.suffix.lower() in (".ts", ".mts", ".m2ts"):
        with suppress(av.FFmpegError):
            options = options | {
                "resync_size": str(_MAX_LOST_HEAD_BYTES),
                "probesize": str(_MAX_LOST_HEAD_BYTES),
            }
            container = av.open(f"file:{path}", "r", "mpegts", options, hwaccel=hardware)
            if container.streams.video:
                return container
            container.close()
    return None


def read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _diagnose_open_failure(path: Path) -> str:
    head = read_head(path)
    if is_mp4(head):
        return _NO_INDEX_MESSAGE
    if int.from_bytes(head[8:12]) ^ int.from_bytes(head[12:16]) == _ECRYPTFS_MARKER:
        return "the clip is encrypted, as a Tesla does by default; decrypt it first, then scan the result"
    if _PLAYLIST.search(head):
        return "a playlist, not a video; the files and addresses that it names are never opened"
    if len(set(head)) == 1:
        return "not a video: the file starts blank, as when the power is cut while the camera writes it"
    return "not a video, or its header is damaged"


def explain_missing_video(path: Path, container: InputContainer) -> str:
    is_unindexed = is_mp4(read_head(path)) and not container.streams
    return _NO_INDEX_MESSAGE if is_unindexed else "there is no video track in it"


def get_stated_duration(stream: VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        # Matroska's tag holds the end time.
        end = int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
        return end - float((stream.start_time or 0) * (stream.time_base or 0))
    return None


def get_camera_streams(container: InputContainer) -> list[VideoStream]:
    """Returns the video streams, without thumbnails."""
    streams = [
        stream for stream in container.streams.video if not stream.disposition & _THUMBNAIL_DISPOSITIONS
    ]
    return [s for s in streams if s.frames != 1 and (get_stated_duration(s) or 1) > 0.2] or streams[:1]


def get_camera_names(streams: list[VideoStream]) -> list[str]:
    """Returns the streams' titles if they are distinct, and otherwise numbered names."""
    for tag in ("title", "name", "handler_name"):
        titles = (stream.metadata.get(tag, "").strip() for stream in streams)
        names = [title.encode(errors="surrogateescape").decode(errors="replace") for title in titles]
        if all(names) and len(set(names)) == len(names) > 1:
            return names
    return [f"camera {index + 1}" for index in range(len(streams))]


@cache
def find_hardware_decoder(codec: str) -> HWAccel | None:
    """Returns a device that works on this machine. PyAV lists every device that it was built for."""
    for device in ("videotoolbox", "cuda", "d3d11va", "vaapi"):
        if device in hwdevices_available():
            with suppress(av.FFmpegError):
                if av.CodecContext.create(codec, "r", hwaccel=HWAccel(device)).is_hwaccel:
                    return HWAccel(device)
    return None
