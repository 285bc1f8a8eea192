import numpy as np
import pytest

from crash_tf.datasets.clip import Crash
from crash_tf.evaluation.matching import ScoredClip
from crash_tf.scoring.series import ScoreSeries
from tools.paper_metrics import compute_source_check, estimate_balanced_accuracy

TIMES = np.arange(10) / 2


def create_clips(crash_clip_scores, negative_clip_scores):
    """Four clips with a crash from 3 to 4 s, and four without."""
    kinds = ((Crash(3, 4),), crash_clip_scores), ((), negative_clip_scores)
    return [
        ScoredClip(str(n), str(n), "", crashes, 5, ScoreSeries(TIMES, scores + 0 * TIMES, 0 * TIMES), 0.5)
        for n, (crashes, scores) in enumerate(kinds * 4)
    ]


@pytest.mark.parametrize(
    ("crash_clip_scores", "negative_clip_scores", "expected"),
    [
        pytest.param(1, 0, [0.5, 1, 1], id="source"),
        pytest.param(TIMES >= 3, 0, [1, 1, 0.5], id="crash and aftermath"),
        pytest.param(TIMES >= 1.5, TIMES >= 1.5, [0.5, 0.5, 0.5], id="padding"),
    ],
)
def test_the_source_check_identifies_what_a_score_responds_to(
    crash_clip_scores, negative_clip_scores, expected
):
    check = compute_source_check(create_clips(crash_clip_scores, negative_clip_scores))
    assert [estimate.value for estimate in vars(check).values()] == expected


def test_the_source_check_without_negative_clips_has_only_the_lead_in_comparison():
    check = compute_source_check(create_clips(TIMES >= 3, 0)[::2])
    assert [estimate.value for estimate in vars(check).values()] == [1, None, None]


def test_balanced_accuracy_weights_the_classes_equally():
    estimate = estimate_balanced_accuracy(create_clips(1, 0))
    assert estimate.value == pytest.approx((1 + 10 / 18) / 2)
    assert 0.5 <= estimate.low < estimate.value < estimate.high < 1
