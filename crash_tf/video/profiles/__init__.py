"""Vendors' conventions for file and directory names, read from one TOML file for each vendor."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

type Mode = Literal["normal", "impact", "manual", "parking", "timelapse"]

_TIME_FIELDS = {
    "%Y": r"(?P<year>(?:19|20)\d\d)",
    "%y": r"(?P<year>\d\d)",
    "%m": r"(?P<month>\d\d)",
    "%d": r"(?P<day>\d\d)",
    "%H": r"(?P<hour>\d\d)",
    "%M": r"(?P<minute>\d\d)",
    "%S": r"(?P<second>\d\d)",
}


@dataclass(frozen=True)
class Profile:
    """docs/footage.md describes the fields."""

    vendor: str
    patterns: list[re.Pattern[str]]
    cameras: dict[str, str] = field(default_factory=dict)
    modes: dict[str, Mode] = field(default_factory=dict)
    directories: dict[str, Mode] = field(default_factory=dict)
    is_utc: bool = False


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compiles a regular expression in which strptime's directives stand for named groups."""
    return re.compile(re.sub("%.", lambda match: _TIME_FIELDS[match[0]], pattern), re.ASCII)


@cache
def load_profiles() -> list[Profile]:
    profiles = []
    for path in sorted(Path(__file__).parent.glob("[!.]*.toml")):
        fields = tomllib.loads(path.read_text("utf-8"))
        patterns = [compile_pattern(f"/(?:{pattern})$") for pattern in fields.pop("patterns")]
        profiles.append(Profile(path.stem, patterns, **fields))
    return profiles
