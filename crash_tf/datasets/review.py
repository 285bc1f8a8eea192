"""The verdicts in a scan's output directory, as labels of the clips stored there."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from crash_tf.catalog.entities import Incident, View
from crash_tf.catalog.layout import CATALOG_FILE
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import REVIEW_SOURCE, Clip, Crash, ExcludedClip, Listing

MIN_CRASH_SECONDS = 1.5
NEIGHBOUR_MARGIN_SECONDS = 1.0
"""A clip ends this long before, or starts this long after, another incident that may be a crash."""

type ViewIndex = dict[str, list[tuple[Incident, View]]]
"""By video id."""


def read_review(directory: Path) -> Listing:
    """One clip for each camera that reported a confirmed or dismissed incident. The card is not needed."""
    with Catalog(directory.parent if directory.name == CATALOG_FILE else directory) as catalog:
        directory, incidents = catalog.directory, catalog.list_incidents()
    if not (reviewed := [incident for incident in incidents if incident.verdict]):
        raise CrashTfError(
            f"{directory} has no verdicts: record some with crash-tf review or crash-tf verdict"
        )
    possible_crashes: ViewIndex = defaultdict(list)
    for incident in incidents:
        if incident.verdict == "confirmed" or (incident.verdict is None and incident.kind != "flagged"):
            for view in incident.views:
                possible_crashes[view.video.id].append((incident, view))
    groups = _group_overlapping_incidents(reviewed)
    results = [
        _create_clip(directory, incident, index, groups[incident.id], possible_crashes)
        for incident in reviewed
        for index, view in enumerate(incident.views)
        if index == 0 or view.score is not None
    ]
    clips = [result for result in results if isinstance(result, Clip)]
    return clips, [result for result in results if isinstance(result, ExcludedClip)]


def _group_overlapping_incidents(incidents: Sequence[Incident]) -> dict[str, str]:
    """Each incident's group. Incidents whose clips share footage are in one group, so that none leaks."""
    groups = DisjointSet(incident.id for incident in incidents)
    spans = sorted(
        (span.video_id, span.start, span.end, incident.id)
        for incident in incidents
        for view in incident.views
        for span in view.media.spans
    )
    latest_end, latest_id = ("", 0.0), ""
    for video_id, start, end, incident_id in spans:
        if (video_id, start) < latest_end:
            groups.merge(latest_id, incident_id)
        if (video_id, end) > latest_end:
            latest_end, latest_id = (video_id, end), incident_id
    return {member: f"incident {min(subset)}" for subset in groups.subsets() for member in subset}


def _find_clear_interval(incident: Incident, view: View, possible_crashes: ViewIndex) -> tuple[float, float]:
    """The interval around `view`, in its video's time, that no other possible crash overlaps."""
    start, end = -math.inf, math.inf
    offsets = {view.video.id: 0.0} | {span.video_id: span.offset for span in view.media.spans}
    for video_id, offset in offsets.items():
        for other_incident, other in possible_crashes[video_id]:
            if other_incident.id == incident.id:
                continue
            if other.start + offset > view.start:
                end = min(end, other.start + offset - NEIGHBOUR_MARGIN_SECONDS)
            else:
                start = max(start, other.end + offset + NEIGHBOUR_MARGIN_SECONDS)
    return start, end


def _create_clip(
    directory: Path, incident: Incident, view_index: int, group: str, possible_crashes: ViewIndex
) -> Clip | ExcludedClip:
    view = incident.views[view_index]
    name, media = f"{REVIEW_SOURCE}/{incident.id}/{view_index}", view.media
    is_crash = incident.verdict == "confirmed"
    if is_crash and not incident.is_timed:
        return ExcludedClip(name, "the time of the impact is unknown: mark it in the review app's timeline")
    if not (file := media.preview or view.clip) or not (directory / file).is_file():
        return ExcludedClip(name, f"its clip is missing from {directory}: scan the card again")
    start, end = _find_clear_interval(incident, view, possible_crashes)
    if not start <= view.start < end:
        return ExcludedClip(name, "it overlaps another incident that is not dismissed")
    start = max(start, media.preview_start)
    onset = max(view.start - start, 0.0)
    crash = Crash(onset, onset + max(view.end - view.start, MIN_CRASH_SECONDS), exact=False)
    return Clip(
        name,
        directory / file,
        group,
        crashes=(crash,) if is_crash else (),
        offset=start - media.preview_start,
        duration=end - start if media.spans and end < media.interval[1] else None,
        has_estimated_ends=True,
        source=REVIEW_SOURCE,
        origin=f"{directory}, incident {incident.id}",
    )
