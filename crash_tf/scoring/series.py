"""A model's scores over time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from crash_tf.core.problems import Gap, Problem, ProblemKind


@dataclass(frozen=True, eq=False)
class ScoreSeries:
    times: np.ndarray
    scores: np.ndarray
    """NaN where the model's output was invalid."""
    ages: np.ndarray
    """The model's estimate of the seconds since the impact; 0 from a model without that output."""
    gaps: tuple[Gap, ...] = ()

    @classmethod
    def from_rows(cls, rows: np.ndarray | Sequence, gaps: Iterable[Gap] = ()) -> Self:
        """Each row is (time, score, age)."""
        times, scores, ages = np.reshape(rows, (-1, 3)).T
        return cls(times, scores, ages).add_gaps(gaps)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls.from_rows(np.concatenate([p.rows for p in parts]), (gap for p in parts for gap in p.gaps))

    @property
    def rows(self) -> np.ndarray:
        return np.column_stack([self.times, self.scores, self.ages])

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        """Selects steps, and keeps all gaps."""
        return replace(self, times=self.times[index], scores=self.scores[index], ages=self.ages[index])

    def shift(self, seconds: float) -> Self:
        gaps = tuple(replace(gap, start=gap.start + seconds, end=gap.end + seconds) for gap in self.gaps)
        return replace(self, times=self.times + seconds, gaps=gaps)

    def add_gaps(self, gaps: Iterable[Gap]) -> Self:
        return replace(self, gaps=tuple(sorted((*self.gaps, *gaps), key=lambda gap: gap.start)))

    def drop_invalid(self, duration: float) -> Self:
        """Replaces each run of NaN scores by a gap."""
        is_invalid = np.isnan(self.scores)
        edges = np.flatnonzero(np.diff(is_invalid, prepend=False, append=False))
        spans = np.append(self.times, self.times.max(initial=duration))[edges].reshape(-1, 2).tolist()
        return self[~is_invalid].add_gaps(Gap(a, b, Problem(ProblemKind.INVALID_SCORE)) for a, b in spans)
