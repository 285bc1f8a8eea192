"""The rgb stream: the frame itself, stored as JPEG."""

import cv2
import numpy as np

JPEG_QUALITY = 92


def encode_rgb(image: np.ndarray) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()


def decode_image(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """Decodes JPEG or PNG data and resizes it to `shape`, which is (height, width, channels)."""
    flags = cv2.IMREAD_COLOR_RGB if shape[2] == 3 else cv2.IMREAD_UNCHANGED
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    assert image is not None  # The record's checksum was valid.
    return cv2.resize(image, shape[1::-1], interpolation=cv2.INTER_AREA).reshape(shape)
