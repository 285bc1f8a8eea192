"""Opens a file or a directory of numbered frames as timestamped frames."""

import io
import math
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mode
from typing import Self
from weakref import WeakSet

import av
from av.codec.hwaccel import HWAccel

from crash_tf.core.errors import UsageError
from crash_tf.core.problems import Gap, Problem, ProblemKind, UnreadableVideo
from crash_tf.video import container as containers
from crash_tf.video.clock import Clock, read_clock
from crash_tf.video.decoder import FrameTimer
from crash_tf.video.demuxer import Track
from crash_tf.video.frame import Frame
from crash_tf.video.limits import DECODER_OPTIONS, check_size
from crash_tf.video.naming import list_frame_files, parse_filename
from crash_tf.video.pixels import DecodedFrame, Orientation
from crash_tf.video.prefetch import get_prefetch_count, prefetch_batches, prefetch_items
from crash_tf.video.recovery.repair import find_repair
from crash_tf.video.regions import read_regions
from crash_tf.video.shortcuts import select_shortcuts
from crash_tf.video.truncation import UNREAD_START, detect_shortfalls, has_unread_start

_IMAGE_OPTIONS = {"format_whitelist": "jpeg_pipe,mjpeg,png_pipe,bmp_pipe,webp_pipe", "skip_frame": "all"}


class Video(ABC):
    cameras: list[str]
    """The names of all the cameras in the file."""
    clock: Clock | None = None
    duration_hint: float | None = None
    frame_rate_hint: float | None = None
    recovery: str | None = None
    """For a broken file that was repaired in memory, what was wrong and how its times were derived."""
    pixel_count: int
    """Per frame, or 0 if unknown before decoding."""

    def __init__(self, path: Path, threads: int) -> None:
        self.path, self._threads = path, threads
        self.duration = 0.0
        """The end time of the latest `frames` call, including a gap at the end."""
        self.gaps: list[Gap] = []
        """The intervals that the latest `frames` call could not read."""
        self._iterators: WeakSet[Generator[Frame]] = WeakSet()

    @property
    def recorded_at(self) -> datetime | None:
        return self.clock.start if self.clock else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for iterator in list(self._iterators):
            iterator.close()

    def frames(self, start: float = 0.0, end: float | None = None) -> Iterator[Frame]:
        """Yields the last frame at or before `start`, and all later ones before `end`."""
        iterator = self._iterate_frames(start, end)
        self._iterators.add(iterator)
        return iterator

    @abstractmethod
    def _decode_items(self, start: float, end: float | None) -> Generator[Frame | Gap]:
        """Yields frames and gaps from `start` or earlier. Sets `duration` when it ends."""

    def _iterate_frames(self, start: float, end: float | None) -> Generator[Frame]:
        self.gaps = []
        prefetch = prefetch_batches if self._threads == 1 else prefetch_items
        latest = start_frame = None
        with (
            closing(self._decode_items(start, end)) as decoded,
            closing(prefetch(decoded, get_prefetch_count(self.pixel_count))) as items,
        ):
            for item in items:
                if isinstance(item, Gap):
                    self._add_gap(item, start)
                    continue
                latest = item
                if start > 0 and item.time <= start + 1e-6:
                    start_frame = item
                    continue
                if start_frame:
                    yield start_frame
                    start_frame = None
                yield item
        if start_frame:
            yield start_frame
        if latest is None and end is None and start <= 0:
            raise UnreadableVideo(self.path, "the video is damaged: no frame could be decoded")

    def _add_gap(self, gap: Gap, start: float) -> None:
        if gap.end <= start:
            return
        if self.gaps and self.gaps[-1].problem == gap.problem and gap.start <= self.gaps[-1].end + 0.2:
            gap = Gap(self.gaps.pop().start, gap.end, gap.problem)
        self.gaps.append(Gap(round(gap.start, 3), round(gap.end, 3), gap.problem))


def open_track(
    path: Path, camera: int = 0, fps: float | None = None, hardware: HWAccel | None = None
) -> Track:
    """The caller closes `track.container`."""
    with ExitStack() as on_failure:
        container = on_failure.enter_context(containers.open_container(path, hardware))
        streams = containers.get_camera_streams(container)
        if not streams:
            raise UnreadableVideo(path, containers.explain_missing_video(path, container))
        if camera > 0 and len(streams) == 1:  # Cameras that share a frame share the stream.
            streams *= len(read_regions(open_video, path, fps, 0))
        if not 0 <= camera < len(streams):
            raise UnreadableVideo(path, f"there is no camera {camera + 1}; it has {len(streams)}")
        track = Track(path, container, streams[camera], fps)
        on_failure.pop_all()
    return track


