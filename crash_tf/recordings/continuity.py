"""Finds each file's predecessor in a continuous recording."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import IntEnum

import numpy as np

from crash_tf.recordings.copies import SharedFootage
from crash_tf.recordings.neighbors import compute_descriptors, find_neighbors
from crash_tf.recordings.overlaps import MAX_CANDIDATE_OFFSETS, verify_offsets
from crash_tf.recordings.thumbnails import (
    ENCODING_NOISE,
    MAX_OVERLAP_SECONDS,
    THUMBNAIL_SIZE,
    FileSummary,
    ThumbnailSeries,
    compute_distances,
)

CLOCK_TOLERANCE = 3.0
"""Seconds: names are rounded, and a camera takes time to open the next file."""
MIN_DETAIL = 5.0
"""A thumbnail whose mean deviation is lower is blank, and matches any other blank one."""
MIN_CORRELATION, MIN_CORRELATION_WITH_HINT, MIN_CORRELATION_IN_IMPACT = 0.5, 0.25, 0.15
NEIGHBOR_COUNT = 4
MAX_INTERLEAVED_FILES = 8


class Hint(IntEnum):
    """What suggests that two files are consecutive, strongest first."""

    STRONG = 0
    """Consecutive clocks in the files of one camera."""
    WEAK = 1
    """Consecutive counters, or consecutive clocks in paths that may belong to different devices."""
    NONE = 2


def find_predecessors(files: Sequence[FileSummary], shared: SharedFootage) -> dict[int, tuple[int, float]]:
    """Maps a file's index to its predecessor's, and to the seconds of the predecessor that it repeats."""
    indices = [index for index in range(len(files)) if index not in shared.copies]
    overlapping = {index: shared.get_overlapping(index) for index in indices}
    pairs = {(first, second) for second in indices for first in overlapping[second]}
    pairs.update(_find_named_pairs(files, indices), _find_similar_pairs(files, indices))
    candidates = [
        (*boundary, first, second)
        for first, second in pairs
        if first != second
        and (boundary := _evaluate_boundary(files[first], files[second], overlapping[second].get(first)))
    ]
    predecessors: dict[int, tuple[int, float]] = {}
    # Each maps one end of a recording to its other end, to reject a link that would close a cycle.
    first_by_last, last_by_first = {i: i for i in indices}, {i: i for i in indices}
    for _, _, overlap, first, second in sorted(candidates):
        if first in first_by_last and second in last_by_first and first_by_last[first] != second:
            predecessors[second] = first, overlap
            start, end = first_by_last.pop(first), last_by_first.pop(second)
            first_by_last[end], last_by_first[start] = start, end
    return predecessors


def _find_named_pairs(files: Sequence[FileSummary], indices: list[int]) -> Iterator[tuple[int, int]]:
    """Pairs the files that are consecutive by their clocks or counters."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index in indices:
        groups[files[index].name.series, files[index].camera].append(index)
        if files[index].recorded_at:  # An unlisted camera may name its locked files differently.
            groups[None, files[index].camera].append(index)
    for group in groups.values():
        group.sort(key=lambda i: (files[i].recorded_at or datetime.min, files[i].name.counters))
        for position, second in enumerate(group):
            for first in group[max(position - MAX_INTERLEAVED_FILES, 0) : position]:
                if _get_hint(files[first], files[second]) is not Hint.NONE:
                    yield first, second


def _find_similar_pairs(files: Sequence[FileSummary], indices: list[int]) -> Iterator[tuple[int, int]]:
    """Pairs each file's first frame with the most similar last frames."""
    if len(indices) > 1:
        last_frames, first_frames = (
            compute_descriptors(np.array([files[i].thumbnails.get_normalized(row) for i in indices]))
            for row in (-1, 0)
        )
        neighbors, _ = find_neighbors(last_frames, first_frames, NEIGHBOR_COUNT)
        for second, row in zip(indices, neighbors.tolist(), strict=True):
            yield from ((indices[first], second) for first in row)


def _get_hint(earlier: FileSummary, later: FileSummary) -> Hint:
    is_same_series = earlier.name.series == later.name.series
    # Segments cut from one file all keep its creation time, so equal times are no information.
    if earlier.recorded_at and later.recorded_at and earlier.recorded_at != later.recorded_at:
        interval = (later.recorded_at - earlier.recorded_at).total_seconds()
        rounding = max(earlier.clock_resolution, later.clock_resolution) - 1
        # Some cameras timestamp a file when they close it.
        is_consecutive = interval > 0 and any(
            -MAX_OVERLAP_SECONDS - rounding <= interval - file.duration <= CLOCK_TOLERANCE + rounding
            for file in (earlier, later)
        )
        if not is_consecutive:
            return Hint.NONE
        is_same_card = earlier.name.card_directory == later.name.card_directory
        return Hint.STRONG if is_same_series and is_same_card else Hint.WEAK
    first, second = earlier.name.counters, later.name.counters
    # The cameras of one device may share a counter.
    is_next = first and second and first[:-1] == second[:-1] and 1 <= second[-1] - first[-1] <= 3
    return Hint.WEAK if is_same_series and is_next else Hint.NONE


