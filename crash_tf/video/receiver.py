"""Receives a live source's packets, and reconnects when the connection is lost."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.connection import connect, get_scheme, is_pipe
from crash_tf.video.container import get_camera_streams, get_stated_duration
from crash_tf.video.demuxer import MAX_GOP_PACKETS, DemuxedPacket, Track

MAX_QUEUE_BYTES = 16 << 20
MAX_QUEUE_PACKETS = 900
MAX_PACKET_AGE = 1.0
"""Seconds that a packet may be queued before decoding skips to the newest key frame."""
LEAD_TIME_CONSTANT = 2.0
"""Seconds over which a source's lead on real time decays."""

INITIAL_RETRY_DELAY = 0.25
MAX_RETRY_DELAY = 5.0
"""Seconds between connection attempts."""


@dataclass(frozen=True)
class EndOfStream:
    """The end of a connection."""

    is_last: bool = False
    stated_duration: float = 0.0
    """The duration in the header, if the source is a file."""
    has_failed: bool = False
    error: Exception | None = None


Message = Track | DemuxedPacket | EndOfStream


class PacketQueue:
    """A bounded queue. When it is full, a recording blocks and a camera loses its oldest packets."""

    def __init__(self) -> None:
        self._entries: deque[tuple[float, Message]] = deque()
        self._byte_count = 0
        self._changed = threading.Condition()
        self._lead = 0.0
        self.is_closed = False
        self.skipped_packets = 0
        self.is_file = False
        """Whether the source is known to have an end."""

    @property
    def is_recording(self) -> bool:
        """Whether the source can be blocked, so that no packet needs to be dropped."""
        return self.is_file or self._lead > 1.0

    def update_lead(self, footage_seconds: float, waited_seconds: float) -> None:
        """Footage that arrives faster than real time is a recording."""
        lead = self._lead * math.exp(-waited_seconds / LEAD_TIME_CONSTANT) + footage_seconds - waited_seconds
        self._lead = max(lead, 0.0)

    def put(self, message: Message) -> None:
        with self._changed:
            while (
                self._byte_count > MAX_QUEUE_BYTES or len(self._entries) > MAX_QUEUE_PACKETS
            ) and not self.is_closed:
                if self.is_recording or not self._skip_to_newest_key():
                    self._changed.wait()
            self._entries.append((time.monotonic(), message))
            self._byte_count += message.packet.size if isinstance(message, DemuxedPacket) else 0
            self._changed.notify_all()

    def get(self) -> tuple[float, Message]:
        """Returns the arrival time of the next message, and the message."""
        with self._changed:
            self._changed.wait_for(lambda: self._entries or self.is_closed)
            if self.is_closed:
                return time.monotonic(), EndOfStream(is_last=True)
            if not self.is_recording and time.monotonic() - self._entries[0][0] > MAX_PACKET_AGE:
                self._skip_to_newest_key()
            self._changed.notify_all()
            return self._pop()

    def has_newer_packet(self) -> bool:
        with self._changed:
            return bool(self._entries) and isinstance(self._entries[0][1], DemuxedPacket)

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def _pop(self) -> tuple[float, Message]:
        arrival, message = self._entries.popleft()
        self._byte_count -= message.packet.size if isinstance(message, DemuxedPacket) else 0
        return arrival, message

    def _skip_to_newest_key(self) -> bool:
        skipped_count = 0
        for index, (_, message) in enumerate(self._entries):
            if not isinstance(message, DemuxedPacket):
                break
            if message.packet.is_keyframe:
                skipped_count = index
        for _ in range(skipped_count):
            self._pop()
        self.skipped_packets += skipped_count
        return skipped_count > 0


