"""Scores a file through its low-resolution proxy, where that is verified to be equivalent.

The proxy only rules footage out: wherever its score is elevated, the original is scored.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from crash_tf.core.problems import ProblemKind
from crash_tf.detection.proxy_comparison import ProxyComparison, ProxyRelation, compare_proxy
from crash_tf.detection.worker import Chunk, DecodeOptions, FileScores, score_file
from crash_tf.scoring.model import Model
from crash_tf.scoring.series import ScoreSeries

type ProxyUse = Literal["unused", "scored", "separate"]
"""`scored`: in place of the original. `separate`: it has to be scanned as a video of its own."""

RESCORING_MARGIN = 1.0
"""The least seconds of the original that are scored on each side of an elevated score."""
STEP_MARGIN = 0.02
"""Keeps the ends of a rescored interval away from the times of steps."""
_LOST_FOOTAGE_KINDS = (
    ProblemKind.DAMAGED,
    ProblemKind.TRUNCATED,
    ProblemKind.RECOVERED,
    ProblemKind.NOT_RECORDED,
)


@dataclass(frozen=True)
class SourceScores:
    cameras: list[FileScores]
    proxy_use: ProxyUse = "unused"

    @property
    def is_complete(self) -> bool:
        return all(camera.thumbnails is not None for camera in self.cameras)


def score_source(
    model: Model, options: DecodeOptions, path: Path, proxy_path: Path | None, threads: int, chunk: Chunk
) -> SourceScores:
    """The result describes the file at `path`, whichever of the two files was decoded."""
    if proxy_path is None:
        return SourceScores(score_file(model, options, path, threads, chunk))
    comparison = compare_proxy(path, proxy_path, options.fps, model.info.inputs.step_rate, chunk)
    if comparison.relation is ProxyRelation.EQUIVALENT:
        proxy = _get_clean_scores(score_file(model, options, proxy_path, threads, chunk))
        score_original = partial(score_file, model, options, path, threads)
        if proxy and (series := _rescore_elevated(model, proxy.series, chunk, score_original)):
            return SourceScores(
                [_assign_to_original(replace(proxy, series=series), path, comparison)], "scored"
            )
    cameras = score_file(model, options, path, threads, chunk)
    is_separate = comparison.relation is ProxyRelation.DIFFERENT or any(
        camera.thumbnails is None
        or any(gap.problem.kind in _LOST_FOOTAGE_KINDS for gap in camera.series.gaps)
        for camera in cameras
    )
    return SourceScores(cameras, "separate" if is_separate else "unused")


def get_rescoring_threshold(model: Model) -> float:
    """From this score in a proxy the original decides, because compression lowers the score of a crash."""
    return min(model.info.thresholds.values())


def _get_clean_scores(cameras: list[FileScores]) -> FileScores | None:
    """None if there is a gap, or several cameras share the frame and each has a fraction of the pixels."""
    first, *others = cameras
    is_clean = first.thumbnails and not first.series.gaps and np.isfinite(first.series.scores).all()
    return first if is_clean and not others else None


def _rescore_elevated(
    model: Model, series: ScoreSeries, chunk: Chunk, score_original: Callable[[Chunk], list[FileScores]]
) -> ScoreSeries | None:
    """Replaces the steps around each elevated score by the original's. None if that has a gap there."""
    times = series.times[series.scores >= get_rescoring_threshold(model)]
    # Intervals that are closer than this would decode the same frames.
    splits = np.flatnonzero(np.diff(times) > 2 * RESCORING_MARGIN + model.context_seconds + 2) + 1
    for run in np.split(times, splits) if len(times) else ():
        start = max(math.floor(run[0] - RESCORING_MARGIN) - STEP_MARGIN, chunk.start - chunk.warm_up, 0.0)
        end = min(math.ceil(run[-1] + RESCORING_MARGIN) - STEP_MARGIN, chunk.end)
        end = math.inf if end > series.times[-1] else end
        original = _get_clean_scores(score_original(Chunk(start, end, min(model.context_seconds, start))))
        if not original:
            return None
        steps = original.series[(original.series.times >= start) & (original.series.times < end)]
        series = ScoreSeries.concatenate([series[series.times < start], steps, series[series.times >= end]])
    return series


def _assign_to_original(proxy: FileScores, path: Path, comparison: ProxyComparison) -> FileScores:
    original = comparison.original
    assert original and proxy.thumbnails
    video = replace(
        proxy.video,
        path=path,
        duration=original.duration,
        recorded_at=original.clock.start if original.clock else None,
        clock=original.clock,
    )
    series = proxy.series[proxy.series.times <= original.duration]
    return replace(
        proxy,
        video=video,
        series=series,
        thumbnails=replace(proxy.thumbnails, frame_size=np.array(comparison.frame_size)),
    )