def _evaluate_boundary(
    earlier: FileSummary, later: FileSummary, offset: float | None
) -> tuple[Hint, float, float] | None:
    """Returns the hint, the distance across the boundary and the overlap; None if `later` does not follow.

    `offset` is the start time of `later` in `earlier`, if they are known to share footage.
    """
    before, after = earlier.thumbnails, later.thumbnails
    if earlier.is_other_camera(later) or (before.frame_size != after.frame_size).any():
        return None
    hint = _get_hint(earlier, later)
    if offset is None and hint is not Hint.NONE:
        offset = _find_repeat(before, after)
    if offset is not None:
        overlap = earlier.duration - offset
        is_repeat = 0 < overlap < min(earlier.duration, later.duration, MAX_OVERLAP_SECONDS + 0.1)
        # Repeated seconds are scored from `earlier` alone. If it lacks some, `later` is a partial copy.
        return (hint, 0.0, round(overlap, 3)) if is_repeat and earlier.is_complete_after(offset) else None
    distance = measure_boundary(before, after, hint)
    return None if distance is None else (hint, distance, 0.0)


def _find_repeat(before: ThumbnailSeries, after: ThumbnailSeries) -> float | None:
    """Searches exhaustively for the first frame of `after` near the end of `before`."""
    rows = np.flatnonzero(before.times > before.times[-1] - MAX_OVERLAP_SECONDS)
    distances = compute_distances(before.get_normalized(rows), after.get_normalized(0))
    best = [
        row for row in np.argsort(distances)[:MAX_CANDIDATE_OFFSETS] if distances[row] < 2 * ENCODING_NOISE
    ]
    match = verify_offsets(before, after, (before.times[rows[best]] - after.times[0]).tolist())
    return match[0] if match and match[1] else None


def measure_boundary(before: ThumbnailSeries, after: ThumbnailSeries, hint: Hint) -> float | None:
    """Returns the distance across the boundary, or None if the motion on either side does not explain it."""
    tail = before.get_normalized(np.flatnonzero(before.times > before.times[-1] - 0.51))[::-1]
    head = after.get_normalized(np.flatnonzero(after.times < after.times[0] + 0.51))
    detail = min(np.abs(tail[0]).mean(), np.abs(head[0]).mean())
    if detail < MIN_DETAIL:
        return None
    distance = float(compute_distances(tail[0], head[0]))
    drift = max(np.median(compute_distances(side, side[0])) for side in (tail, head))
    tail_steps, head_steps = (compute_distances(side[1:6], side[:-1][:5]) for side in (tail, head))
    steps = tail_steps.max(initial=0), head_steps.max(initial=0)
    is_explained = distance <= max(min(2.5 * drift + ENCODING_NOISE, 0.6 * detail), 1.5 * max(steps))
    if hint is Hint.STRONG or not is_explained:
        return distance if is_explained else None
    # Any two roads have similar thumbnails, so without a clock the fine structure must also persist. The
    # exception is an impact, which destroys that structure and is unlikely at the start of an unrelated file.
    correlation = _correlate_structure(tail[0], head[0])
    starts_in_impact = len(head_steps) > 2 and np.median(head_steps) > max(distance, detail) / 2
    is_shaken = distance < 2 * min(steps) and (
        starts_in_impact or (distance < 0.8 * detail and correlation > MIN_CORRELATION_IN_IMPACT)
    )
    if hint is Hint.WEAK:
        return distance if is_shaken or starts_in_impact or correlation > MIN_CORRELATION_WITH_HINT else None
    is_moving = drift > ENCODING_NOISE / 3  # A static scene looks the same on another day.
    is_continuous = distance <= max(drift, 2 * max(steps)) + ENCODING_NOISE and correlation > MIN_CORRELATION
    return distance if is_moving and (is_shaken or is_continuous) else None


def _correlate_structure(first: np.ndarray, second: np.ndarray) -> float:
    """Correlates the mixed second differences, to which the horizon and black bars contribute nothing."""
    pictures = np.reshape([first, second], (2, *THUMBNAIL_SIZE))
    x, y = np.tanh(np.diff(np.diff(pictures, axis=1), axis=2) / 8).reshape(2, -1)
    return float(x @ y / (np.sqrt((x @ x) * (y @ y)) + 1e-3))
