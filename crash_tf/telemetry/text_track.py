"""NMEA sentences and G-sensor values in a text or subtitle track (Thinkware, Nextbase and others)."""

import re
import struct
from collections.abc import Sequence

from crash_tf.telemetry.nmea import (
    POSITION_SENTENCE,
    SENSOR_SENTENCE,
    build_nmea_series,
    build_sensor_series,
    select_position_sentences,
)
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.validation import build_acceleration_series

_THINKWARE_SENSOR = re.compile(rb"gsensori,([1-9]\d?),([1-9]\d{0,4}),(-?\d{1,6}),(-?\d{1,6}),(-?\d{1,6})\b")
"""The range in g, the count at that range, and x, y and z."""
_NEXTBASE_LAYOUTS = {288: (struct.Struct("<22x3i"), 1280), 1046: (struct.Struct("<30x3h"), 2048)}
"""By the length prefix of the packet: y, x and z, and the counts per g."""


def parse_text_track(packets: Sequence[tuple[float, float, bytes]]) -> Telemetry:
    sentences = ((time, match) for time, _, data in packets for match in POSITION_SENTENCE.finditer(data))
    gps = build_nmea_series(select_position_sentences(sentences))
    thinkware, nextbase, sensor_matches = [], [], []
    for time, duration, data in packets:
        if match := _THINKWARE_SENSOR.search(data):
            range_g, range_count, *counts = map(int, match.groups())
            thinkware.append((time, *(count * range_g / range_count for count in counts)))
        elif (length := int.from_bytes(data[:2])) in _NEXTBASE_LAYOUTS and b"\0" in data[2 : length + 2]:
            record, counts_per_g = _NEXTBASE_LAYOUTS[length]
            if len(data) >= length + 2:
                y, x, z = (count / counts_per_g for count in record.unpack_from(data))
                nextbase.append((time, x, y, z))
        else:
            matches = list(SENSOR_SENTENCE.finditer(data))
            sensor_matches += [(time + duration * i / len(matches), match) for i, match in enumerate(matches)]
    if thinkware:
        return Telemetry("thinkware", gps, build_acceleration_series(thinkware, requires_gravity=True))
    if 2 * len(nextbase) > len(packets):
        return Telemetry("nextbase", gps, build_acceleration_series(nextbase))
    return Telemetry("nmea", gps, build_sensor_series(sensor_matches))
