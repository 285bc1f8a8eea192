"""Matches the incidents of a scan with those that the catalog already has."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from crash_tf.catalog.alignment import CLOCK_TOLERANCE
from crash_tf.catalog.entities import Incident, Video, View
from crash_tf.catalog.identifiers import create_incident_id

EVENT_TOLERANCE = 1.0
"""Seconds between two scans' intervals in one video, up to which they are one incident."""


def merge_incidents(
    found: Sequence[Incident], stored: Sequence[Incident], videos: Mapping[str, Video]
) -> tuple[list[Incident], list[Incident]]:
    """Returns `found` with the stored ids, verdicts and media, and the other stored incidents that change.

    `videos` are those of the scan, by id. No incident is removed.
    """
    pairs = sorted(_find_pairs(found, stored))
    matches: dict[int, int] = {}
    matched_indices: set[int] = set()
    for _, _, found_index, stored_index in pairs:
        if found_index not in matches and stored_index not in matched_indices:
            matches[found_index] = stored_index
            matched_indices.add(stored_index)

    taken_ids = {incident.id for incident in stored}
    merged = []
    for index, incident in enumerate(found):
        if index in matches:
            incident = _merge_pair(incident, stored[matches[index]], videos)
        elif incident.id in taken_ids:
            view = incident.views[0]
            incident = replace(incident, id=create_incident_id(view.video, view.peak, taken_ids))
        taken_ids.add(incident.id)
        merged.append(incident)

    overlapped_indices = {pair[-1] for pair in pairs}
    changed = []
    for index, incident in enumerate(stored):
        if index not in matched_indices and any(view.video.id in videos for view in incident.views):
            incident = _update_videos(incident, videos)
            changed.append(incident if index in overlapped_indices else _demote_if_refuted(incident, videos))
    return merged, changed


def _update_videos(incident: Incident, videos: Mapping[str, Video]) -> Incident:
    views = (replace(view, video=videos.get(view.video.id, view.video)) for view in incident.views)
    return replace(incident, views=tuple(views))


def _demote_if_refuted(incident: Incident, videos: Mapping[str, Video]) -> Incident:
    """A crash that was not found again becomes a candidate, if all of its footage was scored."""
    view = incident.views[0]
    video_ids = {view.video.id, *(span.video_id for span in view.media.spans)}
    is_rescored = all(video_id in videos and videos[video_id].status == "ok" for video_id in video_ids)
    if incident.kind == "crash" and incident.verdict is None and is_rescored:
        return replace(incident, kind="candidate", was_crash=True)
    return incident


def _find_pairs(
    found: Sequence[Incident], stored: Sequence[Incident]
) -> Iterator[tuple[int, float, int, int]]:
    """The priority, distance and two indices of each pair that may be one incident."""
    views_by_video = defaultdict(list)
    indices_by_minute = defaultdict(list)
    for index, incident in enumerate(stored):
        for video_id, view, offset in _iterate_positions(incident):
            views_by_video[video_id].append((index, view, offset))
        if clock := incident.wall_clock:
            indices_by_minute[incident.vehicle, f"{clock:%F %R}"].append(index)

    for found_index, incident in enumerate(found):
        for view in incident.views:
            for index, other, offset in views_by_video[view.video.id]:
                start, end = view.start + offset - EVENT_TOLERANCE, view.end + offset + EVENT_TOLERANCE
                if start <= other.end and other.start <= end:
                    priority = int(incident.kind == "flagged")
                    yield priority, abs(view.peak + offset - other.peak), found_index, index
        if clock := incident.wall_clock:
            minutes = {f"{clock + timedelta(seconds=sign * CLOCK_TOLERANCE):%F %R}" for sign in (-1, 1)}
            for index in (
                index for minute in minutes for index in indices_by_minute[incident.vehicle, minute]
            ):
                distance = abs((clock - (stored[index].wall_clock or clock)).total_seconds())
                if distance <= CLOCK_TOLERANCE and _are_complementary(incident, stored[index]):
                    yield 2, distance, found_index, index


def _iterate_positions(incident: Incident) -> Iterator[tuple[str, View, float]]:
    """Each video that a view touches, with the offset from its time to the view's."""
    for view in incident.views:
        offsets = {span.video_id: span.offset for span in view.media.spans} | {view.video.id: 0.0}
        yield from ((video_id, view, offset) for video_id, offset in offsets.items())


def _are_complementary(first: Incident, second: Incident) -> bool:
    """Whether separate scans saw other cameras, or a loop file and its locked copy.

    Different footage from one camera at one clock time comes from two vehicles.
    """
    first_sources, second_sources = (
        {(view.camera_name, view.video.is_locked) for view in incident.views} for incident in (first, second)
    )
    return first_sources.isdisjoint(second_sources)


def _merge_pair(found: Incident, stored: Incident, videos: Mapping[str, Video]) -> Incident:
    """A verdict fixes the views that the user saw. Otherwise the latest scan of the first view decides."""
    stored = _update_videos(stored, videos)
    is_fixed = stored.verdict is not None or stored.kind == "manual"
    is_rescanned = stored.views[0].video.id in videos
    is_only_flagged = found.kind == "flagged" and stored.kind != "flagged"
    if is_fixed or is_only_flagged or (not is_rescanned and stored.sort_key <= found.sort_key):
        covered_ids = {video_id for video_id, _, _ in _iterate_positions(stored)}
        views = [*stored.views, *(view for view in found.views if view.video.id not in covered_ids)]
        strongest = min(stored, found, key=lambda incident: incident.sort_key)
        kind = "manual" if stored.kind == "manual" else strongest.kind
        merged = replace(stored, kind=kind, score=strongest.score, views=tuple(views))
        return _demote_if_refuted(merged, videos) if is_only_flagged else merged

    stored_media = {view.video.id: view.media for view in stored.views}
    views = [replace(view, media=stored_media.get(view.video.id, view.media)) for view in found.views]
    found_ids = {view.video.id for view in found.views}
    for view in stored.views:
        # The onset may move across a file boundary, and that is still the same view.
        has_moved = view.video.id in videos and any(span.video_id in found_ids for span in view.media.spans)
        if view.video.id not in found_ids and not has_moved:
            views.append(view)
    was_crash = stored.was_crash or stored.kind == "crash"
    return replace(
        stored,
        kind=found.kind,
        score=found.score,
        views=tuple(views),
        flag_reason=found.flag_reason or stored.flag_reason,
        is_new=stored.is_new or (found.kind == "crash" and not was_crash),
        was_crash=was_crash,
    )
