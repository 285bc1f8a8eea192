"""Measures what a motion model needs from an image: texture, change and correspondence."""

from typing import NamedTuple

import cv2
import numpy as np

GREY_SIZE = (144, 256)
"""The size of the images that these functions take."""

_OVERLAY_CELL_COUNT = 3
_FLOW_SIZE = (36, 64)
_FLOW_GRID = np.dstack(np.meshgrid(*map(np.arange, _FLOW_SIZE[::-1]))).astype(np.float32)


class Texture(NamedTuple):
    brightness: float
    contrast: float
    """The standard deviation of the grey levels."""
    peak: int
    """The strongest detail, in grey levels."""
    trackable_share: float
    """The share of cells with edges in both directions, which optical flow needs."""
    flat_share: float
    """The share of cells that are uniform, as in a generated image."""


class Change(NamedTuple):
    """The difference between two images in grey levels, without overlays such as a clock."""

    mean: float
    peak: int
    changed_share: float
    """The share of pixels that differ at all."""
    moving_share: float
    """The share of pixels that differ by more than noise does."""
    active_share: float
    """The share of the cells with texture that changed. It is high when the camera moves."""
    has_overlay_change: bool


def measure_texture(grey: np.ndarray) -> Texture:
    image = cv2.resize(_crop_captions(grey), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    edges = [_pool_max(cv2.absdiff(image, cv2.blur(image, kernel)), 4) for kernel in ((5, 1), (1, 5))]
    coarse = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return Texture(
        brightness=cv2.mean(coarse)[0],
        contrast=cv2.meanStdDev(image)[1].item(),
        peak=int(cv2.absdiff(coarse, cv2.blur(coarse, (5, 5)))[2:-2, 2:-2].max()),
        trackable_share=np.count_nonzero(np.minimum(*edges) >= 3) / edges[0].size,
        flat_share=np.count_nonzero(np.maximum(*edges) == 0) / edges[0].size,
    )


def measure_change(earlier: np.ndarray, later: np.ndarray) -> Change:
    """Ignores the captions, and the few cells that change most, in case a clock is elsewhere."""
    difference = cv2.absdiff(earlier, later)
    cells = _split_cells(difference)
    means = cv2.reduce(cells, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F).ravel()
    is_active = means[np.ptp(_split_cells(later)[:, ::3], axis=1) > 16] > 0.3
    cells = cells[np.argsort(means)[:-_OVERLAY_CELL_COUNT]]
    return Change(
        mean=cv2.mean(cells)[0],
        peak=int(cells.max()),
        changed_share=cv2.countNonZero(cells) / cells.size,
        moving_share=np.count_nonzero(cells > 10) / cells.size,
        active_share=np.count_nonzero(is_active) / max(len(is_active), 1),
        has_overlay_change=int(difference.max()) > 32,
    )


def measure_correspondence(earlier: np.ndarray, later: np.ndarray, sufficient: float) -> float:
    """Returns the correlation of the images' detail, after optical flow unless it is `sufficient` without."""
    earlier, later = (cv2.resize(g, _FLOW_SIZE[::-1], interpolation=cv2.INTER_AREA) for g in (earlier, later))
    if (correlation := _correlate_detail(earlier, later)) >= sufficient:
        return correlation
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    positions = search.calc(later, earlier, None) + _FLOW_GRID  # type: ignore[call-overload]
    warped = cv2.remap(earlier, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return _correlate_detail(warped, later)


def _correlate_detail(*images: np.ndarray) -> float:
    first, second = (_crop_captions(image - cv2.boxFilter(image, cv2.CV_32F, (7, 7))) for image in images)
    return float((first * second).sum() / (cv2.norm(first) * cv2.norm(second) + 1e-3))


def _crop_captions(image: np.ndarray) -> np.ndarray:
    """Cameras print the time and the speed along the top or the bottom."""
    return image[len(image) // 6 : -len(image) // 6]


def _split_cells(image: np.ndarray) -> np.ndarray:
    """Returns a row for each cell of 16x16 pixels."""
    return _crop_captions(image).reshape(6, 16, 16, 16).swapaxes(1, 2).reshape(96, -1)


def _pool_max(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.dilate(image, np.ones((size, size), np.uint8))[size // 2 :: size, size // 2 :: size]
