"""GoPro's GPMF metadata track."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.units import KMH_PER_METRE_PER_SECOND, STANDARD_GRAVITY
from crash_tf.telemetry.validation import build_acceleration_series, build_gps_series

SIGNATURE = b"DEVC\0"
MIN_FIX_DIMENSIONS = 2
MAX_DILUTION_OF_PRECISION = 5.0
_GPS9_EPOCH = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_MAX_CLOCK = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
_HEADER = struct.Struct(">4scBH")
_NUMBER_TYPES = {b"s": ">i2", b"S": ">u2", b"l": ">i4", b"L": ">u4", b"f": ">f4"}
_GPS9_RECORD = np.dtype([("values", ">i4", 7), ("quality", ">u2", 2)])

type _Items = dict[bytes, tuple[bytes, memoryview]]
"""The type and the data of each item of a stream, by key."""


def parse_gpmf(packets: Sequence[tuple[float, float, bytes]]) -> Telemetry:
    parsers = {b"GPS9": _parse_gps9, b"GPS5": _parse_gps5, b"ACCL": _parse_acceleration}
    blocks: dict[bytes, list[np.ndarray]] = {key: [] for key in parsers}
    for time, duration, data in packets:
        for items in _iterate_streams(memoryview(data)):
            for key in parsers.keys() & items.keys():
                # A corrupt stream loses only the samples of this packet.
                with suppress(KeyError, IndexError, ValueError), np.errstate(all="ignore"):
                    blocks[key].append(parsers[key](items, time, duration or 1.0))
    fixes = blocks[b"GPS9"] or blocks[b"GPS5"]
    return Telemetry(
        "gpmf",
        build_gps_series(np.vstack(fixes) if fixes else [], is_utc=True),
        build_acceleration_series(np.vstack(blocks[b"ACCL"]) if blocks[b"ACCL"] else []),
    )


def _iterate_items(data: memoryview) -> Iterator[tuple[bytes, bytes, memoryview]]:
    offset = 0
    while offset + _HEADER.size <= len(data):
        key, value_type, element_size, count = _HEADER.unpack_from(data, offset)
        offset += _HEADER.size
        yield key, value_type, data[offset : offset + element_size * count]
        offset += (element_size * count + 3) // 4 * 4


def _iterate_streams(data: memoryview) -> Iterator[_Items]:
    for device_key, _, device in _iterate_items(data):
        for stream_key, _, stream in _iterate_items(device) if device_key == b"DEVC" else ():
            if stream_key == b"STRM":
                yield {key: (value_type, value) for key, value_type, value in _iterate_items(stream)}


def _read_numbers(items: _Items, key: bytes) -> np.ndarray:
    value_type, data = items[key]
    return np.frombuffer(data, _NUMBER_TYPES[value_type]).astype(float)


def _spread_times(time: float, duration: float, count: int) -> np.ndarray:
    return time + np.arange(count) * (duration / max(count, 1))


def _parse_acceleration(items: _Items, time: float, duration: float) -> np.ndarray:
    values = _read_numbers(items, b"ACCL").reshape(-1, 3) / _read_numbers(items, b"SCAL") / STANDARD_GRAVITY
    order = bytes(items[b"ORIN"][1]).decode() if b"ORIN" in items else "ZXY"  # Lower case is negated.
    columns = [order.upper().index(axis) for axis in "XYZ"]
    signs = [-1 if order[column].islower() else 1 for column in columns]
    return np.column_stack([_spread_times(time, duration, len(values)), values[:, columns] * signs])


def _parse_gps5(items: _Items, time: float, duration: float) -> np.ndarray:
    values = _read_numbers(items, b"GPS5").reshape(-1, 5) / _read_numbers(items, b"SCAL")
    times = _spread_times(time, duration, len(values))
    stamp = datetime.strptime(bytes(items[b"GPSU"][1]).decode(), "%y%m%d%H%M%S.%f").replace(tzinfo=UTC)
    dilution = _read_numbers(items, b"GPSP")[0] / 100 if b"GPSP" in items else 0.0
    dimensions = _read_numbers(items, b"GPSF")[0]
    return _select_fixes(times, values, stamp.timestamp() + times - time, dilution, dimensions)


def _parse_gps9(items: _Items, time: float, duration: float) -> np.ndarray:
    records = np.frombuffer(items[b"GPS9"][1], _GPS9_RECORD)
    values = np.hstack([records["values"], records["quality"]]) / _read_numbers(items, b"SCAL")
    clocks = _GPS9_EPOCH + values[:, 5] * 86_400 + values[:, 6]
    return _select_fixes(_spread_times(time, duration, len(values)), values, clocks, *values[:, 7:].T)


def _select_fixes(
    times: np.ndarray,
    values: np.ndarray,
    clocks: np.ndarray,
    dilution: np.ndarray | float,
    dimensions: np.ndarray | float,
) -> np.ndarray:
    """A camera without a fix still writes positions that look valid."""
    is_valid = (dimensions >= MIN_FIX_DIMENSIONS) & (dilution < MAX_DILUTION_OF_PRECISION)
    fixes = np.column_stack([times, values[:, :2], values[:, 3] * KMH_PER_METRE_PER_SECOND, clocks])
    return fixes[is_valid & (clocks >= _GPS9_EPOCH) & (clocks < _MAX_CLOCK)]
