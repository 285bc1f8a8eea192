"""A3D: 1,500 crashes in YouTube compilations, labelled frame by frame in a pickle."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Involves, Listing
from crash_tf.datasets.frame_labels import Excerpt, convert_flags_to_crashes, locate_excerpts
from crash_tf.datasets.layout import require_match


class _StoredArray:
    """Replaces NumPy's classes during unpickling, so that the file can only set plain attributes."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def to_array(self) -> np.ndarray:
        _, _, dtype, _, data = self.state
        return np.frombuffer(data, dtype.state[1] + dtype.arguments[0])


class _LabelUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _StoredArray
        raise pickle.UnpicklingError(f"loading it would run {module}.{name}")


def read_a3d(root: Path) -> Listing:
    path = require_match(root, "A3D_labels.pkl", "A3D")
    try:
        with path.open("rb") as file:
            records = dict(_LabelUnpickler(file).load())
    except Exception as error:  # A corrupt pickle can raise any exception.
        raise CrashTfError(f"{path} is not A3D's label file: {error}") from error
    return locate_excerpts(
        [_parse_excerpt(path, key, record) for key, record in records.items()], root, "a3d", first_number=1
    )


def _parse_excerpt(path: Path, key: str, record: dict[str, Any]) -> Excerpt:
    origin = f"{path}, clip {key}"
    try:
        first, last, target = int(record["clip_start"]), int(record["clip_end"]), record["target"]
        flags = target.to_array() if isinstance(target, _StoredArray) else target
        if not 0 < first <= last or len(flags) != last - first + 1:
            raise CrashTfError(f"{origin}: it has {len(flags)} labels for frames {first} to {last}")
        # ego_only without ego_envolve is contradictory.
        involves: Involves = "ego" if record["ego_envolve"] else "unknown" if record["ego_only"] else "other"
        return Excerpt(
            key,
            record["video_name"],
            first - 1,
            len(flags),
            convert_flags_to_crashes(flags, involves),
            origin,
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CrashTfError(f"{origin}: the record is damaged: {error!r}") from error
