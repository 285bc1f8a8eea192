"""The wording that the text output and the page share."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from crash_tf.catalog.conversion import find_common_directory
from crash_tf.catalog.entities import Incident, Video
from crash_tf.core.formatting import escape_unprintable, format_count, format_duration, format_wall_clock
from crash_tf.telemetry.units import SpeedUnit, format_speed

FLAG_DESCRIPTIONS = {
    "locked": "the camera locked this recording",
    "acceleration": "the camera measured an impact",
}


def format_video_name(video: Video) -> str:
    return escape_unprintable(
        f"{video.path} [{video.camera_name}]" if video.is_multi_camera_file else video.path
    )


def format_clock(video: Video, time: float = 0.0) -> str:
    """The camera's clock, or nothing. A clock from a name without seconds is given to the minute."""
    text = format_wall_clock(video.recorded_at, time)
    return f"about {text[:-3]}" if text and video.clock and video.clock.resolution >= 60 else text


def format_incident_clock(incident: Incident) -> str:
    return next(filter(None, (format_clock(view.video, view.start) for view in incident.views)), "")


def format_measurements(incident: Incident, unit: SpeedUnit) -> str:
    """Empty without telemetry."""
    speeds = {"before": incident.speed_before_kmh, "after": incident.speed_after_kmh}
    parts = [f"{format_speed(speed, unit)} {name}" for name, speed in speeds.items() if speed is not None]
    if incident.peak_acceleration_g is not None:
        parts.append(f"peak {incident.peak_acceleration_g:.1f} g")
    return ", ".join(parts)


def group_unread_videos(videos: Sequence[Video]) -> dict[tuple[str, str], list[str]]:
    """The names of the videos that were not scored in full, by status and cause.

    Unreadable ones come first: a file cut off by a power loss may hold the crash. Several parking-mode
    recordings share one name.
    """
    low_rate_videos = [video for video in videos if video.is_low_frame_rate]
    is_aggregated = len(low_rate_videos) > 1
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for video in sorted(videos, key=lambda video: video.status != "unreadable"):
        if video.status != "ok" and not (is_aggregated and video.is_low_frame_rate):
            groups[video.status, escape_unprintable(video.problem or "")].append(format_video_name(video))
    if is_aggregated:
        directory = escape_unprintable(find_common_directory(video.path for video in low_rate_videos))
        duration = format_duration(sum(map(sum_unscored_seconds, low_rate_videos)))
        groups["partial", f"{duration} at a frame rate too low to score"].append(
            f"{len(low_rate_videos):,} parking-mode or time-lapse recordings in {directory}"
        )
    return groups


def format_unread_messages(videos: Sequence[Video]) -> list[str]:
    groups = group_unread_videos(videos)
    return [f"{name}: {status}: {cause}" for (status, cause), names in groups.items() for name in names]


def sum_unscored_seconds(video: Video) -> float:
    """The duration of the union of its gaps."""
    total = previous_end = 0.0
    for gap in sorted(video.gaps, key=lambda gap: gap.start):
        end = min(gap.end, video.duration)
        total += max(0.0, end - max(gap.start, previous_end))
        previous_end = max(previous_end, end)
    return total


def format_summary(videos: Sequence[Video], incidents: Sequence[Incident]) -> str:
    """What was found and what was not read, in one line so that neither is seen without the other."""
    readable = [video for video in videos if video.status != "unreadable"]
    partial_count = sum(video.status == "partial" for video in readable)
    unreadable_count = len(videos) - len(readable)
    missing = [f"{format_count(unreadable_count, 'video')} could not be read"] if unreadable_count else []
    if partial_count:
        missing.append(f"part of {format_count(partial_count, 'video')} could not be read or scored")
    scored_seconds = sum(video.duration - sum_unscored_seconds(video) for video in readable)

    counts = Counter(
        "dismissed" if incident.verdict == "dismissed" else incident.kind for incident in incidents
    )
    nouns = {
        "manual": "manual incident",
        "candidate": "candidate",
        "flagged": "flagged recording",
        "dismissed": "dismissed incident",
    }
    others = ", ".join(format_count(counts[key], noun) for key, noun in nouns.items() if counts[key])
    others = others and f" Also {others}."
    if not counts["crash"] and (not readable or (missing and not scored_seconds)):
        return f"Nothing was scored: {' and '.join(missing) or 'there was no video'}.{others}"
    found = (
        format_count(counts["crash"], "possible crash", "possible crashes")
        if counts["crash"]
        else "No crashes"
    )
    found += (
        f" found in {format_duration(scored_seconds)} of footage ({format_count(len(readable), 'video')})"
    )
    return (
        f"{found}, but {' and '.join(missing)}.{others}"
        if missing
        else f"{found}.{others} Everything was read."
    )
