"""The one type that every dataset is read into."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

Involves = Literal["ego", "other", "unknown"]

REVIEW_SOURCE = "review"
"""The source of the clips that verdicts label."""
TIME_EPSILON = 0.0005
"""Tolerance of time comparisons, in seconds. Labels have at most three decimals."""


@dataclass(frozen=True)
class Crash:
    """A labelled crash, in seconds from the start of its clip. A time t is in it when start <= t < end."""

    start: float
    end: float
    involves: Involves = "unknown"
    exact: bool = True
    """False where the start is approximate; such crashes are excluded from the onset error."""


@dataclass(frozen=True)
class Clip:
    """A labelled interval of a video file or of a directory of numbered frames."""

    name: str
    """Unique among the clips of all datasets."""
    path: Path
    group: str
    """The recording, camera or compilation. All clips of a group are in the same split."""
    crashes: tuple[Crash, ...] = ()
    offset: float = 0.0
    """The video time that corresponds to clip time zero."""
    duration: float | None = None
    """None runs to the end of the video."""
    fps: float | None = None
    """The rate of a frame directory."""
    label_rate: float | None = None
    """Frames per second of a dataset that labels frames. The clip stops at its last labelled frame."""
    step_rate: float | None = None
    """Steps per second for this clip alone, where a protocol samples its sources at different rates."""
    split: str | None = None
    """The dataset's official split (train, validation or test), where it has one."""
    has_estimated_ends: bool = False
    """The dataset gives no ends of crashes, so an end after the end of the video is not an error."""
    source: str = ""
    """The dataset that it comes from, for results by source."""
    origin: str = ""
    """Where its label was read, for messages: a file and a row."""


@dataclass(frozen=True)
class ExcludedClip:
    """A clip that is not used, and the reason."""

    name: str
    reason: str
    unreadable: bool = False
    """Its file exists and could not be read, unlike a clip that is absent or that a rule excludes."""


Listing = tuple[list[Clip], list[ExcludedClip]]


def is_in_crash(crashes: Sequence[Crash], times: ArrayLike, duration: float) -> np.ndarray:
    """Whether start <= time < end. A last step that falls past the clip's end shows its last frame."""
    query_times = np.minimum(np.asarray(times, np.float64) + TIME_EPSILON, duration - TIME_EPSILON)
    inside = np.zeros(query_times.shape, bool)
    for crash in crashes:
        inside |= (crash.start <= query_times) & (query_times < crash.end)
    return inside


def compute_crash_ages(crashes: Sequence[Crash], times: ArrayLike) -> np.ndarray:
    """Seconds since the latest crash's start, and -1 before any."""
    query_times = np.asarray(times, np.float64)
    ages = np.full(query_times.shape, -1.0)
    for start in sorted(crash.start for crash in crashes):
        ages = np.where(query_times + TIME_EPSILON >= start, np.maximum(query_times - start, 0.0), ages)
    return ages
