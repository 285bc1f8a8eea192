"""The time, camera and recording mode that a file's path states."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache
from pathlib import Path

from crash_tf.video.profiles import Mode, Profile, compile_pattern, load_profiles

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp"})
PROXY_SUFFIXES = frozenset({".lrv", ".lrf"})

_DATE = r"(?<!\d)%Y[-_.]?%m[-_.]?%d"
_PERIOD = r"(?:[-_ \xa0\u202f]?(?P<period>[ap])\.?m(?![a-z]))?"
# Digits that could be a file counter, as in 20260514_0012 or 20260514/000012, are not read as a time.
_TIME_PATTERNS = [
    compile_pattern(pattern + "(?=[^/]*$)")
    for pattern in (
        _DATE + r"(?:[-_ t]{0,3}| at )%H[-_.:h]?%M[-_.:m]?%S" + _PERIOD,
        r"(?<!\d)%y%m%d[-_]?%H%M%S(?!\d)",
        _DATE + r"[-_ t]{0,3}%H[-_.:h]%M(?!\d)" + _PERIOD,
        _DATE + r"[-_ t]?(?!0[0-2])%H%M(?!\d)",
        r"/%Y[-_./]?%m[-_./]?%d/(?!00\d)%H[-_.:]?%M[-_.:]?%S(?!\d)",
    )
]
_CHANNEL = re.compile(r"(?<![a-z])(?:ch|cam|camera|channel)[-_ ]?0?(\d{1,2})(?!\d)")
_WORD = re.compile(r"[^\W\d_]+")
# Directories named by a date, a time, or the DCF standard (100MEDIA).
_GENERATED_DIRECTORY = re.compile(r"(?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d[-_.\d]*|[1-9]\d\d[a-z_]{5}")
_TOP_LEVEL_DIRECTORIES = ("dcim", "cardv", "blackvue", "teslacam")
_CAMERA_WORDS = {
    word: names.split()[0]
    for names in ("front f", "rear r back", "cabin i inside interior", "left", "right")
    for word in names.split()
}
_WORDS_BY_MODE: dict[Mode, str] = {  # In order of precedence.
    "timelapse": "timelapse lapse timewarp hyperlapse",
    "manual": "m manual saved favorite user",
    "impact": "e emer emergency emr ev event events evt gsensor impact lock locked pevent protect "
    "protected ro shock sos",
    "parking": "p motion par park parking",
    "normal": "n cardv cont continuous dcim driving file inf loop movie no nor norm normal rec record time "
    "video",
}
_MODE_WORDS = {word: mode for mode, words in _WORDS_BY_MODE.items() for word in words.split()}


@dataclass(frozen=True)
class ParsedFilename:
    card_directory: Path
    """The nearest ancestor directory that the camera did not create."""
    time: datetime | None = None
    time_resolution: float = 1.0
    """In seconds: 60 for a name that omits the seconds."""
    is_utc: bool = False
    counters: tuple[int, ...] = ()
    label: str = ""
    """The part of the name that is not a time, counter, camera or mode."""
    channel: str = ""
    """Distinguishes the cameras of one device, also where `camera_name` is unknown."""
    camera_name: str | None = None
    mode: Mode = "normal"
    is_proxy: bool = False
    vendor: str | None = None

    @property
    def series(self) -> tuple[str, str]:
        """Equal for the files of one camera, whatever their time, counter and mode."""
        return self.label, self.channel

    @property
    def is_locked(self) -> bool:
        return self.mode in ("impact", "manual")


def parse_filename(path: Path) -> ParsedFilename:
    """Applies the first vendor profile that matches, or else generic rules. Reads nothing from the disk."""
    return _parse_absolute_path(path.absolute())


@lru_cache(maxsize=1 << 16)
def _parse_absolute_path(path: Path) -> ParsedFilename:
    text = "/" + "/".join([*path.parent.parts[1:][-3:], path.stem]).casefold()
    matches = ((profile, pattern.search(text)) for profile in load_profiles() for pattern in profile.patterns)
    name = next((_apply_profile(path, profile, match) for profile, match in matches if match), None)
    name = name or _apply_generic_rules(path, text)
    # A directory above the card's top level is the user's, even if it is called Events.
    is_top_level = False
    while not is_top_level and (parent := _apply_directory(name)):
        is_top_level, name = name.card_directory.name.casefold() in _TOP_LEVEL_DIRECTORIES, parent
    return replace(name, is_proxy=name.is_proxy or path.suffix.lower() in PROXY_SUFFIXES)


def _apply_profile(path: Path, profile: Profile, match: re.Match[str]) -> ParsedFilename:
    groups = {key: value for key, value in match.groupdict().items() if value}
    camera_name = profile.cameras.get(groups.get("camera", ""))
    return ParsedFilename(
        card_directory=_get_match_parent(path, match),
        time=_parse_time(match),
        time_resolution=1.0 if "second" in groups else 60.0,
        is_utc=profile.is_utc,
        counters=tuple(int(groups[key]) for key in ("counter", "chapter") if key in groups),
        label=groups.get("label", ""),
        channel=camera_name or groups.get("camera", ""),
        camera_name=camera_name,
        mode=profile.modes.get(groups.get("mode", ""), "normal"),
        is_proxy="proxy" in groups,
        vendor=profile.vendor,
    )


def _apply_generic_rules(path: Path, text: str) -> ParsedFilename:
    name, remainder = ParsedFilename(path.parent), path.stem.casefold()
    for pattern in _TIME_PATTERNS:
        if (match := pattern.search(text)) and (time := _parse_time(match)):
            resolution = 1.0 if "second" in pattern.groupindex else 60.0
            name = ParsedFilename(_get_match_parent(path, match), time, resolution)
            remainder = f"{text[len(text) - len(remainder) : match.start()]} {text[match.end() :]}"
            break
    channels, remainder = _CHANNEL.findall(remainder), _CHANNEL.sub(" ", remainder)
    words = _WORD.findall(remainder)
    # Letters carry a meaning only in a name that a camera generated, not in a hash or a title.
    is_generated = bool(name.time or re.fullmatch(r"[a-z]{3,5}[-_]?\d{3,}[-_]?[a-z]", remainder))
    if is_generated and words and re.fullmatch("[nepm][fri]", words[-1]):
        words[-1:] = list(words[-1])
    known = [word for word in words if is_generated or len(word) > 3]
    camera_name = next((_CAMERA_WORDS[word] for word in reversed(known) if word in _CAMERA_WORDS), None)
    unknown = [word for word in words if word not in known or word not in _CAMERA_WORDS | _MODE_WORDS]
    letters = [word for word in unknown if name.time and len(word) <= 2]
    # A number before the time, as in van2_20260514_120000, identifies the device.
    device = re.match(r"[^\W\d_]{3,}[-_]?(\d{1,2})(?=[-_ ]* )", remainder) if name.time else None
    counters = tuple(int(digits[-18:]) for digits in re.findall("[0-9]+", remainder))
    modes = [_MODE_WORDS[word] for word in known if word in _MODE_WORDS] if name.time or counters else []
    return replace(
        name,
        counters=counters,
        label=" ".join([word for word in unknown if word not in letters] + ([device[1]] if device else [])),
        channel=camera_name or "".join(channels or letters),
        camera_name=camera_name,
        mode=_select_mode(modes),
    )


def _apply_directory(name: ParsedFilename) -> ParsedFilename | None:
    """Consumes the last component of `name.card_directory`. Returns None if a camera did not create it."""
    directory, parent = name.card_directory.name.casefold(), name.card_directory.parent
    words = _WORD.findall(directory)
    mode, camera_name, channel = _get_directory_mode(directory), None, ""
    if mode is None:
        if match := _CHANNEL.fullmatch(directory):
            if name.channel not in ("", match[1]):
                return None
            channel = match[1]
        elif directory in ("a", "b", "c", "d") and _get_directory_mode(parent.name.casefold()):
            channel = directory
        elif not _GENERATED_DIRECTORY.fullmatch(directory):
            return None
    else:
        camera_name = next((_CAMERA_WORDS[word] for word in words if word in _CAMERA_WORDS), None)
    return replace(
        name,
        card_directory=parent,
        channel=name.channel or camera_name or channel,
        camera_name=name.camera_name or camera_name,
        mode=_select_mode([name.mode, mode or "normal"]),
    )


def _get_directory_mode(directory: str) -> Mode | None:
    """Returns None unless a profile lists the name, or each of its words is a camera or a mode."""
    directory = re.sub(r"^\d{3}(?=[a-z])", "", directory)
    if directory in _get_vendor_directories():
        return _get_vendor_directories()[directory]
    words = re.split("[-_ ]", directory.removeprefix("."))
    if not all(word in _CAMERA_WORDS or word in _MODE_WORDS for word in words):
        return None
    return _select_mode([_MODE_WORDS[word] for word in words if len(word) > 1 and word in _MODE_WORDS])


@cache
def _get_vendor_directories() -> dict[str, Mode]:
    return {name: mode for profile in load_profiles() for name, mode in profile.directories.items()}


def _select_mode(modes: list[Mode]) -> Mode:
    return next((mode for mode in _WORDS_BY_MODE if mode in modes), "normal")


def _get_match_parent(path: Path, match: re.Match[str]) -> Path:
    return path.parents[min(match[0][1:].count("/"), len(path.parents) - 1)] if path.name else path


def _parse_time(match: re.Match[str]) -> datetime | None:
    groups = match.groupdict()
    if "year" not in groups:
        return None
    keys = ("year", "month", "day", "hour", "minute", "second")
    year, month, day, hour, minute, second = (int(groups.get(key) or 0) for key in keys)
    if groups.get("period") and hour <= 12:
        hour = hour % 12 + (12 if groups["period"] == "p" else 0)
    with suppress(ValueError):
        return datetime(year if year > 99 else 2000 + year, month, day, hour, minute, second)
    return None


def get_natural_sort_key(text: str) -> list[tuple[str, int]]:
    """Sorts clip9 before clip10."""
    return [(word, int(number or -1)) for word, number in re.findall(r"(\D*)(\d*)", text.casefold())]


def list_frame_series(directory: Path) -> list[list[Path]]:
    """Returns each series of numbered images in `directory` in numeric order, the longest series first."""
    series: dict[str, list[Path]] = {}
    for path in sorted(directory.iterdir(), key=lambda path: get_natural_sort_key(path.name)):
        if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "." and re.search(r"\d", path.stem):
            series.setdefault(re.sub(r"\d+", "0", path.stem.casefold()), []).append(path)
    return sorted(series.values(), key=len, reverse=True)


def list_frame_files(directory: Path) -> list[Path]:
    """Returns the series that is read as the video of `directory`."""
    return next(iter(list_frame_series(directory)), [])
