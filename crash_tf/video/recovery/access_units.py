"""Finds the frames in MP4 data without an index, between audio, GPS and other data.

A frame is stored as NAL units that each follow their 4-byte length. Other data imitates that pattern by
chance, so all candidates are listed first, and the most plausible sequence of them is then selected.
"""

import heapq
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from crash_tf.video.mp4 import Data
from crash_tf.video.recovery.bitstream import (
    H264,
    HEVC,
    Codec,
    ParameterSets,
    SliceHeader,
    have_same_h264_picture,
)

MAX_FRAME_COUNT = 2_000_000
"""18 hours at 30 frames a second."""

_BLOCK_SIZE = 1 << 21
_HEAD_SIZE = 48
_MAX_PARAMETER_SET_SIZE = 1024
_DISCONTINUITY_COST = 1.25
"""A frame scores 1, so inserting a false one lowers the score."""
_START_CODE = re.compile(rb"\0\0[\0-\2]")
"""Never occurs inside a NAL unit, but often in quiet PCM audio."""


class AccessUnit(NamedTuple):
    """The bytes of one frame."""

    start: int
    end: int
    slice_head: bytes
    parameter_sets: tuple[bytes, ...]


class ParsedFrame(NamedTuple):
    start: int
    end: int
    header: SliceHeader


