"""A broken MP4 file, presented to the demuxer with a repaired index."""

import os
from pathlib import Path


class RepairedFile:
    """The whole original as one mdat box, followed by `index`. Every byte keeps its offset.

    PyAV does not close a file object, so the original is open only during a read.
    """

    def __init__(self, path: Path, index: bytes) -> None:
        self._path, self._index, self._position = path, index, 0
        self._size = size = path.stat().st_size
        self._header = size.to_bytes(4) + b"mdat" if size < 1 << 32 else b"\0\0\0\1mdat" + size.to_bytes(8)

    def read(self, size: int) -> bytes:
        if self._position < len(self._header):
            data = self._header[self._position :][:size]
        elif self._position < self._size:
            with self._path.open("rb", buffering=0) as file:
                file.seek(self._position)
                data = file.read(min(size, self._size - self._position))
        else:
            data = self._index[(start := self._position - self._size) : start + size]
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size + len(self._index))[whence]
        return self._position

    def tell(self) -> int:
        return self._position
