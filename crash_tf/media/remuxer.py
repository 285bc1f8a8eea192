"""Copies segments of a camera's files into a clip, without re-encoding."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import OutputContainer

from crash_tf.media.packets import TIME_EPSILON, PacketReader, select_streams
from crash_tf.recordings.timeline import Segment
from crash_tf.telemetry.tesla import remove_messages
from crash_tf.video.clock import create_clock_tags
from crash_tf.video.container import open_container

TICKS_PER_SECOND = 90_000
_BROWSER_PROFILES = {"Baseline", "Constrained Baseline", "Main", "High"}

type TimedPacket = tuple[float, int, av.Packet]
"""The time in the clip, the stream index and the packet."""


class RemuxJob:
    """One clip, from consecutive segments with equal codec parameters."""

    def __init__(self, readers: Sequence[PacketReader]) -> None:
        self._readers = readers
        self.segments = [reader.segment for reader in readers]
        self.start = readers[0].times[0] + readers[0].segment.offset
        """The time of the first frame, on the time axis of `Segment.offset`."""
        self._offsets: list[float] = []
        end = 0.0
        for reader in readers:
            # A segment includes the reference frames after its end, which delay the next segment.
            self._offsets.append(max(reader.segment.offset - self.start, end - reader.times[0]))
            end = max(reader.times) + self._offsets[-1] + reader.frame_period

    @property
    def suffix(self) -> str:
        """That of the most widely supported container for the video and audio codecs."""
        video, audio = self._readers[0].video_codec, self._readers[0].audio_codec
        if video in ("h264", "hevc") and audio in (None, "aac"):
            return ".mp4"
        if video.startswith("wmv"):
            return ".wmv"
        is_mov_audio = audio is None or audio.startswith(("aac", "pcm_", "adpcm_"))
        return ".mov" if video in ("h264", "hevc", "mjpeg", "mpeg4") and is_mov_audio else ".mkv"

    def write(self, path: Path) -> float:
        """Returns `start`. The suffix of `path` selects the container."""
        video = self.segments[0].video
        is_mp4 = path.suffix.lower() in (".mp4", ".mov")
        options = {"movflags": "use_metadata_tags"} if is_mp4 else {}
        with (
            open_container(video.path, probe=True) as source,
            av.open(f"file:{path}", "w", container_options=options) as clip,
        ):
            video_stream, audio_stream = select_streams(source, video.camera)
            output_stream = clip.add_stream_from_template(video_stream, opaque=True)
            audio_packets = self._add_audio_stream(clip, audio_stream) if audio_stream else ()
            if self._readers[0].video_codec == "hevc" and is_mp4:
                output_stream.codec_context.codec_tag = "hvc1"  # Apple's players refuse the default, hev1.
            clip.metadata.update(create_clock_tags(video.clock, self._readers[0].times[0]))
            for _, index, packet in heapq.merge(self._read_video(), audio_packets, key=lambda item: item[0]):
                packet.stream = clip.streams[index]
                clip.mux(packet)
        return self.start

    def _add_audio_stream(self, clip: OutputContainer, template: AudioStream) -> Iterator[TimedPacket]:
        try:
            clip.add_stream_from_template(template, opaque=True)
        except ValueError:
            # The container does not support the codec (such as ADPCM). Conversion to PCM is lossless.
            rate, channels = template.codec_context.sample_rate, template.codec_context.channels
            pcm = clip.add_stream("pcm_s16le", rate, layout="mono" if channels == 1 else "stereo")
            return (
                (time, 1, new) for time, _, old in self._read_audio() for new in _transcode_packet(old, pcm)
            )
        return self._read_audio()

    def _read_video(self) -> Iterator[TimedPacket]:
        pairs = zip(self._readers, self._offsets, strict=True)
        times = np.concatenate([np.add(reader.times, offset) for reader, offset in pairs])
        all_pts = np.round(times * TICKS_PER_SECOND).astype(int)
        # The DTS values are the sorted PTS values, made strictly increasing and shifted so that DTS <= PTS.
        indices = np.arange(len(all_pts))
        all_dts = np.maximum.accumulate(np.sort(all_pts) - indices) + indices
        all_dts -= (all_dts - all_pts).max()
        packets: Iterator[av.Packet] = chain.from_iterable(reader.read_video() for reader in self._readers)
        if self._readers[0].video_codec == "h264":
            packets = map(_remove_telemetry, packets)
        for packet, pts, dts in zip(packets, all_pts.tolist(), all_dts.tolist(), strict=False):
            packet.time_base, packet.pts, packet.dts = Fraction(1, TICKS_PER_SECOND), pts, dts
            packet.duration = round(self._readers[0].frame_period * TICKS_PER_SECOND)
            yield dts / TICKS_PER_SECOND, 0, packet

    def _read_audio(self) -> Iterator[TimedPacket]:
        clip_time = -1.0
        for reader, offset in zip(self._readers, self._offsets, strict=True):
            for time, packet in reader.read_audio():
                if time + offset > clip_time + TIME_EPSILON:
                    clip_time = max(time + offset, 0.0)
                    packet.pts = packet.dts = round(clip_time / packet.time_base)
                    yield clip_time, 1, packet


def _remove_telemetry(packet: av.Packet) -> av.Packet:
    """A clip is meant to be sent, so it must not contain positions."""
    data = remove_messages(bytes(packet))
    if len(data) == packet.size:
        return packet
    copy = av.Packet(data)
    copy.is_keyframe = packet.is_keyframe
    return copy


def _transcode_packet(packet: av.Packet, stream: AudioStream) -> Iterator[av.Packet]:
    with suppress(av.FFmpegError):
        for frame in packet.decode():
            yield from stream.encode(frame)


def plan_remux_jobs(segments: Sequence[Segment]) -> list[RemuxJob]:
    """Returns one job, plus one for each change of the codec parameters between files."""
    groups = groupby(map(PacketReader, segments), lambda reader: reader.codec_parameters)
    return [RemuxJob(list(readers)) for _, readers in groups]


def is_browser_playable(clip: Path) -> bool:
    with open_container(clip, probe=True) as container:
        codec = container.streams.video[0].codec_context
        return clip.suffix == ".mp4" and codec.name == "h264" and codec.profile in _BROWSER_PROFILES
