import math

import numpy as np
import pytest

from depth.metrics import apply_median_scaling, compute_errors


def test_errors_match_known_values():
    truth, prediction = np.array([10.0, 10, 20, 40]), np.array([10.0, 15, 12, 80])
    assert compute_errors(prediction, truth) == pytest.approx(
        {
            "abs_rel": (0.5 + 0.4 + 1) / 4,
            "sq_rel": (2.5 + 3.2 + 40) / 4,
            "rmse": math.sqrt((25 + 64 + 1600) / 4),
            "rmse_log": math.sqrt((math.log(1.5) ** 2 + math.log(0.6) ** 2 + math.log(2) ** 2) / 4),
            "delta_1": 1 / 4,
            "delta_2": 2 / 4,
            "delta_3": 3 / 4,
        }
    )


def test_a_ratio_of_exactly_the_threshold_is_a_miss():
    assert compute_errors(np.array([5.0, 4]), np.array([4.0, 5]))["delta_1"] == 0


@pytest.mark.parametrize("unit", [1e-3, 1, 37])
def test_median_scaling_removes_the_unit_and_then_clamps(unit):
    scaled = apply_median_scaling(
        unit * np.array([1e-9, 1, 2, 3, 1000]), np.array([1.0, 5, 10, 20, 30]), max_depth=80
    )
    np.testing.assert_allclose(scaled, [0.001, 5, 10, 15, 80])
