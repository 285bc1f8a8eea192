"""Telemetry as JSON, CSV and GPX text."""

import csv
import io
import json
from collections.abc import Callable
from datetime import UTC, datetime
from xml.etree import ElementTree

import numpy as np

from crash_tf.telemetry.series import ACCELERATION_COLUMNS, GPS_COLUMNS, Telemetry

GPX_NAMESPACE = "http://www.topografix.com/GPX/1/1"
MAX_SEGMENT_GAP = 5.0
"""Seconds without a fix after which a GPX track starts a new segment."""


def format_json(telemetry: Telemetry) -> str:
    return json.dumps(telemetry.to_dict(), allow_nan=False) + "\n"


def format_csv(telemetry: Telemetry) -> str:
    """One row per GPS fix and one per acceleration sample, in time order."""
    values = telemetry.to_dict()
    rows = [
        dict(zip(columns, row, strict=True))
        for columns in (values["gps"], values["acceleration"])
        for row in zip(*columns.values(), strict=True)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(GPS_COLUMNS | ACCELERATION_COLUMNS), lineterminator="\n")
    writer.writeheader()
    writer.writerows(sorted(rows, key=lambda row: row["time"]))
    return text.getvalue()


def format_gpx(telemetry: Telemetry) -> str:
    gps = telemetry.gps
    root = ElementTree.Element("gpx", version="1.1", creator="crash-tf", xmlns=GPX_NAMESPACE)
    track, previous_time = ElementTree.SubElement(root, "trk"), -np.inf
    for time, latitude, longitude, _ in gps.rows[~np.isnan(gps.latitude)].tolist():
        if time - previous_time > MAX_SEGMENT_GAP:
            segment = ElementTree.SubElement(track, "trkseg")
        previous_time = time
        point = ElementTree.SubElement(segment, "trkpt", lat=f"{latitude:.7f}", lon=f"{longitude:.7f}")
        if gps.start_utc is not None:
            stamp = datetime.fromtimestamp(gps.start_utc + time, UTC).isoformat(timespec="milliseconds")
            ElementTree.SubElement(point, "time").text = stamp.replace("+00:00", "Z")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


FORMATTERS: dict[str, Callable[[Telemetry], str]] = {
    "json": format_json,
    "csv": format_csv,
    "gpx": format_gpx,
}
