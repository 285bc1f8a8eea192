"""Compares a proxy with its original, of which only the last packets and a few key frames are read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice
from pathlib import Path

import av
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.problems import Gap
from crash_tf.detection.worker import Chunk
from crash_tf.recordings.continuity import CLOCK_TOLERANCE
from crash_tf.recordings.thumbnails import compute_distances, normalize_pictures
from crash_tf.video.clock import Clock, read_clock
from crash_tf.video.container import get_camera_streams
from crash_tf.video.decoder import FrameTimer
from crash_tf.video.frame import Frame, Size
from crash_tf.video.reader import Video, open_track, open_video
from crash_tf.video.recovery.repair import find_repair
from crash_tf.video.truncation import detect_shortfalls

MIN_SIDE = 240
MIN_BITS_PER_SECOND = 200_000
MAX_SHORTFALL, MAX_EXCESS = 0.1, 0.25
"""Seconds by which a proxy that is scored may be shorter, or longer, than its original."""
MAX_REDUNDANT_EXCESS = 1.0
"""A proxy that is longer than its original by more seconds has footage of its own."""
SAMPLE_INTERVAL = 10.0
MIN_SAMPLE_COUNT = 3
MAX_TIME_ERROR = 0.11
"""Seconds between a key frame and the matching frame of the proxy."""
PICTURE_SIZE = (18, 32)
MAX_PICTURE_DISTANCE = 4.0
_AFTER_THE_END = 1e6


class ProxyRelation(Enum):
    EQUIVALENT = auto()
    """It has the same footage, at a quality that the model can score."""
    REDUNDANT = auto()
    """It has no footage that the original lacks, but cannot be scored in its place."""
    DIFFERENT = auto()
    """It may have footage that the original lacks."""


@dataclass(frozen=True)
class VideoProperties:
    duration: float
    """From the timestamps of the last packets."""
    frame_rate: float
    bit_rate: float
    camera_count: int
    clock: Clock | None
    is_intact: bool
    """Whether the index needs no repair, and the file holds all that it lists."""
    time_error: float
    """Seconds by which the time of a key frame that is decoded alone may be too early."""


@dataclass(frozen=True)
class ProxyComparison:
    relation: ProxyRelation
    original: VideoProperties | None = None
    frame_size: Size = (0, 0)
    """That of the original."""


def compare_proxy(
    path: Path, proxy_path: Path, fps: float | None, min_frame_rate: float, chunk: Chunk
) -> ProxyComparison:
    """Compares the content within `chunk`. After an error the relation is DIFFERENT, so both are scored."""
    try:
        return _compare_files(path, proxy_path, fps, min_frame_rate, chunk)
    except Exception:  # One corrupt file must not stop the scan. Scoring reports the error.
        return ProxyComparison(ProxyRelation.DIFFERENT)


def _compare_files(
    path: Path, proxy_path: Path, fps: float | None, min_frame_rate: float, chunk: Chunk
) -> ProxyComparison:
    original, proxy = _read_properties(path, fps), _read_properties(proxy_path, fps)
    if not (original and original.is_intact):
        return ProxyComparison(ProxyRelation.DIFFERENT)
    if not proxy:
        return ProxyComparison(ProxyRelation.REDUNDANT)
    excess = proxy.duration - original.duration
    clock_error = (
        original.clock and proxy.clock and (original.clock.start - proxy.clock.start).total_seconds()
    )
    if excess > MAX_REDUNDANT_EXCESS or abs(clock_error or 0) > CLOCK_TOLERANCE:
        return ProxyComparison(ProxyRelation.DIFFERENT)
    is_usable = (
        proxy.is_intact
        and -MAX_SHORTFALL <= round(excess, 3) <= MAX_EXCESS
        and proxy.frame_rate >= 0.99 * min_frame_rate
        and proxy.bit_rate >= MIN_BITS_PER_SECOND
        and original.camera_count == proxy.camera_count == 1
    )
    # The times of a repaired file are estimates, so only its first frame is comparable.
    end = min(original.duration, proxy.duration, chunk.end) if proxy.is_intact else 0.0
    size = None
    with open_video(proxy_path, fps, threads=1) as video:
        for key_frame in _read_key_frames(path, fps, min(chunk.start, end), end):
            size = key_frame.size
            if match := _find_matching_frame(video, key_frame, original.time_error):
                is_usable &= min(match.size) >= MIN_SIDE and math.prod(match.size) < math.prod(size)
            elif video.gaps:
                is_usable = False
            else:
                return ProxyComparison(ProxyRelation.DIFFERENT)
    if is_usable and size:
        return ProxyComparison(ProxyRelation.EQUIVALENT, original, size)
    return ProxyComparison(ProxyRelation.REDUNDANT)


def _read_properties(path: Path, fps: float | None) -> VideoProperties | None:
    try:
        track = open_track(path, 0, fps)
        with track.container as container:
            times = [demuxed.time or 0.0 for demuxed in track.read_timed_packets(_AFTER_THE_END)]
            if not times or (duration := round(max(times) + 1 / track.rate, 6)) <= 0:
                return None
            return VideoProperties(
                duration,
                track.rate,
                8 * path.stat().st_size / duration,
                len(get_camera_streams(container)),
                read_clock(path, container.metadata),
                not (find_repair(path) or any(detect_shortfalls(path, track, duration, None))),
                # Up to four frames that follow the key frame of an open GOP are displayed before it.
                4 / track.rate if track.is_in_decoding_order else 0.0,
            )
    except CrashTfError, OSError, av.FFmpegError:
        return None


def _read_key_frames(path: Path, fps: float | None, start: float, end: float) -> Iterator[Frame]:
    """Yields the last key frame before each of several times. Raises CrashTfError if one is damaged."""
    count = max(math.ceil((end - start) / SAMPLE_INTERVAL) + 1, MIN_SAMPLE_COUNT)
    previous_time = None
    for time in np.linspace(start, max(end - MAX_EXCESS, start), count).tolist():
        track = open_track(path, 0, fps)
        with track.container:
            packets = list(islice(track.read_timed_packets(time), 1))
            if packets and packets[0].time == previous_time:
                continue
            frame = next(iter(FrameTimer(track, 1).iterate_frames(packets, is_timed=True)), None)
            if frame is None or isinstance(frame, Gap):
                raise CrashTfError(f"the key frame before {time:g} s of {path} cannot be decoded")
            previous_time = packets[0].time
            yield frame


def _find_matching_frame(video: Video, key_frame: Frame, time_error: float) -> Frame | None:
    def get_picture(frame: Frame) -> np.ndarray:
        return normalize_pictures(frame.grey(PICTURE_SIZE).ravel())

    expected, time = get_picture(key_frame), key_frame.time
    # An earlier start usually costs a whole GOP of the proxy, so it is tried second.
    for start in (time, max(time - MAX_TIME_ERROR, 0.0)):
        for frame in video.frames(start, time + time_error + MAX_TIME_ERROR):
            if compute_distances(get_picture(frame), expected) < MAX_PICTURE_DISTANCE:
                return frame
    return None
