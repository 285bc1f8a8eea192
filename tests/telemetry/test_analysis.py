import numpy as np
import pytest

from crash_tf.telemetry.analysis import find_impacts, get_chart_series, summarize_telemetry
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.units import format_speed
from crash_tf.telemetry.validation import Fix, build_acceleration_series, build_gps_series


def create_telemetry(pulse, seconds=0.1, rate=10, gravity=1.0, seed=0):
    """20 s of samples with `pulse` (forward, lateral, vertical) at 8 s, in a random camera orientation."""
    rng = np.random.default_rng(seed)
    time = np.arange(20 * rate) / rate
    values = rng.normal((0, 0, gravity), 0.02, (len(time), 3))
    values[8 * rate : round((8 + seconds) * rate)] += pulse
    rotation, _ = np.linalg.qr(rng.normal(size=(3, 3)))
    return Telemetry(acceleration=build_acceleration_series(np.column_stack([time, values @ rotation])))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("arguments", "is_impact"),
    [
        pytest.param({"pulse": (-1.1, 0.3, 0), "seconds": 3}, False, id="emergency braking"),
        pytest.param({"pulse": (0.5, 0.4, 2.5)}, False, id="pothole"),
        pytest.param({"pulse": (3, 0, 0), "seconds": 0.005, "rate": 200}, False, id="vibration"),
        pytest.param({"pulse": (0, 0, 2), "gravity": 0}, False, id="pothole, unknown vertical axis"),
        pytest.param({"pulse": (1.7, 0, 0)}, True, id="rear impact"),
        pytest.param({"pulse": (0, 2, 0), "seconds": 0.05, "rate": 200}, True, id="side impact"),
        pytest.param({"pulse": (0, 0, 4.5), "seconds": 0.4}, True, id="vertical impact"),
        pytest.param({"pulse": (3, 0, 0), "gravity": 0}, True, id="impact, unknown vertical axis"),
    ],
)
def test_only_impacts_exceed_the_threshold_in_any_camera_orientation(arguments, is_impact, seed):
    impacts = find_impacts(create_telemetry(**arguments, seed=seed))
    assert [impact.time for impact in impacts] == pytest.approx([8.0] * is_impact, abs=0.02)


def test_chart_keeps_the_peak_of_the_summary_and_has_no_position():
    telemetry = create_telemetry((3, 0, 0), seconds=0.005, rate=200)
    chart = get_chart_series(telemetry)
    assert len(chart["acceleration"]["g"]) == 400
    assert max(chart["acceleration"]["g"]) == summarize_telemetry(telemetry, 7.5).peak_acceleration_g
    assert chart["speed"] == {"time": [], "kmh": []}


def test_summary_does_not_use_a_fix_from_before_the_signal_was_lost():
    gps = build_gps_series([Fix(time, 48 + time / 1e4, 11, 50, time) for time in range(5)])
    assert summarize_telemetry(Telemetry(gps=gps), 5).latitude == 48.0004
    assert set(vars(summarize_telemetry(Telemetry(gps=gps), 9)).values()) == {None}


def test_speed_units():
    assert [format_speed(100, "kmh"), format_speed(100, "mph")] == ["100 km/h", "62 mph"]
