"""Unit conversion and display of telemetry values."""

from typing import Literal

type SpeedUnit = Literal["kmh", "mph"]

SPEED_UNITS: dict[SpeedUnit, str] = {"kmh": "km/h", "mph": "mph"}
"""The display label of each unit."""
KMH_PER_KNOT = 1.852
KMH_PER_MPH = 1.609344
KMH_PER_METRE_PER_SECOND = 3.6
STANDARD_GRAVITY = 9.80665
"""Metres per second squared in 1 g."""


def convert_speed(speed_kmh: float, unit: SpeedUnit) -> float:
    return speed_kmh / KMH_PER_MPH if unit == "mph" else speed_kmh


def format_speed(speed_kmh: float, unit: SpeedUnit) -> str:
    return f"{convert_speed(speed_kmh, unit):.0f} {SPEED_UNITS[unit]}"


def format_map_url(latitude: float, longitude: float) -> str:
    """Returns an OpenStreetMap link for the user to open. crash-tf never requests it."""
    return f"https://www.openstreetmap.org/?mlat={latitude:.6f}&mlon={longitude:.6f}&zoom=17"
