"""Tesla's SEI messages in the H.264 stream, and the `event.json` of a saved recording."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
from av.video.stream import VideoStream

from crash_tf.telemetry.series import GpsSeries, Telemetry, Trigger
from crash_tf.telemetry.source import Source
from crash_tf.telemetry.units import KMH_PER_METRE_PER_SECOND, STANDARD_GRAVITY
from crash_tf.telemetry.validation import Fix, build_acceleration_series, build_gps_series, build_location_tag
from crash_tf.video.container import get_stated_duration
from crash_tf.video.naming import parse_filename

MARKER = b"\x42\x42\x42\x69"
"""Replaces the UUID of an unregistered user data message."""
SEI_UNIT_TYPE, USER_DATA_PAYLOAD_TYPE = 6, 5
PROBE_COUNT, PROBE_BYTES = 12, 1 << 20
CLIP_SECONDS = 60.0
_FIELD_NUMBERS = {"speed": 4, "latitude": 11, "longitude": 12, "x": 14, "y": 15, "z": 16}


def read_tesla_messages(source: Source) -> Telemetry:
    streams = source.container.streams.video[:1] if source.container else ()
    if not (streams and _has_messages(source, streams[0])):
        return Telemetry()
    from google.protobuf.message import DecodeError

    parse_message = _create_message_class().FromString
    fixes, samples = [], []
    for time, _, data in source.read_packets(streams):
        for _, start, end in _find_messages(data):
            with suppress(DecodeError):
                # Without the trailing stop bit and the emulation prevention bytes.
                message = parse_message(data[start : end - 1].replace(b"\0\0\3", b"\0\0"))
                speed_kmh = abs(message.speed) * KMH_PER_METRE_PER_SECOND
                fixes.append(Fix(time, message.latitude, message.longitude, speed_kmh))
                samples.append((time, *(a / STANDARD_GRAVITY for a in (message.x, message.y, message.z))))
    acceleration = build_acceleration_series(samples, vertical=(0.0, 0.0, 1.0))
    return Telemetry("tesla", build_gps_series(fixes), acceleration)


def _has_messages(source: Source, stream: VideoStream) -> bool:
    """Probes frames throughout the file, because the messages can start after the first frame."""
    entries = stream.index_entries
    if not (stream.codec_context and stream.codec_context.name == "h264" and len(entries)):
        return False
    probes = (entries[index] for index in np.linspace(0, len(entries) - 1, PROBE_COUNT, dtype=int).tolist())
    frames = (source.read_bytes(entry.pos, min(entry.size, PROBE_BYTES)) for entry in probes)
    return any(any(_find_messages(frame)) for frame in frames)


def remove_messages(packet: bytes) -> bytes:
    """Returns an H.264 packet without Tesla's messages, which contain the position."""
    kept, offset = [], 0
    for start, _, end in _find_messages(packet):
        kept.append(packet[offset:start])
        offset = end
    return b"".join([*kept, packet[offset:]])


def _find_messages(packet: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields the start, the protobuf offset and the end of each message among length-prefixed NAL units."""
    end = 0
    while end + 6 < len(packet) and (size := int.from_bytes(packet[end : end + 4])):
        start, end = end, end + 4 + size
        is_user_data = (packet[start + 4] & 0x1F, packet[start + 5]) == (
            SEI_UNIT_TYPE,
            USER_DATA_PAYLOAD_TYPE,
        )
        if is_user_data and (marker_offset := packet.find(MARKER, start + 7, min(start + 24, end))) >= 0:
            yield start, marker_offset + len(MARKER), end


@cache
def _create_message_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    field_types = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="tesla.proto", syntax="proto3")
    message = schema.message_type.add(name="Message")
    for name, number in _FIELD_NUMBERS.items():
        field_type = field_types.TYPE_FLOAT if name == "speed" else field_types.TYPE_DOUBLE
        message.field.add(name=name, number=number, type=field_type)
    return message_factory.GetMessages([schema])["Message"]


def read_tesla_event(source: Source) -> Telemetry:
    """All clips of a directory share one `event.json`, which describes an instant in one of them."""
    if not ((text := source.read_side_file(".json")) and (clip_time := parse_filename(source.path).time)):
        return Telemetry()
    event = json.loads(text)
    if not (isinstance(event, dict) and {"timestamp", "reason"} <= event.keys()):
        return Telemetry()
    time = (datetime.fromisoformat(str(event["timestamp"])).replace(tzinfo=None) - clip_time).total_seconds()
    streams = source.container.streams.video if source.container else ()
    is_in_clip = 0 <= time <= ((streams and get_stated_duration(streams[0])) or CLIP_SECONDS)
    reason, gps = str(event["reason"]), GpsSeries()
    if is_in_clip or reason.startswith("sentry_"):  # A parked vehicle has one position in all clips.
        with suppress(KeyError, TypeError, ValueError):
            latitude, longitude = float(event["est_lat"]), float(event["est_lon"])
            gps = build_location_tag(time if is_in_clip else 0.0, latitude, longitude)
    return Telemetry("tesla_event", gps, trigger=Trigger(time, reason) if is_in_clip else None)
