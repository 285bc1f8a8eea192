"""Typed causes of footage that is not scored."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Self

from crash_tf.core.errors import CrashTfError


class ProblemKind(Enum):
    """Each value is the default message of its kind."""

    DAMAGED = "the video is damaged"
    TRUNCATED = "the file is cut short, as when the power fails"
    RECOVERED = "the file is cut short; it was recovered without its index, and its times are estimated"
    NOT_RECORDED = "no frames were recorded"
    BLACK = "the picture is black"
    COVERED = "the picture shows nothing, as with a covered lens"
    LOW_CONTRAST = "the picture has too little detail or contrast to measure motion"
    FROZEN = "the picture is frozen"
    LOW_FRAME_RATE = "too few frames a second to judge, as in a parking time-lapse"
    TIME_LAPSE = "a time-lapse: its frames are too far apart to measure motion"
    OUTAGE = "no frames arrived"
    DISCONNECTED = "the stream broke off before its end"
    DROPPED_FRAMES = "frames were dropped to keep up"
    OTHER_CAMERAS = "only the first of the stream's cameras is watched; scan it as a file to score them all"
    INVALID_SCORE = "the model gave a score that is not a number"
    BOUNDARY_UNREAD = "the boundary with the previous file could not be read"
    OTHER = "the footage could not be scored"


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    detail: str = ""
    """Replaces the default message of `kind`."""

    def __str__(self) -> str:
        return self.detail or self.kind.value

    @classmethod
    def parse(cls, message: str) -> Self:
        """Restores a stored message. An unknown one keeps its text, with the kind OTHER."""
        return cls(ProblemKind(message)) if message in ProblemKind else cls(ProblemKind.OTHER, message)


@dataclass(frozen=True)
class Gap:
    """An interval, in seconds, that could not be read or scored."""

    start: float
    end: float
    problem: Problem

    @property
    def reason(self) -> str:
        return str(self.problem)

    def to_json(self) -> dict[str, Any]:
        return {"start": self.start, "end": self.end, "reason": self.reason}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["start"], stored["end"], Problem.parse(stored["reason"]))


class UnreadableVideo(CrashTfError):
    """A file, directory or stream that gives no frames. `reason` is the message without the name."""

    def __init__(self, source: Path | str, reason: str) -> None:
        super().__init__(source, reason)
        self.source, self.reason = source, reason

    def __str__(self) -> str:
        return f"{self.source}: {self.reason}"

    @classmethod
    def from_os_error(cls, source: Path | str, error: OSError) -> Self:
        is_missing = isinstance(error, FileNotFoundError)
        return cls(source, "no such file or directory" if is_missing else f"cannot be read: {error.strerror}")
