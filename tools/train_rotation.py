"""usage: python -m tools.train_rotation --clips CLIPS.csv ...

Trains the classifier that tells which way is up in a road scene, and writes crash_tf/video/rotation.npz.
Each CSV file has the columns `path` and `group`. A fifth of the groups is held out, and reported on.
"""

import csv
import zlib
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from absl import app, flags
from sklearn.neural_network import MLPClassifier

from crash_tf.video.layout import select_rotation
from crash_tf.video.reader import open_video
from crash_tf.video.rotation import WEIGHTS_PATH, compute_features

CLIPS = flags.DEFINE_multi_string("clips", None, "A CSV file that lists upright clips.", required=True)

SAMPLE_SIZE = (108, 192)
SAMPLES_PER_FILE = 6000
"""Each CSV file contributes this many augmented frames, so that a small, varied set is not outweighed."""
SYNTHETIC_COUNT = 1500


def read_frames(path: Path, seconds: float) -> list[np.ndarray]:
    with open_video(path, threads=1) as video:
        frames = {int(frame.time): frame for frame in video.frames(0, seconds)}
    return [rgb for frame in frames.values() if (rgb := frame.rgb(SAMPLE_SIZE)).std() > 5]


def augment_frame(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Crops, mirrors, darkens, desaturates and adds black bars, each at random."""
    height, width = SAMPLE_SIZE
    top, bottom, left, right = (
        rng.random(4) ** 2 * [0.3 * height, 0.3 * height, 0.2 * width, 0.2 * width]
    ).astype(int)
    values = rgb[top : height - bottom, left : width - right][:, :: rng.choice([-1, 1])] / np.float32(255)
    if rng.random() < 0.15:
        values = values.mean(axis=2, keepdims=True).repeat(3, axis=2)
    values = values ** np.float32(rng.uniform(0.7, 2)) * rng.uniform(0.8, 1, 3).astype(np.float32)
    bars = [(int(rng.integers(20)),) * 2 if rng.random() < 0.15 else (0, 0) for _ in range(2)]
    return np.pad((values * 255).astype(np.uint8), [*bars, (0, 0)])


def generate_textures(rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yields noise and test patterns, which have no upright direction."""
    for _ in range(SYNTHETIC_COUNT):
        texture: np.ndarray = np.zeros((*SAMPLE_SIZE, 3), np.float32)
        interpolation = int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_CUBIC]))
        for limit in (6, 16, 64)[: rng.integers(1, 4)]:
            shape = tuple(rng.integers(1, limit, 2))
            noise = rng.normal(size=(*shape, 1)) + rng.random() ** 2 * rng.normal(size=(*shape, 3))
            texture += rng.uniform(0.3, 1) * cv2.resize(noise, SAMPLE_SIZE[::-1], interpolation=interpolation)
        if rng.random() < 0.5:
            centre = SAMPLE_SIZE[1] / 2, SAMPLE_SIZE[0] / 2
            mode = cv2.WARP_INVERSE_MAP | cv2.WARP_POLAR_LOG | cv2.WARP_FILL_OUTLIERS
            texture = cv2.warpPolar(texture, SAMPLE_SIZE[::-1], centre, SAMPLE_SIZE[1] * 0.6, mode)
        yield np.clip(120 + 45 * texture, 0, 255).astype(np.uint8)


def main(_: list[str]) -> None:
    rng = np.random.default_rng(0)
    features, labels = [], []
    held_out: dict[Path, list[list[np.ndarray]]] = {}
    for table in map(Path, CLIPS.value):
        rows = list(csv.DictReader(table.read_text("utf-8").splitlines()))
        seconds = min(8.0, 1500 / len(rows))
        clips: list[list[np.ndarray]] = []
        for row in rows:
            if frames := read_frames(table.parent / row["path"], seconds):
                is_held_out = zlib.crc32(row["group"].encode()) % 5 == 0
                (held_out.setdefault(table, []) if is_held_out else clips).append(frames)
        for index in range(SAMPLES_PER_FILE):
            frames = clips[index % len(clips)]
            rgb = augment_frame(frames[rng.integers(len(frames))], rng)
            features += [compute_features(np.rot90(rgb, turns)) for turns in range(4)]
            labels += [True, False, False, False]
    features += [
        compute_features(np.rot90(rgb, turns)) for rgb in generate_textures(rng) for turns in range(4)
    ]
    labels += [False] * (len(features) - len(labels))
    model = MLPClassifier(
        (64,), alpha=0.05, learning_rate_init=2e-3, early_stopping=True, n_iter_no_change=4, random_state=0
    )
    model.fit(np.array(features), labels)
    (hidden, output), (hidden_bias, output_bias) = (
        [a.astype(np.float16) for a in arrays] for arrays in (model.coefs_, model.intercepts_)
    )
    np.savez(WEIGHTS_PATH, hidden=hidden, hidden_bias=hidden_bias, output=output, output_bias=output_bias)
    for table, clips in held_out.items():
        counts = [
            sum(
                select_rotation(np.rot90(frames, -turns, (1, 2)), turns % 2 == 1) == turns for frames in clips
            )
            for turns in range(4)
        ]
        print(f"{table}: of {len(clips)} held-out clips, correct for 0 to 3 quarter turns: {counts}")


if __name__ == "__main__":
    app.run(main)
