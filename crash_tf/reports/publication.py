"""The steps after a scan: incidents, their measurements and, with an output directory, all files in it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from crash_tf.catalog.entities import ScanRecord
from crash_tf.catalog.ingestion import IncidentScan, create_scan_record, find_incidents, ingest_scan
from crash_tf.catalog.measurements import measure_incidents
from crash_tf.catalog.originals import copy_originals
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError, UsageError, check_choice
from crash_tf.detection.results import Scan
from crash_tf.reports.evidence import EvidenceWriter
from crash_tf.reports.output_directory import OutputDirectory
from crash_tf.reports.page import write_page
from crash_tf.telemetry.units import SPEED_UNITS, SpeedUnit

BUNDLED_MODEL_NAME = "bundled"
MAX_PADDING_SECONDS = 3600
TERMS_NOTICE = (
    "The bundled model is for research use only, like some of the footage that it was trained on. "
    "For commercial use, train your own: see docs/model-card.md."
)


@dataclass(frozen=True)
class ReportOptions:
    """The options of `crash_tf.detect` that do not affect scores."""

    output_directory: Path | None = None
    vehicle: str | None = None
    new_only: bool = False
    annotate: bool = False
    before: float | None = None
    after: float | None = None
    speed_unit: SpeedUnit | None = None

    def __post_init__(self) -> None:
        paddings = {"before": self.before, "after": self.after}
        is_given = {"annotate": self.annotate, "new_only": self.new_only}
        is_given |= {name: seconds is not None for name, seconds in paddings.items()}
        for name in is_given:
            if is_given[name] and not self.output_directory:
                raise UsageError(f"{name} needs an output_dir")
        for name, seconds in paddings.items():
            if seconds is not None and not 0 <= seconds <= MAX_PADDING_SECONDS:
                raise UsageError(f"{name} must be from 0 to {MAX_PADDING_SECONDS} seconds, not {seconds}")
        if self.vehicle is not None and not self.vehicle.strip():
            raise UsageError("vehicle must not be empty")
        check_choice("speed_unit", self.speed_unit, tuple(SPEED_UNITS))


def record_scan_start(
    paths: Sequence[Path], options: ReportOptions, threshold: float
) -> tuple[ScanRecord, int] | None:
    """Until `publish_scan` gets the result, the catalog lists `paths` as not scanned."""
    if options.output_directory:
        with suppress(CrashTfError, OSError), Catalog(options.output_directory, create=True) as catalog:
            record = create_scan_record(paths, options.vehicle, threshold)
            return record, catalog.save_scan_record(record)
    return None  # `publish_scan` reports a catalog that cannot be written.


def publish_scan(
    scan: Scan,
    paths: Sequence[Path],
    options: ReportOptions,
    model_name: str = BUNDLED_MODEL_NAME,
    started: tuple[ScanRecord, int] | None = None,
) -> IncidentScan:
    """Never loses the result to a write error: those are listed in `write_errors`."""
    errors = [scan.unsaved] if scan.unsaved else []
    published: IncidentScan | None = None
    if options.output_directory:
        try:
            with Catalog(options.output_directory, create=True) as catalog:
                published, unused_files = ingest_scan(
                    catalog, scan, paths, options.vehicle, model_name, started
                )
                OutputDirectory(catalog).delete_files(unused_files)
                published = _apply_settings(catalog, published, options, model_name)
                published = _write_files(catalog, published, options, errors)
                write_page(catalog)
                return _finish_result(published, options, errors)
        except CrashTfError as error:
            errors.append(str(error))
        except OSError as error:
            errors.append(f"cannot write to {options.output_directory}: {error.strerror}")
    published = published or find_incidents(scan, paths, options.vehicle, model_name)
    incidents = measure_incidents(published.incidents, published.results_by_id)
    return _finish_result(replace(published, incidents=incidents), options, errors)


def _finish_result(scan: IncidentScan, options: ReportOptions, errors: list[str]) -> IncidentScan:
    return replace(
        scan,
        incidents=tuple(incident for incident in scan.incidents if incident.is_new or not options.new_only),
        new_only=options.new_only,
        speed_unit=options.speed_unit or scan.speed_unit,
        write_errors=tuple(errors),
    )


def _apply_settings(
    catalog: Catalog, scan: IncidentScan, options: ReportOptions, model_name: str
) -> IncidentScan:
    if options.speed_unit:
        catalog.set_speed_unit(options.speed_unit)
    if model_name == BUNDLED_MODEL_NAME and not catalog.get_setting("terms_notice_reported"):
        catalog.set_setting("terms_notice", TERMS_NOTICE)
        scan = replace(scan, notices=(TERMS_NOTICE,))
    return replace(scan, speed_unit=catalog.speed_unit)


def _write_files(
    catalog: Catalog, scan: IncidentScan, options: ReportOptions, errors: list[str]
) -> IncidentScan:
    """Writes the likeliest incident first, in case the disk fills."""
    results = scan.results_by_id
    writer = EvidenceWriter(catalog, results)
    try:
        incidents = [
            writer.write_incident(incident, options.before, options.after) for incident in scan.incidents
        ]
        scan = replace(scan, incidents=measure_incidents(incidents, results, catalog))
        # An incident may have been confirmed while its card was absent.
        for incident in catalog.list_incidents(verdict="confirmed"):
            errors += copy_originals(catalog, incident, results.keys())
        if options.annotate:
            writer.write_annotated_copies(scan.catalog_videos, scan.threshold)
    finally:
        errors += writer.errors
    return scan


def mark_reported(scan: IncidentScan, output_directory: Path) -> None:
    """Call it once the result has reached the user: until then, `new_only` reports its incidents again."""
    new_ids = [incident.id for incident in scan.incidents if incident.is_new]
    if new_ids or scan.notices:
        # A catalog that cannot be written is already in `write_errors`, and a repeated report loses nothing.
        with suppress(CrashTfError), Catalog(output_directory) as catalog, catalog.transaction():
            if TERMS_NOTICE in scan.notices:
                catalog.set_setting("terms_notice_reported", "true")
            for incident_id in new_ids:
                catalog.update_incident(incident_id, is_new=False)
