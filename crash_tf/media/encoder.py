"""Encodes frames and audio as H.264 and AAC, which every browser and player supports."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from crash_tf.core.errors import CrashTfError
from crash_tf.media.images import fit_size
from crash_tf.media.packets import PacketReader, has_audio
from crash_tf.recordings.timeline import Segment, get_span, read_segment_frames
from crash_tf.video.pixels import DecodedFrame
from crash_tf.video.reader import open_video

SAMPLE_RATE = 48_000
AUDIO_BIT_RATE = 128_000
SYNC_TOLERANCE = 0.05
AAC = {"aac_coder": "fast"}
"""The default coder of FFmpeg 9.1 can enter an infinite loop on an impulse after silence."""
_MUXING_OVERHEAD = 0.05
_TIME_BASE = Fraction(1, 1000)
_X264_OPTIONS = {"preset": "superfast", "crf": "21", "g": "30"}
QUICK_X264_OPTIONS = {"preset": "ultrafast", "crf": "23", "x264-params": "deblock=0,0"}
"""The same PSNR in 40 % of the time, at a third more bytes."""
PREVIEW_SIDE = 960

type TimedFrames = Iterable[tuple[float, av.VideoFrame]]
"""Times and frames. The frames are rgb24 or yuv420p, and have one size."""


def read_scaled_frames(segments: Sequence[Segment], max_side: int, fast: bool | None = False) -> TimedFrames:
    """`fast` is that of `open_video`."""
    size = None
    for time, frame in read_segment_frames(segments, partial(open_video, fast=fast)):
        size = size or fit_size(frame.size, max_side)
        assert isinstance(frame, DecodedFrame)
        yield time, frame.to_yuv420(size)


def encode_segments(
    path: Path, segments: Sequence[Segment], max_side: int, max_bytes: int | None = None
) -> float:
    """Re-encodes `segments` as an MP4 file. Returns the time of the first frame."""
    options = {}
    if max_bytes:
        start, end = get_span(segments)
        # The rate control allows the maximum rate for the duration, plus one buffer.
        bit_rate = int(8 * max_bytes * (1 - _MUXING_OVERHEAD) / (end - start + 1)) - AUDIO_BIT_RATE
        options = dict.fromkeys(("maxrate", "bufsize"), str(min(max(bit_rate, 10_000), 10_000_000)))
    return encode_video(path, read_scaled_frames(segments, max_side), segments, options)


def encode_preview(path: Path, segments: Sequence[Segment]) -> float:
    """Writes a small copy for the browser. Returns the time of the first frame."""
    return encode_video(path, read_scaled_frames(segments, PREVIEW_SIDE, None), segments, QUICK_X264_OPTIONS)


def encode_video(
    path: Path, frames: TimedFrames, segments: Sequence[Segment], x264_options: dict[str, str] | None = None
) -> float:
    """Writes `frames` with the audio of `segments`. Returns the time of the first frame."""
    frames = iter(frames)
    start, first = next(frames, (0.0, None))
    if first is None:
        raise CrashTfError("no frame could be read")
    video_frames = _prepare_video_frames(chain([(start, first)], frames), start)
    first = next(video_frames)
    audio_frames = _synchronize_audio(_decode_audio(segments), start)
    first_audio = next(audio_frames, None)
    with av.open(f"file:{path}", "w", container_options={"movflags": "faststart"}) as container:
        video = container.add_stream(
            "libx264", 30, _X264_OPTIONS | (x264_options or {}), time_base=_TIME_BASE
        )
        encoder = video.codec_context
        encoder.height, encoder.width, encoder.thread_type = first.height, first.width, "AUTO"
        encoder.colorspace, encoder.color_range = first.colorspace, ColorRange.MPEG
        audio = None
        if first_audio:
            audio = container.add_stream("aac", SAMPLE_RATE, AAC, layout="stereo", bit_rate=AUDIO_BIT_RATE)
            audio_frames = chain([first_audio], audio_frames)
        for frame in heapq.merge(chain([first], video_frames), audio_frames, key=lambda f: f.time or 0.0):
            if isinstance(frame, av.VideoFrame):
                container.mux(video.encode(frame))
            elif audio and isinstance(frame, av.AudioFrame):
                container.mux(audio.encode(frame))
        container.mux(video.encode() + (audio.encode() if audio else []))
    return start


def convert_to_yuv420(frames: TimedFrames) -> TimedFrames:
    converter = VideoReformatter()
    for time, frame in frames:
        if frame.format.is_rgb:
            frame = converter.reformat(frame, format="yuv420p", dst_colorspace=Colorspace.ITU709)
        yield time, frame


def _prepare_video_frames(frames: TimedFrames, start: float) -> Iterator[av.VideoFrame]:
    pts = -1
    for time, frame in convert_to_yuv420(frames):
        pts = max(round((time - start) / _TIME_BASE), pts + 1)
        frame.pts, frame.time_base, frame.pict_type = pts, _TIME_BASE, PictureType.NONE
        yield frame


def _decode_audio(segments: Sequence[Segment]) -> Iterator[tuple[float, np.ndarray]]:
    for segment in filter(has_audio, segments):
        resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
        for time, packet in PacketReader(segment).read_audio():
            # A corrupt packet, or one whose sample format differs from the others, becomes silence.
            with suppress(av.FFmpegError, ValueError):
                blocks = [b.to_ndarray() for frame in packet.decode() for b in resampler.resample(frame)]
                yield time + segment.offset, np.nan_to_num(np.hstack(blocks))


def _synchronize_audio(blocks: Iterable[tuple[float, np.ndarray]], start: float) -> Iterator[av.AudioFrame]:
    """Inserts silence for missing samples and drops overlapping samples."""
    sample_count = 0
    for time, block in blocks:
        missing = round((time - start) * SAMPLE_RATE) - sample_count
        if abs(missing) < SYNC_TOLERANCE * SAMPLE_RATE:
            missing = 0
        silence = (np.zeros((2, min(n, SAMPLE_RATE)), np.float32) for n in range(missing, 0, -SAMPLE_RATE))
        for samples in chain(silence, [block[:, max(-missing, 0) :]]):
            if samples.size:
                frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", "stereo")
                frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
                frame.pts, sample_count = sample_count, sample_count + frame.samples
                yield frame
