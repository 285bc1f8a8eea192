"""Scans with known results, and a look inside the files that are made from them."""

from pathlib import Path

import av
import numpy as np

from crash_tf.detection.results import Scan, VideoResult
from crash_tf.scoring.events import Event
from tests.videos import (
    add_audio_stream,
    add_video_stream,
    encode_frame,
    generate_numbered_frames,
    read_number,
)

FPS = 10
RATE = 16000


def create_result(path, duration=20.0, crashes=(), status="ok", **fields):
    """`crashes` maps each start to its score. An event lasts one second."""
    crashes = dict(crashes)
    times = np.arange(round(duration * 10)) / 10
    scores = np.full(len(times), 0.02)
    for start, score in crashes.items():
        scores[(times >= start) & (times <= start + 1)] = score
    events = tuple(Event(start, start + 0.2, start + 1, score) for start, score in crashes.items())
    return VideoResult(
        Path(path), status, duration=duration, events=events, times=times, scores=scores, **fields
    )


def create_scan(*videos, threshold=0.5):
    return Scan(videos, threshold)


def write_numbered_video(
    path, seconds=20, first=0, sound=None, bang_at=10, cameras=1, size=(48, 64), **encoding
):
    """Numbered frames, a second camera's from 1000 up, with sound that is silent but for one bang."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w") as container:
        streams = [add_video_stream(container, size, FPS, **{"gop": 10, **encoding}) for _ in range(cameras)]
        microphone = add_audio_stream(container, sound, RATE) if sound else None
        for index in range(round(seconds * FPS)):
            for camera, stream in enumerate(streams):
                container.mux(
                    encode_frame(
                        stream, generate_numbered_frames(1, size, first + index + 1000 * camera)[0], index
                    )
                )
            if microphone:
                wave = np.sin(np.arange(RATE // FPS) / 4) * (0.8 if index == round(bang_at * FPS) else 0)
                frame = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), "fltp", "mono")
                frame.sample_rate, frame.pts = RATE, index * RATE // FPS
                container.mux(microphone.encode(frame))
        for stream in container.streams:
            container.mux(stream.encode())
    return path


def read_timed_numbers(path):
    """The time and the number of each frame."""
    with av.open(f"file:{path}") as container:
        return [(f.time, read_number(f.to_ndarray(format="rgb24"))) for f in container.decode(video=0)]


def read_numbers(path):
    return [number for _, number in read_timed_numbers(path)]


def find_impulse_time(path):
    with av.open(f"file:{path}") as container:
        resampler = av.AudioResampler("fltp", "mono")
        for frame in container.decode(audio=0):
            for block in resampler.resample(frame):
                if (loud := np.flatnonzero(np.abs(block.to_ndarray()[0]) > 0.3)).size:
                    return frame.time + loud[0] / frame.sample_rate
    return None


def find_single_file(directory, pattern):
    (path,) = directory.glob(pattern)
    return path
