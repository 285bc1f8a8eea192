"""NMEA position sentences and G-sensor sentences, and the side files that consist of them."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time
from typing import NamedTuple

import numpy as np

from crash_tf.telemetry.series import AccelerationSeries, GpsSeries, Telemetry
from crash_tf.telemetry.source import Source
from crash_tf.telemetry.units import KMH_PER_KNOT
from crash_tf.telemetry.validation import (
    MAX_FIX_AGE,
    MIN_RUN_LENGTH,
    Fix,
    build_acceleration_series,
    build_gps_series,
)

SECONDS_PER_DAY = 86_400
MAX_LOG_INTERRUPTION = 3600.0
"""Seconds. A larger step of the clock in a side file is a corrupt timestamp."""

# Some cameras omit the `$`, and some write wrong checksums. A torn line fails the field count.
_FIELD = rb"[-\w.]{0,20}"
POSITION_SENTENCE = re.compile(rb"(?:G[A-Z]|BD)(RMC|GGA)(?:,%s){9,14}(?=[*;\s\0]|\Z)" % _FIELD)
_NUMBER = rb", ?([-+]?\d{1,6}(?:\.\d{1,9})?)"
SENSOR_SENTENCE = re.compile(rb"\$GSENSOR(D?)%s(?=[*;,\s\0]|\Z)" % (_NUMBER * 3))


class Sentence(NamedTuple):
    """An RMC or GGA sentence. The position is NaN without a fix, and `clock` is NaN without a timestamp."""

    latitude: float
    longitude: float
    speed_kmh: float
    clock: float
    """POSIX seconds for RMC; seconds since midnight for GGA, which has no date."""


def parse_sentence(text: bytes) -> Sentence:
    from pynmeagps import NMEAMessageError, NMEAParseError, NMEAReader, NMEATypeError

    try:
        message = NMEAReader.parse(b"$GP%s*00" % text[2:], validate=0)
    except NMEAMessageError, NMEAParseError, NMEATypeError:
        message = None
    fields = vars(message) if message else {}
    day, time_of_day = fields.get("date", date(1970, 1, 1)), fields.get("time")
    has_clock = isinstance(day, date) and isinstance(time_of_day, time)
    clock = datetime.combine(day, fields["time"], UTC).timestamp() if has_clock else math.nan
    # Mode E and quality 6 are dead reckoning; mode N is no fix.
    is_valid = fields.get("status") == "A" or fields.get("quality") in (1, 2, 3, 4, 5)
    is_valid &= fields.get("posMode") not in ("E", "N")
    is_valid &= fields.get("NS") in ("N", "S") and fields.get("EW") in ("E", "W")
    values = (fields.get(name) for name in ("lat", "lon", "spd"))
    latitude, longitude, knots = (v if is_valid and isinstance(v, int | float) else math.nan for v in values)
    return Sentence(latitude, longitude, knots * KMH_PER_KNOT, clock)


def select_position_sentences[Key](
    matches: Iterable[tuple[Key, re.Match[bytes]]],
) -> list[tuple[Key, Sentence]]:
    """Parses the RMC sentences, or the GGA sentences if there is no RMC. Repeats are parsed once."""
    matches = list(matches)
    selected = [(key, match) for key, match in matches if match[1] == b"RMC"] or matches
    parsed = {text: parse_sentence(text) for text in {match[0] for _, match in selected}}
    return [(key, parsed[match[0]]) for key, match in selected]


def build_nmea_series(sentences: Sequence[tuple[float, Sentence]]) -> GpsSeries:
    """`sentences` pairs each sentence with its time in the video."""
    fixes = [Fix(time, *sentence) for time, sentence in sentences if not math.isnan(sentence.clock)]
    return build_gps_series(fixes, is_utc=any(fix.clock > SECONDS_PER_DAY for fix in fixes))


def build_sensor_series(matches: Sequence[tuple[float, re.Match[bytes]]]) -> AccelerationSeries:
    """`$GSENSORD` is in g. `$GSENSOR` has 1024 counts per g, either signed or in 10-bit two's complement."""
    rows = np.array([(time, *map(float, match.groups()[1:])) for time, match in matches]).reshape(-1, 4)
    if matches and not matches[0][1][1]:
        counts = rows[:, 1:]
        if (counts % 1).any():
            return AccelerationSeries()  # A variant with another, undocumented unit.
        if counts.min() >= 0 and counts.max() < 1024:
            counts[counts >= 512] -= 1024
        counts /= 1024
    return build_acceleration_series(rows)


def read_nmea_side_file(source: Source) -> Telemetry:
    log = source.read_side_file(".nmea")
    sentences = select_position_sentences((match.start(), match) for match in POSITION_SENTENCE.finditer(log))
    if not sentences:
        return Telemetry()
    times, period = _assign_times(np.array([sentence.clock for _, sentence in sentences]))
    gps = build_nmea_series([(time, sentence) for time, (_, sentence) in zip(times, sentences, strict=True)])

    # G-sensor sentences have no timestamp. Those between two position sentences share one period.
    matches = list(SENSOR_SENTENCE.finditer(log))
    groups = np.searchsorted([offset for offset, _ in sentences], [match.start() for match in matches])
    rank = np.arange(len(groups)) - np.searchsorted(groups, groups)
    is_sensor_first = bool(matches) and groups[0] == 0
    group_times = np.r_[times, times[-1] + period] if is_sensor_first else np.r_[0.0, times]
    sensor_times = group_times[groups] + period * rank / np.bincount(groups)[groups]
    return Telemetry("nmea", gps, build_sensor_series(list(zip(sensor_times, matches, strict=True))))


def _assign_times(clocks: np.ndarray) -> tuple[list[float], float]:
    """Returns the video time of each sentence, and the period between sentences.

    The log starts with the video. Sentences are counted until the clock is seen to advance, so that a stale
    or missing first timestamp does not shift the others.
    """
    steps = np.diff(clocks)
    is_regular = (steps > 0) & (steps <= MAX_FIX_AGE)
    period = float(np.median(steps[is_regular])) if is_regular.any() else 1.0
    times: list[float] = []
    start_clock = math.nan
    for index, clock in enumerate(clocks.tolist()):
        counted = times[-1] + period if times else 0.0
        if math.isnan(start_clock) and is_regular[index : index + MIN_RUN_LENGTH - 1].all():
            start_clock = clock - counted
        stated = clock - start_clock
        times.append(stated if counted - period < stated < counted + MAX_LOG_INTERRUPTION else counted)
    return times, period
