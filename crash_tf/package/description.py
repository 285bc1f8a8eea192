"""The sentences of the report. They contain no path of the local machine."""

from datetime import UTC, datetime, timezone

from crash_tf.catalog.entities import Incident
from crash_tf.core.formatting import escape_unprintable, format_timestamp
from crash_tf.core.version import __version__
from crash_tf.telemetry.series import Telemetry
from crash_tf.telemetry.units import SpeedUnit, format_speed

NOT_RECORDED = "Not recorded"
POSITION_LABEL = "Place"
_CLOCK_SOURCES = {"filename": "the file name", "header": "the file's metadata", None: "the file"}
_VERDICTS = {
    "confirmed": "The sender confirmed the incident.",
    "dismissed": "The sender dismissed the incident.",
    None: "The sender has not recorded a verdict on it.",
}


def describe_facts(incident: Incident, telemetry: Telemetry, speed_unit: SpeedUnit) -> dict[str, str]:
    view, peak = incident.views[0], incident.peak_acceleration_g
    speeds = {"before": incident.speed_before_kmh, "after": incident.speed_after_kmh}
    speed_texts = [
        f"{'not recorded' if v is None else format_speed(v, speed_unit)} {k}" for k, v in speeds.items()
    ]
    facts = {
        "Date and time": _describe_clock(incident),
        "GPS time": _describe_gps_time(telemetry, view.start),
        "Vehicle": incident.vehicle,
        POSITION_LABEL: _describe_position(incident, telemetry),
        "Speed": NOT_RECORDED if set(speeds.values()) == {None} else ", ".join(speed_texts),
        "Acceleration": NOT_RECORDED if peak is None else f"{peak:.1f} g at the peak, without gravity",
        "Recording": f"{format_timestamp(view.start)} into {view.path.name}",
    }
    return {label: escape_unprintable(text) for label, text in facts.items() if text}


def describe_methods(incident: Incident, telemetry: Telemetry) -> dict[str, str]:
    measured = (
        "The camera recorded the video and any audio. Its clock is set by its owner and was not verified."
    )
    if telemetry.gps.is_track and telemetry.gps:
        measured += " It also recorded the speed and place; GPS readings can lag the video by about a second."
    if telemetry.acceleration:
        measured += " Its accelerometer is not calibrated, and can miss or clip a short peak."
    estimated = f"{_describe_detection(incident)} {_VERDICTS[incident.verdict]} Nothing here assigns fault."
    files = (
        "Files in originals/ are byte-for-byte copies. The clips are re-encoded excerpts. "
        f"crash-tf {__version__} computed the hashes on {datetime.now(UTC):%Y-%m-%d} (UTC): "
        "they reveal later changes, not earlier ones."
    )
    return {"Measured": measured, "Estimated": estimated, "Files": files}


def _describe_clock(incident: Incident) -> str:
    for view in incident.views:
        if time := view.video.get_wall_clock(view.start):
            clock = view.video.clock
            is_exact = clock is None or clock.resolution == 1
            text = (
                f"{time:%Y-%m-%d %H:%M:%S}" if is_exact else f"{time:%Y-%m-%d %H:%M} (to within two minutes)"
            )
            zone = "time zone not recorded"
            if clock and clock.utc_offset is not None:
                zone = str(timezone(clock.utc_offset))
            return f"{text} by the camera's clock ({zone}), from {_CLOCK_SOURCES[view.video.clock_source]}"
    return NOT_RECORDED


def _describe_gps_time(telemetry: Telemetry, start: float) -> str:
    if telemetry.gps.start_utc is None:
        return ""
    time = datetime.fromtimestamp(telemetry.gps.start_utc + start, UTC)
    return f"{time:%Y-%m-%d %H:%M:%S} UTC, from the GPS receiver"


def _describe_position(incident: Incident, telemetry: Telemetry) -> str:
    if incident.position is None:
        return NOT_RECORDED
    source = (
        "from the GPS receiver" if telemetry.gps.is_track else "the one location stored for the whole file"
    )
    return "{:.5f}, {:.5f}".format(*incident.position) + f" (latitude, longitude), {source}. Click for a map."


def _describe_detection(incident: Incident) -> str:
    if incident.kind == "manual":
        return "The sender marked this moment by hand; no model estimated it."
    if not incident.is_timed:
        return (
            "The camera locked this recording for an impact at an unknown time within it. "
            "The time, place and stills are those of the recording's start."
        )
    if incident.kind == "flagged" or incident.score is None:
        return "The moment is that of an impact on the camera's accelerometer; the model found no crash."
    level = "a crash" if incident.kind == "crash" else "a possible crash, below its threshold"
    return (
        f"A machine-learning model estimated from the video that this moment is {level} (score "
        f"{incident.score:.2f} of 1). The model can be wrong, and the score is not a measure of severity."
    )
