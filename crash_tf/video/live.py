"""Reads an RTSP or HTTP URL, a camera or standard input in real time."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from crash_tf.core.problems import Gap, Problem, ProblemKind, UnreadableVideo
from crash_tf.video.connection import redact_address
from crash_tf.video.decoder import NOT_RECORDED, FrameTimer
from crash_tf.video.demuxer import DemuxedPacket, Track
from crash_tf.video.frame import Frame
from crash_tf.video.receiver import EndOfStream, PacketQueue, Receiver
from crash_tf.video.timestamps import MAX_FRAME_INTERVAL

MAX_SINGLE_THREAD_PIXELS = 1920 * 1200

OUTAGE = Problem(ProblemKind.OUTAGE)
DISCONNECTED = Problem(ProblemKind.DISCONNECTED)


MAX_FRAME_AGE = 0.2
"""Seconds after its arrival at which a frame is dropped for a newer one."""
MIN_DROP_SECONDS = 0.5
"""Seconds of dropped frames that are reported as a gap."""
OUTAGE_TIMEOUT = 2.0
"""Seconds without a frame after which an outage is first reported."""
OUTAGE_REPORT_INTERVAL = 30.0
"""Seconds between later reports of the same outage."""

DROPPED = Problem(ProblemKind.DROPPED_FRAMES)
OTHER_CAMERAS = Problem(ProblemKind.OTHER_CAMERAS)


@dataclass(frozen=True)
class DecodedItem:
    item: Frame | Gap | EndOfStream
    arrival: float
    end: float = 0.0
    """The end time of a frame."""


class LiveDecoder:
    """Call `run` in a separate thread. The last item that it puts in `decoded` is an `EndOfStream`."""

    def __init__(self, packet_queue: PacketQueue) -> None:
        self.decoded: queue.Queue[DecodedItem] = queue.Queue(maxsize=3)
        self.is_connected = False
        self._packet_queue = packet_queue
        self._arrival = self._decoded_until = 0.0
        self._last_frame_arrival: float | None = None
        self._end_of_stream = EndOfStream()

    def run(self) -> None:
        try:
            while not self._end_of_stream.is_last:
                _, message = self._packet_queue.get()
                if isinstance(message, Track):
                    self._decode_track(message)
                elif isinstance(message, EndOfStream):
                    self._end_of_stream = message
        except Exception as error:
            self._end_of_stream = EndOfStream(is_last=True, error=error)
        self._enqueue(self._end_of_stream)

    def _decode_track(self, track: Track) -> None:
        # Each decoding thread beyond the first adds one frame of latency.
        is_large = track.codec.height * track.codec.width > MAX_SINGLE_THREAD_PIXELS
        frame_timer = FrameTimer(track, threads=0 if self._packet_queue.is_file else 2 if is_large else 1)
        offset = None
        self.is_connected = True
        for item in frame_timer.iterate_frames(self._iterate_packets()):
            if offset is None:
                offset = self._decoded_until + (self._arrival - (self._last_frame_arrival or self._arrival))
                if offset:
                    self._enqueue(Gap(self._decoded_until, offset, OUTAGE))
            if isinstance(item, Gap):
                if item.problem != NOT_RECORDED:
                    self._enqueue(Gap(item.start + offset, item.end + offset, item.problem))
            else:
                item.time += offset
                self._decoded_until, self._last_frame_arrival = frame_timer.end + offset, self._arrival
                self._enqueue(item)
        self.is_connected = False
        missing_seconds = self._end_of_stream.stated_duration - frame_timer.end
        if (
            self._end_of_stream.is_last
            and offset is not None
            and (self._end_of_stream.has_failed or missing_seconds > 0.5)
        ):
            end = offset + frame_timer.end
            self._enqueue(Gap(end, end + max(missing_seconds, 1 / track.rate), DISCONNECTED))

    def _iterate_packets(self) -> Iterator[DemuxedPacket]:
        while True:
            arrival, message = self._packet_queue.get()
            if not isinstance(message, DemuxedPacket):
                assert isinstance(message, EndOfStream)
                self._end_of_stream = message
                return
            self._arrival = arrival
            yield message

    def _enqueue(self, item: Frame | Gap | EndOfStream) -> None:
        while not self._packet_queue.is_closed:
            with suppress(queue.Full):
                return self.decoded.put(DecodedItem(item, self._arrival, self._decoded_until), timeout=0.1)


class LiveVideo:
    """Iterate once, in a `with` block. Iteration ends with a pipe or a file, and otherwise on `close`."""

    def __init__(self, source: str, fps: float | None = None) -> None:
        self.name = redact_address(source)
        self.duration = 0.0
        """Seconds since the first frame, outages included."""
        self._receiver = Receiver(source, fps)
        self._packet_queue = self._receiver.packet_queue
        self._decoder = LiveDecoder(self._packet_queue)
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._receiver.stop()
        if not self._threads:
            self._receiver.release()
        for thread in self._threads:
            thread.join(0.5)  # The receiver may be blocked in a read, and then exits on its timeout.

    def __iter__(self) -> Iterator[Frame | Gap]:
        self._threads = [
            threading.Thread(target=target, daemon=True) for target in (self._receiver.run, self._decoder.run)
        ]
        for thread in self._threads:
            thread.start()
        if self._receiver.camera_count > 1:
            yield Gap(0.0, 0.0, OTHER_CAMERAS)
        last_arrival = request_time = time.monotonic()
        yielded_until, outage_timeout, skipped_count, has_dropped = 0.0, OUTAGE_REPORT_INTERVAL, 0, False
        while not self._packet_queue.is_closed:
            try:
                decoded = self._decoder.decoded.get(timeout=0.25)
            except queue.Empty:
                idle_seconds = time.monotonic() - last_arrival
                if idle_seconds >= outage_timeout and not self._expects_more_frames():
                    outage_timeout = idle_seconds + OUTAGE_REPORT_INTERVAL
                    yield from self._report_gap(yielded_until + idle_seconds, OUTAGE)
                continue
            item, last_arrival, outage_timeout = decoded.item, decoded.arrival, OUTAGE_TIMEOUT
            if isinstance(item, EndOfStream):
                if item.error:
                    raise item.error
                if not yielded_until:
                    raise UnreadableVideo(self.name, "no frame could be decoded")
                return
            if isinstance(item, Gap):
                if item.problem == OUTAGE:
                    yield from self._report_gap(item.end, OUTAGE)
                else:
                    self.duration = max(self.duration, item.end)
                    yield item
                continue
            if self._is_stale(decoded.arrival) and time.monotonic() - request_time < MAX_FRAME_AGE:
                has_dropped = True
                continue
            has_dropped |= skipped_count != self._packet_queue.skipped_packets
            if item.time - yielded_until > (MIN_DROP_SECONDS if has_dropped else MAX_FRAME_INTERVAL):
                yield from self._report_gap(item.time, DROPPED if has_dropped else OUTAGE)
            yielded_until, skipped_count, has_dropped = decoded.end, self._packet_queue.skipped_packets, False
            self.duration = max(self.duration, decoded.end)
            yield item
            request_time = time.monotonic()

    def _report_gap(self, end: float, problem: Problem) -> Iterator[Gap]:
        start, self.duration = self.duration, max(self.duration, end)
        if end > start:
            yield Gap(round(start, 3), round(end, 3), problem)

    def _expects_more_frames(self) -> bool:
        return self._packet_queue.has_newer_packet() or (
            self._packet_queue.is_recording and self._decoder.is_connected
        )

    def _is_stale(self, arrival: float) -> bool:
        has_newer = self._decoder.decoded.qsize() > 1 or self._packet_queue.has_newer_packet()
        return (
            has_newer and not self._packet_queue.is_recording and time.monotonic() - arrival > MAX_FRAME_AGE
        )
