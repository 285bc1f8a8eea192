"""Impacts, and the speed, acceleration and position around an incident."""

from dataclasses import dataclass

import numpy as np

from crash_tf.telemetry.series import AccelerationSeries, GpsSeries, Telemetry
from crash_tf.telemetry.validation import MAX_FIX_AGE

# Thresholds in g, without gravity. docs/footage.md gives their source.
HORIZONTAL_THRESHOLD = 1.5
UNORIENTED_THRESHOLD = 2.5
"""For the magnitude when the vertical axis is unknown, so that it may include a pothole."""
ANY_DIRECTION_THRESHOLD = 4.0
AVERAGING_SECONDS = 0.02
"""Removes the vibration of the mount from sensors that are faster than 50 Hz."""
MIN_IMPACT_SEPARATION = 5.0
IMPACT_REASON_PREFIX = "sentry_aware_accel"

# Seconds from the start of the incident: the preferred time, and the interval that is accepted.
SPEED_BEFORE_WINDOW = (-1.5, -4.0, -0.5)
SPEED_AFTER_WINDOW = (3.0, 1.0, 5.0)
POSITION_WINDOW = (0.0, -MAX_FIX_AGE, MAX_FIX_AGE)
PEAK_INTERVAL = (-2.0, 3.0)
CHART_RATE = 20


@dataclass(frozen=True)
class Impact:
    time: float
    peak_acceleration_g: float | None
    """None when the camera reported an impact and stored no samples of it."""


@dataclass(frozen=True)
class TelemetrySummary:
    """An unknown value is None. The position is private."""

    speed_before_kmh: float | None = None
    speed_after_kmh: float | None = None
    peak_acceleration_g: float | None = None
    latitude: float | None = None
    longitude: float | None = None


def summarize_telemetry(telemetry: Telemetry, time: float) -> TelemetrySummary:
    """Returns the values around an incident that starts at `time`."""
    gps = telemetry.gps
    position_window = POSITION_WINDOW if gps.is_track else (0.0, -np.inf, np.inf)
    return TelemetrySummary(
        _get_nearest_value(gps, gps.speed_kmh, time, SPEED_BEFORE_WINDOW, digits=1),
        _get_nearest_value(gps, gps.speed_kmh, time, SPEED_AFTER_WINDOW, digits=1),
        _get_peak(telemetry.acceleration.select(time + PEAK_INTERVAL[0], time + PEAK_INTERVAL[1])),
        _get_nearest_value(gps, gps.latitude, time, position_window, digits=6),
        _get_nearest_value(gps, gps.longitude, time, position_window, digits=6),
    )


def find_impacts(telemetry: Telemetry) -> list[Impact]:
    """Returns the instants at which the acceleration is far beyond that of braking or a pothole."""
    acceleration = telemetry.acceleration
    times = acceleration.time[_exceeds_threshold(acceleration)] if acceleration else np.empty(0)
    groups = np.split(times, np.flatnonzero(np.diff(times) > MIN_IMPACT_SEPARATION) + 1) if len(times) else []
    impacts = [
        Impact(round(max(float(g[0]), 0.0), 3), _get_peak(acceleration.select(g[0], g[-1]))) for g in groups
    ]
    trigger = telemetry.trigger
    is_reported = trigger and trigger.reason.startswith(IMPACT_REASON_PREFIX)
    if trigger and is_reported and not (abs(times - trigger.time) <= MIN_IMPACT_SEPARATION).any():
        impacts.append(Impact(trigger.time, None))
    return sorted(impacts, key=lambda impact: impact.time)


def get_chart_series(telemetry: Telemetry) -> dict[str, dict[str, list[float]]]:
    """Returns the speed and the magnitude of the acceleration without gravity, and no position."""
    gps, acceleration = telemetry.gps, telemetry.acceleration
    has_speed = ~np.isnan(gps.speed_kmh)
    return {
        "speed": _downsample_series(gps.time[has_speed], gps.speed_kmh[has_speed], "kmh"),
        "acceleration": _downsample_series(
            acceleration.time, np.linalg.norm(acceleration.dynamic, axis=1), "g"
        ),
    }


def _get_nearest_value(
    gps: GpsSeries, column: np.ndarray, time: float, window: tuple[float, float, float], digits: int
) -> float | None:
    preferred, start, end = (time + offset for offset in window)
    indices = np.flatnonzero((gps.time >= start) & (gps.time <= end) & ~np.isnan(column))
    if not len(indices):
        return None
    return round(float(column[indices[abs(gps.time[indices] - preferred).argmin()]]), digits)


def _get_peak(acceleration: AccelerationSeries) -> float | None:
    return round(float(np.linalg.norm(acceleration.dynamic, axis=1).max()), 2) if acceleration else None


def _exceeds_threshold(acceleration: AccelerationSeries) -> np.ndarray:
    time = acceleration.time
    first = np.searchsorted(time, time - AVERAGING_SECONDS / 2, "left")
    last = np.searchsorted(time, time + AVERAGING_SECONDS / 2, "right")
    sums = np.vstack([np.zeros(3), acceleration.dynamic.cumsum(axis=0)])
    averaged = (sums[last] - sums[first]) / (last - first)[:, None]
    magnitude = np.linalg.norm(averaged, axis=1)
    if acceleration.vertical is None:
        return magnitude >= UNORIENTED_THRESHOLD
    horizontal = np.linalg.norm(np.cross(averaged, acceleration.vertical), axis=1)
    return (horizontal >= HORIZONTAL_THRESHOLD) | (magnitude >= ANY_DIRECTION_THRESHOLD)


def _downsample_series(time: np.ndarray, values: np.ndarray, name: str) -> dict[str, list[float]]:
    """Keeps the largest value of each chart interval, so that a peak stays visible."""
    bins = np.floor(time * CHART_RATE)
    order = np.lexsort((-values, bins))
    kept = order[np.unique(bins[order], return_index=True)[1]]
    return {"time": time[kept].round(3).tolist(), name: values[kept].round(2).tolist()}
