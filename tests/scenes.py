"""Footage and models with known answers.

The `model` fixture detects a brightness increase of 0.2 within a second. So a "crash" here is a
rise of 0.3 over one second, of which neither half is enough alone.
"""

import numpy as np

from crash_tf.scoring.model_directory import LITERT_FILE, ModelInfo, write_model_info
from crash_tf.scoring.pipeline import collect_series, score_frames
from crash_tf.streams.registry import StreamSpec
from tests.tiny_cascade import write_network
from tests.tiny_models import THRESHOLDS
from tests.videos import generate_driving_frames, write_video

FPS = 20
SIZE = (72, 128)
LAG = 0.2
"""From the middle of the rise to the first step at which the score reaches the threshold."""


def generate_scene(seconds, crash_at=None, seed=0):
    frames = []
    for index, frame in enumerate(generate_driving_frames(seconds, FPS, SIZE, seed=seed)):
        rise = 0 if crash_at is None else np.clip(index / FPS - crash_at + 0.5, 0, 1)
        frames.append(np.uint8(0.5 * (frame - frame.mean()) + 80 + 0.3 * 255 * rise))
    return frames


def write_scene(path, seconds=4, crash_at=None, seed=0, **options):
    return write_video(path, generate_scene(seconds, crash_at, seed), FPS, gop=10, **options)


def write_loop_recording(directory, frames, boundaries, overlap=0, camera="F"):
    """The frames as a camera's consecutive files, each repeating `overlap` seconds of the one before."""
    starts = [0, *(boundary - overlap for boundary in boundaries)]
    return [
        write_video(
            directory / f"20240501_1200{int(start):02}_{camera}.mp4",
            frames[round(start * FPS) : end and round(end * FPS)],
            FPS,
            gop=10,
        )
        for start, end in zip(starts, [*boundaries, None], strict=True)
    ]


def compute_series(model, frames, **options):
    return collect_series(score_frames(model, frames, **options))


def get_event_starts(scan):
    """Each event's file and start, to half a second."""
    return [(v.path.name, round(2 * (event.start - LAG)) / 2) for v in scan.videos for event in v.events]


def write_custom_model(directory, stream, window, step, age=0.0):
    """A model of `step(tf, inputs, state) -> (score, state)`, whose state is one number."""
    import tensorflow as tf

    spec = StreamSpec((stream,), 10.0, (16, 16))

    def serve(state, **inputs):
        score, state = step(tf, inputs[stream], state)
        return {"score": tf.reshape(score, [1]), "age": tf.reshape(0 * score + age, [1]), "state": state}

    write_network(directory / LITERT_FILE, serve, state=(1,), **{stream: spec.get_shape(stream)})
    write_model_info(directory, ModelInfo("handmade", spec, window, THRESHOLDS))
    return directory
