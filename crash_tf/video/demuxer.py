"""Reads the packets of one camera's stream from a container."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Discard
from av.video.stream import VideoStream

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.limits import check_size
from crash_tf.video.timestamps import TimestampNormalizer

DEFAULT_RATE = 25.0
"""The frame rate that players assume if a stream states none."""
MAX_FAILED_READS = 100_000
MAX_GOP_PACKETS = 1000
"""The maximum number of packets buffered until a key frame."""

_RAW_FORMATS = frozenset({"h264", "hevc", "mjpeg", "jpeg_pipe", "mpjpeg", "obu"})


@dataclass
class DemuxedPacket:
    """A packet as a `Timestamped` item."""

    packet: av.Packet
    timestamp: float | None
    unread_seconds: float
    follows_failed_read: bool
    time: float | None = None


class Track:
    """Copies the properties that decoding needs, so another thread may read and close the container."""

    def __init__(self, source: Path | str, container: InputContainer, stream: VideoStream, fps: float | None):
        if stream.codec_context is None:
            raise UnreadableVideo(source, "its video is in a codec that cannot be decoded")
        self.source, self.container, self.stream = source, container, stream
        self.codec = stream.codec_context
        check_size(source, self.codec.height, self.codec.width)
        self.format = container.format.name.partition(",")[0]
        self.is_raw = self.format in _RAW_FORMATS
        self.is_in_decoding_order = self.is_raw or self.format == "avi"
        """Whether timestamps are in decoding order rather than display order."""
        self.may_restart_clock = self.format in ("mpegts", "mpeg", "rtsp", "flv", "live_flv")
        if self.is_raw:
            rate = (self.format in ("h264", "hevc") and self.codec.framerate) or fps
        else:
            rate = stream.average_rate or self.codec.framerate or stream.guessed_rate
        self.rate = float(rate) if rate and 0 < rate <= 1000 else DEFAULT_RATE
        self.pixel_aspect = float(stream.sample_aspect_ratio or 0)
        self.tick = float(stream.time_base or 0)
        self.origin: float | None = None
        """The timestamp of the first displayed packet."""
        self.is_indexed = self.format == "mov" and 0 < len(stream.index_entries) <= stream.frames
        """Whether the header lists every frame, as in an MP4 that is not fragmented."""
        self.bytes_read = self._packet_count = 0
        self.first_offset: int | None = None
        self.end_offset = self.total_packet_count = self.total_packet_size = 0
        """With `first_offset`, the extent, number and size of the packets read so far, of all streams."""
        self._ticks = {s.index: float(s.time_base or 0) for s in (stream, *container.streams.audio)}
        self._last_times = {"audio": -math.inf, "video": math.inf}
        self.error: av.FFmpegError | None = None
        """The error that ended demuxing before the end of the input."""
        self.other_bytes = 0
        """The size of other streams' packets since the last one of this stream."""
        self._last_flagged_index = -math.inf
        for other in container.streams:
            if self.is_indexed and other.index != stream.index:
                other.discard = Discard.all

    def read_packets(self, retries: int = MAX_FAILED_READS) -> Iterator[DemuxedPacket]:
        failure_count = 0
        while failure_count <= retries:
            try:
                for packet in self.container.demux():
                    if packet.size:
                        self._count_packet(packet)
                    if packet.stream_index != self.stream.index:
                        self.other_bytes += packet.size
                    elif packet.size:
                        yield self._wrap_packet(packet, follows_failed_read=failure_count > 0)
                        failure_count, self.error = 0, None
                return
            except (av.InvalidDataError, av.BlockingIOError) as error:
                # The demuxer resynchronises by itself, whatever the length of the invalid data.
                failure_count += 1
                self.error = error if failure_count > retries else self.error
            except av.FFmpegError as error:
                failure_count, self.error = failure_count + 1 + retries // 10, error

    def read_timed_packets(self, start: float = 0.0) -> Iterator[DemuxedPacket]:
        """Returns packets with their `time` set, from the last key frame at or before `start`."""
        buffered: list[DemuxedPacket] = []
        key_index = 0
        packets = self._assign_times(self._seek_packets(start))
        for demuxed in packets:
            if demuxed.packet.is_keyframe:
                if (demuxed.time or 0.0) > start + 1e-6:
                    return chain(buffered, [demuxed], packets)
                # Timestamps in decoding order are correct only after a whole GOP has been decoded.
                del buffered[: key_index if self.is_in_decoding_order else None]
                key_index = len(buffered)
            buffered.append(demuxed)
            if len(buffered) > MAX_GOP_PACKETS:
                break
        return chain(buffered, packets)

    def estimate_seconds(self, byte_count: int) -> float:
        """Converts `byte_count` to seconds at the mean bit rate so far."""
        return byte_count * self._packet_count / self.rate / max(self.bytes_read, 1)

    def get_audio_overrun(self) -> float:
        """Returns the seconds by which the audio outlasts the video. Call it after the last packet."""
        if self.is_indexed:
            ends = [
                (s.duration or 0) * (s.time_base or 0) for s in (self.stream, *self.container.streams.audio)
            ]
            return float(max(ends) - ends[0])
        return self._last_times["audio"] - self._last_times["video"]

    def _count_packet(self, packet: av.Packet) -> None:
        self.total_packet_count += 1
        self.total_packet_size += packet.size
        if packet.pos is not None:
            self.first_offset = packet.pos if self.first_offset is None else self.first_offset
            self.end_offset = max(self.end_offset, packet.pos + packet.size)
        else:  # A parser split it from the previous packet.
            self.end_offset += packet.size
        is_video = packet.stream_index == self.stream.index
        if packet.pts is not None and packet.stream_index in self._ticks:
            self._last_times["video" if is_video else "audio"] = packet.pts * self._ticks[packet.stream_index]

    def _seek_packets(self, start: float) -> Iterator[DemuxedPacket]:
        """Only a seek by index preserves timestamps. Other formats are read from the start."""
        packets = self.read_packets()
        if start <= 0 or self.format not in ("mov", "matroska"):
            return packets
        while self.origin is None and next(packets, None):
            pass
        if self._packet_count > 1 and self.origin is not None:
            # The stream starts with hidden frames, so the first displayed one may be stored after others.
            timestamps = (
                demuxed.timestamp for demuxed in islice(packets, 16) if not demuxed.packet.is_discard
            )
            self.origin = min(
                [self.origin, *(timestamp for timestamp in timestamps if timestamp is not None)]
            )
        target, margin = (self.origin or 0.0) + start, 0.0
        while True:
            try:
                self.container.seek(round((target - margin) / self.tick), stream=self.stream)
            except av.FFmpegError as error:
                raise UnreadableVideo(self.source, f"cannot seek to {start:g} s: {error.strerror}") from error
            packets = self.read_packets()
            first = list(islice(packets, 1))
            # An index lists the decoding times of key frames, which may be well before their display times.
            if margin > start or (first and (first[0].timestamp or 0.0) <= target + 1e-6):
                return chain(first, packets)
            margin = 4 * margin or 0.5

    def _assign_times(self, packets: Iterator[DemuxedPacket]) -> Iterator[DemuxedPacket]:
        pending: deque[DemuxedPacket] = deque()

        def iterate_in_display_order() -> Iterator[DemuxedPacket]:
            for index, gop in enumerate(_split_gops(packets)):
                pending.extend(gop)
                for demuxed in gop:
                    time = (demuxed.timestamp or 0.0) - (self.origin or 0.0)
                    is_leading_frame = index == 0 and demuxed.timestamp is not None and time < 0
                    if demuxed.packet.is_discard or is_leading_frame:
                        demuxed.timestamp = demuxed.time = time
                displayed = [demuxed for demuxed in gop if demuxed.time is None]
                has_timestamps = all(demuxed.timestamp is not None for demuxed in displayed)
                yield from (
                    sorted(displayed, key=lambda demuxed: demuxed.timestamp or 0.0)
                    if has_timestamps
                    else displayed
                )

        displayed = iterate_in_display_order()
        first = list(islice(displayed, 1))
        for time, demuxed in TimestampNormalizer(self.rate, self.origin, self.may_restart_clock).assign_times(
            chain(first, displayed)
        ):
            demuxed.timestamp = demuxed.time = time
            while pending and pending[0].time is not None:
                yield pending.popleft()

    def _wrap_packet(self, packet: av.Packet, follows_failed_read: bool) -> DemuxedPacket:
        ticks = packet.dts if self.is_in_decoding_order else packet.pts
        timestamp = None if ticks is None else ticks * self.tick
        if self.is_raw:
            timestamp = self._packet_count / self.rate
        if self.origin is None and not packet.is_discard:
            self.origin = timestamp
        position = self.bytes_read if packet.pos is None else packet.pos
        skipped_bytes = position - self.bytes_read - self.other_bytes
        if packet.is_corrupt:
            self._last_flagged_index = self._packet_count
        # A transport stream has much padding, but flags most losses. An index skips no frames.
        is_padding = (
            self.format == "mpegts"
            and self._packet_count - self._last_flagged_index > 3
            and skipped_bytes < 6000
        )
        unread_seconds = 0.0 if self.is_indexed or is_padding else self.estimate_seconds(skipped_bytes)
        self.bytes_read, self.other_bytes = position + packet.size, 0
        self._packet_count += 1
        return DemuxedPacket(packet, timestamp, unread_seconds, follows_failed_read and self.format == "mov")


def _split_gops(packets: Iterator[DemuxedPacket]) -> Iterator[list[DemuxedPacket]]:
    """Yields lists of packets that each start with a key frame."""
    gop: list[DemuxedPacket] = []
    for demuxed in packets:
        if gop and (demuxed.packet.is_keyframe or len(gop) >= MAX_GOP_PACKETS):
            yield gop
            gop = []
        gop.append(demuxed)
    yield gop
