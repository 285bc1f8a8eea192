"""The type that every telemetry format is read into. Times are seconds from the first frame."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

type Vector = tuple[float, float, float]

GPS_COLUMNS = {"time": 3, "latitude": 7, "longitude": 7, "speed_kmh": 2}
ACCELERATION_COLUMNS = {"time": 4, "x": 4, "y": 4, "z": 4}
"""Column names, with the decimal digits that are serialized."""


@dataclass(frozen=True, eq=False)
class _Series:
    rows: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    """Shape (row_count, 4), sorted by the first column, which is the time."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def time(self) -> np.ndarray:
        return self.rows[:, 0]

    def select(self, start: float, end: float) -> Self:
        return replace(self, rows=self.rows[(self.time >= start) & (self.time <= end)])

    def shift(self, offset: float) -> Self:
        return replace(self, rows=self.rows + np.array([offset, 0, 0, 0]))


@dataclass(frozen=True, eq=False)
class GpsSeries(_Series):
    """Rows of `GPS_COLUMNS`. An unknown position or speed is NaN."""

    start_utc: float | None = None
    """The POSIX time of the first frame, if the format stores the UTC time of the satellites."""
    is_track: bool = True
    """False for a location tag: one row that applies to the whole file."""

    @property
    def latitude(self) -> np.ndarray:
        return self.rows[:, 1]

    @property
    def longitude(self) -> np.ndarray:
        return self.rows[:, 2]

    @property
    def speed_kmh(self) -> np.ndarray:
        return self.rows[:, 3]

    def select(self, start: float, end: float) -> Self:
        return super().select(start, end) if self.is_track else self

    def shift(self, offset: float) -> Self:
        return replace(super().shift(offset), start_utc=self.start_utc and self.start_utc - offset)


@dataclass(frozen=True, eq=False)
class AccelerationSeries(_Series):
    """Rows of `ACCELERATION_COLUMNS`, in g, on the axes of the camera and as the camera recorded them."""

    baseline: Vector = (0.0, 0.0, 0.0)
    """The median over the whole file: gravity plus the bias of the sensor."""
    vertical: Vector | None = None
    """The vertical unit vector, if the format or the baseline gives it."""

    @property
    def values(self) -> np.ndarray:
        return self.rows[:, 1:]

    @property
    def dynamic(self) -> np.ndarray:
        """`values` without the baseline."""
        return self.values - self.baseline


@dataclass(frozen=True)
class Trigger:
    """The time at which the camera saved the recording, and the reason that it stored."""

    time: float
    reason: str


@dataclass(frozen=True, eq=False)
class Telemetry:
    format: str | None = None
    gps: GpsSeries = field(default_factory=GpsSeries)
    acceleration: AccelerationSeries = field(default_factory=AccelerationSeries)
    trigger: Trigger | None = None
    problem: str | None = None
    """Why telemetry that may exist was not read."""

    def __bool__(self) -> bool:
        return bool(self.gps or self.acceleration or self.trigger)

    def select(self, start: float, end: float) -> Self:
        """Returns the data from `start` to `end`, on the same time axis."""
        return replace(
            self,
            gps=self.gps.select(start, end),
            acceleration=self.acceleration.select(start, end),
            trigger=self.trigger if self.trigger and start <= self.trigger.time <= end else None,
        )

    def shift(self, offset: float) -> Self:
        """Returns the data with `offset` seconds added to every time."""
        return replace(
            self,
            gps=self.gps.shift(offset),
            acceleration=self.acceleration.shift(offset),
            trigger=self.trigger and replace(self.trigger, time=self.trigger.time + offset),
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns JSON values, with None for NaN. They include positions, which are private."""
        return {
            "format": self.format,
            "gps": _serialize_columns(self.gps.rows, GPS_COLUMNS),
            "acceleration": _serialize_columns(self.acceleration.rows, ACCELERATION_COLUMNS),
            "start_utc": self.gps.start_utc,
            "is_track": self.gps.is_track,
            "baseline": list(self.acceleration.baseline),
            "vertical": self.acceleration.vertical and list(self.acceleration.vertical),
            "trigger": self.trigger and asdict(self.trigger),
            "problem": self.problem,
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        gps = np.array([values["gps"][name] for name in GPS_COLUMNS], float).T
        acceleration = np.array([values["acceleration"][name] for name in ACCELERATION_COLUMNS], float).T
        vertical = values["vertical"] and tuple(values["vertical"])
        return cls(
            values["format"],
            GpsSeries(gps, values["start_utc"], values["is_track"]),
            AccelerationSeries(acceleration, tuple(values["baseline"]), vertical),
            values["trigger"] and Trigger(**values["trigger"]),
            values["problem"],
        )


def _serialize_columns(rows: np.ndarray, columns: dict[str, int]) -> dict[str, list[float | None]]:
    return {
        name: [None if math.isnan(value) else value for value in column.round(digits).tolist()]
        for (name, digits), column in zip(columns.items(), rows.T, strict=True)
    }


def concatenate_series[Series: _Series](series: Sequence[Series]) -> Series:
    """Joins consecutive series on one time axis. Where two overlap, the rows of the earlier one are kept."""
    result, *following = [item for item in series if item] or series[:1]
    for item in following:
        result = replace(result, rows=np.vstack([result.rows, item.rows[item.time > result.time[-1]]]))
    return result
