"""Converts container timestamps, which may be offset, discontinuous or missing, to playback times."""

from collections.abc import Iterable, Iterator
from typing import Protocol

MAX_FRAME_INTERVAL = 1.0
"""Seconds between two frames beyond which the timestamps are discontinuous."""
CLOCK_RESTART_SECONDS = 10.0
"""Players treat a longer jump in a broadcast format as a clock restart, and play on without a pause."""


class Timestamped(Protocol):
    timestamp: float | None
    """Seconds on the container's clock."""
    unread_seconds: float
    """The seconds of footage that would fit in the bytes skipped just before this item."""


class TimestampNormalizer:
    def __init__(self, rate: float, origin: float | None, may_restart_clock: bool = False) -> None:
        self.period = 1 / rate
        """The current interval between frames."""
        self._offset = -(origin or 0.0)
        self._may_restart_clock = may_restart_clock

    def assign_times[Item: Timestamped](self, items: Iterable[Item]) -> Iterator[tuple[float, Item]]:
        """Assigns increasing times to items in display order. It reads ahead only at a discontinuity."""
        items = iter(items)
        next_item = next(items, None)
        self._offset -= min(self._get_time(next_item) or 0.0, 0.0)
        time = last_known = self._get_time(next_item) or 0.0
        if next_item is not None:
            yield round(time, 6), next_item
        next_item, estimated_count, has_clock = None, 0, self._get_time(next_item) is not None
        while item := next_item or next(items, None):
            if not has_clock and item.timestamp is not None:
                self._offset, has_clock = time + self.period - item.timestamp, True
            next_item, stated = None, self._get_time(item)
            if stated is None:
                time, estimated_count = time + self.period, estimated_count + 1
            elif (
                1e-5 < stated - last_known <= (estimated_count + 1) * max(MAX_FRAME_INTERVAL, 2 * self.period)
            ):
                self._update_period((stated - last_known) / (estimated_count + 1))
                time, last_known, estimated_count = max(stated, time + 1e-3), stated, 0
            else:
                next_item = next(items, None)
                time = last_known = self._resolve_jump(time, stated, item, next_item)
                estimated_count = 0
            yield round(time, 6), item

    def _get_time(self, item: Timestamped | None) -> float | None:
        return None if item is None or item.timestamp is None else item.timestamp + self._offset

    def _update_period(self, step: float) -> None:
        # Small differences are rounding errors.
        if abs(step - self.period) > 0.1 * self.period:
            self.period = step

    def _resolve_jump(
        self, previous: float, stated: float, item: Timestamped, next_item: Timestamped | None
    ) -> float:
        next_time = self._get_time(next_item)
        if next_time is not None and 1e-5 < next_time - previous <= MAX_FRAME_INTERVAL:
            return (previous + next_time) / 2  # Only this timestamp is wrong.
        jump = stated - previous
        is_new_clock = (
            self._may_restart_clock and jump > CLOCK_RESTART_SECONDS and item.unread_seconds < jump / 4
        )
        if jump > 1e-5 and not is_new_clock:
            return stated
        self._offset += self.period - jump
        return previous + self.period
