"""Incidents from scan results with known answers."""

import hashlib
from dataclasses import replace
from pathlib import Path

from crash_tf.recordings.linking import Alignment
from crash_tf.reports.publication import ReportOptions, publish_scan
from crash_tf.scoring.events import Event
from crash_tf.video.fingerprint import compute_fingerprint
from tests.scans import create_scan


def add_fingerprint(result):
    """A file that does not exist is identified by its name."""
    if result.fingerprint or (result.status == "unreadable" and not result.path.exists()):
        return result
    if result.path.exists():
        return replace(result, fingerprint=compute_fingerprint(result.path))
    return replace(result, fingerprint=hashlib.sha256(ascii(result.path.name).encode()).hexdigest()[:32])


def publish_results(*results, paths=(), threshold=0.5, **options):
    scan = create_scan(*map(add_fingerprint, results), threshold=threshold)
    return publish_scan(scan, [Path(path) for path in paths], ReportOptions(**options))


def align_cameras(*results):
    """Makes them views of each other, by their clocks."""

    def get_alignment(result, other):
        offset = result.recorded_at and (result.recorded_at - other.recorded_at).total_seconds()
        return Alignment(other.path, other.camera, offset or 0.0)

    return [
        replace(result, views=tuple(get_alignment(result, other) for other in results if other is not result))
        for result in results
    ]


def mark_copy(result, original, offset):
    return replace(result, copy_of=original.path, originals=(Alignment(original.path, 0, offset),))


def add_candidate(result, start, score=0.3):
    return replace(result, candidates=(*result.candidates, Event(start, start + 0.2, start + 1, score)))


def describe_views(incident):
    return [(view.path.name, round(view.start, 1)) for view in incident.views]
