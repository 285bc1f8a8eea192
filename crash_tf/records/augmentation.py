"""One random photometric and affine transform, shared by all the images of a window."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from crash_tf.video.frame import Size

BRIGHTNESS = 0.15
CONTRAST = 0.25
ROTATION_DEGREES = 5.0
SHEAR = 0.05
ZOOM = 0.1
SHIFT = 0.05
"""Each is the maximum magnitude of the change, in either direction."""


@dataclass(frozen=True)
class Augmentation:
    matrix: np.ndarray
    """The flip and the affine transform."""
    lookup_table: np.ndarray
    """The brightness and contrast mapping of the 256 pixel values."""

    @classmethod
    def sample(cls, rng: np.random.Generator, size: Size) -> Self:
        limits = np.array([BRIGHTNESS, CONTRAST, ROTATION_DEGREES, SHEAR, ZOOM, SHIFT, SHIFT])
        brightness, contrast, rotation, shear, zoom, *shift = rng.uniform(-limits, limits)
        flip = rng.choice([-1, 1])
        linear = cv2.getRotationMatrix2D((0, 0), rotation, 1 + zoom)[:, :2] @ [[flip, shear], [0, 1]]
        extent = np.array(size[::-1])
        centre = (extent - 1) / 2
        # Contrast scales about mid-grey. A per-frame mean would transform a window's frames unequally.
        lookup_table = (np.arange(256) - 127.5) * (1 + contrast) + 127.5 + 255 * brightness
        return cls(
            np.column_stack([linear, centre + extent * shift - linear @ centre]),
            np.rint(lookup_table.clip(0, 255)).astype(np.uint8),
        )

    def apply(self, image: np.ndarray) -> np.ndarray:
        warped = cv2.warpAffine(image, self.matrix, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT_101)
        return cv2.LUT(warped, self.lookup_table) if image.dtype == np.uint8 else warped.reshape(image.shape)
