"""Estimates from a road scene's appearance which way is up."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np

WEIGHTS_PATH = Path(__file__).with_name("rotation.npz")
INPUT_SIDE, GRID_SIDE = 96, 6


def compute_features(image: np.ndarray) -> np.ndarray:
    """Returns the brightness, colour and edge directions in each cell of a grid over an RGB image."""
    rgb = cv2.resize(np.ascontiguousarray(image), (INPUT_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    red, green, blue = cv2.split(rgb.astype(np.float32))
    grey = (red + green + blue) / 3
    brightness = (grey - grey.mean()) / (grey.std() + 5)
    dx, dy = (cv2.Sobel(brightness, cv2.CV_32F, order, 1 - order) for order in (1, 0))
    magnitude = np.sqrt(dx * dx + dy * dy)
    scale = magnitude + 0.25
    planes = [
        brightness,
        np.tanh((blue - red - (blue - red).mean()) / 20),
        np.tanh((green - grey - (green - grey).mean()) / 6),
        2 * (magnitude / scale - (magnitude / scale).mean()),
        2 * (dx * dx - dy * dy) / scale**2,
        6 * dx * dy / scale**2,
        2 * dy / scale,
    ]
    cells = [cv2.resize(plane, (GRID_SIDE,) * 2, interpolation=cv2.INTER_AREA) for plane in planes]
    return np.ravel(cells)


def score_rotations(images: np.ndarray) -> np.ndarray:
    """Returns the mean log odds that RGB `images` are upright after 0 to 3 anticlockwise quarter turns."""
    weights = _load_weights()
    features = np.array(
        [[compute_features(np.rot90(image, turns)) for image in images] for turns in range(4)]
    )
    hidden = np.maximum(features @ weights["hidden"] + weights["hidden_bias"], 0)
    return (hidden @ weights["output"] + weights["output_bias"]).mean(axis=(1, 2))


@cache
def _load_weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS_PATH) as archive:
        return {name: archive[name].astype(np.float32) for name in archive}
