"""Splits a long file into chunks for several cores, and merges their results into that of an unsplit scan.

Each chunk is decoded from a warm-up before its start. The merge verifies that neighbouring chunks agree
there. If they do not, the file is scored again as a whole, so the result never depends on the core count.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.detection.worker import WHOLE_FILE, Chunk, FileScores
from crash_tf.recordings.thumbnails import ACTIVITY_RATE, ThumbnailSeries
from crash_tf.scoring.series import ScoreSeries
from crash_tf.video.reader import open_video

MIN_CHUNK_SECONDS = 120.0
MAX_CHUNK_COUNT = 8
PIXELS_PER_CORE = 2_000_000
"""The decoder's threads keep several cores busy on large frames, in less memory than a process for each."""
QUALITY_CONTEXT_SECONDS = 6.0
"""Longer than any condition that the quality check does not report."""
COMPARED_SECONDS = 1.0


def plan_chunks(
    path: Path, core_count: int, context_seconds: float, min_chunk_seconds: float | None = None
) -> list[Chunk]:
    """`min_chunk_seconds` defaults to MIN_CHUNK_SECONDS."""
    if core_count < 2 or path.is_dir():
        return [WHOLE_FILE]
    try:
        with open_video(path) as video:
            duration, pixel_count = video.duration_hint or 0.0, video.pixel_count
    except CrashTfError:  # The worker reports it.
        return [WHOLE_FILE]
    cores_per_chunk = max(pixel_count // PIXELS_PER_CORE, 1)
    count = int(
        min(
            core_count / cores_per_chunk, MAX_CHUNK_COUNT, duration / (min_chunk_seconds or MIN_CHUNK_SECONDS)
        )
    )
    warm_up = max(context_seconds, QUALITY_CONTEXT_SECONDS) + COMPARED_SECONDS
    bounds = [0, *(round(duration * index / count) for index in range(1, count)), math.inf]
    return [Chunk(start, end, min(warm_up, start)) for start, end in pairwise(bounds)]


def merge_chunks(parts: Sequence[tuple[Chunk, list[FileScores]]]) -> list[FileScores] | None:
    """Returns the cameras of the whole file, or None if the chunks are not equivalent to an unsplit scan."""
    chunks, results = zip(*sorted(parts, key=lambda part: part[0].start), strict=True)
    if len(chunks) == 1:
        return results[0]
    if len(set(map(len, results))) > 1 or any(c.thumbnails is None for cameras in results for c in cameras):
        return None
    by_camera = list(zip(*results, strict=True))
    pairs = (zip(files[:-1], files[1:], chunks[1:], strict=True) for files in by_camera)
    if not all(_is_consistent(*pair) for camera_pairs in pairs for pair in camera_pairs):
        return None
    return [_merge_camera(chunks, files) for files in by_camera]


def _select_interval(times: np.ndarray, start: float, end: float) -> slice:
    return slice(*np.searchsorted(times, [start, end]))


def _is_consistent(earlier: FileScores, later: FileScores, chunk: Chunk) -> bool:
    """Whether both have the same last steps before `chunk`, and no gap that a warm-up may have affected."""
    gaps = (*earlier.series.gaps, *later.series.gaps)
    if any(gap.end >= chunk.start - chunk.warm_up and gap.start <= chunk.start + 1 for gap in gaps):
        return False
    first, second = (
        series[_select_interval(series.times, chunk.start - COMPARED_SECONDS, chunk.start)].rows
        for series in (earlier.series, later.series)
    )
    return 0 < len(first) == len(second) and np.allclose(first, second, rtol=0, atol=1e-6)


def _merge_camera(chunks: Sequence[Chunk], files: Sequence[FileScores]) -> FileScores:
    series, times, images, activity = [], [], [], []
    for chunk, file in zip(chunks, files, strict=True):
        gaps = tuple(gap for gap in file.series.gaps if chunk.start <= gap.start < chunk.end)
        series.append(
            replace(file.series[_select_interval(file.series.times, chunk.start, chunk.end)], gaps=gaps)
        )
        thumbnails = file.thumbnails
        assert thumbnails is not None
        own = _select_interval(thumbnails.times, chunk.start, chunk.end)
        times.append(thumbnails.times[own])
        images.append(thumbnails.pictures[own])
        grid = np.arange(len(thumbnails.activity)) / ACTIVITY_RATE
        activity.append(thumbnails.activity[_select_interval(grid, chunk.start, chunk.end)])
    assert files[0].thumbnails is not None
    frame_size = files[0].thumbnails.frame_size
    merged = ThumbnailSeries(
        np.concatenate(times), np.concatenate(images), np.concatenate(activity), frame_size
    )
    return replace(
        files[-1],
        series=ScoreSeries.concatenate(series),
        thumbnails=merged,
        first_inputs=files[0].first_inputs,
    )
