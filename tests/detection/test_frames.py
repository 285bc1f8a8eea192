import numpy as np
import pytest

import crash_tf
from crash_tf.core.errors import UsageError
from tests.videos import generate_driving_frames

IMAGE = np.zeros((8, 8, 3), np.uint8)


def test_a_list_an_array_and_a_reused_buffer_give_the_same_scores():
    images = generate_driving_frames(2, 15, size=(72, 128), crash_at=1)
    buffer = np.empty_like(images[0])

    def reuse_buffer():
        for image in images:
            buffer[:] = image
            yield buffer

    first, *others = (
        crash_tf.detect(f, fps=15).videos[0] for f in (images, np.stack(images), reuse_buffer())
    )
    assert (first.status, first.duration, len(first.scores)) == ("ok", 2, 21)
    assert np.ptp(first.scores) > 0
    for other in others:
        np.testing.assert_array_equal(other.scores, first.scores)


def test_black_frames_are_no_all_clear():
    with pytest.warns(crash_tf.IncompleteScanWarning, match="black"):
        assert crash_tf.detect([IMAGE] * 40, fps=10).status == "partial"


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([IMAGE], {}, "need fps"),
        ([IMAGE], {"fps": 10, "output_dir": "out"}, "output_dir"),
        ([IMAGE, IMAGE / 255], {"fps": 10}, "frame 1 is float64"),
        (IMAGE, {"fps": 10}, r"shape \(8, 3\)"),
    ],
)
def test_a_usage_error_names_its_cause(frames, options, message):
    with pytest.raises(UsageError, match=message):
        crash_tf.detect(frames, **options)
