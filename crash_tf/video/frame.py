"""A timestamped video frame."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

Size = tuple[int, int]
"""Height and width in pixels."""


class Frame(Protocol):
    """An upright image and its time. Pixels are converted only at the requested sizes."""

    @property
    def time(self) -> float:
        """Seconds since the video's first frame."""

    @property
    def size(self) -> Size:
        """The display size."""

    def rgb(self, size: Size) -> np.ndarray:
        """Returns the image resized to `size`, as uint8 of shape (height, width, 3)."""

    def grey(self, size: Size) -> np.ndarray:
        """Returns the luma resized to `size`, as uint8 of shape (height, width)."""


@dataclass(frozen=True)
class ArrayFrame:
    """A frame whose RGB pixels are already in memory."""

    time: float
    pixels: np.ndarray

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]

    def rgb(self, size: Size) -> np.ndarray:
        return cv2.resize(self.pixels, size[::-1], interpolation=cv2.INTER_AREA)

    def grey(self, size: Size) -> np.ndarray:
        return cv2.cvtColor(self.rgb(size), cv2.COLOR_RGB2GRAY)
