"""Compares the frames that were read with what a file's header and size imply."""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.video.container import HEAD_BYTES, get_stated_duration
from crash_tf.video.demuxer import Track
from crash_tf.video.mp4 import FileBytes, iterate_boxes
from crash_tf.video.recovery.repair import Repair

TRUNCATED = Problem(ProblemKind.TRUNCATED)
UNREAD_START = Problem(ProblemKind.DAMAGED, "the start of the file could not be read")
UNREAD_END = Problem(ProblemKind.DAMAGED, "the rest of the file could not be read")
UNLISTED_FRAMES = Problem(ProblemKind.DAMAGED, "the file holds frames that its index does not list")
HIDDEN_FRAMES = Problem(ProblemKind.OTHER, "the file holds more frames, which its edit list hides")

TOLERANCE = 0.25
"""Seconds of shortfall that are attributed to rounding and container overhead."""
MAX_AUDIO_OVERRUN = 2.0
"""Seconds by which the audio may outlast the video, besides a tenth of the duration."""

_BLOCK_SIZE = 1 << 20
_METADATA_SIZE = 1024
_INDEX_ENTRY_SIZE = 32
_UNFINISHED_AVI_HEADER = b"RIFF\0\0\0\0"
"""A camera writes the size when it closes the file."""


def detect_shortfalls(path: Path, track: Track, end: float, repair: Repair | None) -> Iterator[Gap]:
    """Call it after the last packet of `track`. `end` is the end time of the last frame."""
    with path.open("rb") as file:
        data = FileBytes(file)
        if repair and repair.omits_frames:
            yield Gap(0.0, end, UNLISTED_FRAMES)
        if repair and repair.is_rebuilt:
            shortfall = _estimate_unread_seconds(data, track), Problem(ProblemKind.RECOVERED)
        else:
            check_end = _check_indexed_end if track.is_indexed else _check_streamed_end
            if not (found := _check_audio_end(track, end) or check_end(data, track, end)):
                return
            shortfall = found
    yield Gap(end, end + max(shortfall[0], 1 / track.rate), shortfall[1])


def has_unread_start(track: Track) -> bool:
    """Formats with a header of any size count only if their first timestamp confirms the loss."""
    has_header = not track.is_raw and track.format != "mpegts"
    if track.is_indexed or (has_header and (track.origin or 0.0) < TOLERANCE):
        return False
    return _is_significant(track, track.estimate_seconds((track.first_offset or 0) - _METADATA_SIZE))


def _check_indexed_end(data: FileBytes, track: Track, end: float) -> tuple[float, Problem] | None:
    entries = track.stream.index_entries
    last = entries[len(entries) - 1]
    if track.error or (last.size and last.pos + last.size > min(track.bytes_read, len(data))):
        return (get_stated_duration(track.stream) or 0.0) - end, TRUNCATED
    # The demuxer drops the GOPs that an edit list hides completely.
    hidden_seconds = (track.stream.frames - len(entries)) / track.rate
    return (hidden_seconds, HIDDEN_FRAMES) if _is_significant(track, hidden_seconds) else None


def _check_streamed_end(data: FileBytes, track: Track, end: float) -> tuple[float, Problem] | None:
    """A header's duration may be wrong, so it counts only if the file's size confirms it."""
    stream = track.stream
    stated = stream.frames * track.tick if track.format == "avi" else get_stated_duration(stream)
    missing = (stated or (track.container.duration or 0) / 1e6) - end
    is_cut = _get_stated_size(data[:HEAD_BYTES]) > len(data) or (
        track.format == "mov" and _ends_inside_box(data)
    )
    # The container's duration may be that of the audio.
    read_size = track.bytes_read if stated else track.end_offset
    remaining_share = (len(data) - read_size - _get_trailer_size(track)) / len(data)
    # A transport stream states no duration: the demuxer estimates it.
    is_short = track.format != "mpegts" and missing > TOLERANCE
    if (is_short and remaining_share > missing / (end + missing) / 4) or (
        is_cut and missing > 2 / track.rate
    ):
        return missing, TRUNCATED
    skipped_seconds = end * (track.end_offset / max(track.total_packet_size, 1) - 1)
    if track.format == "avi" and is_short and skipped_seconds > missing / 2:
        return missing, UNLISTED_FRAMES  # Its timestamps count the index entries, so they show no loss.
    unread_seconds = _estimate_unread_seconds(data, track)
    if track.error or _is_significant(track, unread_seconds):
        return unread_seconds, UNREAD_END
    if (is_cut and track.format == "mov") or (track.format == "mpegts" and _ends_inside_packet(data)):
        return 0.0, TRUNCATED
    if data[:8] == _UNFINISHED_AVI_HEADER:
        return 0.0, TRUNCATED
    return None


def _check_audio_end(track: Track, end: float) -> tuple[float, Problem] | None:
    overrun = track.get_audio_overrun()
    return (overrun, Problem(ProblemKind.NOT_RECORDED)) if overrun > MAX_AUDIO_OVERRUN + end / 10 else None


def _is_significant(track: Track, seconds: float) -> bool:
    return seconds > max(TOLERANCE, 2 / track.rate)


def _estimate_unread_seconds(data: FileBytes, track: Track) -> float:
    """Converts the bytes after the last packet, without reserved space and a trailing index."""
    offset, overhead = track.end_offset, _get_trailer_size(track)
    if track.format == "mpegts":  # Its audio may resume after unreadable data.
        offset, overhead = track.bytes_read, overhead + round(1.1 * track.other_bytes)
    unread_size = sum(
        len(data[start : start + _BLOCK_SIZE].translate(None, b"\0\xff"))
        for start in range(offset, len(data), _BLOCK_SIZE)
    )
    return track.estimate_seconds(unread_size - overhead)


def _get_trailer_size(track: Track) -> int:
    """Returns the bytes that an index and metadata may take after the last packet."""
    has_trailing_index = not (track.is_raw or track.is_indexed or track.format == "mpegts")
    return _METADATA_SIZE + has_trailing_index * _INDEX_ENTRY_SIZE * track.total_packet_count


def _ends_inside_packet(data: FileBytes) -> bool:
    """Transport stream packets start with the sync byte "G". Some cameras append GPS data."""
    size = len(data)
    if not all(size % packet_size for packet_size in (188, 192, 204)):
        return False
    return data[max(size - size % 188 - 188, 0) :][::188] == b"GG"


def _ends_inside_box(data: FileBytes) -> bool:
    """Whether a fragmented MP4 ends within a fragment."""
    last_boxes = deque(iterate_boxes(data), maxlen=1)
    return any(box.kind == b"moof" or (box.kind == b"mdat" and box.end > len(data)) for box in last_boxes)


def _get_stated_size(head: bytes) -> int:
    """Returns the file size that an AVI or Matroska header states."""
    if head.startswith(b"RIFF"):
        return 8 + int.from_bytes(head[4:8], "little")
    if segment := re.search(rb"\x18\x53\x80\x67\x01(.{7})", head[:128], re.DOTALL):
        return segment.end() + int.from_bytes(segment[1])
    return 0
