"""Reads the telemetry of a video file in whichever format it has."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import av

from crash_tf.core.errors import CrashTfError
from crash_tf.telemetry import gpmf
from crash_tf.telemetry.blackvue import read_blackvue
from crash_tf.telemetry.iso6709 import read_location_tag
from crash_tf.telemetry.nmea import read_nmea_side_file
from crash_tf.telemetry.novatek import read_novatek
from crash_tf.telemetry.series import AccelerationSeries, GpsSeries, Telemetry, concatenate_series
from crash_tf.telemetry.source import MAX_TRACK_BYTES, Source, find_side_files_by_suffix
from crash_tf.telemetry.tesla import read_tesla_event, read_tesla_messages
from crash_tf.telemetry.text_track import parse_text_track
from crash_tf.video.container import open_container
from crash_tf.video.mp4 import FileBytes


def read_telemetry(path: Path) -> Telemetry:
    """Never raises: `problem` names what could not be read, and the result has the remaining data."""
    try:
        if not path.is_file():
            return Telemetry(problem=None if path.is_dir() else "no such file")
        with ExitStack() as stack:
            file, container = stack.enter_context(path.open("rb")), None
            with suppress(CrashTfError):  # Boxes and side files are readable without a container.
                container = stack.enter_context(open_container(path))
            return _read_source(Source(path, FileBytes(file), container))
    except OSError as error:
        return Telemetry(problem=error.strerror)


def read_recording_telemetry(files: Iterable[tuple[Path, float]]) -> Telemetry:
    """Joins the telemetry of consecutive files. `files` pairs each path with the time of its first frame."""
    parts = [read_telemetry(path).shift(offset) for path, offset in files] or [Telemetry()]
    tracks = [part.gps for part in parts if part.gps and part.gps.is_track]
    gps = concatenate_series(tracks) if tracks else next((p.gps for p in parts if p.gps), GpsSeries())
    return _combine_parts(parts, gps, concatenate_series([part.acceleration for part in parts]))


def find_side_files(path: Path) -> list[Path]:
    """Returns the files in which the camera stored the telemetry of the video at `path`."""
    return list(find_side_files_by_suffix(path).values())


def _read_source(source: Source) -> Telemetry:
    parts = []
    # Searching the file for Novatek blocks is the only step whose cost depends on the size of the video.
    for read in (
        read_blackvue,
        _read_metadata_tracks,
        read_tesla_messages,
        read_nmea_side_file,
        read_novatek,
    ):
        parts.append(_call_reader(read, source))
        if parts[-1].gps:
            break
    parts += [_call_reader(read, source) for read in (read_tesla_event, read_location_tag)]
    gps = next((part.gps for part in parts if part.gps), GpsSeries())
    acceleration = next((part.acceleration for part in parts if part.acceleration), AccelerationSeries())
    return _combine_parts(parts, gps, acceleration)


def _combine_parts(parts: Sequence[Telemetry], gps: GpsSeries, acceleration: AccelerationSeries) -> Telemetry:
    return Telemetry(
        next((part.format for part in parts if part), None),
        gps,
        acceleration,
        next((part.trigger for part in parts if part.trigger), None),
        next((part.problem for part in parts if part.problem), None),
    )


def _call_reader(read: Callable[[Source], Telemetry], source: Source) -> Telemetry:
    try:
        return read(source)
    except Exception as error:  # Corrupt telemetry must not stop a scan, whichever exception it causes.
        return Telemetry(problem=f"the telemetry is corrupt ({type(error).__name__}: {error})")


def _read_metadata_tracks(source: Source) -> Telemetry:
    streams = (
        [*source.container.streams.data, *source.container.streams.subtitles] if source.container else []
    )
    packets, byte_count = [], 0
    with suppress(av.FFmpegError):  # The packets before a read error are valid.
        for packet in source.read_packets(streams):
            if (byte_count := byte_count + len(packet[2])) > MAX_TRACK_BYTES:
                raise ValueError(f"the metadata tracks exceed the limit of {MAX_TRACK_BYTES >> 20} MiB")
            packets.append(packet)
    if gpmf_packets := [packet for packet in packets if packet[2].startswith(gpmf.SIGNATURE)]:
        return gpmf.parse_gpmf(gpmf_packets)
    return parse_text_track(packets) if packets else Telemetry()
