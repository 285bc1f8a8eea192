"""Reads an image file."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from crash_tf.core.errors import CrashTfError

IMAGE_SUFFIXES = {".avif", ".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def read_image(path: Path) -> np.ndarray:
    """Returns uint8 RGB, with the EXIF orientation applied."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CrashTfError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))
