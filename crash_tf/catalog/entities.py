"""The immutable values that the catalog stores. Times are seconds from a video's first frame."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from crash_tf.core.formatting import get_wall_clock
from crash_tf.video.clock import Clock

type Kind = Literal["crash", "manual", "candidate", "flagged"]
type Verdict = Literal["confirmed", "dismissed"]
type Scores = tuple[np.ndarray, np.ndarray]
"""Times and scores."""
type FlagReason = Literal["locked", "acceleration"]

KINDS: tuple[Kind, ...] = get_args(Kind.__value__)
"""In listing order."""
VERDICTS: tuple[Verdict, ...] = get_args(Verdict.__value__)
DEFAULT_PADDING = 5.0
"""Seconds of a clip on each side of its incident."""


@dataclass(frozen=True)
class VideoGap:
    start: float
    end: float
    reason: str
    is_low_frame_rate: bool = False


@dataclass(frozen=True)
class Alignment:
    """A time in one video plus `offset` is the same instant in the video `video_id`."""

    video_id: str
    offset: float


@dataclass(frozen=True)
class Video:
    """One camera of one file, as its latest scan found it."""

    id: str
    vehicle: str
    path: Path
    """As given to the scan."""
    absolute_path: Path
    fingerprint: str | None = None
    """None if the file could not be read."""
    status: Literal["ok", "partial", "unreadable"] = "ok"
    problem: str | None = None
    recovery: str | None = None
    """How a damaged file was recovered."""
    duration: float = 0.0
    gaps: tuple[VideoGap, ...] = ()
    recorded_at: datetime | None = None
    clock: Clock | None = None
    camera: int = 0
    """The index of the video stream in the file."""
    camera_name: str | None = None
    """From the stream or from the file name."""
    is_multi_camera_file: bool = False
    fps: float | None = None
    """The scan's `fps` option, which `open_video` needs for frame directories and raw streams."""
    follows: str | None = None
    """The id of the previous video of the recording."""
    overlap: float = 0.0
    copy_of: str | None = None
    """The id of the video of which this one is a locked copy or a proxy."""
    alignments: tuple[Alignment, ...] = ()
    """The videos of the same time: other cameras, and the originals of a whole or partial copy."""
    is_locked: bool = False
    is_impact_locked: bool = False
    impact_times: tuple[float, ...] | None = None
    """From the accelerometer. None if the file has no telemetry."""
    threshold: float | None = None
    model_name: str | None = None
    relative_path: str = ""
    """Relative to the scanned directory. Empty for a scanned path that held no video."""
    vehicle_source: Literal["option", "directory", "import"] = "directory"
    card_id: str | None = None
    """Equal for the videos of one memory card, for as long as each scan finds some of the previous ones."""
    is_overwritten: bool = False
    """Whether a later scan of its card found it gone. Set only if it has footage that was not scored."""
    is_preliminary: bool = False
    """Whether its scan has not finished, so that its relations are unknown."""

    @property
    def clock_source(self) -> str | None:
        return self.clock.source if self.clock else None

    @property
    def is_low_frame_rate(self) -> bool:
        """Whether it is unscored only because it is a parking-mode recording or a time-lapse."""
        return bool(self.gaps) and all(gap.is_low_frame_rate for gap in self.gaps)

    def get_wall_clock(self, time: float) -> datetime | None:
        return get_wall_clock(self.recorded_at, time)


@dataclass(frozen=True)
class Span:
    """An interval of one video. Adding `offset` converts its times to those of the view's video."""

    video_id: str
    start: float
    end: float
    offset: float = 0.0


