"""Decides what is wrong with an MP4 or MOV file, and builds a correct index for it."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np

from crash_tf.video.mp4 import Box, Data, FileBytes, build_box, find_box, is_mp4, iterate_boxes
from crash_tf.video.recovery import validation
from crash_tf.video.recovery.codec_config import build_sample_entry
from crash_tf.video.recovery.rebuild import rebuild_tracks
from crash_tf.video.recovery.settings import find_settings
from crash_tf.video.recovery.tracks import (
    IDENTITY_MATRIX,
    MAX_BOX_COUNT,
    RebuiltTrack,
    StoredTrack,
    parse_timescale,
    parse_tracks,
    read_index,
    search_index,
)

_FILE_TYPE = b"isom\0\0\2\0isom"
_MOVIE_HEADER = struct.pack(">12xI4xIH10x36s24xI", 1000, 1 << 16, 1 << 8, IDENTITY_MATRIX, 0xFFFFFFFF)


@dataclass(frozen=True)
class Repair:
    index: bytes
    """The ftyp and moov boxes to use. Their offsets refer to the original file."""
    description: str | None
    is_rebuilt: bool = False
    """Whether the index was built from the frames alone, so that nothing says where the recording ended."""
    omits_frames: bool = False


def find_repair(path: Path) -> Repair | None:
    """Returns None if the file needs no repair, or if none is possible. The file is only read."""
    status = path.stat()
    with suppress(ValueError):
        return _find_repair(path.absolute(), status.st_size, status.st_mtime_ns)
    return None


@lru_cache(maxsize=16)
def _find_repair(path: Path, *_version: int) -> Repair | None:
    """Raises ValueError, which is not cached, if no repair is possible: a healthy file may be added later."""
    with path.open("rb") as file:
        data = FileBytes(file)
        if not is_mp4(data[:8]):
            return None
        reachable_index = read_index(data)
        moov = reachable_index or search_index(data)
        if find_box(moov, b"mvex") is not None or b"stz2" in moov:
            return None  # Fragments and compact tables are left to the demuxer.
        tracks = parse_tracks(moov)
        with suppress(ValueError):
            return _correct_index(path, data, moov, tracks, [] if reachable_index else ["box size"])
        rebuilt = rebuild_tracks(data, find_settings(path, data, tracks))
        frame_rate = rebuilt[0].timescale / rebuilt[0].samples["duration"][0]
        description = (
            f"recovered without sound from a file with {'an unusable' if moov else 'no'} index; "
            f"its times are estimated at {frame_rate:.4g} frames a second"
        )
        return Repair(_build_index(data, moov, rebuilt), description, is_rebuilt=True)


def _correct_index(
    path: Path, data: Data, moov: bytes, tracks: list[StoredTrack], defects: list[str]
) -> Repair | None:
    """Raises ValueError if the index has to be rebuilt instead."""
    kept = [track for track in tracks if track.is_video or not validation.has_unwritten_tables(track)]
    if len(kept) < len(tracks):
        defects.append("audio or data track")
    cameras = [track for track in kept if track.codec and len(track.samples)]
    spans, data_end = _find_media_spans(data)
    if not cameras:
        listed_size = sum(track.chunks[2].sum() for track in kept)
        if not any(track.is_video and not track.codec for track in kept) and 2 * listed_size < len(data):
            raise ValueError("no track lists the frames")
    corrected: list[StoredTrack | RebuiltTrack] = []
    for track in kept:
        if track in cameras:
            offsets = [other.samples["offset"] for other in kept if other.is_video and other is not track]
            foreign_offsets = set(np.concatenate([[], *offsets]).astype(int).tolist())
            corrected.append(
                _correct_track(path, data, moov, track, foreign_offsets, spans, data_end, defects)
            )
        else:
            corrected.append(track)
    parameters = cameras[0].parameters if cameras and not defects else None
    if parameters and spans and validation.has_unlisted_track(data, kept, parameters, spans):
        return Repair(_build_index(data, moov, corrected), None, omits_frames=True)
    if not defects:
        return None
    description = f"recovered from a file with a wrong {' and '.join(dict.fromkeys(defects))}"
    return Repair(
        _build_index(data, moov, corrected),
        f"{description}; its times are estimated from the rest of its index",
    )


def _correct_track(
    path: Path,
    data: Data,
    moov: bytes,
    track: StoredTrack,
    foreign_offsets: set[int],
    spans: list[validation.Span],
    data_end: int | None,
    defects: list[str],
) -> StoredTrack | RebuiltTrack:
    """Appends what it corrects to `defects`."""
    old_count, parameters, entry, samples = len(defects), track.parameters, track.sample_entry, track.samples
    if int.from_bytes(entry[:4]) < len(entry) - 86:
        return track  # Several sample entries: the settings change within the track.
    validation.check_timestamps(track)
    is_misplaced = validation.has_misplaced_samples(track, data_end)
    has_wrong_config = validation.has_wrong_config(data, track)
    if has_wrong_config or is_misplaced:
        parameters = parameters or find_settings(path, data, [])[0].parameters
    if parameters and has_wrong_config:
        entry = build_sample_entry(parameters, track.size, entry)
        defects.append("codec header")
    if parameters and is_misplaced:
        samples = validation.relocate_samples(data, track, parameters, foreign_offsets)
        if (samples != track.samples).any():
            defects.append("index entry")
    if parameters and validation.has_frames_after_index(data, samples, parameters, spans, foreign_offsets):
        raise ValueError("the index ends before the frames")
    kept_boxes = {b"udta": b"udta", b"hdlr": b"mdia/hdlr", b"edts": b"edts"}
    if validation.has_wrong_edit_list(track, parse_timescale(find_box(moov, b"mvhd") or b"")):
        del kept_boxes[b"edts"]
        defects.append("edit list")
    if len(defects) == old_count:
        return track
    boxes = {kind: body for kind, box_path in kept_boxes.items() if (body := find_box(track.body, box_path))}
    return RebuiltTrack(entry, track.timescale, samples, track.matrix, boxes)


def _find_media_spans(data: Data) -> tuple[list[validation.Span], int | None]:
    """Returns where frames may be, and the size of the file, or None if it is truncated."""
    boxes: list[Box] = list(islice(iterate_boxes(data), MAX_BOX_COUNT))
    spans = [(box.body, min(box.end, len(data))) for box in boxes if box.kind == b"mdat"]
    if not boxes or boxes[-1].kind != b"mdat":
        return spans, len(data)
    # The size of the last box may be as outdated as the index.
    return [*spans[:-1], (boxes[-1].body, len(data))], len(data) if boxes[-1].end <= len(data) else None


def _build_index(data: Data, moov: bytes, tracks: Sequence[StoredTrack | RebuiltTrack]) -> bytes:
    header = find_box(moov, b"mvhd") or b""
    try:
        timescale = parse_timescale(header)
    except ValueError:
        header, timescale = _MOVIE_HEADER, parse_timescale(_MOVIE_HEADER)
    metadata = [box for box in iterate_boxes(moov) if box.kind in (b"udta", b"meta") and box.end <= len(moov)]
    return build_box(b"ftyp", find_box(data[:256], b"ftyp") or _FILE_TYPE) + build_box(
        b"moov",
        build_box(b"mvhd", header.ljust(len(_MOVIE_HEADER), b"\0")),
        *(
            track.build(track_id, timescale)
            if isinstance(track, RebuiltTrack)
            else build_box(b"trak", track.body)
            for track_id, track in enumerate(tracks, 1)
        ),
        *(moov[box.start : box.end] for box in metadata),
    )
