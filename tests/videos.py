"""Synthetic videos for tests."""

from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import cv2
import numpy as np

from crash_tf.media.encoder import AAC

NUMBER_BITS = 12

_QUICK_OPTIONS = {
    # Without scene cut detection, key frames are exactly `gop` frames apart.
    "libx264": {"preset": "veryfast", "crf": "18", "sc_threshold": "0"},
    "libx265": {"preset": "ultrafast", "crf": "18", "x265-params": "log-level=none:pools=none"},
    "mjpeg": {"qmin": "3", "qmax": "3"},
}


def add_video_stream(container, size, fps=30, codec="libx264", pix_fmt=None, gop=30, options=None):
    stream = container.add_stream(codec, rate=Fraction(fps).limit_denominator(1001))
    encoder = stream.codec_context
    encoder.height, encoder.width = size
    is_even = size[0] % 2 == size[1] % 2 == 0
    encoder.pix_fmt = pix_fmt or ("yuvj420p" if codec == "mjpeg" else "yuv420p" if is_even else "yuv444p")
    encoder.gop_size, encoder.thread_count = gop, 1
    encoder.options = {**_QUICK_OPTIONS.get(codec, {}), **(options or {})}
    return stream


def add_audio_stream(container, codec="aac", rate=16000):
    return container.add_stream(codec, rate, AAC if codec == "aac" else {}, layout="mono")


def encode_frame(stream, rgb, pts):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
    frame.pts, frame.time_base = pts, stream.codec_context.time_base or 1 / stream.codec_context.framerate
    return stream.encode(frame)


def write_video(
    path,
    frames_rgb,
    fps=30,
    *,
    times=None,
    rotation=0,
    pixel_aspect=None,
    audio=False,
    metadata=None,
    format=None,
    format_options=None,
    **encoding,
):
    """Encodes the frames and returns the path.

    `times` gives each frame's own timestamp in seconds. `rotation` is the degrees anticlockwise by which a
    player rotates the stored image. `audio` adds a tone. `encoding` goes to `add_video_stream`.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = iter(frames_rgb)
    first = next(frames)
    with av.open(str(path.absolute()), "w", format=format, container_options=format_options) as container:
        container.metadata.update(metadata or {})
        stream = add_video_stream(container, first.shape[:2], fps, **encoding)
        audio_stream = add_audio_stream(container) if audio else None
        if rotation:
            stream.set_display_rotation(rotation)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        for index, rgb in enumerate(chain([first], frames)):
            container.mux(encode_frame(stream, rgb, index if times is None else round(times[index] * 1000)))
            if audio_stream:
                container.mux(audio_stream.encode(_create_tone(index / fps, (index + 1) / fps)))
        container.mux(stream.encode())
        if audio_stream:
            container.mux(audio_stream.encode())
    return path


def _create_tone(start, end, rate=16000):
    samples = np.arange(round(start * rate), round(end * rate))
    wave = 0.2 * np.sin(samples * (2 * np.pi * 440 / rate))
    frame = av.AudioFrame.from_ndarray(wave[None].astype(np.float32), format="fltp", layout="mono")
    frame.sample_rate, frame.pts, frame.time_base = rate, int(samples[0]), Fraction(1, rate)
    return frame


def _create_texture(rng, side=256):
    """Coloured noise at several scales, which repeats without a seam."""
    texture = np.zeros((side, side, 3), np.float32)
    for cells, weight in ((4, 1.0), (16, 0.9), (64, 0.6)):
        noise = rng.normal(size=(cells, cells, 1)) + 0.3 * rng.normal(size=(cells, cells, 3))
        tiled = cv2.resize(np.tile(noise.astype(np.float32), (3, 3, 1)), (3 * side, 3 * side))
        texture += weight * tiled[side : 2 * side, side : 2 * side]
    return np.clip(120 + 42 * texture, 0, 255).astype(np.uint8)


def generate_driving_frames(seconds, fps=30, size=(144, 256), crash_at=None, seed=0):
    """RGB frames of steady forward motion, as a list.

    At `crash_at` seconds an obstacle fills the view, the camera shakes and the motion stops.
    """
    rng = np.random.default_rng(seed)
    texture, obstacle = _create_texture(rng), _create_texture(rng) // 2
    height, width = size
    y, x = np.mgrid[:height, :width].astype(np.float32)
    y, x = (y - height / 2) / width, (x - width / 2) / width
    grain = rng.integers(0, 3, (height + 16, width + 16, 1), np.uint8).repeat(3, axis=2)
    frames = []
    for index in range(round(seconds * fps)):
        time = index / fps
        since = -np.inf if crash_at is None else time - crash_at
        distance = time if since < 0 else crash_at + 0.1 * (1 - np.exp(-since / 0.1))
        shake = np.exp(-since / 0.3) if since >= 0 else 0.0
        phase = max(since, 0.0)
        roll = 0.12 * shake * np.cos(31 * phase)
        across = x - np.float32(roll) * y + np.float32(0.07 * shake * np.cos(43 * phase))
        down = y + np.float32(roll) * x + np.float32(0.06 * shake * np.cos(53 * phase + 0.5))
        if since > 2:
            down += np.float32(0.001 * np.sin(5 * (since - 2)))  # Vibration at rest.
        around, along = cv2.phase(across, down), np.log(cv2.magnitude(across, down) + 0.03)
        along = along * 60 - np.float32(distance * 37)
        # A slow rotation prevents periodic frames.
        around = around * (256 / np.pi) + 9 * np.sin(along / 71)
        frame = cv2.remap(texture, around, along % 256, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        if since > -1.5:
            reach = np.float32(0.28 / (1 - 6 * min(since, 0.0)))
            inside = (np.abs(across) < reach) & (np.abs(down) < 0.7 * reach)
            coordinates = [(axis / reach * 60 + 128).clip(0, 255) for axis in (across, down)]
            frame[inside] = cv2.remap(obstacle, *coordinates, cv2.INTER_LINEAR)[inside]
        top, left = rng.integers(0, 16, 2)
        frames.append(cv2.add(frame, grain[top : top + height, left : left + width]))
    return frames


def generate_numbered_frames(count, size=(48, 64), first=0):
    """RGB frames that show their own number, in binary, as a grid of dark and light cells.

    The edges are interpolated, because sharp ones are detected as the seams between cameras.
    """
    bits = (np.arange(first, first + count)[:, None] >> np.arange(NUMBER_BITS)) & 1
    grids = (40 + 175 * bits).astype(np.uint8).reshape(count, 3, 4, 1).repeat(3, axis=3)
    return [cv2.resize(grid, size[::-1]) for grid in grids.repeat(3, axis=1).repeat(3, axis=2)]


def generate_panning_frames(levels, seed=0):
    """32x32 RGB frames of a moving texture in 0..79, plus one brightness level for each frame."""
    cells = np.random.default_rng(seed).integers(80, size=(8, 8, 1), dtype=np.uint8)
    texture = np.kron(cells, np.ones((4, 4, 3), np.uint8))
    return [np.roll(texture, shift, axis=1) + level for shift, level in enumerate(levels)]


def read_number(rgb):
    """The number that a frame of `generate_numbered_frames` shows, at any size, in colour or grey."""
    image = np.asarray(rgb, np.float32)
    centres = cv2.resize(image, (12, 9), interpolation=cv2.INTER_AREA)[1::3, 1::3]
    bits = centres.reshape(NUMBER_BITS, -1).mean(axis=1) > 128
    return int(bits @ (1 << np.arange(NUMBER_BITS)))