@dataclass(frozen=True)
class Media:
    """The files that show a view. Paths are POSIX paths relative to the output directory."""

    spans: tuple[Span, ...] = ()
    """The footage in the clip, which may cross file boundaries."""
    padding: tuple[float, float] = (DEFAULT_PADDING, DEFAULT_PADDING)
    """The requested seconds before and after the incident."""
    clips: tuple[str, ...] = ()
    """Cut without re-encoding. There are several if the encoding changes at a file boundary."""
    clip_start: float | None = None
    """The time in the view's video of the first clip's first frame."""
    preview: str | None = None
    """H.264 in MP4, which plays in any browser. It is the clip itself where possible."""
    preview_start: float = 0.0
    """The time in the view's video of the preview's first frame."""
    poster: str | None = None
    strip: str | None = None
    strip_times: tuple[float, ...] = ()
    problem: str | None = None

    @property
    def interval(self) -> tuple[float, float]:
        """The start and end of `spans` in the view's video."""
        return self.spans[0].start + self.spans[0].offset, self.spans[-1].end + self.spans[-1].offset

    @property
    def files(self) -> set[str]:
        return {path for path in (*self.clips, self.preview, self.poster, self.strip) if path}


@dataclass(frozen=True)
class View:
    """An incident in one video. `start` is the same instant in all views of an incident."""

    video: Video
    start: float
    peak: float
    end: float
    score: float | None = None
    """None if the model reported nothing in this video."""
    media: Media = field(default_factory=Media)

    @property
    def path(self) -> Path:
        return self.video.path

    @property
    def camera_name(self) -> str | None:
        return self.video.camera_name

    @property
    def clip(self) -> str | None:
        return next(iter(self.media.clips), None)

    @property
    def is_redundant(self) -> bool:
        """Whether another view has the same footage. A redundant view has no media."""
        return self.video.copy_of is not None and self.score is None


@dataclass(frozen=True)
class Incident:
    """One moment of one vehicle. The first view is the one with the strongest evidence."""

    id: str
    kind: Kind
    views: tuple[View, ...]
    score: float | None = None
    verdict: Verdict | None = None
    note: str = ""
    flag_reason: FlagReason | None = None
    speed_before_kmh: float | None = None
    speed_after_kmh: float | None = None
    peak_acceleration_g: float | None = None
    position: tuple[float, float] | None = field(default=None, repr=False)
    """Latitude and longitude. Private: no report prints it."""
    measurement_digest: str | None = field(default=None, repr=False, compare=False)
    """Of the inputs of the speeds, acceleration and position, which a rescan reuses if it is unchanged."""
    is_new: bool = True
    """Whether no earlier scan has reported it."""
    was_crash: bool = False
    """Whether an earlier scan found it as a crash, so that becoming one again is not new."""
    is_preliminary: bool = False
    """Whether its scan has not finished. The final result may move, merge or drop it."""

    @property
    def sort_key(self) -> tuple[int, float]:
        """Puts the likeliest incident first."""
        return KINDS.index(self.kind), -(self.score or 0.0)

    @property
    def is_timed(self) -> bool:
        """False if the first view spans a locked recording, so that its start is not the impact."""
        return self.flag_reason != "locked" or self.views[0].score is not None

    @property
    def vehicle(self) -> str:
        return self.views[0].video.vehicle

    @property
    def wall_clock(self) -> datetime | None:
        clocks = (view.video.get_wall_clock(view.start) for view in self.views)
        return next(filter(None, clocks), None)


@dataclass(frozen=True)
class ScanRecord:
    paths: tuple[Path, ...]
    """Absolute."""
    vehicle: str | None
    """The `vehicle` option."""
    threshold: float
    started_at: datetime | None = None
    finished_at: datetime | None = None
    """None if the scan is running, or was cancelled or killed."""
    video_count: int = 0
    incident_count: int = 0


@dataclass(frozen=True)
class OutputFile:
    """A file that crash-tf wrote. If its size has changed, the user edited it and it is never replaced."""

    path: str
    size: int
    owner: str
    """The view or video that it shows. Only the same owner may replace it."""
    recipe: str = ""
    """A hash of the inputs of an annotated copy."""
