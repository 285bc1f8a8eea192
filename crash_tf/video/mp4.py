"""Reads and builds the boxes of an MP4 or MOV file."""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple


class FileBytes:
    """An open file that is sliced like `bytes`. Unlike a memory map, it survives the removal of a card."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, end, _ = span.indices(self._size)
        self._file.seek(start)
        return self._file.read(max(end - start, 0))


type Data = bytes | FileBytes


class Box(NamedTuple):
    kind: bytes
    start: int
    body: int
    """The offset after the header."""
    end: int
    """As the header states it, so beyond the data if the box is truncated."""


def is_mp4(head: bytes) -> bool:
    return head[4:8] in (b"ftyp", b"mdat", b"moov", b"wide", b"free", b"skip")


def iterate_boxes(data: Data, start: int = 0, end: int | None = None) -> Iterator[Box]:
    """Yields the boxes from `start` until `end` or the first invalid header."""
    end = len(data) if end is None else min(end, len(data))
    while start + 8 <= end:
        header = data[start : start + 16]
        size, kind, header_size = int.from_bytes(header[:4]), header[4:8], 8
        if size == 1:
            size, header_size = int.from_bytes(header[8:]), 16
        size = size or end - start
        if size < header_size or not all(32 <= byte < 127 or byte == 0xA9 for byte in kind):
            return
        yield Box(kind, start, start + header_size, start + size)
        start += size


def find_box(data: Data, path: bytes) -> bytes | None:
    """Returns the body of the first box at `path`, such as b"mdia/mdhd"."""
    kind, _, subpath = path.partition(b"/")
    for box in iterate_boxes(data):
        if box.kind == kind:
            body = data[box.body : box.end]
            return find_box(body, subpath) if subpath else body
    return None


def build_box(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return (8 + len(body)).to_bytes(4) + kind + body
