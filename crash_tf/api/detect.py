"""`crash_tf.detect` and `crash_tf.watch`, and the parts of them that the command shares."""

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.catalog.generated import create_generated_filter
from crash_tf.catalog.ingestion import IncidentScan
from crash_tf.catalog.layout import check_output_directory
from crash_tf.catalog.locking import delete_abandoned_files, protect_temporary_files
from crash_tf.catalog.store import check_catalog
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import PathLike
from crash_tf.core.formatting import truncate_list
from crash_tf.detection.dispatcher import ProgressCallback
from crash_tf.detection.frames import scan_frames
from crash_tf.detection.live import LiveItem, detect_live
from crash_tf.detection.results import Score
from crash_tf.detection.scanner import Scanner
from crash_tf.detection.source_index import find_sources
from crash_tf.detection.worker import DecodeOptions
from crash_tf.reports.preliminary import EventCallback, PreliminaryReporter
from crash_tf.reports.publication import (
    BUNDLED_MODEL_NAME,
    ReportOptions,
    mark_reported,
    publish_scan,
    record_scan_start,
)
from crash_tf.reports.summary import format_unread_messages
from crash_tf.scoring.model import Model
from crash_tf.scoring.model_directory import BUNDLED_DIRECTORY, resolve_model_directory
from crash_tf.scoring.options import FAST_DECODING, check_options
from crash_tf.telemetry.units import SpeedUnit
from crash_tf.video.connection import is_live, redact_address
from crash_tf.video.live import LiveVideo

MAX_LISTED_PROBLEMS = 10


class IncompleteScanWarning(UserWarning):
    """Some footage was not read or scored, or some output was not written."""


def detect(
    paths: PathLike | Iterable[PathLike] | Iterable[np.ndarray],
    *,
    model: PathLike | None = None,
    threshold: float | None = None,
    setting: str = "default",
    fps: float | None = None,
    output_dir: PathLike | None = None,
    annotate: bool = False,
    fast: bool | None = FAST_DECODING,
    ray_address: str | None = None,
    vehicle: str | None = None,
    new_only: bool = False,
    before: float | None = None,
    after: float | None = None,
    speed_unit: SpeedUnit | None = None,
) -> IncidentScan:
    """Finds the crashes in videos and directories of videos. The options are those of `crash-tf detect`.

    `paths` may instead be the RGB frames of one video, as uint8 arrays, with their rate in `fps`.

    Raises CrashTfError if nothing could be read. If only some of the footage was read and scored, it warns
    with IncompleteScanWarning, and the result's `unread` lists the rest.
    """
    options: dict[str, Any] = {
        "annotate": annotate,
        "vehicle": vehicle,
        "new_only": new_only,
        "before": before,
        "after": after,
        "speed_unit": speed_unit,
    }
    items: Iterator[Any] = iter([paths] if isinstance(paths, str | os.PathLike) else paths)
    first = list(islice(items, 1))
    if first and not isinstance(first[0], str | os.PathLike):
        check_options(threshold, setting, fps)
        if fps is None or output_dir or annotate or ray_address:
            raise UsageError("frames in memory need fps, and allow no output_dir, annotate or ray_address")
        loaded = Model(resolve_model_directory(model))
        report_options, thresholds = (
            ReportOptions(**options),
            loaded.info.select_thresholds(setting, threshold),
        )
        frames_scan = scan_frames(loaded, chain(first, items), fps, *thresholds)
        scan = publish_scan(frames_scan, [], report_options, _get_model_name(loaded))
    else:
        scan = scan_paths(
            [*first, *items],
            model=model,
            threshold=threshold,
            setting=setting,
            fps=fps,
            output_dir=output_dir,
            fast=fast,
            ray_address=ray_address,
            **options,
        )
    problems = [*format_unread_messages(scan.catalog_videos), *scan.write_errors]
    message = "\n".join(truncate_list(problems, MAX_LISTED_PROBLEMS))
    if scan.status == "unreadable":
        raise CrashTfError(message)
    if problems:
        warnings.warn(message, IncompleteScanWarning, stacklevel=2)
    return scan


def watch(
    source: str,
    *,
    model: PathLike | None = None,
    threshold: float | None = None,
    setting: str = "default",
    fps: float | None = None,
    scores: bool = False,
    candidates: bool = False,
) -> Generator[LiveItem, None, None]:
    """Watches an RTSP or HTTP address, a camera device, or "-" for standard input.

    Yields an Event for each crash, a Gap for each interval that was lost or could not be scored.
    `scores` adds a Score for each step, and `candidates` a Candidate for each weaker event.
    """
    check_options(threshold, setting, fps)
    if not is_live(source):
        raise UsageError(f"{redact_address(source)} is not a live source: crash_tf.detect() reads files")
    loaded = Model(resolve_model_directory(model))
    threshold, candidate_threshold = loaded.info.select_thresholds(setting, threshold)
    with LiveVideo(source, fps) as stream:
        for item in detect_live(loaded, stream, threshold, candidate_threshold if candidates else None):
            if scores or not isinstance(item, Score):
                yield item


def scan_paths(
    paths: Sequence[PathLike],
    *,
    model: PathLike | None = None,
    threshold: float | None = None,
    setting: str = "default",
    fps: float | None = None,
    output_dir: PathLike | None = None,
    fast: bool | None = FAST_DECODING,
    ray_address: str | None = None,
    progress: ProgressCallback = lambda *_: None,
    on_event: EventCallback | None = None,
    on_stored: Callable[[], object] | None = None,
    on_result: Callable[[IncidentScan], object] | None = None,
    **report_options: Any,
) -> IncidentScan:
    """Scans, and writes the output directory. `report_options` are fields of ReportOptions.

    `on_event` receives each preliminary crash and candidate, and `on_stored` is called once it is in the
    catalog. Incidents stay new to the catalog until `on_result` has returned.
    """
    check_options(threshold, setting, fps)
    if not paths or "" in paths:
        raise UsageError("give the path of a video or of a directory" + (": one is empty" if paths else ""))
    if live := [source for path in paths if is_live(source := os.fspath(path))]:
        raise UsageError(
            f"{redact_address(live[0])} is a live source: give it alone, or in Python to crash_tf.watch()"
        )
    directory = Path(output_dir) if output_dir else None
    options = ReportOptions(directory, **report_options)
    if directory:
        check_output_directory(directory)
        check_catalog(directory)
    loaded = Model(resolve_model_directory(model))
    scanner = Scanner(
        loaded, DecodeOptions(None if fps is None else float(fps), fast), directory, ray_address
    )
    roots = [Path(path) for path in paths]
    thresholds, model_name = loaded.info.select_thresholds(setting, threshold), _get_model_name(loaded)
    if directory:
        delete_abandoned_files(directory)
    with protect_temporary_files(directory) if directory else nullcontext():
        sources = find_sources(roots, fps, create_generated_filter(roots), scanner.cache)
        started = record_scan_start(roots, options, thresholds[0])
        with PreliminaryReporter(roots, options, model_name, thresholds[0], on_event, on_stored) as reporter:
            on_video = reporter.report_video if on_event or directory else None
            scan = scanner.scan(sources, *thresholds, progress, on_video)
        result = publish_scan(scan, roots, options, model_name, started)
    if on_result:
        on_result(result)
    if directory:
        mark_reported(result, directory)
    return result


def _get_model_name(model: Model) -> str:
    return BUNDLED_MODEL_NAME if model.directory == BUNDLED_DIRECTORY else model.directory.resolve().name
