"""Thumbnails sampled during a scan, by which a file is later matched with other files."""

from array import array
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from crash_tf.video.frame import Frame
from crash_tf.video.layout import get_whole_frame
from crash_tf.video.naming import ParsedFilename, parse_filename

THUMBNAIL_SIZE = (9, 16)
MAX_OVERLAP_SECONDS = 6.0
"""Every frame within this time of either end is sampled: cameras repeat up to 5 s at a file boundary."""
SPARSE_INTERVAL = 1.0
"""Seconds between the other samples."""
MAX_FRAME_SECONDS = 1.05
"""A longer interval between consecutive frames is missing footage."""
ACTIVITY_RATE = 20
ENCODING_NOISE = 1.5
"""The distance between the thumbnails of two encodings of one frame."""
NOMINAL_CONTRAST, MIN_CONTRAST = 50.0, 20.0


@dataclass(frozen=True)
class ThumbnailSeries:
    times: np.ndarray
    pictures: np.ndarray
    """One flattened grey thumbnail for each time, as uint8."""
    activity: np.ndarray
    """The mean change of the thumbnail, in grey levels, in each interval of 1 / ACTIVITY_RATE seconds."""
    frame_size: np.ndarray

    def get_normalized(self, indices: np.ndarray | slice | int) -> np.ndarray:
        return normalize_pictures(self.pictures[indices])

    def find_nearest(self, times: np.ndarray) -> np.ndarray:
        """Returns the index of the sample nearest to each of `times`."""
        return np.searchsorted((self.times[1:] + self.times[:-1]) / 2, times)


@dataclass(frozen=True)
class FileSummary:
    """One camera of one scanned file."""

    path: Path
    camera: int
    fingerprint: str
    recorded_at: datetime | None
    duration: float
    thumbnails: ThumbnailSeries

    @cached_property
    def name(self) -> ParsedFilename:
        return parse_filename(self.path)

    @property
    def clock_resolution(self) -> float:
        return self.name.time_resolution if self.recorded_at == self.name.time else 1.0

    @property
    def decoded_duration(self) -> float:
        """`duration` without the gap at the end of a truncated file."""
        last_time = float(self.thumbnails.times[-1])
        return last_time if self.duration - last_time > MAX_FRAME_SECONDS else self.duration

    def is_complete_after(self, start: float) -> bool:
        """Whether no frames are missing from `start`, at most MAX_OVERLAP_SECONDS before the end."""
        times = self.thumbnails.times
        intervals = np.diff([start, *times[times > start], self.duration])
        return bool(intervals.max() <= MAX_FRAME_SECONDS)

    def is_other_vendor(self, other: Self) -> bool:
        vendors = self.name.vendor, other.name.vendor
        return all(vendors) and vendors[0] != vendors[1]

    def is_other_camera(self, other: Self) -> bool:
        """Whether the paths state different cameras. Paths that state none contradict nothing."""
        names = self.name.camera_name, other.name.camera_name
        return self.camera != other.camera or (all(names) and names[0] != names[1])


class ThumbnailSampler:
    """Call `observe` with every frame in order, then `finish`."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._pictures = bytearray()
        self._recent: deque[tuple[float, np.ndarray]] = deque()
        self._changes = array("d")
        self._frame_size = (0, 0)

    def observe(self, frame: Frame) -> None:
        # The whole frame is comparable between files, even if their layouts were detected differently.
        frame = get_whole_frame(frame)
        picture, self._frame_size = frame.grey(THUMBNAIL_SIZE), frame.size
        change = cv2.norm(picture, self._recent[-1][1], cv2.NORM_L1) / picture.size if self._recent else 0.0
        self._changes.extend((frame.time, change))
        self._recent.append((frame.time, picture))
        while self._recent[0][0] < frame.time - MAX_OVERLAP_SECONDS:
            time, picture = self._recent.popleft()
            if not self._times or time < MAX_OVERLAP_SECONDS or time >= self._times[-1] + SPARSE_INTERVAL:
                self._times.append(time)
                self._pictures += picture.tobytes()

    def finish(self) -> ThumbnailSeries:
        times = np.array(self._times + [time for time, _ in self._recent])
        data = bytes(self._pictures) + b"".join(picture.tobytes() for _, picture in self._recent)
        pictures = np.frombuffer(data, np.uint8).reshape(-1, np.prod(THUMBNAIL_SIZE))
        frame_times, changes = np.reshape(self._changes or [0.0, 0.0], (-1, 2)).T
        # The limit bounds memory if a timestamp is absurdly large.
        grid = np.arange(min(frame_times[-1], len(frame_times)) * ACTIVITY_RATE) / ACTIVITY_RATE
        activity = np.diff(np.interp(grid, frame_times, np.cumsum(changes))).astype(np.float16)
        return ThumbnailSeries(times, pictures, activity, np.array(self._frame_size))


def normalize_pictures(pictures: np.ndarray) -> np.ndarray:
    """Gives flattened thumbnails zero mean and nominal contrast, independent of the encoder's levels."""
    pictures = pictures.astype(np.float32)
    pictures -= pictures.mean(axis=-1, keepdims=True)
    contrast = np.sqrt((pictures * pictures).mean(axis=-1, keepdims=True))
    return pictures * (NOMINAL_CONTRAST / np.maximum(contrast, MIN_CONTRAST))


def compute_distances(pictures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the mean absolute difference between normalised thumbnails."""
    return np.abs(pictures - others).mean(axis=-1)
