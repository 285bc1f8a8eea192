"""Rescoring at the file boundaries of a recording, whose files were each scored from the initial state.

A model without image streams is carried over each boundary on the inputs that the scan kept, without
decoding. That is exact if the camera repeats a second, and otherwise omits the motion between the two files.
If the score is then elevated, the inputs are extracted again from a second of each file.

A model that uses images has its whole context around a boundary decoded again and scored as one video: at
every boundary if it has image streams, and only where the carried first stage requires it if it is a cascade.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.parallel import get_core_count
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.detection.recording import STEP_TOLERANCE, Recording
from crash_tf.detection.results import VideoResult
from crash_tf.detection.worker import DecodeOptions, flatten_inputs
from crash_tf.recordings.timeline import Segment, read_segment_frames
from crash_tf.scoring.events import EVENT_TIMEOUT_SECONDS
from crash_tf.scoring.model import Model
from crash_tf.scoring.pipeline import ScoredStep, collect_series, score_frames, score_steps
from crash_tf.scoring.series import ScoreSeries
from crash_tf.streams.registry import STREAM_CONTEXT_SECONDS, StreamSpec
from crash_tf.streams.sampler import Step
from crash_tf.video.frame import Frame

ELEVATED_FRACTION = 0.5
"""A score is elevated from this fraction of the model's lowest threshold."""
FRAME_TOLERANCE = 0.003
"""Frames of two files that are this close on the timeline, in seconds, are the same frame."""


@dataclass(frozen=True, eq=False)
class RescoreJob:
    """An interval of a recording to decode again. The segments include the warm-up before it."""

    start: float
    end: float
    segments: Sequence[Segment[VideoResult]]


def uses_images(model: Model) -> bool:
    return model.info.inputs.has_images or model.verifier is not None


def plan_rescoring(model: Model, recording: Recording) -> list[RescoreJob]:
    """Carries the model over the boundaries where it can, and returns the intervals that need decoding."""
    timeline = recording.timeline
    spans: list[list[float]] = []
    indices = (
        range(1, len(timeline.videos)) if model.info.inputs.has_images else _carry_state(model, recording, {})
    )
    if uses_images(model):
        context = model.context_seconds
        for boundary in (timeline.starts[index] for index in indices):
            if spans and boundary - context <= spans[-1][1]:
                spans[-1][1] = boundary + context
            else:
                spans.append([boundary - FRAME_TOLERANCE, boundary + context])
    else:
        context = STREAM_CONTEXT_SECONDS
        for index in indices:
            boundary = timeline.starts[index]
            spans.append([boundary - FRAME_TOLERANCE, min(boundary + context, timeline.ends[index])])

    def get_segments(start: float, end: float) -> list[Segment[VideoResult]]:
        # The margin keeps the step at `end` from being the one that the sampler's flush creates.
        segments = timeline.get_segments(start - context, end + 0.1, "earlier")
        return [replace(s, video=replace(s.video, path=s.video.path.absolute())) for s in segments]

    return [RescoreJob(start, end, get_segments(start, end)) for start, end in spans]


def run_rescore_job(model: Model, options: DecodeOptions, job: RescoreJob) -> np.ndarray | None:
    """Returns a row per step: the time, then the score and age, or the inputs if the model uses no images.

    Returns None if a file has become unreadable.
    """

    def read_frames() -> Iterator[Frame]:
        previous_time = -np.inf
        for time, frame in read_segment_frames(
            job.segments, lambda path, _, camera: options.open_camera(path, camera, get_core_count())
        ):
            if time > previous_time + FRAME_TOLERANCE:
                previous_time = time
                yield _RetimedFrame(frame, time)

    try:
        rows = [
            step[:3] if uses_images(model) else np.append(step.time, flatten_inputs(step))
            for step in score_frames(model, read_frames())
            if isinstance(step, ScoredStep) and job.start < step.time <= job.end
        ]
    except CrashTfError:
        return None
    return np.array(rows)


def merge_boundary_scores(
    model: Model, recording: Recording, results: Mapping[RescoreJob, np.ndarray | None]
) -> None:
    """Applies the results of `run_rescore_job`. A failed job gives a gap to each file that starts in it."""
    timeline = recording.timeline
    decoded = {job.start: rows for job, rows in results.items() if rows is not None and len(rows)}
    if uses_images(model):
        for start, rows in decoded.items():
            recording.replace_steps(start, ScoreSeries.from_rows(rows))
    elif decoded:
        _carry_state(model, recording, decoded)
    for job in (job for job, rows in results.items() if rows is None):
        for index in range(*np.searchsorted(timeline.starts, [job.start, job.end])):
            end = min(job.end, timeline.ends[index]) - timeline.offsets[index]
            gap = Gap(timeline.videos[index].overlap, end, Problem(ProblemKind.BOUNDARY_UNREAD))
            recording.extra_gaps[index].append(gap)


def _carry_state(model: Model, recording: Recording, decoded: Mapping[float, np.ndarray]) -> list[int]:
    """Rescores each file's first steps from the previous file's last state.

    Returns the indices of the files whose boundary needs decoding.
    """
    spec, timeline = model.info.inputs, recording.timeline
    context_steps = round(model.context_seconds * spec.step_rate)
    state, uncertain = recording.files[0].last_state, []
    for index, file in enumerate(recording.files[1:], 1):
        new = recording.new_steps[index]
        cold = new[new < len(file.first_inputs)][:context_steps]
        rows = np.column_stack([timeline.offsets[index] + file.series.times[cold], file.first_inputs[cold]])
        if (exact := decoded.get(timeline.starts[index] - FRAME_TOLERANCE)) is not None:
            rows = np.concatenate([exact, rows[rows[:, 0] > exact[-1, 0] + STEP_TOLERANCE]])
        if not len(rows):
            continue
        scored: list[Any] = list(score_steps(model, (_restore_step(spec, row) for row in rows), state))
        recording.replace_steps(rows[0, 0] - STEP_TOLERANCE, collect_series(scored))
        # The last state of a file that is shorter than the context still depends on its initial state.
        state = scored[-1].state if len(cold) == len(new) else file.last_state
        is_exact = timeline.videos[index].overlap >= STREAM_CONTEXT_SECONDS
        opens_gate = model.verifier and any(step.score >= model.verifier.info.gate for step in scored)
        if opens_gate or (not is_exact and _is_uncertain(model, recording.series, rows[0, 0], rows[-1, 0])):
            uncertain.append(index)
    return uncertain


def _restore_step(spec: StreamSpec, row: np.ndarray) -> Step:
    ends = list(accumulate(prod(spec.get_shape(name)) for name in spec.streams))
    return Step(row[0], dict(zip(spec.streams, np.split(row[1:], ends[:-1]), strict=True)))


def _is_uncertain(model: Model, series: ScoreSeries, start: float, end: float) -> bool:
    """Whether the score is elevated, unless it reached every threshold just before the boundary."""
    thresholds = model.info.thresholds.values()
    times = [start - EVENT_TIMEOUT_SECONDS, start, end + STEP_TOLERANCE]
    recent, first, last = np.searchsorted(series.times, times)
    is_low = (series.scores[max(first - 1, 0) : last] < ELEVATED_FRACTION * min(thresholds)).all()
    return not is_low and not (series.scores[recent:first] >= max(thresholds)).any()


class _RetimedFrame:
    def __init__(self, frame: Frame, time: float) -> None:
        self._frame, self.time = frame, time

    def __getattr__(self, name: str) -> Any:
        return getattr(self._frame, name)
