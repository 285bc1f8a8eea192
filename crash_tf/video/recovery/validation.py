"""Checks an existing MP4 index against the file, and corrects the entries that are wrong."""

import struct
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from crash_tf.video.mp4 import Data, find_box
from crash_tf.video.recovery.access_units import (
    ParsedFrame,
    find_access_units,
    is_complete_sample,
    iterate_units,
    parse_frames,
    select_frames,
)
from crash_tf.video.recovery.bitstream import H264, ParameterSets
from crash_tf.video.recovery.codec_config import is_config_valid
from crash_tf.video.recovery.tracks import LOST_SAMPLE_SPAN, StoredTrack

PROBE_SIZE = 8 << 20
EDIT_TOLERANCE = 0.5
"""Seconds by which an edit list may show less than the headers state."""

type Span = tuple[int, int]


def has_unwritten_tables(track: StoredTrack) -> bool:
    """Whether most of the chunk offsets were never written, or the tables cannot be parsed."""
    try:
        offsets = track.chunks[0]
    except ValueError:
        return True
    return 2 * int(np.count_nonzero(offsets)) < len(offsets)


def has_wrong_config(data: Data, track: StoredTrack) -> bool:
    if track.parameters and is_config_valid(track.config, track.parameters):
        return False
    length_field = track.config[4:5] if track.codec is H264 else track.config[21:22]
    if track.sample_entry[4:8] in (b"avc3", b"hev1") and not track.parameters and length_field >= b"\3":
        return False  # These formats may keep their parameter sets in the stream.
    # Lengths of another size than 4 bytes are valid too.
    return any(is_complete_sample(data, *span) for span in track.samples[["offset", "size"]][:8].tolist())


def check_timestamps(track: StoredTrack) -> None:
    """Raises ValueError if the durations and delays cannot be those of a recording."""
    samples, frame_ticks = track.samples, track.get_frame_duration() * track.timescale
    if (
        np.count_nonzero(samples["duration"] == 0) > 2 + len(samples) // 20
        or samples["duration"][:-1].max(initial=0) > 86_400 * track.timescale
        or np.abs(samples["delay"]).max() > 64 * frame_ticks + 4 * samples["duration"].max()
    ):
        raise ValueError("the timestamps are implausible")


def has_wrong_edit_list(track: StoredTrack, movie_timescale: int) -> bool:
    """Whether the edit list hides frames that the track header counts in its duration."""
    edit_list, header = find_box(track.body, b"edts/elst"), find_box(track.body, b"tkhd") or b""
    if edit_list is None:
        return False
    entry = struct.Struct(">Qq4x" if edit_list.startswith(b"\1") else ">Ii4x")
    entry_count = min(int.from_bytes(edit_list[4:8]), max(len(edit_list) - 8, 0) // entry.size)
    media_seconds = (track.samples["duration"].sum() + track.samples["delay"].max()) / track.timescale
    shown_seconds = sum(
        min(duration / movie_timescale, max(media_seconds - max(start, 0) / track.timescale, 0))
        for duration, start in entry.iter_unpack(edit_list[8 : 8 + entry_count * entry.size])
    )
    stated_seconds = (
        int.from_bytes(header[28:36] if header.startswith(b"\1") else header[20:24]) / movie_timescale
    )
    return entry_count > 0 and shown_seconds < min(stated_seconds or np.inf, media_seconds) - EDIT_TOLERANCE


def has_misplaced_samples(track: StoredTrack, data_end: int | None) -> bool:
    """`data_end` is None for a truncated file, whose last samples are rightly beyond its end."""
    starts = track.samples["offset"]
    ends = starts + track.samples["size"]
    is_beyond_end = data_end is not None and ends.max() > data_end
    return bool(
        is_beyond_end or (starts[1:] < ends[:-1]).any() or not (starts.all() and (ends > starts).all())
    )


def relocate_samples(
    data: Data, track: StoredTrack, parameters: ParameterSets, foreign_offsets: set[int]
) -> np.ndarray:
    """Returns the sample table with each invalid entry replaced by a frame found between its neighbours."""
    samples = track.samples.copy()
    offsets, sizes = samples["offset"], samples["size"]
    is_valid = np.array([is_complete_sample(data, *span) for span in samples[["offset", "size"]].tolist()])
    _, inverse, counts = np.unique(offsets, return_inverse=True, return_counts=True)
    is_valid &= (counts[inverse] == 1) & ~np.isin(offsets, list(foreign_offsets))
    searched_end = 0
    for first, last in np.flatnonzero(np.diff(~is_valid, prepend=False, append=False)).reshape(-1, 2):
        start = max(searched_end, int(offsets[first - 1] + sizes[first - 1]) if first else 0)
        searched_end = max(start, int(offsets[last]) if last < len(samples) else len(data))
        frames = _find_frames(data, parameters, (start, searched_end), foreign_offsets)
        spans = [(frame.start, frame.end - frame.start) for frame in frames]
        if len(spans) != last - first:
            by_size = {size: (offset, size) for offset, size in spans}
            spans = [by_size.pop(size, LOST_SAMPLE_SPAN) for size in sizes[first:last].tolist()]
        offsets[first:last], sizes[first:last] = np.array(spans).T
    return samples


def has_frames_after_index(
    data: Data,
    samples: np.ndarray,
    parameters: ParameterSets,
    spans: Sequence[Span],
    foreign_offsets: set[int],
) -> bool:
    """Whether the recording continues after its last sample, as when the index is updated periodically.

    Reserved space may hold frames of an older recording, which do not continue the sequence.
    """
    offset, size = samples[["offset", "size"]][samples["offset"].argmax()].tolist()
    for start, end in [(max(start, offset + size), end) for start, end in spans if end > offset + size][:4]:
        frames = _find_frames(data, parameters, (start, min(end, start + PROBE_SIZE)), foreign_offsets)
        if len(frames) > 2:
            for unit_start, _ in iterate_units(data, offset, offset + size):
                if (
                    parameters.codec.get_unit_type(data[unit_start : unit_start + 1][0])
                    in parameters.codec.slice_types
                ):
                    with suppress(ValueError):
                        last_header = parameters.parse_slice_header(data[unit_start : unit_start + 48])
                        return parameters.is_successor(last_header, frames[0].header)
            return True
    return False


def has_unlisted_track(
    data: Data, tracks: Sequence[StoredTrack], parameters: ParameterSets, spans: Sequence[Span]
) -> bool:
    """Whether frames that no track lists lie between the listed ones, as when a camera's track is lost."""
    listed_size = sum(track.chunks[2].sum() for track in tracks)
    offsets = np.concatenate([track.samples["offset"] for track in tracks if track.is_video])
    start, end = spans[0][0], min(int(offsets.max()), len(data))
    if listed_size > 0.8 * (end - start):
        return False
    span = (start, min(end, start + PROBE_SIZE))
    return len(_find_frames(data, parameters, span, set(offsets.tolist()))) >= 10


def _find_frames(
    data: Data, parameters: ParameterSets, span: Span, excluded_offsets: set[int]
) -> list[ParsedFrame]:
    candidates = parse_frames(find_access_units(data, parameters.codec, *span), parameters)
    return select_frames([frame for frame in candidates if frame.start not in excluded_offsets], parameters)
