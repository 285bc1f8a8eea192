"""Parses and builds the tracks of an MP4 index (the moov box)."""

import re
import struct
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from crash_tf.video.mp4 import Data, build_box, find_box, iterate_boxes
from crash_tf.video.recovery.access_units import MAX_FRAME_COUNT
from crash_tf.video.recovery.bitstream import CODECS, Codec, ParameterSets
from crash_tf.video.recovery.codec_config import extract_parameter_sets, get_config

SAMPLE = np.dtype([("offset", "i8"), ("size", "i8"), ("duration", "i8"), ("delay", "i8"), ("is_key", "?")])
"""A row of a sample table. `delay` is the presentation time minus the decoding time."""
IDENTITY_MATRIX = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
LOST_SAMPLE_SPAN = (4, 8)
"""The offset and size given to a lost frame. Those bytes never decode, so the loss is reported as damage."""

MAX_INDEX_SIZE = 128 << 20
MAX_BOX_COUNT = 100_000

_INDEX_SEARCH_SIZE = 8 << 20
_VERSION_0, _VERSION_1 = bytes(4), b"\1\0\0\0"


class StoredTrack:
    """A trak box as the file has it. An attribute raises ValueError if its boxes are missing or invalid."""

    def __init__(self, body: bytes) -> None:
        self.body = body
        self._tables = find_box(body, b"mdia/minf/stbl") or b""
        self.sample_entry = (find_box(self._tables, b"stsd") or b"")[8:]
        self.codec: Codec | None = next(
            (c for c in CODECS if self.sample_entry[4:8] in c.sample_formats), None
        )
        self.is_video = self.codec is not None or (find_box(body, b"mdia/hdlr") or b"")[8:12] == b"vide"
        self.config = get_config(self.sample_entry, self.codec) if self.codec else b""
        self.size = int.from_bytes(self.sample_entry[34:36]), int.from_bytes(self.sample_entry[32:34])

    @cached_property
    def parameters(self) -> ParameterSets | None:
        return extract_parameter_sets(self.config, self.codec) if self.codec else None

    @property
    def timescale(self) -> int:
        return parse_timescale(find_box(self.body, b"mdia/mdhd") or b"")

    @property
    def matrix(self) -> bytes:
        header = find_box(self.body, b"tkhd") or b""
        return header[-44:-8] if len(header) >= 84 else IDENTITY_MATRIX

    @cached_property
    def chunks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offset, sample count and size of each chunk."""
        is_wide = find_box(self._tables, b"co64") is not None
        offsets = self._read_table(b"co64", 1, ">i8") if is_wide else self._read_table(b"stco", 1)
        runs = self._read_table(b"stsc", 3)
        run_lengths = np.diff(np.minimum(runs[:, 0], len(offsets) + 1), append=len(offsets) + 1)
        counts = _expand_runs(runs[:, 1], run_lengths, len(offsets))
        if constant_size := self._get_constant_size():
            return offsets[:, 0], counts, counts * constant_size
        totals = np.cumsum(np.append(0, self._read_sizes()))
        return (
            offsets[:, 0],
            counts,
            np.diff(totals[np.minimum(np.cumsum(counts), len(totals) - 1)], prepend=0),
        )

    @cached_property
    def samples(self) -> np.ndarray:
        """The sample table. Samples that no chunk holds have offset 0."""
        sizes = self._read_sizes()
        samples = np.zeros(len(sizes), SAMPLE)
        samples["size"] = sizes
        chunk_offsets, counts, _ = self.chunks
        chunk_ends = np.cumsum(counts)
        indices = np.arange(min(len(sizes), counts.sum()))
        chunk_indices = np.searchsorted(chunk_ends, indices, side="right")
        totals = np.cumsum(sizes) - sizes
        within_chunk = totals[indices] - totals[(chunk_ends - counts)[chunk_indices]]
        samples["offset"][indices] = chunk_offsets[chunk_indices] + within_chunk
        runs = self._read_table(b"stts", 2)
        samples["duration"] = _expand_runs(runs[:, 1], runs[:, 0], len(sizes))
        if find_box(self._tables, b"ctts"):
            runs = self._read_table(b"ctts", 2, ">i4")
            samples["delay"] = _expand_runs(runs[:, 1], runs[:, 0], len(sizes))
        numbers = np.arange(1, len(sizes) + 1)
        key_numbers = self._read_table(b"stss", 1) if find_box(self._tables, b"stss") else numbers
        samples["is_key"] = np.isin(numbers, key_numbers)
        return samples

    def get_frame_duration(self) -> float:
        """Returns the mean in seconds, without pauses."""
        durations = self.samples["duration"]
        if not len(durations) or not 1 / 1001 < (median := np.median(durations)) / self.timescale < 60:
            raise ValueError("the track has no plausible frame rate")
        return float(durations[durations <= 4 * median].mean() / self.timescale)

    def _get_constant_size(self) -> int:
        return int.from_bytes((find_box(self._tables, b"stsz") or b"")[4:8])

    def _read_sizes(self) -> np.ndarray:
        if not (constant_size := self._get_constant_size()):
            return self._read_table(b"stsz", 1, header_size=12)[:, 0]
        count = int.from_bytes((find_box(self._tables, b"stsz") or b"")[8:12])
        if count > MAX_FRAME_COUNT:
            raise ValueError(f"the track has {count} samples")
        return np.full(count, constant_size)

    def _read_table(
        self, kind: bytes, column_count: int, dtype: str = ">u4", header_size: int = 8
    ) -> np.ndarray:
        body = find_box(self._tables, kind) or b""
        row_count = int.from_bytes(body[header_size - 4 : header_size])
        return (
            np.frombuffer(body, dtype, row_count * column_count, header_size)
            .reshape(-1, column_count)
            .astype(np.int64)
        )


@dataclass
class RebuiltTrack:
    sample_entry: bytes
    timescale: int
    samples: np.ndarray
    matrix: bytes = IDENTITY_MATRIX
    boxes: dict[bytes, bytes] = field(default_factory=dict)
    """The bodies of the original's edts, hdlr and udta boxes, where they are kept."""

    def build(self, track_id: int, movie_timescale: int) -> bytes:
        samples = self.samples
        duration = int(samples["duration"].sum())
        movie_duration = min(duration * movie_timescale // self.timescale, 1 << 62)
        width, height = struct.unpack_from(">HH", self.sample_entry, 32)
        tables = build_box(
            b"stbl",
            build_box(b"stsd", _VERSION_0, (1).to_bytes(4), self.sample_entry),
            _build_table(b"stts", np.ones(len(samples)), samples["duration"]),
            _build_table(b"ctts", np.ones(len(samples)), samples["delay"]) if samples["delay"].any() else b"",
            _build_table(b"stss", np.flatnonzero(samples["is_key"]) + 1),
            _build_table(b"stsc", *np.ones((3, 1))),
            _build_table(b"stsz", samples["size"], header=bytes(8)),
            _build_table(b"co64", samples["offset"], dtype=">i8"),
        )
        return build_box(
            b"trak",
            build_box(
                b"tkhd",
                struct.pack(
                    ">I16xI4xQ16x36sII",
                    0x01000003,
                    track_id,
                    movie_duration,
                    self.matrix,
                    width << 16,
                    height << 16,
                ),
            ),
            *(build_box(kind, self.boxes[kind]) for kind in (b"edts", b"udta") if kind in self.boxes),
            build_box(
                b"mdia",
                build_box(b"mdhd", _VERSION_1, struct.pack(">16xIQ4x", self.timescale, duration)),
                build_box(b"hdlr", bytes(8), b"vide", bytes(12), self.boxes.get(b"hdlr", b"")[24:] or b"\0"),
                build_box(b"minf", tables),
            ),
        )


def read_index(data: Data) -> bytes:
    """Returns the body of the moov box, or b"" if there is none."""
    boxes = islice(iterate_boxes(data), MAX_BOX_COUNT)
    box = next((box for box in boxes if box.kind == b"moov"), None)
    return data[box.body : min(box.end, box.body + MAX_INDEX_SIZE)] if box else b""


def search_index(data: Data) -> bytes:
    """Returns the body of a moov box near the end, which a wrong size of an earlier box makes unreachable."""
    tail = data[-_INDEX_SEARCH_SIZE:]
    match = re.search(rb"moov\0\0\0.mvhd", tail, re.DOTALL)
    return read_index(tail[max(match.start() - 4, 0) :]) if match else b""


def parse_tracks(moov: bytes) -> list[StoredTrack]:
    return [StoredTrack(moov[box.body : box.end]) for box in iterate_boxes(moov) if box.kind == b"trak"]


def parse_timescale(header: bytes) -> int:
    """Returns the ticks a second of an mvhd or mdhd box."""
    offset = 20 if header.startswith(b"\1") else 12
    if not 0 < (timescale := int.from_bytes(header[offset : offset + 4])) < 1 << 31:
        raise ValueError(f"the timescale is {timescale}")
    return timescale


def _expand_runs(values: np.ndarray, run_lengths: np.ndarray, count: int) -> np.ndarray:
    """Returns the first `count` values of a run-length table, padded with zeros."""
    if (run_lengths < 0).any():
        raise ValueError("a run has a negative length")
    return np.append(values, 0)[np.searchsorted(np.cumsum(run_lengths), np.arange(count), side="right")]


def _build_table(kind: bytes, *columns: np.ndarray, dtype: str = ">u4", header: bytes = _VERSION_0) -> bytes:
    rows = np.stack(columns, axis=1).astype(dtype)
    return build_box(kind, header, len(rows).to_bytes(4), rows.tobytes())
