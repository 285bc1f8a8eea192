"""DoTA: 4,677 anomalies in YouTube compilations, each an interval of frames."""

import json
from pathlib import Path
from typing import Any

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Crash, Involves, Listing
from crash_tf.datasets.frame_labels import LABEL_RATE, Excerpt, locate_excerpts
from crash_tf.datasets.layout import require_match
from crash_tf.datasets.table import read_label_text

SPLIT_BY_NAME = {"metadata_train.json": "train", "metadata_val.json": "test"}
"""Published results are on the split that the files call val."""


def read_dota(root: Path) -> Listing:
    directory = require_match(root, "metadata_*.json", "DoTA").parent
    excerpts = []
    for path in (directory / name for name in SPLIT_BY_NAME if (directory / name).exists()):
        try:
            records = dict(json.loads(read_label_text(path)))
        except (TypeError, ValueError) as error:
            raise CrashTfError(f"{path} is not DoTA's label file: {error}") from error
        excerpts += [_parse_excerpt(path, key, record) for key, record in records.items()]
    return locate_excerpts(excerpts, root, "dota", first_number=0)


def _parse_excerpt(path: Path, key: str, record: dict[str, Any]) -> Excerpt:
    origin = f"{path}, clip {key}"
    try:
        first, frame_count = int(record["video_start"]), int(record["num_frames"])
        # One official record's anomaly ends after its last frame.
        start, end = int(record["anomaly_start"]), min(int(record["anomaly_end"]), frame_count)
        involves: Involves = "ego" if record["anomaly_class"].startswith("ego") else "other"
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CrashTfError(f"{origin}: the record is damaged: {error!r}") from error
    if first < 1 or not 0 <= start < end:
        raise CrashTfError(f"{origin}: an anomaly from frame {start} to {end} of {frame_count} is impossible")
    crash = Crash(start / LABEL_RATE, end / LABEL_RATE, involves)
    return Excerpt(
        key, key.rpartition("_")[0], first - 1, frame_count, (crash,), origin, SPLIT_BY_NAME[path.name]
    )
