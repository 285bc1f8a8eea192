"""The ISO 6709 location tag that phones write."""

import re

from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.source import Source
from crash_tf.telemetry.validation import build_location_tag

_TAG_NAMES = ("com.apple.quicktime.location.iso6709", "location")
_COORDINATE = r"([-+])(\d{1,7})(\.\d{1,20})?"
_LOCATION = re.compile(_COORDINATE * 2, re.ASCII)


def read_location_tag(source: Source) -> Telemetry:
    tags = {key.lower(): text for key, text in source.container.metadata.items()} if source.container else {}
    for name in _TAG_NAMES:
        if match := _LOCATION.match(tags.get(name, "")):
            parts = match.groups("")
            latitude, longitude = _parse_coordinate(2, *parts[:3]), _parse_coordinate(3, *parts[3:])
            return Telemetry("iso6709", build_location_tag(0.0, latitude, longitude))
    return Telemetry()


def _parse_coordinate(degree_digits: int, sign: str, digits: str, fraction: str) -> float:
    """Pairs of digits after the degrees are minutes and seconds. `fraction` extends the last unit."""
    units = [digits[:degree_digits], *re.findall("..?", digits[degree_digits:])]
    units[-1] += fraction
    degrees = sum(float(unit) / 60**power for power, unit in enumerate(units))
    return -degrees if sign == "-" else degrees
