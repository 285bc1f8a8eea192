"""The cascade's targets, batches and motion statistics."""

import numpy as np
import pytest

from crash_tf.datasets.clip import Crash
from crash_tf.models.cascade_proposer import PROPOSER_WINDOW, build_summarizer
from crash_tf.streams.motion import MOTION_SHAPE
from crash_tf.training.cascade_batches import (
    CascadeClip,
    compute_targets,
    generate_sequence_batches,
    generate_step_batches,
)
from crash_tf.training.cascade_inference import pad_motion

pytestmark = pytest.mark.tensorflow

CRASH = Crash(4.0, 5.0, "ego")


def summarize(values, is_measured):
    """The seven statistics of one feature, at each step."""
    motion = np.zeros((len(values), *MOTION_SHAPE), np.float32)
    motion[:, 0], motion[:, 1] = is_measured, np.multiply(values, is_measured)
    return np.asarray(build_summarizer()(pad_motion(motion)))[0, :, :: MOTION_SHAPE[0] - 1]


def test_targets_ignore_the_second_before_an_impact_and_its_aftermath():
    targets = compute_targets(np.array([2.9, 3.5, 4.0, 5.9, 6.5, 7.1]), [CRASH])
    expected = [[0, 1, 0], [0, 0, 0], [1, 0, 0], [1, 0, 1.9], [0, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(targets, expected, atol=1e-4)


def test_steady_motion_has_the_same_statistics_at_a_videos_start_and_across_unmeasured_steps():
    is_measured = np.ones(2 * PROPOSER_WINDOW)
    is_measured[50:62] = 0
    statistics = summarize(np.full(len(is_measured), 2.0), is_measured)
    np.testing.assert_allclose(statistics, np.tile([2, 2, 2, 0, 0, 0, 0], (len(statistics), 1)), atol=1e-2)


def test_a_peak_of_one_step_counts_half():
    values = np.zeros(PROPOSER_WINDOW)
    values[-5] = 4
    assert summarize(values, np.ones(len(values)))[-1, 1:3] == pytest.approx([2, 0])


@pytest.mark.parametrize(("generate", "rate"), [(generate_step_batches, 10), (generate_sequence_batches, 5)])
def test_batches_pair_each_input_with_its_own_target(generate, rate):
    times = np.arange(5 * rate)[:, None] / rate
    clips = [CascadeClip("a", (CRASH,), False, times), CascadeClip("b", (), True, times + 100)]
    inputs, targets = next(generate(clips, 64, np.random.default_rng(0)))
    input_times = inputs[..., 0] if targets.ndim == 2 else inputs[:, -targets.shape[1] :, 0]
    is_positive, is_negative = targets[..., 0] > 0, targets[..., 1] > 0
    assert is_positive.any()
    np.testing.assert_allclose(input_times[is_positive] - CRASH.start, targets[is_positive, 2], atol=1e-4)
    assert set((input_times[is_negative] // 100).tolist()) == {0, 1}
    assert not ((input_times[is_negative] >= 3) & (input_times[is_negative] < 100)).any()
