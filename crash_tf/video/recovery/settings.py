"""Determines a broken file's encoder settings, from its own stream or from a healthy file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path

import av

from crash_tf.video.limits import DECODER_OPTIONS
from crash_tf.video.mp4 import Data, FileBytes
from crash_tf.video.recovery.access_units import (
    AccessUnit,
    find_access_units,
    iterate_units,
    parse_frames,
    select_frames,
)
from crash_tf.video.recovery.bitstream import CODECS, H264, Codec, ParameterSets
from crash_tf.video.recovery.codec_config import build_config, build_sample_entry
from crash_tf.video.recovery.references import find_reference_files
from crash_tf.video.recovery.tracks import IDENTITY_MATRIX, StoredTrack, parse_tracks, read_index

PROBE_SIZE = 32 << 20
"""The bytes at the start of a file that must hold a key frame."""
MAX_ATTEMPT_COUNT = 8


@dataclass(frozen=True)
class TrackSettings:
    parameters: ParameterSets
    sample_entry: bytes
    frame_duration: float | None
    matrix: bytes = IDENTITY_MATRIX


def find_settings(path: Path, data: Data, own_tracks: Sequence[StoredTrack]) -> list[TrackSettings]:
    """Returns the settings of each camera in the file, or raises ValueError if none decode its frames."""

    @cache
    def get_access_units(codec: Codec) -> list[AccessUnit]:
        return find_access_units(data, codec, 0, min(len(data), PROBE_SIZE))

    in_band = next(chain.from_iterable(_find_in_band(data, c, get_access_units(c)) for c in CODECS), None)
    rejected: set[tuple[bytes, ...]] = set()
    frame_durations = [in_band.frame_duration] if in_band else []
    for tracks in chain([own_tracks], map(_read_tracks, find_reference_files(path))):
        cameras = [_get_track_settings(track, track.parameters) for track in tracks if track.parameters]
        for camera in cameras:
            parameters = camera.parameters
            if in_band:
                frame_durations.append(camera.frame_duration)
                if in_band.parameters.sps == parameters.sps:
                    fallback = in_band.frame_duration
                    return [replace(c, frame_duration=c.frame_duration or fallback) for c in cameras]
            elif parameters.units not in rejected and len(rejected) < MAX_ATTEMPT_COUNT:
                if verified := _verify(data, parameters, get_access_units(parameters.codec)):
                    return [
                        replace(c, frame_duration=c.frame_duration or verified.frame_duration)
                        for c in cameras
                    ]
                rejected.add(parameters.units)
    if not in_band:
        raise ValueError("no parameter sets decode the frames")
    return [replace(in_band, frame_duration=next(filter(None, frame_durations), None))]


def _read_tracks(path: Path) -> list[StoredTrack]:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return parse_tracks(read_index(FileBytes(file)))
    return []


def _get_track_settings(track: StoredTrack, parameters: ParameterSets) -> TrackSettings:
    frame_duration = None
    with suppress(ValueError):
        frame_duration = track.get_frame_duration()
    entry = build_sample_entry(parameters, track.size, track.sample_entry)
    return TrackSettings(parameters, entry, frame_duration, track.matrix)


def _find_in_band(data: Data, codec: Codec, access_units: list[AccessUnit]) -> Iterator[TrackSettings]:
    """Many cameras repeat the parameter sets before each key frame."""
    distinct = dict.fromkeys(unit.parameter_sets for unit in access_units if len(unit.parameter_sets) > 1)
    for units in islice(distinct, MAX_ATTEMPT_COUNT):
        with suppress(ValueError):
            if settings := _verify(data, ParameterSets(codec, units), access_units):
                yield settings


def _verify(data: Data, parameters: ParameterSets, access_units: list[AccessUnit]) -> TrackSettings | None:
    """Decodes up to three key frames with `parameters`, and returns what the decoder found if one is right.

    With wrong parameter sets a decoder often reports nothing, but it then consumes too few or too many bytes.
    So the image must depend on the last bytes of the frame, and not on bytes after it.
    """
    frames = select_frames(parse_frames(access_units, parameters), parameters, is_interleaved=True)
    for frame in islice((frame for frame in frames if frame.header.is_key), 3):
        units = [data[start:end] for start, end in iterate_units(data, frame.start, frame.end)]
        *others, last = (
            u for u in units if parameters.codec.get_unit_type(u[0]) in parameters.codec.slice_types
        )
        last = last.rstrip(b"\0\3")
        tail_size = min(16, len(last) // 2)
        with_other_tail = last[:-tail_size] + bytes(byte ^ 0x5A or 1 for byte in last[-tail_size:])
        image, settings = _decode(parameters, [*others, last])
        if not image or image == _decode(parameters, [*others, with_other_tail])[0]:
            continue
        # The H.264 decoder reports reading past the end by itself.
        if parameters.codec is H264 or image == _decode(parameters, [*others, last + b"\x5a" * 64])[0]:
            return settings
    return None


def _decode(parameters: ParameterSets, slices: list[bytes]) -> tuple[bytes, TrackSettings | None]:
    """Returns the luma plane of one key frame, or b"" if the decoder reports an error."""
    decoder = av.VideoCodecContext.create(parameters.codec.name, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.extradata, decoder.thread_count, decoder.options = (
        build_config(parameters),
        1,
        {**DECODER_OPTIONS},
    )
    with suppress(av.FFmpegError):
        packet = av.Packet(b"".join(len(unit).to_bytes(4) + unit for unit in slices))
        for frame in decoder.decode(packet) + decoder.decode(None):
            if not frame.is_corrupt:
                rate = float(decoder.framerate or 0)
                entry = build_sample_entry(parameters, (frame.height, frame.width))
                return bytes(frame.planes[0]), TrackSettings(
                    parameters, entry, 1 / rate if 0.5 <= rate <= 240 else None
                )
    return b"", None
