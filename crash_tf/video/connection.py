"""Opens one connection to a live source."""

import errno
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import av
import certifi

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.container import HEAD_BYTES, SAFE_OPTIONS, get_camera_streams
from crash_tf.video.demuxer import Track
from crash_tf.video.mp4 import is_mp4

_ADDRESS = re.compile(r"(rtsps?|https?)://(.*)", re.IGNORECASE | re.DOTALL)
STANDARD_INPUT = "-"
CAMERA_PREFIX = "camera:"

TIMEOUTS = (10.0, 5.0)
"""The connection timeout and the read timeout, in seconds."""

_LOW_LATENCY_OPTIONS = {**SAFE_OPTIONS, "analyzeduration": "200000", "fpsprobesize": "0"}
_PIPE_OPTIONS = {**_LOW_LATENCY_OPTIONS, "protocol_whitelist": "none"}
_CAMERA_DRIVERS = {"darwin": ("avfoundation", "{}:none"), "win32": ("dshow", "video={}")}


def get_scheme(source: str) -> str | None:
    match = _ADDRESS.fullmatch(source)
    return match[1].lower() if match else None


def is_live(source: str) -> bool:
    """Whether `source` is an RTSP or HTTP URL, a camera, a pipe or standard input, and not a regular file."""
    if source == STANDARD_INPUT or get_scheme(source):
        return True
    with suppress(OSError):
        mode = os.stat(source).st_mode  # noqa: PTH116
        return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode)
    return source.startswith((CAMERA_PREFIX, "/dev/video"))


def redact_address(source: str) -> str:
    """Masks the URL's credentials, its query and any path segment that resembles a token."""
    scheme, separator, remainder = source.partition("://")
    if not separator:
        return "standard input" if source == STANDARD_INPUT else source
    # Passwords are often unescaped, so they may contain any of / ? # @.
    credentials, at, remainder = remainder.rpartition("@")
    if re.search(r"[?&;][^@]*=|/[^@]*=", credentials):
        return f"{scheme}://***"  # The @ may be part of a secret query value.
    host, slash, path = re.sub(r"([?#;]).*", r"\1***", remainder, flags=re.DOTALL).partition("/")
    path = re.sub(r"[^/?#;]*[=&].*|[\w%+-]{16,}", "***", path, flags=re.DOTALL)
    return f"{scheme}://{'***@' if at else ''}{host}{slash}{path}"


class _Pipe:
    """A pipe with its first bytes buffered. It has no lock, so a blocked read cannot delay process exit."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.head = file, b""
        while len(self.head) < 8 or (is_mp4(self.head) and len(self.head) < HEAD_BYTES):
            if not (chunk := file.read(HEAD_BYTES)):
                break
            self.head += chunk

    def read(self, size: int) -> bytes:
        data, self.head = self.head[:size], self.head[size:]
        return data or self._file.read(size)


def is_pipe(source: str) -> bool:
    """Whether the source is a pipe, which cannot be reconnected."""
    return source == STANDARD_INPUT or (not get_scheme(source) and Path(source).is_fifo())


def connect(source: str, fps: float | None, resources: ExitStack, download: bool = False) -> Track:
    """`download` spools the file first, for an MP4 with a trailing index on a server that cannot seek."""
    name = redact_address(source)
    try:
        target, arguments = _resolve_source(source, resources)
        if download:
            target, arguments = (
                _spool_chunks(_download_chunks(target, arguments), resources),
                {"options": _PIPE_OPTIONS},
            )
        container = resources.enter_context(av.open(target, "r", **arguments))
    except (av.FFmpegError, OSError, ValueError) as error:
        # The exception's message contains the URL with its password.
        cause = getattr(error, "strerror", None) or "not a usable source"
        if isinstance(error, (av.InvalidDataError, av.EOFError, av.ArgumentError)):
            cause = "it sends no video (playlists are not followed)"
        elif get_scheme(source) in ("https", "rtsps") and getattr(error, "errno", None) == errno.EIO:
            cause = "the TLS handshake failed; to trust a private certificate, name it in SSL_CERT_FILE"
        raise UnreadableVideo(name, f"cannot be opened: {cause}") from None
    if not (streams := get_camera_streams(container)):
        raise UnreadableVideo(name, "there is no video track in it")
    return Track(name, container, streams[0], fps)


def _resolve_source(source: str, resources: ExitStack) -> tuple[Any, dict[str, Any]]:
    """Returns the target and the keyword arguments of `av.open`."""
    if scheme := get_scheme(source):
        address = scheme + source[len(scheme) :]
        options = {**_LOW_LATENCY_OPTIONS, "protocol_whitelist": "http,https,tcp,tls"}
        # PyAV's FFmpeg does not find the system's certificates.
        options |= {"tls_verify": "1", "ca_file": os.environ.get("SSL_CERT_FILE") or certifi.where()}
        if scheme.startswith("rtsp"):
            options |= {"format_whitelist": "rtsp,mpegts", "protocol_whitelist": "tcp,tls,udp,rtp"}
            options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video", "probesize": "32"}
        return address, {"options": options, "timeout": TIMEOUTS}
    if is_pipe(source):
        return _open_pipe(source, resources), {"options": _PIPE_OPTIONS}
    driver, pattern = _CAMERA_DRIVERS.get(sys.platform, ("v4l2", "/dev/video{}"))
    device = (
        pattern.format(source.removeprefix(CAMERA_PREFIX)) if source.startswith(CAMERA_PREFIX) else source
    )
    return device, {"format": driver, "options": {"framerate": "30"}, "timeout": TIMEOUTS}


def _open_pipe(source: str, resources: ExitStack) -> BinaryIO | _Pipe:
    is_stdin = source == STANDARD_INPUT
    file = resources.enter_context(open(0 if is_stdin else source, "rb", 0, closefd=not is_stdin))  # noqa: SIM115
    if file.seekable():
        return file
    pipe = _Pipe(file)
    if not is_mp4(pipe.head) or b"moov" in pipe.head:
        return pipe
    # The index is at the end, so decoding needs the whole file.
    return _spool_chunks(iter(lambda: pipe.read(1 << 20), b""), resources)


def _download_chunks(address: str, arguments: dict[str, Any]) -> Iterator[bytes]:
    options = {**arguments["options"], "format_whitelist": "data"}
    with av.open(address, "r", format="data", options=options, timeout=TIMEOUTS) as container:
        yield from map(bytes, container.demux())


def _spool_chunks(chunks: Iterable[bytes], resources: ExitStack) -> BinaryIO:
    spool = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    spool.writelines(chunks)
    spool.seek(0)
    return spool
