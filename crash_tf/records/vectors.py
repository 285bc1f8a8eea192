"""Tables with a row for each step. They are memory-mapped, so that memory does not grow with the dataset."""

import hashlib
import itertools
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically
from crash_tf.records.manifest import StoredClip

FORMAT_VERSION = 1
_MAGIC = b"crash-tf vectors"


class TableWriter:
    """Appends rows to a temporary file, which lives as long as the array that `finish` returns."""

    def __init__(self, dtype: type, shape: tuple[int, ...] = ()) -> None:
        self._dtype, self._shape = np.dtype(dtype), shape
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # If an error prevents the call of `finish`.

    def add(self, rows: np.ndarray | float) -> None:
        self._file.write(np.asarray(rows, self._dtype).tobytes())

    def finish(self) -> np.ndarray:
        with self._file:
            if not self._file.tell():
                return np.empty((0, *self._shape), self._dtype)
            self._file.flush()
            return np.asarray(np.memmap(self._file, self._dtype, "r")).reshape(-1, *self._shape)


class Vectors:
    """A vector for each step of some clips, computed from their records. Created by `store_vectors`."""

    def __init__(self, path: Path, clips: Sequence[StoredClip]) -> None:
        """Raises ValueError unless the file is complete and was computed from `clips`."""
        starts = list(itertools.accumulate((clip.steps for clip in clips), initial=0))
        self.first_rows = dict(zip((clip.file for clip in clips), starts, strict=False))
        header = _create_header(clips)
        with path.open("rb") as file:
            if file.read(len(header)) != header:
                raise ValueError(f"{path} holds other clips")
            shape = starts[-1], int.from_bytes(file.read(8), "little")
            self.table = np.asarray(np.memmap(file, "<f4", "r", file.tell(), shape))


def _create_header(clips: Sequence[StoredClip]) -> bytes:
    digest = hashlib.sha256(" ".join(f"{clip.file} {clip.digest}" for clip in clips).encode())
    return _MAGIC + FORMAT_VERSION.to_bytes(8, "little") + digest.digest()


def store_vectors(
    path: Path, clips: Sequence[StoredClip], compute: Callable[[StoredClip], Iterable[np.ndarray]]
) -> Vectors:
    """Writes the batches of rows that `compute` yields for each clip to `path`.

    A file that already holds these clips is reused, so its name must identify how the vectors are computed.
    """
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise CrashTfError(f"{path} is not a cache that crash-tf wrote, so it is not replaced")
        with suppress(ValueError):
            return Vectors(path, clips)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as output:
        output.write(_create_header(clips))
        width = 0
        for clip in clips:
            steps = 0
            for rows in compute(clip):
                if not width:
                    width = rows.shape[1]
                    output.write(width.to_bytes(8, "little"))
                output.write(np.asarray(rows, "<f4").reshape(len(rows), width).tobytes())
                steps += len(rows)
            if steps != clip.steps:
                raise ValueError(f"{steps} vectors for the {clip.steps} steps of {clip.name}")
    return Vectors(path, clips)
