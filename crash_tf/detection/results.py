"""The results of a scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

import numpy as np

from crash_tf.core.problems import Gap
from crash_tf.recordings.linking import Alignment
from crash_tf.recordings.timeline import LinkedVideo
from crash_tf.scoring.events import Event
from crash_tf.video.clock import Clock

Status = Literal["ok", "partial", "unreadable"]


@dataclass(frozen=True)
class Score:
    """One step of a live stream."""

    time: float
    score: float


@dataclass(frozen=True)
class Candidate:
    """A live stream's candidate. It has the fields of an Event, which there always means a crash."""

    start: float
    peak: float
    end: float
    score: float


@dataclass(frozen=True)
class VideoResult(LinkedVideo):
    """Times are seconds from the video's first frame."""

    status: Status
    problem: str | None = None
    """What was not read or scored, and why. None exactly when `status` is ok."""
    events: tuple[Event, ...] = ()
    """An event that continues into the recording's next file has a peak or an end beyond `duration`."""
    candidates: tuple[Event, ...] = ()
    """Weaker events, worth a review. They are never counted as crashes."""
    gaps: tuple[Gap, ...] = ()
    times: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    ages: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    camera_name: str | None = None
    """Set when the file holds several cameras."""
    recorded_at: datetime | None = None
    """The wall-clock time of the first frame, if the file states one."""
    clock: Clock | None = None
    """The source, resolution and time zone of `recorded_at`."""
    copy_of: Path | None = None
    """Set on a copy of another file of the scan. Events that both have are reported for the original."""
    is_proxy: bool = False
    """Whether it is a copy at a lower resolution."""
    originals: tuple[Alignment, ...] = ()
    """The preferred files that contain some or all of the same footage."""
    views: tuple[Alignment, ...] = ()
    """The vehicle's other cameras that record at the same time."""
    fingerprint: str | None = None
    """Identifies the file's content under any name."""
    recovery: str | None = None
    """How the file was recovered, if its index or header was damaged."""
    scanned_proxy: Path | None = None
    """The low-resolution copy that was scored in place of this file."""


@dataclass(frozen=True)
class Scan:
    videos: tuple[VideoResult, ...]
    threshold: float
    candidate_threshold: float | None = None
    unsaved: str | None = None
    """The error that prevented the scores from being cached in `output_dir`."""
    impact_times: Mapping[Path, tuple[float, ...] | None] = field(default_factory=dict, repr=False)
    """The impacts in the telemetry of each file that has been examined. None for a file without telemetry."""

    @property
    def events(self) -> list[Event]:
        return [event for video in self.videos for event in video.events]

    @property
    def candidates(self) -> list[Event]:
        return [candidate for video in self.videos for candidate in video.candidates]

    @property
    def unread(self) -> list[VideoResult]:
        """The videos that were not fully scored. Empty `events` is an all-clear only if this is empty."""
        return [video for video in self.videos if video.status != "ok"]

    @property
    def status(self) -> Status:
        """The videos' common status, or partial if they differ."""
        statuses = {video.status for video in self.videos}
        return statuses.pop() if len(statuses) == 1 else "partial"

    @property
    def problem(self) -> str | None:
        """One line for each video of `unread`, with its path if the scan has several videos."""
        if len(self.videos) == 1:
            return self.videos[0].problem
        return "\n".join(f"{video.path}: {video.problem}" for video in self.unread) or None