def iterate_units(data: Data, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each length-prefixed unit, until one is empty or exceeds `end`."""
    while start + 4 < (unit_end := start + 4 + int.from_bytes(data[start : start + 4])) <= end:
        yield start + 4, unit_end
        start = unit_end


def is_complete_sample(data: Data, start: int, size: int) -> bool:
    """Whether NAL units fill the `size` bytes at `start`, apart from padding."""
    if start + size > len(data):
        return False
    end = max((unit_end for _, unit_end in iterate_units(data, start, start + size)), default=start)
    return end > start and not any(data[end : min(start + size, end + 64)])


def find_access_units(data: Data, codec: Codec, start: int, end: int) -> list[AccessUnit]:
    """Returns every candidate from `start` to `end`, ordered by its first slice. Candidates may overlap."""
    unit_types = np.array([codec.get_unit_type(byte) for byte in range(256)])
    is_slice = np.isin(unit_types, codec.slice_types)
    is_prefix = np.isin(unit_types, codec.prefix_types + codec.parameter_set_types)
    access_units: list[AccessUnit] = []
    prefixes: dict[int, int] = {}
    for block_start in range(start, end, _BLOCK_SIZE):
        block = np.frombuffer(data[block_start : min(block_start + _BLOCK_SIZE + 6, end)], np.uint8)
        offsets = np.flatnonzero((block[:-6] == 0) & (block[4:-2] | block[5:-1] != 0))
        if codec is HEVC:  # Layer 0, and a temporal id from 1.
            offsets = offsets[(block[offsets + 5] > 0) & (block[offsets + 5] < 8)]
        sizes = sum(block[offsets + index].astype(np.int64) << 8 * (3 - index) for index in (1, 2, 3))
        spans = block_start + np.stack([offsets + 4 + sizes, offsets], axis=1)
        fits = (sizes > codec.header_size) & (spans[:, 0] <= end)
        first_bytes = block[offsets + 4]
        prefixes = {
            unit_end: offset for unit_end, offset in prefixes.items() if unit_end > block_start - 65536
        }
        prefixes.update(spans[fits & is_prefix[first_bytes] & (sizes < 65536)].tolist())
        starts_frame = fits & is_slice[first_bytes] & (block[offsets + 4 + codec.header_size] >= 128)
        for _, offset in spans[starts_frame].tolist():
            if access_unit := _read_access_unit(data, codec, offset, end, prefixes):
                access_units.append(access_unit)
        if len(access_units) > MAX_FRAME_COUNT:
            raise ValueError(f"there are more than {MAX_FRAME_COUNT} frames")
    return access_units


def _read_access_unit(
    data: Data, codec: Codec, start: int, limit: int, prefixes: dict[int, int]
) -> AccessUnit | None:
    """Extends the first slice at `start`. `prefixes` maps the end of each prefix unit to its start."""
    units = iterate_units(data, start, limit)
    slice_start, end = next(units, (0, 0))
    if not (slice_head := _read_unit_head(data, slice_start, end)):
        return None
    for unit_start, unit_end in units:
        head = _read_unit_head(data, unit_start, unit_end)
        if not _continues_frame(
            codec, slice_head, head, data[unit_end - 1 : unit_end], unit_end - unit_start
        ):
            break
        end = unit_end
    parameter_sets: list[bytes] = []
    while start in prefixes and (head := _read_unit_head(data, prefixes[start] + 4, start)):
        if codec.get_unit_type(head[0]) in codec.parameter_set_types:
            if head[0] < 32 or start - prefixes[start] > _MAX_PARAMETER_SET_SIZE:  # nal_ref_idc is never 0.
                break
            parameter_sets.insert(0, data[prefixes[start] + 4 : start])
        elif start - prefixes[start] > 7 and data[start - 1 : start] != b"\x80":
            break  # Neither a delimiter nor a message with its trailing bits.
        start = prefixes.pop(start)
    return AccessUnit(start, end, slice_head, tuple(parameter_sets))


def _continues_frame(codec: Codec, slice_head: bytes, head: bytes, last_byte: bytes, size: int) -> bool:
    """Whether a unit is another slice of the same frame, an end marker, filler data or a suffix message."""
    header, payload = head[: codec.header_size], head[codec.header_size :]
    if header == slice_head[: codec.header_size]:
        is_later_slice = b"" < payload < b"\x80"
        return is_later_slice and (codec is HEVC or have_same_h264_picture(slice_head, head))
    is_suffix = bool(head) and codec.get_unit_type(head[0]) in codec.suffix_types
    if codec is H264:
        return is_suffix and head[0] < 32 and (size == 1 or not payload.strip(b"\xff\x80"))
    return is_suffix and (size == 2 or last_byte == b"\x80")


def _read_unit_head(data: Data, start: int, end: int) -> bytes:
    """Returns b"" if the bytes cannot start a NAL unit."""
    head = data[start : min(start + _HEAD_SIZE, end)].rstrip(b"\0")
    return b"" if _START_CODE.search(head) else head


def parse_frames(access_units: Iterable[AccessUnit], parameters: ParameterSets) -> list[ParsedFrame]:
    frames = []
    for unit in access_units:
        with suppress(ValueError):
            frames.append(ParsedFrame(unit.start, unit.end, parameters.parse_slice_header(unit.slice_head)))
    return sorted(frames)


def select_frames(
    candidates: Sequence[ParsedFrame], parameters: ParameterSets, is_interleaved: bool = False
) -> list[ParsedFrame]:
    """Drops the false candidates. `is_interleaved` says that frames of several cameras alternate."""
    cost = 0.0 if is_interleaved else _DISCONTINUITY_COST
    selected = _find_best_sequence(candidates, parameters, cost)
    if parameters.codec is not H264:
        return selected
    # With a one-byte NAL header, a few false frames fit the sequence. Most with their signature do not.
    listed, kept = (Counter(frame.header.signature for frame in frames) for frames in (candidates, selected))
    return [frame for frame in selected if 4 * kept[frame.header.signature] > listed[frame.header.signature]]


def _find_best_sequence(
    candidates: Sequence[ParsedFrame], parameters: ParameterSets, discontinuity_cost: float
) -> list[ParsedFrame]:
    """Dynamic programming: the most frames that do not overlap, with the fewest discontinuities."""
    scores: list[float] = []
    predecessors: list[int] = []
    unfinished: list[tuple[int, int]] = []
    recent: deque[int] = deque(maxlen=32)
    best = (0.0, -1)
    for index, frame in enumerate(candidates):
        while unfinished and unfinished[0][0] <= frame.start:
            recent.append(finished := heapq.heappop(unfinished)[1])
            best = max(best, (scores[finished], finished))
        choice = (best[0] - discontinuity_cost, best[1])
        for other in reversed(recent):
            if scores[other] > choice[0] and parameters.is_successor(candidates[other].header, frame.header):
                choice = (scores[other], other)
        # The small bonus prefers a frame to a false candidate that it contains.
        scores.append(choice[0] + 1 + 0.01 * (choice[1] >= 0 and candidates[choice[1]].end == frame.start))
        predecessors.append(choice[1])
        heapq.heappush(unfinished, (frame.end, index))
    sequence, index = [], max(range(len(scores)), key=scores.__getitem__, default=-1)
    while index >= 0:
        sequence.append(candidates[index])
        index = predecessors[index]
    return sequence[::-1]
