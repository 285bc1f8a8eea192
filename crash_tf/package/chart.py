"""The speed and acceleration chart of the report."""

import io

import numpy as np
from matplotlib.figure import Figure

from crash_tf.telemetry.analysis import get_chart_series
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.units import SPEED_UNITS, SpeedUnit, convert_speed
from crash_tf.telemetry.validation import MAX_FIX_AGE

WIDTH_MM, HEIGHT_MM, MM_PER_INCH = 180, 40, 25.4
SPEED_COLOUR, ACCELERATION_COLOUR = "#1d4ed8", "#c2410c"


def render_chart(telemetry: Telemetry, start: float, speed_unit: SpeedUnit) -> bytes | None:
    """Returns a PNG image whose time 0 is `start`, or None if there is no speed and no acceleration."""
    series = get_chart_series(telemetry.shift(-start))
    speeds = [convert_speed(speed, speed_unit) for speed in series["speed"]["kmh"]]
    curves = [
        (series["speed"]["time"], speeds, f"Speed ({SPEED_UNITS[speed_unit]})", SPEED_COLOUR),
        (
            series["acceleration"]["time"],
            series["acceleration"]["g"],
            "Acceleration (g)",
            ACCELERATION_COLOUR,
        ),
    ]
    if not (curves := [curve for curve in curves if curve[0]]):
        return None
    figure = Figure((WIDTH_MM / MM_PER_INCH, HEIGHT_MM / MM_PER_INCH), dpi=200, layout="constrained")
    all_axes = figure.subplots(1, len(curves), sharex=True, squeeze=False)[0]
    for axes, (times, values, title, colour) in zip(all_axes, curves, strict=True):
        gaps = np.flatnonzero(np.diff(times) > MAX_FIX_AGE) + 1  # No line is drawn where data is missing.
        marker = "." if len(times) <= 60 else ""
        axes.plot(
            np.insert(times, gaps, np.nan), np.insert(values, gaps, np.nan), color=colour, marker=marker
        )
        axes.axvline(0, color="black", linewidth=0.6, linestyle="--")
        axes.set_ylim(-0.03 * (top := max(1.1 * max(values), 1)), top)
        axes.set_title(title, fontsize=8, loc="left")
        axes.set_xlabel("Seconds from the incident", fontsize=7)
        axes.tick_params(labelsize=7)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