class Receiver:
    """Connects immediately, so that a wrong URL raises an error. Call `run` in a separate thread."""

    def __init__(self, source: str, fps: float | None) -> None:
        self._source, self._fps = source, fps
        self._resources = ExitStack()
        self._stopped = threading.Event()
        self._recording = (b"", 0)
        """The first packet and the packet count of the last connection, if it was a recording."""
        self.packet_queue = PacketQueue()
        try:
            self._first_track = connect(source, fps, self._resources)
        except BaseException:
            self.release()
            raise
        self.camera_count = len(get_camera_streams(self._first_track.container))

    def stop(self) -> None:
        self._stopped.set()
        self.packet_queue.close()

    def release(self) -> None:
        """Closes the connection. Do not call it while `run` may be reading."""
        self._resources.close()

    def run(self) -> None:
        try:
            self._receive_connections()
        except Exception as error:
            self.packet_queue.put(EndOfStream(is_last=True, error=error))
        finally:
            self.release()

    def _receive_connections(self) -> None:
        track: Track | None = self._first_track
        retry_delay = INITIAL_RETRY_DELAY
        while True:
            if track:
                count = self._receive_packets(track)
                if not count and track.format == "mov" and get_scheme(self._source):
                    # The index is at the end, and the server cannot seek.
                    self.packet_queue.put(EndOfStream())
                    self.release()
                    track = connect(self._source, self._fps, self._resources, download=True)
                    count = self._receive_packets(track)
                self.packet_queue.is_file |= is_pipe(self._source)
                stated_duration = (
                    get_stated_duration(track.stream) if track.format in ("mov", "matroska") else None
                )
                self.packet_queue.put(
                    EndOfStream(
                        self.packet_queue.is_file, stated_duration or 0.0, has_failed=track.error is not None
                    )
                )
                retry_delay = INITIAL_RETRY_DELAY if count else retry_delay
            self.release()
            if self.packet_queue.is_file or self._stopped.wait(retry_delay):
                return
            track, retry_delay = None, min(2 * retry_delay, MAX_RETRY_DELAY)
            with suppress(UnreadableVideo):
                track = connect(self._source, self._fps, self._resources)

    def _receive_packets(self, track: Track) -> int:
        """Queues one connection's packets, and returns their count."""
        packet_queue = self.packet_queue
        packet_queue.is_file = bool(track.container.size)
        needs_key = not (packet_queue.is_file or is_pipe(self._source))
        packet_queue.put(track)
        count, request_time, latest = 0, time.monotonic(), None
        for index, demuxed in enumerate(self._skip_repeated_packets(track)):
            now = time.monotonic()
            if self._stopped.is_set():
                break
            if track.format == "mpjpeg" and not self._fps:
                demuxed.timestamp = now  # These cameras send no timestamps, and have no fixed frame rate.
            if not count and needs_key and not demuxed.packet.is_keyframe and index < MAX_GOP_PACKETS:
                continue
            if not count and (needs_key or track.format == "mpjpeg"):
                track.origin = demuxed.timestamp
            step = (
                1 / track.rate if demuxed.timestamp is None or latest is None else demuxed.timestamp - latest
            )
            latest = demuxed.timestamp if step > 0 or step < -1 else latest
            if track.format != "rtsp":
                packet_queue.update_lead(max(step, 0.0) if step < 1 else 1 / track.rate, now - request_time)
            packet_queue.put(demuxed)
            count, request_time = count + 1, time.monotonic()
        return count

    def _skip_repeated_packets(self, track: Track) -> Iterator[DemuxedPacket]:
        """Skips repeated packets: a file of unstated length ends like an outage, and is then sent again."""
        first_packet, repeated_count, count = b"", 0, 0
        for count, demuxed in enumerate(track.read_packets(retries=0), 1):
            if count == 1:
                first_packet = bytes(demuxed.packet)
                repeated_count = self._recording[1] if first_packet == self._recording[0] else 0
            if count > repeated_count:
                yield demuxed
        self.packet_queue.is_file |= 0 < count == repeated_count
        if count > repeated_count:
            self._recording = (first_packet, count) if self.packet_queue.is_recording else (b"", 0)
