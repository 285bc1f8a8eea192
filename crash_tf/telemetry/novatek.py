"""Novatek `freeGPS ` blocks (VIOFO and many other brands), including the two Vantrue layouts."""

import math
import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.source import MAX_RECORD_COUNT, Source
from crash_tf.telemetry.units import KMH_PER_KNOT, KMH_PER_METRE_PER_SECOND
from crash_tf.telemetry.validation import Fix, build_acceleration_series, build_gps_series

MARKER = b"freeGPS "
HEADER_BYTES = 160
"""The part of a block that holds the record in every layout."""
SEARCH_CHUNK_BYTES = 1 << 20
MAX_BLOCK_DISTANCE = 24 << 20
"""A camera writes one block per second, so a search ends after this many bytes without one."""
_PLACEHOLDER_ACCELERATION = struct.pack("<6H", 1, 2, 3, 4, 5, 6)


class _Layout(NamedTuple):
    """Offsets are from the start of the block."""

    format: str
    signature: re.Pattern[bytes]
    """Matches the status and hemisphere letters, in that order."""
    record: struct.Struct
    fields: str
    """The names of the values in `record`."""
    acceleration_offset: int | None
    counts_per_g: int


def _create_layout(format: str, signature: str, record: str, fields: str, *acceleration: int) -> _Layout:
    offset, counts_per_g = acceleration or (None, 1)
    pattern = re.compile(signature.encode(), re.DOTALL)
    return _Layout(format, pattern, struct.Struct(record), fields, offset, counts_per_g)


_STATUS, _NORTH_SOUTH, _EAST_WEST = "([AV])", r"([NS0\0])", r"([EW0\0])"
_LETTERS = _STATUS + _NORTH_SOUTH + _EAST_WEST
_FIELDS = "hour minute second year month day latitude longitude speed"
_LAYOUTS = (
    _create_layout("novatek", ".{72}" + _LETTERS, "<48x6I4x3f", _FIELDS),
    _create_layout("novatek", ".{40}" + _LETTERS, "<16x6I4x3f", _FIELDS, 60, 256),
    _create_layout("novatek", ".{88}" + _LETTERS, "<64x6I4x3f", _FIELDS, 108, 256),
    _create_layout(
        "vantrue",
        f".{{28}}{_STATUS}.{{11}}{_NORTH_SOUTH}.{{15}}{_EAST_WEST}",
        "<16x3I4xd8xd8xd8x3I",
        "hour minute second latitude longitude speed year month day",
        92,
        1000,
    ),
    _create_layout(
        "vantrue",
        ".{64}" + _LETTERS,
        "<68x6I3f",
        "year month day hour minute second longitude latitude speed",
        112,
        1000,
    ),
)


def read_novatek(source: Source) -> Telemetry:
    blocks = [block.ljust(HEADER_BYTES, b"\0") for block in _read_blocks(source)]
    if not blocks:
        return Telemetry()
    # One layout for the file: the bytes of a number can resemble the letters of another layout.
    layout = max(_LAYOUTS, key=lambda layout: _rate_layout(layout, blocks))
    if not any(map(layout.signature.match, blocks)):
        return Telemetry(problem="the freeGPS blocks are empty, scrambled or in an unknown layout")
    fixes = [fix for time, block in enumerate(blocks) if (fix := _parse_fix(layout, block, time))]
    samples = [
        (time, *(count / layout.counts_per_g for count in struct.unpack_from("<3i", block, offset)))
        for time, block in enumerate(blocks)
        if (offset := layout.acceleration_offset) and not block.startswith(_PLACEHOLDER_ACCELERATION, offset)
    ]
    acceleration = build_acceleration_series(samples, requires_gravity=layout.format == "vantrue")
    return Telemetry(layout.format, build_gps_series(fixes), acceleration)


def _rate_layout(layout: _Layout, blocks: list[bytes]) -> tuple[int, int]:
    matching = [block for block in blocks[:: len(blocks) // 16 + 1] if layout.signature.match(block)]
    return sum(_parse_fix(layout, block, 0) is not None for block in matching), len(matching)


def _parse_fix(layout: _Layout, block: bytes, time: float) -> Fix | None:
    match = layout.signature.match(block)
    if not match or match[1] != b"A" or match[2] not in b"NS" or match[3] not in b"EW":
        return None
    record = dict(zip(layout.fields.split(), layout.record.unpack_from(block), strict=True))
    latitude, longitude, speed = (record.pop(name) for name in ("latitude", "longitude", "speed"))
    if block.startswith(b"IQS", 16):
        latitude, longitude, speed = struct.unpack_from("<3i", block, match.end() + 1)
        latitude, longitude, speed = latitude / 1e7, longitude / 1e7, speed / 100 * KMH_PER_METRE_PER_SECOND
    else:
        latitude, longitude, speed = _to_degrees(latitude), _to_degrees(longitude), speed * KMH_PER_KNOT
    record["year"] += 2000 if record["year"] < 100 else 0
    try:
        clock = datetime(**record, tzinfo=UTC).timestamp()
    except ValueError, OverflowError:
        return None
    latitude = -abs(latitude) if match[2] == b"S" else abs(latitude)
    longitude = -abs(longitude) if match[3] == b"W" else abs(longitude)
    return Fix(time, latitude, longitude, speed, clock)


def _to_degrees(value: float) -> float:
    """`value` is degrees * 100 + minutes. Scrambled or corrupt values often have 60 minutes or more."""
    degrees, minutes = divmod(abs(value), 100)
    return degrees + minutes / 60 if minutes < 60 else math.nan


def _read_blocks(source: Source) -> list[bytes]:
    """Returns the header of one block for each second. An invalid index entry gives an empty one."""
    index = source.read_box(b"moov", b"gps ")
    entry_count = min(int.from_bytes(index[4:8]), max(len(index) - 8, 0) // 8, MAX_RECORD_COUNT)
    offsets = [offset for offset, _ in struct.iter_unpack(">II", index[8 : 8 + 8 * entry_count])]
    blocks = [source.read_bytes(offset, HEADER_BYTES) for offset in offsets]
    blocks = [block if block.startswith(MARKER, 4) else b"" for block in blocks]
    if 2 * sum(map(bool, blocks)) > len(blocks):
        return blocks
    offsets = list(islice(_search_blocks(source), MAX_RECORD_COUNT))
    return [source.read_bytes(offset, HEADER_BYTES) for offset in offsets]


def _search_blocks(source: Source) -> Iterator[int]:
    last_offset = 0
    for start in range(4, len(source.data), SEARCH_CHUNK_BYTES):
        if start - last_offset > MAX_BLOCK_DISTANCE:
            return
        chunk, index = source.read_bytes(start, SEARCH_CHUNK_BYTES + len(MARKER) - 1), -1
        while (index := chunk.find(MARKER, index + 1)) >= 0:
            last_offset = start + index - 4
            yield last_offset
