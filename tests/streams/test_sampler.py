import numpy as np
import pytest

from crash_tf.streams.registry import StreamSpec
from crash_tf.streams.sampler import sample_frames
from crash_tf.video.frame import ArrayFrame

SPEC = StreamSpec(("rgb",), image_size=(2, 2))


def sample_indices(times):
    """Each step's time, and the index of the frame that it shows."""
    frames = (ArrayFrame(time, np.full((2, 2, 3), n, np.uint8)) for n, time in enumerate(times))
    return [(round(step.time, 3), int(step.inputs["rgb"][0, 0, 0])) for step in sample_frames(frames, SPEC)]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (np.arange(7) / 30, [(0, 0), (0.1, 3), (0.2, 6)]),
        (np.arange(3) / 5, [(0, 0), (0.1, 0), (0.2, 1), (0.3, 1), (0.4, 2)]),
        (np.arange(5) / 25, [(0, 0), (0.1, 2), (0.2, 4)]),
        ([0, 0.1004, 0.1996], [(0, 0), (0.1, 1), (0.2, 2)]),
        ([], []),
    ],
)
def test_a_step_shows_the_latest_frame(times, expected):
    assert sample_indices(times) == expected


def test_a_long_gap_is_not_filled_with_steps():
    assert sample_indices([0, 3600]) == [*((n / 10, 0) for n in range(10)), (3600, 1)]


@pytest.mark.parametrize("seed", range(5))
def test_no_step_sees_a_later_frame_and_the_last_frame_is_seen(seed):
    times = np.cumsum([0, *np.random.default_rng(seed).uniform(0.005, 0.3, 100)])
    steps = sample_indices(times)
    assert [time for time, _ in steps] == [n / 10 for n in range(len(steps))]
    assert all(number == np.searchsorted(times, time + 0.001) - 1 for time, number in steps)
    assert steps[-1][1] == 100
