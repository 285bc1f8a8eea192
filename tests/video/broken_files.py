"""Writes MP4 files as cameras do, and breaks them as power cuts and faulty firmware do."""

import struct

import av
import numpy as np

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.reader import open_video
from tests.videos import add_audio_stream, add_video_stream, encode_frame

SIZE = (72, 128)


def write_recording(path, *cameras, fps=30, audio="aac", layout=None, gop=15, **encoding):
    """Writes each camera's frames, with noise as the audio."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", container_options=layout) as container:
        streams = [add_video_stream(container, c[0].shape[:2], fps, gop=gop, **encoding) for c in cameras]
        sound = audio and add_audio_stream(container, audio)
        for index, frames in enumerate(zip(*cameras, strict=True)):
            for stream, frame in zip(streams, frames, strict=True):
                container.mux(encode_frame(stream, frame, index))
            if sound:
                # Quiet PCM is full of byte sequences that resemble the start of a frame.
                samples = rng.normal(0, rng.choice([2, 30, 300]), (1, 16000 // fps)).astype(np.int16)
                chunk = av.AudioFrame.from_ndarray(samples, format="s16", layout="mono")
                chunk.sample_rate, chunk.pts = 16000, index * samples.size
                container.mux(sound.encode(chunk))
        for stream in container.streams:
            container.mux(stream.encode())
    return path


def remove_index(data, kept_share=1.0):
    """Returns the file as it is before the camera closes it: no moov box, and no size in mdat."""
    size_offset = data.index(b"mdat") - 4
    end = int((data.rindex(b"moov") - 4) * kept_share)
    return data[:size_offset] + bytes(4) + data[size_offset + 4 : end]


def patch_box(data, kind, offset, replacement, last=False):
    """Overwrites bytes at `offset` in the body of the first or last box of `kind` in the index."""
    start = (data.rindex(kind) if last else data.index(kind, data.index(b"moov"))) + 4 + offset
    replacement = struct.pack(">I", replacement) if isinstance(replacement, int) else replacement
    return data[:start] + replacement + data[start + len(replacement) :]


def read_images(path, start=0.0, **options):
    """Returns the frames' times, their small grey images, and the video."""
    with open_video(path, threads=1, **options) as video:
        frames = [(frame.time, frame.grey((18, 32))) for frame in video.frames(start)]
    return np.array([time for time, _ in frames]), np.array([image for _, image in frames]), video


def corrupt_randomly(data, rng, is_truncation_detectable=True):
    """Truncates `data` or overwrites a range. Half of the ranges start near an end, where the headers are."""
    edge_offset = int(rng.integers(min(3000, len(data))))
    start = rng.choice([edge_offset, len(data) - 1 - edge_offset, *rng.integers(len(data), size=2)])
    mode = rng.choice(["truncate", "zero", "erase", "noise"])
    size = min(int(rng.choice([1, 4, 40, 512, 4096, len(data) // 3, len(data)])), len(data) - start)
    if not is_truncation_detectable and (mode == "truncate" or start + size > len(data) - 1000):
        mode = "noise"
    if mode == "truncate":
        return data[:start], (mode, start, 0)
    filler = {"zero": bytes(size), "erase": b"\xff" * size, "noise": rng.bytes(size)}[mode]
    return data[:start] + filler + data[start + size :], (mode, start, size)


def is_false_all_clear(path, intact_images):
    """Whether the file has no gap although more than a third of a second is missing or out of order."""
    try:
        times, _, video = read_images(path)
    except UnreadableVideo:
        return False
    duration = len(intact_images) / 30
    return not video.gaps and (len(times) < len(intact_images) - 10 or times[-1] < duration / 2)
