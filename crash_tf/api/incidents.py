"""The functions behind `crash-tf incidents` and `crash-tf verdict`, and manual incidents."""

import warnings
from datetime import date
from typing import cast

from crash_tf.catalog.entities import VERDICTS, Incident, Verdict
from crash_tf.catalog.originals import copy_originals
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError, check_choice
from crash_tf.core.files import PathLike
from crash_tf.reports.page import write_page


class IncompleteEvidenceWarning(UserWarning):
    """The verdict was stored, but an original, a clip or the page was not written."""


def list_incidents(
    output_dir: PathLike,
    *,
    vehicle: str | None = None,
    kind: str | None = None,
    verdict: str | None = None,
    date_from: date | None = None,
    date_to: date | None = None,
) -> list[Incident]:
    """Returns the incidents in a scan's output directory, the likeliest first.

    `verdict` is "confirmed", "dismissed" or "none". The dates are inclusive.
    """
    with Catalog(output_dir) as catalog:
        if vehicle is not None and vehicle not in (vehicles := catalog.list_vehicles()):
            raise CrashTfError(
                f"{output_dir} has no vehicle {vehicle!r}; it has {', '.join(vehicles) or 'none'}"
            )
        return catalog.list_incidents(
            vehicle=vehicle, kind=kind, verdict=verdict, date_from=date_from, date_to=date_to
        )


def set_verdict(
    output_dir: PathLike, incident_id: str, verdict: str | None, note: str | None = None
) -> Incident:
    """Stores "confirmed" or "dismissed", or with "none" or None clears the verdict.

    A confirmation copies the incident's original files into the output directory, and warns with
    IncompleteEvidenceWarning about those that are gone.
    """
    incident, errors = record_verdict(output_dir, incident_id, verdict, note)
    if errors:
        warnings.warn("\n".join(errors), IncompleteEvidenceWarning, stacklevel=2)
    return incident


def record_verdict(
    output_dir: PathLike, incident_id: str, verdict: str | None, note: str | None = None
) -> tuple[Incident, list[str]]:
    """Like `set_verdict`, but returns the messages instead of warning."""
    check_choice("verdict", verdict, (*VERDICTS, "none"))
    with Catalog(output_dir) as catalog:
        incident = catalog.set_verdict(
            incident_id, None if verdict == "none" else cast(Verdict, verdict), note
        )
        errors = copy_originals(catalog, incident) if incident.verdict == "confirmed" else []
        try:
            write_page(catalog)
        except (CrashTfError, OSError) as error:
            errors.append(f"cannot update the page: {error}")
    return incident, errors


def add_manual_incident(output_dir: PathLike, video_id: str, time: float, note: str = "") -> Incident:
    """Marks a crash that the model missed, `time` seconds into a video of the catalog, as confirmed.

    If a crash or a candidate is already there, that one is confirmed. A file that could not be written is
    named in the view's `media.problem`.
    """
    from crash_tf.catalog.conversion import restore_results
    from crash_tf.catalog.ingestion import insert_manual_incident
    from crash_tf.catalog.measurements import measure_incidents
    from crash_tf.reports.evidence import EvidenceWriter

    with Catalog(output_dir) as catalog:
        video = catalog.get_video(video_id)
        if catalog.find_source(video) is None:
            raise CrashTfError(
                f"{video.absolute_path} is missing or has changed, so no clip can be cut from it"
            )
        incident = insert_manual_incident(catalog, video_id, time)
        view_ids = {view.video.id for view in incident.views}
        previous_ids = {view.video.follows for view in incident.views}
        videos = [
            other
            for other in catalog.list_videos(video.vehicle)
            if other.id in view_ids | previous_ids or other.follows in view_ids
        ]
        results = restore_results(
            videos, {other.id: path for other in videos if (path := catalog.find_source(other))}
        )
        incident = EvidenceWriter(catalog, results).write_incident(incident)
        measure_incidents([incident], results, catalog)
    return record_verdict(output_dir, incident.id, "confirmed", note or None)[0]


def delete_manual_incident(output_dir: PathLike, incident_id: str) -> None:
    """Removes a manual incident with its clips. Copied originals stay."""
    from crash_tf.reports.output_directory import OutputDirectory

    with Catalog(output_dir) as catalog:
        incident = catalog.get_incident(incident_id)
        if incident.kind != "manual":
            raise CrashTfError(
                f"incident {incident.id} has kind {incident.kind}: only a manual one can be deleted"
            )
        catalog.delete_incident(incident.id)
        OutputDirectory(catalog).delete_files(name for view in incident.views for name in view.media.files)
        write_page(catalog)
