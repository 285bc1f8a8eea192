"""Turns parsed records into series, without the values that are invalid, stale or in an unverified unit."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from crash_tf.telemetry.series import AccelerationSeries, GpsSeries, Vector

MIN_TIME, MAX_TIME = -2.0, 7 * 86_400.0
"""A log can start slightly before the first frame."""
MAX_SPEED_KMH = 1000.0
MAX_ACCELERATION_G = 50.0
"""Above the range of any camera's sensor, so a larger value is corrupt data."""
MAX_BASELINE_G = 1.5
GRAVITY_TOLERANCE = 0.15
MAX_FIX_AGE = 3.0
"""Seconds for which a receiver can repeat a timestamp or a position before the fix is stale."""
MIN_RUN_LENGTH = 3
"""Consecutive fixes whose clock advances with the video, which shows that the receiver is tracking."""
MIN_MOVING_SPEED_KMH = 10.0


class Fix(NamedTuple):
    """A record that the receiver marked as valid. Unknown values are NaN."""

    time: float
    latitude: float
    longitude: float
    speed_kmh: float = math.nan
    clock: float = math.nan
    """The receiver's timestamp, in POSIX seconds."""


def build_gps_series(fixes: ArrayLike, is_utc: bool = False) -> GpsSeries:
    """`fixes` has the columns of `Fix`. `is_utc` states that `Fix.clock` is never local time."""
    rows = _sort_by_time(fixes, len(Fix._fields))
    _, latitude, longitude, speed, clock = rows.T
    has_position = (abs(latitude) <= 90) & (abs(longitude) <= 180) & ((latitude != 0) | (longitude != 0))
    has_position &= ~_find_held_positions(rows)
    rows[~has_position, 1:3] = np.nan
    speed[~((speed >= 0) & (speed <= MAX_SPEED_KMH))] = np.nan
    if np.isnan(clock).all():
        # A record without a receiver clock is from the vehicle, whose speed does not depend on a fix.
        return GpsSeries(rows[has_position | ~np.isnan(speed), :4])
    rows = _remove_stale_fixes(rows[has_position & ~np.isnan(clock)])
    start_utc = round(float(np.median(rows[:, 4] - rows[:, 0])), 3) if is_utc and len(rows) else None
    return GpsSeries(rows[:, :4], start_utc)


def build_location_tag(time: float, latitude: float, longitude: float) -> GpsSeries:
    return GpsSeries(build_gps_series([Fix(time, latitude, longitude)]).rows, is_track=False)


def build_acceleration_series(
    samples: ArrayLike, *, requires_gravity: bool = False, vertical: Vector | None = None
) -> AccelerationSeries:
    """`samples` has the columns time, x, y and z, in g.

    `requires_gravity` is for formats whose scale is undocumented: the series is empty unless it measures
    gravity as 1 g.
    """
    rows = _sort_by_time(samples, 4)
    rows = rows[(abs(rows[:, 1:]) <= MAX_ACCELERATION_G).all(axis=1)]
    has_reading = rows[:, 1:].any(axis=1)
    if not has_reading.any():
        return AccelerationSeries()
    has_gravity = abs(np.linalg.norm(np.median(rows[has_reading, 1:], axis=0)) - 1) <= GRAVITY_TOLERANCE
    if has_gravity:  # Three zeros are then a placeholder.
        rows = rows[has_reading]
    baseline = np.median(rows[:, 1:], axis=0)
    magnitude = np.linalg.norm(baseline)
    if magnitude > MAX_BASELINE_G or (requires_gravity and not has_gravity):
        return AccelerationSeries()
    if has_gravity:
        vertical = tuple((baseline / magnitude).round(4).tolist())
    return AccelerationSeries(rows, tuple(baseline.round(4).tolist()), vertical)


def _sort_by_time(records: ArrayLike, column_count: int) -> np.ndarray:
    rows = np.array(records, float).reshape(-1, column_count)
    rows = rows[(rows[:, 0] >= MIN_TIME) & (rows[:, 0] <= MAX_TIME)]
    return rows[np.argsort(rows[:, 0], kind="stable")]


def _find_held_positions(rows: np.ndarray) -> np.ndarray:
    """Marks the rows in which a position stopped updating although the vehicle is moving."""
    has_changed = np.r_[False, (rows[1:, 1:3] != rows[:-1, 1:3]).any(axis=1)][: len(rows)]
    last_change = np.maximum.accumulate(np.where(has_changed, rows[:, 0], -np.inf))
    is_held = np.isfinite(last_change) & (rows[:, 0] - last_change >= MAX_FIX_AGE)
    return is_held & (rows[:, 3] > MIN_MOVING_SPEED_KMH)


def _remove_stale_fixes(rows: np.ndarray) -> np.ndarray:
    """Keeps the fixes whose clock advances with the video."""
    if not len(rows):
        return rows
    is_new = np.r_[True, np.diff(rows[:, 4]) != 0]
    if is_new.sum() == 1 and rows[-1, 0] - rows[0, 0] >= MAX_FIX_AGE:
        return rows[:0]
    rows = rows[is_new]
    offsets = rows[:, 4] - rows[:, 0]
    run_index = np.r_[0, np.cumsum(abs(np.diff(offsets)) > MAX_FIX_AGE)]
    is_tracking = np.bincount(run_index)[run_index] >= MIN_RUN_LENGTH
    reference = np.median(offsets[is_tracking]) if is_tracking.any() else offsets.max()
    return rows[is_tracking | (abs(offsets - reference) <= MAX_FIX_AGE)]
