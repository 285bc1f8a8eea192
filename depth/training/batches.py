"""Random crops of frame triplets, with the optical flow from the middle frame to the other two."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

MAX_CROP_ASPECT_RATIO = 3.4
"""Crops range from the camera's own aspect ratio to this one, so that one network serves any camera."""
DOUBLE_INTERVAL_PROBABILITY = 0.4
"""Of a triplet that skips every other frame: the longer baseline resolves distant objects."""


@dataclass(frozen=True)
class FrameSequences:
    frames: np.ndarray
    """uint8 luma, of shape (frame, height, width)."""
    sequence_indices: np.ndarray
    """Of each frame. The frames of one sequence are adjacent and in temporal order."""
    camera_indices: np.ndarray
    """Of each frame."""
    aspect_ratios: list[float]
    """Width over height of each camera's original frames."""

    def find_targets(self, interval: int = 1) -> np.ndarray:
        """The indices of the frames whose sequence extends `interval` frames in both directions."""
        before, after = self.sequence_indices[: -2 * interval], self.sequence_indices[2 * interval :]
        return np.flatnonzero(before == after) + interval


def sample_crops(aspect_ratios: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count = len(aspect_ratios)
    half_width = 1 - 0.25 * random.random(count) ** 2
    widening = np.clip(random.uniform(-0.5, 1.5, count), 0, 1)
    half_height = half_width * np.minimum(1, aspect_ratios / MAX_CROP_ASPECT_RATIO) ** widening
    centre_x, centre_y = (1 - np.array([half_width, half_height])) * random.triangular(-1, 0, 1, (2, count))
    return np.stack([half_width * random.choice([-1, 1], count), half_height, centre_x, centre_y], axis=1)


def crop_image(image: np.ndarray, crop: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`crop` holds half width, half height, centre x and centre y. A negative half width mirrors."""
    source_size, target_size = np.array(image.shape[1::-1]), np.array(size[::-1])
    scale = crop[:2] * source_size / target_size
    offset = (1 + crop[2:] - crop[:2]) * source_size / 2 + scale / 2 - 0.5
    matrix, flags = np.column_stack([np.diag(scale), offset]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def estimate_flows(triplets: np.ndarray) -> np.ndarray:
    """From uint8 (batch, 3, height, width) to (batch, 2, height, width, 2), in image coordinates."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)
    estimator.setVariationalRefinementIterations(3)
    flows = [[estimator.calc(x[1], source, None) for source in x[::2]] for x in triplets]  # type: ignore[call-overload]
    return np.array(flows) * 2 / np.array(triplets.shape[:1:-1], np.float32)


def sample_triplets(
    sequences: FrameSequences, count: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """An infinite iterator of frame indices of shape (count, 3)."""
    candidates = sequences.find_targets()
    allows_double_interval = np.isin(candidates, sequences.find_targets(2))
    while True:
        indices = random.integers(len(candidates), size=count)
        is_doubled = allows_double_interval[indices] & (random.random(count) < DOUBLE_INTERVAL_PROBABILITY)
        yield candidates[indices, None] + np.outer(1 + is_doubled, [-1, 0, 1])


def generate_batches(
    sequences: FrameSequences, size: tuple[int, int], batch_size: int, random: np.random.Generator
) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
    """An infinite iterator of (inputs, unused labels). `jitter` is contrast, gamma and brightness."""
    for indices in sample_triplets(sequences, batch_size, random):
        cameras = sequences.camera_indices[indices[:, 1]]
        crops = sample_crops(np.take(sequences.aspect_ratios, cameras), random)
        triplets = np.array(
            [
                [crop_image(frame, crop, size) for frame in frames]
                for frames, crop in zip(sequences.frames[indices], crops, strict=True)
            ]
        )
        inputs = {
            "frames": triplets,
            "flows": estimate_flows(triplets),
            "camera": cameras.astype(np.int32),
            "crop": crops.astype(np.float32),
            "jitter": np.exp(random.uniform(-0.25, 0.25, (batch_size, 3))).astype(np.float32),
        }
        yield inputs, np.zeros(batch_size, np.float32)
