"""Decodes and scores one file, independently of the files around it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.parallel import report_progress
from crash_tf.core.problems import Gap, Problem, ProblemKind, UnreadableVideo
from crash_tf.detection.results import VideoResult
from crash_tf.recordings.thumbnails import MAX_OVERLAP_SECONDS, ThumbnailSampler, ThumbnailSeries
from crash_tf.scoring.model import Model
from crash_tf.scoring.pipeline import ScoredStep, collect_series, score_frames
from crash_tf.scoring.series import ScoreSeries
from crash_tf.video.frame import Frame
from crash_tf.video.reader import Video
from crash_tf.video.road import open_road_video

STEPS_PER_REPORT = 20
CHUNK_MARGIN_SECONDS = 0.5
"""Decoded after the end of a chunk, so that its last steps are not treated as those of the video."""


@dataclass(frozen=True)
class Chunk:
    """An interval of a file, in seconds. Decoding starts `warm_up` seconds before it."""

    start: float = 0.0
    end: float = math.inf
    warm_up: float = 0.0


WHOLE_FILE = Chunk()


@dataclass(frozen=True)
class FileScores:
    video: VideoResult
    """The metadata. Scores, events and status are filled in once the whole recording is known."""
    series: ScoreSeries = field(default_factory=lambda: ScoreSeries.from_rows([]))
    thumbnails: ThumbnailSeries | None = None
    """None if scoring did not reach the end. Such a result is neither cached nor linked."""
    first_inputs: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For a model without image streams, the flattened inputs of the steps that a file boundary affects."""
    last_state: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class DecodeOptions:
    fps: float | None
    fast: bool | None

    def __repr__(self) -> str:
        """Part of the score cache's keys."""
        return f"Decoding(fps={self.fps}, fast={self.fast})"

    def open_camera(self, path: Path, camera: int, threads: int) -> Video:
        return open_road_video(path, self.fps, camera, threads, self.fast)


def flatten_inputs(step: ScoredStep) -> np.ndarray:
    return np.concatenate([values.ravel() for values in step.inputs.values()])


def score_file(
    model: Model, options: DecodeOptions, path: Path, threads: int, chunk: Chunk = WHOLE_FILE
) -> list[FileScores]:
    """Scores each camera of the file. Errors are part of the result, so that other files continue."""
    results: list[FileScores] = []
    names: list[str] = []

    def describe_camera(camera: int) -> VideoResult:
        name = names[camera] if len(names) > 1 else None
        return VideoResult(path, "ok", camera=camera, camera_name=name, fps=options.fps)

    while (camera := len(results)) < max(len(names), 1):
        try:
            with options.open_camera(path, camera, threads) as video:
                names = video.cameras
                results.append(_score_camera(model, video, describe_camera(camera), chunk))
        except Exception as error:
            failure = replace(describe_camera(camera), status="unreadable", problem=_describe_error(error))
            results[camera:] = [FileScores(failure)]
    return results


def _describe_error(error: Exception) -> str:
    if isinstance(error, UnreadableVideo):
        return error.reason
    return str(error) if isinstance(error, CrashTfError) else f"the scan failed: {error!r}"


def _score_camera(model: Model, video: Video, result: VideoResult, chunk: Chunk) -> FileScores:
    spec, thumbnails = model.info.inputs, ThumbnailSampler()
    input_count = 0 if spec.has_images else (model.context_seconds + MAX_OVERLAP_SECONDS) * spec.step_rate
    first_inputs: list[np.ndarray] = []
    last: ScoredStep | None = None
    failure: Gap | None = None

    first_time = chunk.start - chunk.warm_up
    expected_seconds = min(chunk.end, video.duration_hint or 0) - first_time

    def read_frames() -> Iterator[Frame]:
        for frame in video.frames(
            first_time, None if math.isinf(chunk.end) else chunk.end + CHUNK_MARGIN_SECONDS
        ):
            yield frame
            thumbnails.observe(frame)  # After the extractors, whose downscaled image it reuses.

    def observe_steps() -> Iterator[ScoredStep | Gap]:
        nonlocal last, failure
        try:
            for index, item in enumerate(score_frames(model, read_frames())):
                yield item
                if isinstance(item, Gap):
                    continue
                last = item
                if index < input_count:
                    first_inputs.append(flatten_inputs(item))
                if expected_seconds > 0 and index % STEPS_PER_REPORT == 0:
                    fraction = min(max(item.time - first_time, 0) / expected_seconds, 1)
                    report_progress((result.camera + fraction) / len(video.cameras))
        except Exception as error:
            if last is None:
                raise
            end = max(last.time, video.duration_hint or 0)
            yield (failure := Gap(last.time, end, Problem(ProblemKind.OTHER, _describe_error(error))))

    series = collect_series(observe_steps()).add_gaps(video.gaps)
    if last is None:
        raise UnreadableVideo(result.path, "it contains no frame")
    result = replace(
        result,
        duration=float(failure.end if failure else video.duration),
        recorded_at=video.recorded_at,
        recovery=video.recovery,
        clock=video.clock,
    )
    if failure:
        return FileScores(result, series)
    return FileScores(result, series, thumbnails.finish(), np.array(first_inputs), last.state)
