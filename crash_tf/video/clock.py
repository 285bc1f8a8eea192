"""The wall-clock time of a file's first frame."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from typing import Literal

from crash_tf.video.naming import parse_filename

LOCAL_TIME_TAG = "com.apple.quicktime.creationdate"
VALID_YEARS = range(1991, 2100)
"""A camera whose clock is unset writes the epoch: 1904, 1970 or 1980."""

_TIME_OF_DAY = re.compile(r"[-\d]{8,10}[T ]\d\d:?\d\d(?P<seconds>:?\d\d)?")


@dataclass(frozen=True)
class Clock:
    start: datetime
    """The recorder's own clock at the first frame, without `tzinfo`."""
    source: Literal["filename", "header"]
    resolution: float = 1.0
    """In seconds. The true time is up to this much later than `start`."""
    utc_offset: timedelta | None = None
    """None if the time zone is unknown."""


def read_clock(path: Path, metadata: Mapping[str, str]) -> Clock | None:
    """Returns None if neither `path` nor the container's `metadata` states the recorder's clock."""
    tags = {key.lower(): value for key, value in metadata.items()}
    if clock := _parse_tag(tags.get(LOCAL_TIME_TAG, "")):
        return clock
    # Dashcams store local time in creation_time. Phones store UTC, from which local time cannot be derived.
    is_phone = any(key.startswith(("com.android.", "com.apple.quicktime.make")) for key in tags)
    header = None if is_phone else _parse_tag(tags.get("creation_time", ""))
    name = parse_filename(path)
    is_refined = name.time_resolution > 1 and header and header.start.replace(second=0) == name.time
    if name.time and name.time.year in VALID_YEARS and not is_refined:
        return Clock(name.time, "filename", name.time_resolution, timedelta(0) if name.is_utc else None)
    return header and Clock(header.start, "header")


def create_clock_tags(clock: Clock | None, seconds: float) -> dict[str, str]:
    """Returns container tags for a clip that starts `seconds` into the file.

    Players read creation_time as UTC, so it is written only if the time zone is known.
    """
    if clock is None:
        return {}
    start = clock.start + timedelta(seconds=seconds)
    timespec = "milliseconds" if clock.resolution == 1 else "minutes"
    if clock.utc_offset is None:
        return {LOCAL_TIME_TAG: start.isoformat(timespec=timespec)}
    start = start.replace(tzinfo=timezone(clock.utc_offset))
    utc_time = start.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {LOCAL_TIME_TAG: start.isoformat(timespec=timespec), "creation_time": utc_time}


def _parse_tag(value: str) -> Clock | None:
    """FFmpeg joins the values of a repeated tag with semicolons. Values that conflict give None."""
    texts = [text.strip() for text in value.split(";")]
    try:
        times = [datetime.fromisoformat(text) for text in texts]
    except ValueError:
        return None
    starts = [time.replace(tzinfo=None) for time in times]
    time_of_day = _TIME_OF_DAY.match(texts[0])
    is_conflict = max(starts) - min(starts) > timedelta(seconds=1)
    if not time_of_day or starts[0].year not in VALID_YEARS or is_conflict:
        return None
    return Clock(starts[0], "header", 1.0 if time_of_day["seconds"] else 60.0, times[0].utcoffset())