class VideoFile(Video):
    def __init__(self, path: Path, fps: float | None, camera: int, threads: int, fast: bool | None) -> None:
        super().__init__(path, threads)
        self._open_track = partial(open_track, path, camera, fps)
        track = self._open_track()
        self._unused_track: Track | None = track
        self.cameras = containers.get_camera_names(containers.get_camera_streams(track.container))
        self.clock = read_clock(path, track.container.metadata)
        self.duration_hint = containers.get_stated_duration(track.stream)
        self.frame_rate_hint = track.rate
        self._repair = find_repair(path)
        self.recovery = self._repair.description if self._repair else None
        self.pixel_count = track.codec.height * track.codec.width
        self._shortcuts = select_shortcuts(fast, track, self._open_track)

    def close(self) -> None:
        super().close()
        if self._unused_track:
            self._unused_track.container.close()
            self._unused_track = None

    def _decode_items(self, start: float, end: float | None) -> Generator[Frame | Gap]:
        if self._shortcuts.hardware:
            with ExitStack() as stack:
                first = None
                with suppress(UnreadableVideo):
                    track = self._open_track(self._shortcuts.hardware)
                    items = stack.enter_context(closing(self._decode_track(track, start, end)))
                    first = next(items, None)
                # A device that does not support this video fails at the first frame.
                if first and not isinstance(first, Gap):
                    yield first
                    yield from items
                    return
        track, self._unused_track = self._unused_track or self._open_track(), None
        yield from self._decode_track(track, start, end)

    def _decode_track(self, track: Track, start: float, end: float | None) -> Generator[Frame | Gap]:
        with track.container:
            frame_timer = FrameTimer(track, self._threads, self._shortcuts)
            packets = track.read_timed_packets(start) if start > 0 else track.read_packets()
            yield from frame_timer.iterate_frames(packets, end, is_timed=start > 0)
            self.duration = frame_timer.end
            if start <= 0 and has_unread_start(track):
                yield Gap(0.0, 1 / track.rate, UNREAD_START)
            if end is None or frame_timer.end < end:
                for gap in detect_shortfalls(self.path, track, frame_timer.end, self._repair):
                    self.duration = max(self.duration, gap.end)
                    yield gap
        if parse_filename(self.path).mode == "timelapse":
            yield Gap(0.0, self.duration, Problem(ProblemKind.TIME_LAPSE))


class FrameDirectory(Video):
    def __init__(self, path: Path, fps: float | None, threads: int) -> None:
        super().__init__(path, threads)
        try:
            self._files = list_frame_files(path)
        except OSError as error:
            raise UnreadableVideo.from_os_error(path, error) from error
        if not self._files:
            raise UnreadableVideo(path, "the directory has no numbered frames")
        if not fps:
            raise UnreadableVideo(path, "a directory of frames needs their frame rate in --fps")
        self._frame_indices = _get_frame_indices(self._files)
        self._fps = self.frame_rate_hint = fps
        self.duration_hint = (self._frame_indices[-1] + 1) / fps
        self.cameras = ["camera 1"]
        first = _read_image(self._files[0])
        self.pixel_count = first.width * first.height if first else 0

    def _decode_items(self, start: float, end: float | None) -> Generator[Frame | Gap]:
        first = max(bisect_right(self._frame_indices, (start + 1e-6) * self._fps) - 1, 0)
        expected = self._frame_indices[first]
        for frame_index, file in zip(self._frame_indices[first:], self._files[first:], strict=True):
            time = frame_index / self._fps
            if frame_index > expected:
                yield Gap(
                    expected / self._fps,
                    time,
                    Problem(ProblemKind.NOT_RECORDED, "frames are missing from the directory"),
                )
            if end is not None and time >= end:
                break
            expected = frame_index + 1
            self.duration = expected / self._fps
            if image := _read_image(file):
                yield DecodedFrame(time, image, Orientation())
            else:
                yield Gap(time, self.duration, Problem(ProblemKind.DAMAGED, f"{file.name} cannot be decoded"))


def _get_frame_indices(files: list[Path]) -> list[int]:
    """Returns each file's frame index. A number missing from a regular series leaves its index unused."""
    numbers = [int(re.findall(r"\d+", file.stem)[-1]) for file in files]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    common_step = mode(steps or [1])
    if (
        common_step > 0
        and all(step > 0 and step % common_step == 0 for step in steps)
        and 2 * steps.count(common_step) > len(steps)
    ):
        return [(number - numbers[0]) // common_step for number in numbers]
    return list(range(len(files)))


def _read_image(path: Path) -> av.VideoFrame | None:
    try:
        with av.open(io.BytesIO(path.read_bytes()), "r", options=_IMAGE_OPTIONS) as container:
            codec = container.streams.video[0].codec_context
            check_size(path, codec.height, codec.width)
            codec.thread_count, codec.options = 1, {**DECODER_OPTIONS, "err_detect": "explode"}
            return next(container.decode(video=0), None)
    except (OSError, av.FFmpegError):
        return None


def open_video(
    path: Path | str, fps: float | None = None, camera: int = 0, threads: int = 0, fast: bool | None = False
) -> Video:
    """Reads the header, or raises UnreadableVideo. Use the result in a `with` block.

    `fps` is the frame rate of a frame directory, or of a raw stream that states none. `threads` is the number
    of decoding threads: 0 is automatic, and 1 decodes in the caller's thread. `fast` trades exact pixels for
    speed from a frame height of 720. None skips only the loop filter, and only where the drift is low.
    True always skips it, and also uses a hardware decoder and skips frames, which may hide damage.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError(f"--fps must be above 0, not {fps:g}")
    if Path(path).is_dir():
        return FrameDirectory(Path(path), fps, threads)
    return VideoFile(Path(path), fps, camera, threads, fast)
