"""Decodes packets into timed frames, and reports damaged intervals as gaps."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import av

from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.video.demuxer import DemuxedPacket, Track
from crash_tf.video.limits import DECODER_OPTIONS, check_size
from crash_tf.video.pixels import DecodedFrame, Orientation
from crash_tf.video.shortcuts import NO_SHORTCUTS, Shortcuts
from crash_tf.video.timestamps import MAX_FRAME_INTERVAL, TimestampNormalizer

MAX_BUFFERED_PIXELS = 48_000_000
"""Each decoding thread holds a frame, so this bounds the thread count and the memory."""
MAX_REORDER_DEPTH = 32

_BLANK, _ERASED = bytes(48), b"\xff" * 400

DAMAGED = Problem(ProblemKind.DAMAGED)
NOT_RECORDED = Problem(ProblemKind.NOT_RECORDED)
MAX_DAMAGE_SECONDS = 10.0
"""Errors propagate until the next key frame. A stream without key frames refreshes within these seconds."""


@dataclass
class Picture:
    """A `Timestamped` item, created when its packet is sent to the decoder."""

    timestamp: float | None
    unread_seconds: float
    gop_index: int
    """The number of key frames so far."""
    is_key: bool = False
    is_damaged: bool = False
    follows_loss: bool = False
    frame: av.VideoFrame | None = None


class Decoder:
    def __init__(self, track: Track, threads: int = 0, shortcuts: Shortcuts = NO_SHORTCUTS) -> None:
        self._track, self._codec = track, track.codec
        self._threads, self._shortcuts = threads, shortcuts
        self._pending: dict[int, Picture] = {}
        self._overdue: deque[int] = deque(maxlen=MAX_REORDER_DEPTH)
        self._has_failed = False
        self.trailing_loss_count = 0
        """The number of trailing packets that produced no frame."""

    def decode_packets(self, packets: Iterable[DemuxedPacket]) -> Iterator[Picture]:
        gop_index, first_timestamp, flagged_index = 0, None, None
        # The packets that follow skipped bytes may be reordered, or produce no frame.
        recent_unread: deque[float] = deque(maxlen=MAX_REORDER_DEPTH)
        for index, demuxed in enumerate(packets):
            packet = demuxed.packet
            recent_unread.append(demuxed.unread_seconds)
            if not index:
                self._configure(packet)
                first_timestamp = demuxed.timestamp
            if packet.is_keyframe:
                gop_index, flagged_index = gop_index + 1, None
            # Concatenated streams also have a flagged packet, just before a key frame.
            if packet.is_corrupt and flagged_index is None:
                flagged_index = index
            is_damaged = (
                demuxed.follows_failed_read or flagged_index == index - 3 or self._has_blank_sector(packet)
            )
            # Frames displayed before the first key frame reference frames from before the start.
            is_leading = (
                gop_index == 1
                and first_timestamp is not None
                and demuxed.timestamp is not None
                and demuxed.timestamp < first_timestamp
            )
            if not packet.is_discard and not (is_leading and index < 16):
                picture = Picture(
                    demuxed.timestamp, max(recent_unread), gop_index, packet.is_keyframe, is_damaged
                )
                self._pending[index] = picture
            # The decoder copies a packet's pts to its frame, which maps each frame to its packet.
            packet.pts = packet.dts = index
            yield from self._decode(packet)
        yield from self._decode(None)
        self.trailing_loss_count = len(self._pending) if self._is_loss(len(self._pending)) else 0

    def _configure(self, first: av.Packet) -> None:
        codec = self._codec
        is_strictly_valid, (height, width) = self._read_headers(first)
        check_size(self._track.source, height, width)
        max_thread_count = min(max(MAX_BUFFERED_PIXELS // max(height * width, 1), 2), 16)
        codec.thread_count = min(self._threads or (os.process_cpu_count() or 1) + 1, max_thread_count)
        codec.thread_type = "AUTO"
        options = dict(DECODER_OPTIONS)
        if is_strictly_valid:
            options["err_detect"] = "explode"
        if self._shortcuts.skips_loop_filter:
            options["skip_loop_filter"] = "all"
        if self._shortcuts.skips_non_reference_frames:
            options["skip_frame"] = "noref"
        codec.options = {**options}

    def _read_headers(self, first: av.Packet) -> tuple[bool, tuple[int, int]]:
        """Returns whether to decode strictly, and the frame size.

        The HEVC and MJPEG decoders report damage only in strict mode. That mode rejects every frame of a
        non-conforming camera, which is detected from its first packet.
        """
        codec = self._codec
        if codec.name not in ("hevc", "mjpeg"):
            return False, (codec.height, codec.width)
        probe = av.VideoCodecContext.create(codec.name, "r")
        assert isinstance(probe, av.VideoCodecContext)
        probe.extradata, probe.thread_count = codec.extradata, 1
        # JPEG errors appear only in decoding. For HEVC the headers suffice.
        probe.options = {"err_detect": "explode", "skip_frame": "all" if codec.name == "hevc" else "default"}
        probe.options |= DECODER_OPTIONS
        is_valid = False
        with suppress(av.FFmpegError):
            probe.decode(first)
            is_valid = True
        return is_valid, (codec.height or probe.height, codec.width or probe.width)

    def _has_blank_sector(self, packet: av.Packet) -> bool:
        """Zeroed and erased sectors often decode without an error."""
        if self._codec.name not in ("h264", "hevc"):
            return False
        data, is_hevc = bytes(packet), self._codec.name == "hevc"
        if _BLANK not in data and not (is_hevc and _ERASED in data):
            return False
        # Zeros may only end a unit. 0xFF may fill any unit but a slice, whose type is below 32.
        return any(
            _BLANK in unit.strip(b"\0") or (is_hevc and _ERASED in unit and unit[0] < 64)
            for unit in _split_nal_units(data, has_lengths=(self._codec.extradata or b"").startswith(b"\1"))
        )

    def _decode(self, packet: av.Packet | None) -> Iterator[Picture]:
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            self._has_failed = True
            return
        for frame in frames:
            check_size(self._track.source, frame.height, frame.width)
            index = -1 if frame.pts is None else frame.pts
            if picture := self._pending.pop(index, None):
                picture.frame = frame
                picture.is_damaged |= frame.is_corrupt
                self._drop_overdue(index, picture)
                if self._track.is_in_decoding_order:
                    self._swap_in_earliest_timestamp(picture)
                yield picture
            elif index in self._overdue and not self._has_failed:  # It was not lost: its timestamp is wrong.
                yield Picture(None, 0.0, 0, is_damaged=frame.is_corrupt, frame=frame)

    def _drop_overdue(self, index: int, picture: Picture) -> None:
        """Drops the pending packets whose frames were due before `picture`."""
        timestamp = None if self._track.is_in_decoding_order else picture.timestamp
        # After a decoding error, a late packet is more likely to be lost.
        oldest_index = index - (5 if self._has_failed else MAX_REORDER_DEPTH)
        overdue = []
        for other_index, other in self._pending.items():
            is_shown_first = (
                timestamp is not None and other.timestamp is not None and other.timestamp < timestamp
            )
            if other_index < index:
                is_overdue = (
                    is_shown_first or other.gop_index < picture.gop_index or other_index < oldest_index
                )
            else:
                is_overdue = is_shown_first and picture.is_key and other.gop_index == picture.gop_index
            if is_overdue:
                overdue.append(other_index)
        for other_index in overdue:
            picture.follows_loss |= self._pending.pop(other_index).is_damaged
        self._overdue.extend(overdue)
        picture.follows_loss |= self._is_loss(len(overdue))

    def _is_loss(self, packets: int) -> bool:
        """A valid packet may produce no frame either: a second field, or a frame that is not displayed."""
        skips_frames = self._shortcuts.skips_non_reference_frames
        tolerated_count = 16 if skips_frames else 2 if self._codec.name == "h264" else 4
        return packets > (0 if self._has_failed else tolerated_count)

    def _swap_in_earliest_timestamp(self, picture: Picture) -> None:
        for other in self._pending.values():
            if (
                other.timestamp is not None
                and picture.timestamp is not None
                and other.timestamp < picture.timestamp
            ):
                other.timestamp, picture.timestamp = picture.timestamp, other.timestamp


def _split_nal_units(data: bytes, has_lengths: bool) -> Iterator[bytes]:
    """Yields the NAL units of a packet, in Annex B or length-prefixed format."""
    if data.startswith(b"\0\0\0\1") or (data.startswith(b"\0\0\1") and not has_lengths):
        yield from data.split(b"\0\0\1")
        return
    start = 0
    while length := int.from_bytes(data[start : start + 4]):
        yield data[start + 4 : start + 4 + length]
        start += 4 + length


class FrameTimer:
    def __init__(self, track: Track, threads: int = 0, shortcuts: Shortcuts = NO_SHORTCUTS) -> None:
        self._track, self._decoder = track, Decoder(track, threads, shortcuts)
        self.end = 0.0
        """The end time of the latest frame."""

    def iterate_frames(
        self, packets: Iterable[DemuxedPacket], until: float | None = None, is_timed: bool = False
    ) -> Iterator[DecodedFrame | Gap]:
        """Yields frames, and each gap once it has ended.

        Corrupt frames are dropped. Frames that reference them are kept, because they may still show a crash.
        `is_timed` means that `packets` come from `Track.read_timed_packets`, and may start anywhere.
        """
        track = self._track
        pictures = self._decoder.decode_packets(packets)
        first = list(islice(pictures, 1))
        if not first or first[0].frame is None:
            return
        orientation = Orientation.from_frame(first[0].frame)
        pixel_aspect = track.pixel_aspect or float(track.codec.sample_aspect_ratio or 1)
        timeline = TimestampNormalizer(track.rate, 0.0 if is_timed else track.origin, track.may_restart_clock)
        damage_start, damage_end = None, 0.0
        for time, picture in timeline.assign_times(chain(first, pictures)):
            if is_timed and first and not picture.follows_loss:
                self.end = time
            first.clear()
            missing_seconds, period = time - self.end, timeline.period
            # Frames are missing where the demuxer skipped enough bytes to hold them.
            was_skipped = missing_seconds > 1.5 / track.rate and picture.unread_seconds > max(
                missing_seconds / 6, 3 / track.rate
            )
            if picture.is_damaged or picture.follows_loss or was_skipped:
                damage_start = min(self.end, time) if damage_start is None else damage_start
                damage_end = time + MAX_DAMAGE_SECONDS
            elif damage_start is None and missing_seconds > max(MAX_FRAME_INTERVAL, 2 / track.rate):
                yield Gap(self.end, time, NOT_RECORDED)
            is_refreshed = (picture.is_key and not picture.is_damaged) or time > damage_end
            if damage_start is not None and is_refreshed:
                yield Gap(min(damage_start, max(time - period, 0.0)), time, DAMAGED)
                damage_start = None
            if until is not None and time >= until:
                self.end = time
                break
            self.end = round(time + period, 6)
            if picture.frame and not picture.is_damaged:
                yield DecodedFrame(time, picture.frame, orientation, pixel_aspect)
        if self._decoder.trailing_loss_count:
            damage_start = self.end if damage_start is None else damage_start
            self.end += self._decoder.trailing_loss_count / track.rate
        if damage_start is not None:
            yield Gap(damage_start, self.end, DAMAGED)
