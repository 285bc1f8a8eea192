"""Finds pairs of files that hold some of the same footage, and their offset in time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from crash_tf.recordings.neighbors import compute_descriptors, find_neighbors
from crash_tf.recordings.thumbnails import (
    ENCODING_NOISE,
    MAX_OVERLAP_SECONDS,
    SPARSE_INTERVAL,
    FileSummary,
    ThumbnailSeries,
    compute_distances,
)

MIN_OVERLAP_SECONDS = 0.1
MAX_DESCRIPTOR_DISTANCE = 4.0
NEIGHBOR_COUNT, MAX_CANDIDATE_FILES, MAX_CANDIDATE_OFFSETS = 4, 4, 3
MAX_TIME_ERROR = 0.051
"""Seconds between two samples that are compared: half a frame of a proxy at 10 frames a second."""


@dataclass(frozen=True)
class Overlap:
    """The file at index `second` starts `offset` seconds after the file at index `first`."""

    first: int
    second: int
    offset: float
    is_complete: bool = True
    """False if part of the common interval differs, as after damage or editing."""


def find_overlaps(files: Sequence[FileSummary]) -> Iterator[Overlap]:
    """Compares each file with a bounded number of candidates."""
    representatives: dict[tuple[str, int], int] = {}
    for index, file in enumerate(files):
        if (first := representatives.setdefault((file.fingerprint, file.camera), index)) != index:
            yield Overlap(first, index, 0.0)
    indices = list(representatives.values())
    for (first, second), offsets in _find_candidates(files, indices).items():
        if files[first].is_other_camera(files[second]) or files[first].is_other_vendor(files[second]):
            continue
        if match := verify_offsets(files[first].thumbnails, files[second].thumbnails, offsets):
            yield Overlap(first, second, *match)
    yield from _find_static_overlaps(files, indices)


def _find_candidates(files: Sequence[FileSummary], indices: list[int]) -> dict[tuple[int, int], list[float]]:
    """Searches for consecutive frames of each file among sparse samples of all files."""
    if len(indices) < 2:
        return {}
    point_files, point_times, points = _collect(
        files, {i: _select_sparse(files[i].thumbnails) for i in indices}
    )
    query_files, query_times, queries = _collect(
        files, {i: _select_dense(files[i].thumbnails) for i in indices}
    )
    neighbors, distances = find_neighbors(points, queries, NEIGHBOR_COUNT)
    is_candidate = (distances < MAX_DESCRIPTOR_DISTANCE) & (point_files[neighbors] != query_files[:, None])
    rows, columns = np.nonzero(is_candidate)
    order = np.argsort(distances[rows, columns], kind="stable")
    rows, matches = rows[order], neighbors[rows, columns][order]
    candidates: dict[int, dict[int, list[float]]] = defaultdict(dict)
    offsets = point_times[matches] - query_times[rows]
    for first, second, offset in zip(
        point_files[matches].tolist(), query_files[rows].tolist(), offsets.tolist(), strict=True
    ):
        if first in candidates[second] or len(candidates[second]) < MAX_CANDIDATE_FILES:
            candidates[second].setdefault(first, []).append(offset)
    return {
        (first, second): offsets[:MAX_CANDIDATE_OFFSETS]
        for second, by_file in candidates.items()
        for first, offsets in by_file.items()
    }


def _collect(files: Sequence[FileSummary], samples: dict[int, np.ndarray]) -> list[np.ndarray]:
    """Returns the file index, time and descriptor of each sample."""
    columns = [
        (np.full(len(rows), index), series.times[rows], compute_descriptors(series.get_normalized(rows)))
        for index, rows in samples.items()
        for series in [files[index].thumbnails]
    ]
    return [np.concatenate(column) for column in zip(*columns, strict=True)]


def _select_sparse(series: ThumbnailSeries) -> np.ndarray:
    """Returns about one sample for each SPARSE_INTERVAL, and the last one."""
    return np.flatnonzero(np.diff(series.times // SPARSE_INTERVAL, append=np.inf))


def _select_dense(series: ThumbnailSeries) -> np.ndarray:
    """Returns the frames of the first SPARSE_INTERVAL, and of the one at either end with the most motion."""
    times, duration = series.times, SPARSE_INTERVAL + 2 * MAX_TIME_ERROR
    is_dense = (times < times[0] + MAX_OVERLAP_SECONDS - duration) | (times > times[-1] - MAX_OVERLAP_SECONDS)
    starts = np.flatnonzero(is_dense)[::5]
    ends = np.searchsorted(times, times[starts] + duration)
    first, middle, last = (series.get_normalized(rows) for rows in (starts, (starts + ends) // 2, ends - 1))
    best = np.minimum(compute_distances(first, middle), compute_distances(middle, last)).argmax()
    return np.union1d(np.arange(ends[0]), np.arange(starts[best], ends[best]))


def verify_offsets(
    first: ThumbnailSeries, second: ThumbnailSeries, offsets: Sequence[float]
) -> tuple[float, bool] | None:
    """Returns the offset at which `second` repeats `first`, if any, and whether all common samples match."""
    comparisons = [
        comparison
        for offset in {round(offset, 3) for offset in offsets}
        if (comparison := _compare(first, second, offset))
    ]
    if not comparisons:
        return None
    offset, rows, errors = min(comparisons, key=lambda comparison: (np.median(comparison[2]), comparison[0]))
    # A static scene matches at any offset, so the errors must also be small relative to the scene's motion.
    pictures = first.get_normalized(rows)
    before, after = (
        compute_distances(pictures, first.get_normalized(first.find_nearest(first.times[rows] + shift)))
        for shift in (-SPARSE_INTERVAL, SPARSE_INTERVAL)
    )
    motion = np.maximum(before, after)
    if first.times[-1] - offset < 2 * SPARSE_INTERVAL:
        # A short repeat must fit better than a continuation from the last frame of `first` does.
        motion = np.minimum(
            motion, 1.5 * compute_distances(first.get_normalized(-1), second.get_normalized(0))
        )
    # A proxy is resampled in time, so its nearest frame may not be the same frame.
    interval, other_interval = (np.median(np.diff(series.times[:9])) for series in (first, second))
    is_same_format = (first.frame_size == second.frame_size).all() and np.isclose(
        interval, other_interval, rtol=0.1
    )
    is_match = errors < 2 * ENCODING_NOISE + (0.05 if is_same_format else 0.4) * motion
    is_evidence = is_match & (motion > np.maximum(ENCODING_NOISE, 4 * errors))
    if is_match.mean() < 0.5 or is_evidence.sum() < max(3, 0.15 * len(rows)):
        return None
    return offset, bool(is_match.mean() > (0.95 if is_same_format else 0.8))


def _compare(
    first: ThumbnailSeries, second: ThumbnailSeries, offset: float
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """Returns `offset`, the indices in `first` of the samples that both series have, and their distances."""
    shifted_times = second.times + offset
    if min(first.times[-1], shifted_times[-1]) - max(first.times[0], shifted_times[0]) < MIN_OVERLAP_SECONDS:
        return None
    rows = first.find_nearest(shifted_times)
    is_mutual = second.find_nearest(first.times[rows] - offset) == np.arange(len(rows))
    columns = np.flatnonzero(is_mutual & (np.abs(first.times[rows] - shifted_times) < MAX_TIME_ERROR))
    if len(columns) < 3:
        return None
    columns = columns[np.linspace(0, len(columns) - 1, min(len(columns), 60)).astype(int)]
    return (
        offset,
        rows[columns],
        compute_distances(first.get_normalized(rows[columns]), second.get_normalized(columns)),
    )


def _find_static_overlaps(files: Sequence[FileSummary], indices: list[int]) -> Iterator[Overlap]:
    """Aligns a locked file or a proxy of a static scene by the times in the names of one camera's files."""
    groups = defaultdict(list)
    for index in indices:
        name = files[index].name
        if name.time and name.time_resolution == 1:
            groups[name.card_directory, name.series, files[index].camera].append((name.time, index))
    for group in groups.values():
        group.sort()
        for position, (time, second) in enumerate(group):
            for earlier_time, first in group[max(position - 2, 0) : position]:
                earlier, later, offset = files[first], files[second], (time - earlier_time).total_seconds()
                if (earlier.name.mode, earlier.name.is_proxy) == (later.name.mode, later.name.is_proxy):
                    continue
                comparison = _compare(earlier.thumbnails, later.thumbnails, offset)
                is_long = earlier.duration - offset > MAX_OVERLAP_SECONDS
                if is_long and comparison and np.quantile(comparison[2], 0.8) < ENCODING_NOISE:
                    yield Overlap(first, second, offset, bool(comparison[2].max() < 2 * ENCODING_NOISE))
