"""Incidents that a running scan adds before it has related its files. Its final result replaces them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crash_tf.catalog.alignment import VideoGraph
from crash_tf.catalog.conversion import convert_results
from crash_tf.catalog.entities import Incident, Scores
from crash_tf.catalog.grouping import find_model_detections, group_detections
from crash_tf.catalog.merging import merge_incidents
from crash_tf.catalog.store import Catalog
from crash_tf.detection.dispatcher import NOT_SCANNED_YET
from crash_tf.detection.results import Scan, VideoResult

PEAK_TOLERANCE = 0.5
"""The maximum seconds between a preliminary peak and the final result's nearest step."""


def add_preliminary_incidents(
    catalog: Catalog, scan: Scan, paths: Sequence[Path], vehicle: str | None, model_name: str
) -> tuple[list[Incident], dict[str, VideoResult]]:
    """`scan` has one video. Returns the incidents that were stored, and that video's result by its id.

    What an earlier scan stored is left unchanged.
    """
    (result,) = scan.videos
    with catalog.transaction():
        stored_videos = catalog.find_videos(result.fingerprint, result.path.name)
        (video,) = convert_results(scan, paths, vehicle, model_name, stored_videos, catalog.get_scores)
        stored = next((other for other in stored_videos if other.id == video.id), None)
        if stored and not stored.is_preliminary:
            video = stored
        else:
            video = replace(video, is_preliminary=True)
            catalog.save_scan([video], {video.id: (result.times, result.scores)}, [])
        found = group_detections(VideoGraph([video]), find_model_detections(video, result))
        merged, _ = merge_incidents(
            [replace(incident, is_preliminary=True) for incident in found],
            catalog.list_incidents_near(video),
            {video.id: video},
        )
        incidents = [incident for incident in merged if incident.is_preliminary]
        for incident in incidents:
            catalog.save_incident(incident)
    # A gap near a clip is taken for damage, which footage that is still to be scanned is not.
    gaps = tuple(gap for gap in result.gaps if gap.problem != NOT_SCANNED_YET)
    return incidents, {video.id: replace(result, gaps=gaps)}


def is_replaceable(incident: Incident, scores: Mapping[str, Scores]) -> bool:
    """Whether the final result, whose `scores` are keyed by video id, replaces the incident.

    It stays if it has a verdict or a note, or a peak that was not scored again, as after a read error.
    """
    is_untouched = incident.is_preliminary and incident.verdict is None and not incident.note
    return is_untouched and all(
        view.video.id in scores and (abs(scores[view.video.id][0] - view.peak) <= PEAK_TOLERANCE).any()
        for view in incident.views
    )


def reuse_media(incident: Incident, replaced: Incident | None) -> Incident:
    """Gives each view of `incident` the clips of the identical view in the preliminary incident."""
    if replaced is None or (replaced.vehicle, replaced.wall_clock) != (incident.vehicle, incident.wall_clock):
        return incident
    media = {(v.video.id, v.start, v.end, not index): v.media for index, v in enumerate(replaced.views)}
    views = [
        view
        if view.is_redundant
        else replace(view, media=media.get((view.video.id, view.start, view.end, not index), view.media))
        for index, view in enumerate(incident.views)
    ]
    return replace(incident, views=tuple(views))
