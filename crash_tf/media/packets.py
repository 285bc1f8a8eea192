"""The compressed video and audio packets of a segment, with the same times as the frames of a scan."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Discard
from av.video.stream import VideoStream

from crash_tf.core.problems import UnreadableVideo
from crash_tf.recordings.timeline import Segment
from crash_tf.video.container import get_camera_streams, open_container
from crash_tf.video.decoder import Decoder
from crash_tf.video.demuxer import DemuxedPacket, Track
from crash_tf.video.reader import open_track

MAX_REORDER_SECONDS = 1.0
"""The largest difference between the decoding time and the presentation time of a packet."""
TIME_EPSILON = 0.001


def select_streams(container: InputContainer, camera: int) -> tuple[VideoStream, AudioStream | None]:
    """A camera without an audio stream of its own gets the first one."""
    audio = [s for s in container.streams.audio if s.codec_context and s.codec_context.sample_rate]
    streams = get_camera_streams(container)
    return streams[camera if len(streams) > 1 else 0], next(iter(audio[camera:] or audio), None)


def has_audio(segment: Segment) -> bool:
    if segment.video.path.is_dir():
        return False
    with open_container(segment.video.path, probe=True) as container:
        return select_streams(container, segment.video.camera)[1] is not None


class PacketReader:
    """Indexes the packets of `segment`, from the last key frame at or before `segment.start`."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        with open_container(segment.video.path, probe=True) as container:
            video_stream, audio_stream = select_streams(container, segment.video.camera)
            video, audio = video_stream.codec_context, audio_stream.codec_context if audio_stream else None
            self.video_codec, self.audio_codec = video.name, audio.name if audio else None
            self.codec_parameters = (
                (video.name, video.height, video.width, video.extradata),
                audio and (audio.name, audio.sample_rate, audio.channels, audio.extradata),
            )
            """Segments with equal parameters can be muxed into one file."""
            has_b_frames = video.has_b_frames
        self._timestamp_offsets: list[tuple[int, float]] = []
        """Byte positions, each with the seconds to add to the timestamps from that position on."""
        track = self._open_track()
        with track.container:
            self.frame_period = 1 / track.rate
            self._may_restart_clock = track.may_restart_clock
            self._is_indexed = track.format in ("mov", "matroska")
            times, key_indices = self._read_times(track, has_b_frames)
            self._origin = track.origin or 0.0
        first = max((i for i in key_indices if times[i] <= segment.start + TIME_EPSILON), default=0)
        last = max((i for i, time in enumerate(times) if time < segment.end - TIME_EPSILON), default=-1)
        # The leading frames of an open GOP refer to frames before the first key frame.
        self._selected_times = {i: times[i] for i in range(first, last + 1) if times[i] >= times[first]}
        if not self._selected_times:
            raise UnreadableVideo(segment.video.path, "there is no video at that time")
        self.times = list(self._selected_times.values())
        """The presentation time of each packet of `read_video`."""

    def _open_track(self) -> Track:
        return open_track(self.segment.video.path, self.segment.video.camera, self.segment.video.fps)

    def _demux_segment(self, track: Track) -> Iterator[DemuxedPacket]:
        end = self.segment.end + MAX_REORDER_SECONDS
        return takewhile(lambda item: (item.time or 0.0) < end, track.read_timed_packets(self.segment.start))

    def _read_times(self, track: Track, has_b_frames: bool) -> tuple[list[float], list[int]]:
        """Returns the presentation time of each packet, and the indices of the key frames."""
        times: list[float] = []
        key_indices: list[int] = []

        def index_packets() -> Iterator[DemuxedPacket]:
            for item in self._demux_segment(track):
                packet = item.packet
                if packet.is_keyframe:
                    key_indices.append(len(times))
                times.append(item.time or 0.0)
                if packet.pos is not None and packet.pts is not None:
                    self._timestamp_offsets.append((packet.pos, times[-1] - packet.pts * track.tick))
                yield item

        if track.is_in_decoding_order and has_b_frames:
            # AVI and raw streams do not store the presentation order, so only the decoder gives it.
            for picture in Decoder(track).decode_packets(index_packets()):
                if picture.frame and picture.frame.pts is not None and picture.timestamp is not None:
                    times[picture.frame.pts] = picture.timestamp
        else:
            deque(index_packets(), maxlen=0)
        return times, key_indices

    def read_video(self) -> Iterator[av.Packet]:
        track = self._open_track()
        with track.container:
            items = enumerate(self._demux_segment(track))
            yield from (item.packet for index, item in items if index in self._selected_times)

    def read_audio(self) -> Iterator[tuple[float, av.Packet]]:
        """Yields the audio for `read_video` with its times, up to the first read error."""
        with open_container(self.segment.video.path, probe=True) as container, suppress(av.FFmpegError):
            _, stream = select_streams(container, self.segment.video.camera)
            if stream is None or stream.time_base is None:
                return
            for other in (other for other in container.streams if other.index != stream.index):
                other.discard = Discard.all
            if self._is_indexed and self.times[0] > MAX_REORDER_SECONDS:
                container.seek(round((self._origin + self.times[0] - MAX_REORDER_SECONDS) * av.time_base))
            previous_time, byte_position = self.times[0] - TIME_EPSILON, 0
            for packet in container.demux(stream):
                byte_position = packet.pos or byte_position
                offset = self._get_timestamp_offset(byte_position)
                if packet.pts is None or not packet.size or offset is None:
                    continue
                time = float(packet.pts * stream.time_base) + offset
                if time >= self.segment.end - TIME_EPSILON:
                    return
                if time > previous_time:
                    previous_time = time
                    yield time, packet

    def _get_timestamp_offset(self, byte_position: int) -> float | None:
        """If timestamps can restart, an audio packet has the offset of the preceding video packet."""
        if not self._may_restart_clock:
            return -self._origin
        index = bisect_right(self._timestamp_offsets, byte_position, key=lambda entry: entry[0])
        return self._timestamp_offsets[index - 1][1] if index else None
