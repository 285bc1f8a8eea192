"""Bounded access to the parts of a video file that hold telemetry, and to its side files."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from av.container import InputContainer
from av.stream import Discard, Stream

from crash_tf.video.mp4 import FileBytes, iterate_boxes

MAX_PAYLOAD_BYTES = 32 << 20
"""The limit for one box or side file. A day of NMEA sentences at 1 Hz has about 13 MB."""
MAX_TRACK_BYTES = 256 << 20
MAX_RECORD_COUNT = 1_000_000
MAX_BOX_COUNT = 256
"""The limit for the children of one box. Only a fragmented file has more, after those that matter."""

_BLACKVUE_STEM = re.compile(r"(\d{8}_\d{6}_[A-Z])[FRIO][LS]?", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    path: Path
    data: FileBytes
    container: InputContainer | None
    """None if the demuxer cannot open the file."""

    def read_bytes(self, offset: int, size: int) -> bytes:
        _check_payload_size(size)
        return self.data[offset : offset + size]

    def read_box(self, parent_type: bytes, box_type: bytes) -> bytes:
        """Returns the payload of a child of a top-level MP4 box, or no bytes if there is none."""
        start, end = self._child_boxes.get((parent_type, box_type), (0, 0))
        return self.read_bytes(start, end - start)

    @cached_property
    def side_files(self) -> dict[str, Path]:
        return find_side_files_by_suffix(self.path)

    def read_side_file(self, suffix: str) -> bytes:
        if not (path := self.side_files.get(suffix)):
            return b""
        _check_payload_size(path.stat().st_size)
        return path.read_bytes()

    def read_packets(self, streams: Sequence[Stream]) -> Iterator[tuple[float, float, bytes]]:
        """Yields the time, the duration and the data of each packet of `streams`."""
        if not (self.container and streams):
            return
        indices = {stream.index for stream in streams}
        for stream in self.container.streams:
            stream.discard = Discard.default if stream.index in indices else Discard.all
        video = next(iter(self.container.streams.video), None)
        origin = float((video.start_time or 0) * (video.time_base or 0)) if video else 0.0
        for packet in islice(self.container.demux(*streams), MAX_RECORD_COUNT):
            if packet.size and packet.pts is not None:
                tick = float(packet.time_base)
                yield packet.pts * tick - origin, (packet.duration or 0) * tick, bytes(packet)

    @cached_property
    def _child_boxes(self) -> dict[tuple[bytes, bytes], tuple[int, int]]:
        return {
            (parent.kind, box.kind): (box.body, min(box.end, parent.end, len(self.data)))
            for parent in islice(iterate_boxes(self.data), MAX_BOX_COUNT)
            if parent.kind in (b"moov", b"free")
            for box in islice(iterate_boxes(self.data, parent.body, parent.end), MAX_BOX_COUNT)
        }


def _check_payload_size(size: int) -> None:
    if size > MAX_PAYLOAD_BYTES:
        raise ValueError(f"{size:,} bytes of data exceed the limit of {MAX_PAYLOAD_BYTES >> 20} MiB")


def find_side_files_by_suffix(path: Path) -> dict[str, Path]:
    """Tests candidate names, because listing the directory for each video would take quadratic time."""
    path = path.absolute()
    # Strings, because creating a Path for each candidate takes longer than testing it.
    directory, stem = str(path.parent), path.stem
    nmea_directory = os.path.join(path.parent.parent, "SYSTEM", "NMEA", path.parent.name)  # noqa: PTH118
    shared_stem = match[1] if (match := _BLACKVUE_STEM.fullmatch(stem)) else stem
    locations = {
        ".gps": [(directory, shared_stem), (directory, stem)],
        ".3gf": [(directory, shared_stem), (directory, stem)],
        ".nmea": [(directory, stem), (nmea_directory, stem)],
        ".json": [(directory, "event")],
    }
    found: dict[str, Path] = {}
    for suffix, candidates in locations.items():
        for parent, name in dict.fromkeys(candidates):
            for spelling in (suffix, suffix.upper()):
                candidate = f"{parent.rstrip(os.sep)}{os.sep}{name}{spelling}"
                if suffix not in found and os.path.isfile(candidate):  # noqa: PTH113
                    found[suffix] = Path(candidate)
    return found
