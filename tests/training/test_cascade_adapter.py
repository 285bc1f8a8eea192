"""The adapter, on embeddings whose moment and camera are known clusters."""

import numpy as np
import pytest
from scipy.special import expit

from crash_tf.models.cascade_verifier import SCENE_SIZE
from crash_tf.training.cascade_adapter import fit_adapter
from crash_tf.training.cascade_replay import ExampleKind, Examples

pytestmark = pytest.mark.tensorflow

CRASH_LOGIT, CANDIDATE_LOGIT = 3.0, 1.0
CRASH, POTHOLE, OVERPASS, DRIVING = np.random.default_rng(0).normal(size=(4, 200))
USER_CAMERA = np.random.default_rng(1).normal(size=SCENE_SIZE)


def sample_embeddings(moment, count, is_user, seed):
    rng = np.random.default_rng(seed)
    scenes = rng.normal(size=(count, SCENE_SIZE))
    moments = moment + 0.5 * rng.normal(size=(count, len(moment)))
    return np.hstack([moments, USER_CAMERA + 0.5 * scenes if is_user else scenes])


def fit_to_verdicts(moment, kind, logit):
    parts = [(CRASH, 400, False, 0), (DRIVING, 400, False, 1), (moment, 20, True, 2)]
    counts = [count for _, count, *_ in parts]
    examples = Examples(
        np.concatenate([sample_embeddings(*part) for part in parts]),
        np.repeat([ExampleKind.CRASH, ExampleKind.NEGATIVE, kind], counts),
    )
    return fit_adapter(
        examples, np.repeat([6.0, -4.0, logit], counts), *expit([CRASH_LOGIT, CANDIDATE_LOGIT])
    )


def compute_logits(adapter, moment, is_user, logit):
    return logit + np.ravel(adapter([sample_embeddings(moment, 100, is_user, 3), np.full((100, 1), logit)]))


def test_weak_dismissals_remove_other_weak_false_alarms_of_that_camera_only():
    adapter = fit_to_verdicts(POTHOLE, ExampleKind.USER_NEGATIVE, 1.5)
    assert compute_logits(adapter, OVERPASS, True, 1.5).max() < CANDIDATE_LOGIT
    assert np.median(compute_logits(adapter, OVERPASS, False, 1.5)) > CANDIDATE_LOGIT
    np.testing.assert_allclose(compute_logits(adapter, CRASH, True, 5.0), 5.0, atol=0.1)


def test_strong_dismissals_remove_similar_moments_and_leave_that_cameras_crashes_listed():
    adapter = fit_to_verdicts(POTHOLE, ExampleKind.USER_NEGATIVE, 6.0)
    assert np.median(compute_logits(adapter, POTHOLE, True, 6.0)) < CRASH_LOGIT
    assert compute_logits(adapter, CRASH, True, CRASH_LOGIT + 0.5).min() > CANDIDATE_LOGIT
    assert compute_logits(adapter, CRASH, False, 6.0).min() > CRASH_LOGIT + 1


def test_missed_crashes_raise_similar_moments_only():
    adapter = fit_to_verdicts(OVERPASS, ExampleKind.USER_CRASH, 0.0)
    assert np.median(compute_logits(adapter, OVERPASS, True, 0.0)) > CANDIDATE_LOGIT
    assert compute_logits(adapter, DRIVING, True, 0.0).max() < CANDIDATE_LOGIT


@pytest.mark.parametrize(("kind", "logit"), [(ExampleKind.USER_NEGATIVE, 0.9), (ExampleKind.USER_CRASH, 3.1)])
def test_verdicts_that_agree_with_the_model_need_no_adapter(kind, logit):
    assert fit_to_verdicts(POTHOLE, kind, logit) is None
