"""Scored clips with known peaks."""

from dataclasses import replace

import numpy as np

from crash_tf.evaluation.matching import ScoredClip
from crash_tf.scoring.series import ScoreSeries


def create_clip(name, peaks=(), crashes=(), duration=20.0, rate=10, **fields):
    """Scores are 0.01 but at the peaks, which are times, or a mapping of times to scores."""
    times = np.arange(round(duration * rate)) / rate
    scores = np.full(len(times), 0.01)
    for time, score in (peaks if isinstance(peaks, dict) else dict.fromkeys(peaks, 0.9)).items():
        scores[round(time * rate)] = score
    series = ScoreSeries(times, fields.pop("scores", scores), fields.pop("ages", 0 * times))
    return replace(ScoredClip(name, name, "", tuple(crashes), duration, series, 0.5), **fields)
