"""Changes of an image's sharpness, exposure and layout. Their absolute values would identify the source."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from crash_tf.streams.flow import resize_to_grid

CAPTION_ROWS = 8
SLOW_WINDOW_SECONDS, FAST_WINDOW_SECONDS = 0.85, 0.25
"""Each window spans the same time at 5 steps per second as at 10."""


class _Statistics(NamedTuple):
    time: float
    tone: np.ndarray
    """The logarithms of the horizontal and vertical sharpness, of the brightness and of the contrast."""
    layout: np.ndarray
    """Each cell's brightness, standardised over the image."""


def _compute_statistics(grey: np.ndarray, time: float) -> _Statistics:
    road = grey[CAPTION_ROWS:-CAPTION_ROWS]
    derivatives = (cv2.Sobel(road, cv2.CV_16S, dx, 2 - dx, ksize=1) for dx in (2, 0))
    sharpness_x, sharpness_y = (cv2.norm(derivative, cv2.NORM_L1) / road.size for derivative in derivatives)
    brightness, contrast = (value.item() for value in cv2.meanStdDev(grey))
    cells = resize_to_grid(grey.astype(np.float32))
    tone = np.log([sharpness_x + 0.1, sharpness_y + 0.1, brightness + 2, contrast + 1])
    return _Statistics(time, tone, (cells.ravel() - brightness) / (cv2.meanStdDev(cells)[1].item() + 2))


class AppearanceTracker:
    def __init__(self) -> None:
        self._history: deque[_Statistics] = deque()

    def compute_changes(self, grey: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns ten values of blur and exposure change, and the change of each cell."""
        history, current = self._history, _compute_statistics(grey, time)
        history.append(current)
        while history[0].time < time - SLOW_WINDOW_SECONDS:
            history.popleft()
        slow = current.tone - sum(entry.tone for entry in history) / len(history)
        fast = (
            current.tone - next(entry for entry in history if entry.time >= time - FAST_WINDOW_SECONDS).tone
        )
        return np.concatenate([-slow[:2], abs(slow), abs(fast)]), abs(current.layout - history[0].layout)
