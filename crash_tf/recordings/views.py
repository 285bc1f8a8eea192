"""Finds the files that different cameras of one vehicle recorded at the same time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import combinations

import numpy as np

from crash_tf.recordings.continuity import CLOCK_TOLERANCE
from crash_tf.recordings.neighbors import find_neighbors
from crash_tf.recordings.thumbnails import ACTIVITY_RATE, FileSummary

MAX_CONCURRENT_FILES = 16
MIN_COMMON_SECONDS = 3.0
PEAK_RADIUS = ACTIVITY_RATE
"""The number of activity samples on each side of a file's peak that form its descriptor."""
MIN_CORRELATION_WITH_CLOCK, MIN_CORRELATION = 0.8, 0.9


def find_views(files: Sequence[FileSummary]) -> dict[tuple[int, int], float]:
    """Maps ordered pairs of indices to the start time of the second file in the first."""
    cards, containers = defaultdict(list), defaultdict(list)
    for index, file in enumerate(files):
        containers[file.path].append(index)
        cards[file.name.card_directory].append(index)
    views = {pair: 0.0 for indices in containers.values() for pair in combinations(indices, 2)}
    for indices in cards.values():
        for first, second, offset in _find_concurrent_pairs(files, indices):
            if _is_same_vehicle(files[first], files[second], offset):
                views.setdefault((first, second), offset)
        for first, second, offset in _find_similar_peaks(
            files, [i for i in indices if not files[i].recorded_at]
        ):
            if _correlate_activity(files[first], files[second], offset) > MIN_CORRELATION:
                views.setdefault((first, second), offset)
    return {(second, first): -offset for (first, second), offset in views.items()} | views


def _is_same_vehicle(first: FileSummary, second: FileSummary, offset: float) -> bool:
    """Whether the names of two concurrent files differ in the camera alone, or their activity agrees."""
    if first.is_other_vendor(second):
        return False
    if first.name.label == second.name.label and first.name.channel != second.name.channel:
        return True
    return _correlate_activity(first, second, offset) > MIN_CORRELATION_WITH_CLOCK


def _find_concurrent_pairs(
    files: Sequence[FileSummary], indices: list[int]
) -> Iterator[tuple[int, int, float]]:
    """Pairs files whose clock intervals overlap, and files without clocks that have the same counters."""
    groups: dict[tuple[str, tuple[int, ...]] | None, list[tuple[float, int]]] = defaultdict(list)
    for index in indices:
        file = files[index]
        if file.recorded_at:
            groups[None].append(((file.recorded_at - datetime.min).total_seconds(), index))
        elif file.name.channel:
            groups[file.name.label, file.name.counters].append((0.0, index))
    for key, group in groups.items():
        active: list[tuple[float, int]] = []
        for start, second in sorted(group):
            active = [(time, i) for time, i in active if time + files[i].duration > start][
                -MAX_CONCURRENT_FILES:
            ]
            for time, first in active:
                if key is None or abs(files[first].duration - files[second].duration) < CLOCK_TOLERANCE:
                    yield first, second, start - time
            active.append((start, second))


def _find_similar_peaks(files: Sequence[FileSummary], indices: list[int]) -> Iterator[tuple[int, int, float]]:
    """Pairs files whose activity is similar around its maximum: an impact shakes every camera."""
    indices = [i for i in indices if len(files[i].thumbnails.activity) >= MIN_COMMON_SECONDS * ACTIVITY_RATE]
    if len(indices) < 2:
        return
    peaks, descriptors = [], []
    for index in indices:
        activity = files[index].thumbnails.activity.astype(np.float32)
        peaks.append(int(_smooth(activity, 3).argmax()))
        window = np.pad(activity, PEAK_RADIUS, "edge")[peaks[-1] : peaks[-1] + 2 * PEAK_RADIUS + 1]
        descriptors.append(window / (np.linalg.norm(window) + 1e-6))
    neighbors, distances = find_neighbors(np.array(descriptors), np.array(descriptors), 5)
    for row, column in np.argwhere(distances < 0.25).tolist():
        if (other := neighbors[row, column]) != row:
            yield indices[row], indices[other], (peaks[row] - peaks[other]) / ACTIVITY_RATE


def _correlate_activity(first: FileSummary, second: FileSummary, offset: float) -> float:
    """Returns the correlation of the rapid changes in activity over the common interval."""
    shift = round(offset * ACTIVITY_RATE)
    signals = first.thumbnails.activity[max(shift, 0) :], second.thumbnails.activity[max(-shift, 0) :]
    length = min(map(len, signals))
    if length < MIN_COMMON_SECONDS * ACTIVITY_RATE:
        return 0.0
    # Saturation keeps one peak from dominating. The short filter removes the pattern of repeated frames.
    logarithms = (np.log(signal[:length].astype(np.float32) + 0.3) for signal in signals)
    x, y = (np.tanh(20 * (_smooth(values, 3) - _smooth(values, 15))) for values in logarithms)
    return float(x @ y / (np.sqrt((x @ x) * (y @ y)) + 1e-3 * length))


def _smooth(values: np.ndarray, width: int) -> np.ndarray:
    return np.convolve(np.pad(values, width // 2, "edge"), np.full(width, 1 / width), "valid")
