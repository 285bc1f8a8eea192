"""BlackVue `gps ` and `3gf ` payloads, from the `free` box or from side files."""

import re
from datetime import UTC

import numpy as np

from crash_tf.telemetry.nmea import POSITION_SENTENCE, build_nmea_series, select_position_sentences
from crash_tf.telemetry.series import AccelerationSeries, GpsSeries, Telemetry
from crash_tf.telemetry.source import Source
from crash_tf.telemetry.validation import build_acceleration_series
from crash_tf.video.naming import parse_filename

COUNTS_PER_G = 128
END_OF_DATA = 0xFFFFFFFF
_RECORD = np.dtype([("milliseconds", ">u4"), ("vertical", ">i2"), ("lateral", ">i2"), ("forward", ">i2")])
_LINE = re.compile(rb"\[(\d{13})\]\$([^\[]{1,200})")


def read_blackvue(source: Source) -> Telemetry:
    gps = _parse_gps(source.read_box(b"free", b"gps "), source)
    acceleration = _parse_acceleration(source.read_box(b"free", b"3gf "))
    return Telemetry(
        "blackvue",
        gps or _parse_gps(source.read_side_file(".gps"), source),
        acceleration or _parse_acceleration(source.read_side_file(".3gf")),
    )


def _parse_gps(payload: bytes, source: Source) -> GpsSeries:
    """Each line starts with the camera's local clock, in milliseconds."""
    lines = [(int(stamp) / 1000, POSITION_SENTENCE.match(text)) for stamp, text in _LINE.findall(payload)]
    if not lines:
        return GpsSeries()
    start = int.from_bytes(source.read_box(b"free", b"sttm")[:8]) / 1000
    if not start:
        name_time = parse_filename(source.path).time
        start = name_time.replace(tzinfo=UTC).timestamp() if name_time else lines[0][0]
    return build_nmea_series(select_position_sentences((t - start, match) for t, match in lines if match))


def _parse_acceleration(payload: bytes) -> AccelerationSeries:
    if not payload:
        return AccelerationSeries()
    records = np.frombuffer(payload, _RECORD, len(payload) // _RECORD.itemsize)
    records = records[~np.logical_or.accumulate(records["milliseconds"] == END_OF_DATA)]
    axes = [records[name] / COUNTS_PER_G for name in ("vertical", "lateral", "forward")]
    return build_acceleration_series(np.column_stack([records["milliseconds"] / 1000, *axes]))
