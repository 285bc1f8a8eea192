"""The one scoring pipeline: frames to steps, steps to scores, scores to a series."""

import math
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from crash_tf.core.problems import Gap
from crash_tf.scoring.model import Model
from crash_tf.scoring.series import ScoreSeries
from crash_tf.scoring.verifier import VerifierBuffer
from crash_tf.streams.sampler import Step, sample_steps
from crash_tf.video.frame import Frame


class ScoredStep(NamedTuple):
    time: float
    score: float
    age: float
    inputs: Mapping[str, np.ndarray]
    state: np.ndarray
    """The first stage's state after this step."""


def score_steps(
    model: Model, steps: Iterable[Step | Gap], state: np.ndarray | None = None
) -> Iterator[ScoredStep | Gap]:
    """Scores each step as it arrives, continuing from `state` if that is given. Gaps pass through.

    A cascade verifies the steps that reach its gate. Steps without a frame keep the first stage's score.
    """
    buffer = None
    for step in steps:
        if isinstance(step, Gap):
            yield step
            continue
        if step.resets_state:
            state = buffer = None
        outputs = model.predict_step(step.inputs, state)
        state = outputs["state"]
        if model.verifier and step.frame:
            buffer = buffer or VerifierBuffer(model.verifier)
            buffer.push(round(step.time * model.info.inputs.step_rate), step.frame)
            if outputs["score"].item() >= model.verifier.info.gate:
                outputs = buffer.verify(outputs["embedding"])
        score, age = outputs["score"].item(), outputs["age"].item()
        score, age = (score, max(age, 0.0)) if math.isfinite(score + age) else (math.nan, 0.0)
        yield ScoredStep(step.time, score, age, step.inputs, state)


def score_frames(
    model: Model, items: Iterable[Frame | Gap], step_rate: float | None = None, is_live: bool = False
) -> Iterator[ScoredStep | Gap]:
    """`step_rate` overrides the model's."""
    spec = replace(model.info.inputs, step_rate=step_rate or model.info.inputs.step_rate)
    return score_steps(model, sample_steps(items, spec, model.depth, is_live))


def collect_series(items: Iterable[ScoredStep | Gap]) -> ScoreSeries:
    rows, gaps = array("d"), []
    for item in items:
        if isinstance(item, Gap):
            gaps.append(item)
        else:
            rows.extend(item[:3])
    return ScoreSeries.from_rows(rows, gaps)
