"""Counts, times and untrusted text, formatted the same way in every output."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

# Controls, line breaks, overrides of the text direction, and the bytes of a name that are not Unicode.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_unprintable(text: object) -> str:
    """Escapes the characters that could control a terminal or forge a line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def truncate_list(items: Sequence[str], max_count: int, suffix: str = "") -> list[str]:
    """The first `max_count` items, followed by "and N more" and `suffix` if any are omitted."""
    omitted_count = len(items) - max_count
    return [*items[:max_count], *([f"and {omitted_count} more{suffix}"] if omitted_count > 0 else [])]


def format_reasons(items_by_reason: Mapping[str, Sequence[str]], max_count: int) -> list[str]:
    """One line for each reason, such as "a, b and 3 more: REASON"."""
    lines = []
    for reason, items in items_by_reason.items():
        listed = truncate_list(items, max_count)
        lines.append(" ".join([", ".join(listed[:max_count]), *listed[max_count:]]) + f": {reason}")
    return lines


def format_timestamp(seconds: float) -> str:
    """A time in a video as a player shows it: 0:41.2 or 1:02:03.4."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else f"{minutes}") + f":{tenths / 10:04.1f}"


def format_duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{round(seconds, 1):g} s"
    if seconds < 3599.5:
        return "{} min {} s".format(*divmod(round(seconds), 60)).removesuffix(" 0 s")
    return "{} h {} min".format(*divmod(round(seconds / 60), 60)).removesuffix(" 0 min")


def get_wall_clock(recorded_at: datetime | None, seconds: float) -> datetime | None:
    return None if recorded_at is None else recorded_at + timedelta(seconds=seconds)


def format_wall_clock(recorded_at: datetime | None, seconds: float = 0.0) -> str:
    """The time on the camera's clock, or an empty string if `recorded_at` is None."""
    clock = get_wall_clock(recorded_at, seconds)
    return f"{clock:%Y-%m-%d %H:%M:%S}" if clock else ""


def format_iso_clock(recorded_at: datetime | None, seconds: float = 0.0) -> str | None:
    clock = get_wall_clock(recorded_at, seconds)
    return clock.isoformat(timespec="milliseconds") if clock else None


def format_csv_text(text: str | None) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = escape_unprintable(text or "")
    return f"'{text}" if text.startswith(("=", "+", "-", "@", " ")) else text


def replace_reserved_characters(name: str) -> str:
    """Escapes unprintable characters, and replaces those that Windows forbids in a file name."""
    return re.sub(r'[<>:"/\\|?*]', "_", escape_unprintable(name))
