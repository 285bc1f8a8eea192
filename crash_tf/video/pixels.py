"""A decoded frame, downscaled and rotated only at the requested sizes."""

import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Self

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from crash_tf.video.colorspaces import convert_unsupported_colorspace
from crash_tf.video.frame import Size

_TO_FULL_RANGE = np.clip(np.rint((np.arange(256) - 16) * 255 / 219), 0, 255).astype(np.uint8)
WORKING_SIZE = (144, 256)
"""Smaller grey images are derived from one of this size, so together they cost one pass over the frame."""
THUMBNAIL_SIDE = 16
"""A grey image up to this size averages a grid of samples, which avoids a pass over the frame."""

_SCALING = Interpolation.AREA | Interpolation.FULL_CHR_H_INT


@dataclass(frozen=True)
class Orientation:
    """The display transform of a stored image: transposition first, then flips."""

    transposed: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    @classmethod
    def from_frame(cls, image: av.VideoFrame) -> Self:
        # The angle alone does not distinguish a mirror from a 180 degree rotation. `image.side_data`
        # would create a reference cycle, and so retain the frame's memory.
        matrix = SideDataContainer(image).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def transform_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposed else (size[0], size[1])

    def transform(self, pixels: np.ndarray) -> np.ndarray:
        if self.transposed:
            pixels = pixels.swapaxes(0, 1)
        return np.ascontiguousarray(
            pixels[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]
        )


class DecodedFrame:
    """A `Frame` that holds the decoder's buffer. Its grey images are cached: do not modify them."""

    def __init__(
        self, time: float, image: av.VideoFrame, orientation: Orientation, pixel_aspect: float = 1.0
    ) -> None:
        self.time = time
        self.size = orientation.transform_size((image.height, max(round(image.width * pixel_aspect), 1)))
        self._image, self._orientation = image, orientation
        self._grey_cache: dict[Size, np.ndarray] = {}

    def rgb(self, size: Size) -> np.ndarray:
        return self._orientation.transform(
            _scale_to_array(self._image, self._orientation.transform_size(size), "rgb24")
        )

    def to_yuv420(self, size: Size) -> av.VideoFrame:
        """Returns yuv420p in the source's colour space, which avoids a conversion to RGB, or else rgb24."""
        if self._orientation != Orientation() or not self._image.format.name.startswith("yuv"):
            return av.VideoFrame.from_numpy_buffer(self.rgb(size), "rgb24")
        return _reformat(_halve_frame_towards(self._image, size), size, "yuv420p", ColorRange.MPEG)

    def grey(self, size: Size) -> np.ndarray:
        height, width = size
        if (height, width) not in self._grey_cache:
            if max(size) > THUMBNAIL_SIDE and 2 * height <= WORKING_SIZE[0] and 2 * width <= WORKING_SIZE[1]:
                source = _halve_towards(self.grey(WORKING_SIZE), size)
                grey = cv2.resize(source, (width, height), interpolation=cv2.INTER_AREA)
            else:
                grey = self._orientation.transform(
                    _downscale_luma(self._image, self._orientation.transform_size(size))
                )
            self._grey_cache[height, width] = grey
        return self._grey_cache[height, width]


def get_plane_array(plane: VideoPlane, dtype: type[np.integer] = np.uint8) -> np.ndarray:
    """Returns a view of the plane's samples, without the padding of its rows."""
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]


@lru_cache(maxsize=32)
def _get_scaler(*_cache_key: object) -> VideoReformatter:
    """Initialising a scaler costs more than running it."""
    return VideoReformatter()


def _reformat(image: av.VideoFrame, size: Size, format: str, color_range: ColorRange) -> av.VideoFrame:
    image = convert_unsupported_colorspace(image)
    scaler = _get_scaler(threading.get_ident(), image.height, image.width, size, format)
    return scaler.reformat(
        image, size[1], size[0], format, interpolation=_SCALING, dst_color_range=color_range, threads=1
    )


def _scale_to_array(image: av.VideoFrame, size: Size, format: str) -> np.ndarray:
    scaled = _reformat(image, size, format, ColorRange.JPEG)
    # If there is nothing to convert, the scaler returns its input.
    return scaled.to_ndarray().copy() if scaled is image else scaled.to_ndarray()


def _halve_towards(plane: np.ndarray, size: Size) -> np.ndarray:
    """Averages 2x2 blocks, the fastest pass over memory, while the plane is at least 4 times `size`."""
    while plane.shape[0] >= 4 * size[0] and plane.shape[1] >= 4 * size[1]:
        if any(side % 2 and side < 500 for side in plane.shape):
            break  # Cropping the odd row would shift the image noticeably.
        height, width = plane.shape[0] // 2, plane.shape[1] // 2
        plane = cv2.resize(plane[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return plane


def _halve_frame_towards(image: av.VideoFrame, size: Size) -> av.VideoFrame:
    """Halves an 8-bit 4:2:0 frame while it is at least twice `size`, in a fraction of the scaler's time."""
    while (
        image.format.name in ("yuv420p", "yuvj420p")
        and image.height % 4 == image.width % 4 == 0
        and image.height >= 2 * size[0]
        and image.width >= 2 * size[1]
    ):
        half = av.VideoFrame(image.width // 2, image.height // 2, image.format.name)
        half.colorspace, half.color_range = image.colorspace, image.color_range
        half.color_primaries, half.color_trc = image.color_primaries, image.color_trc
        for source, target in zip(image.planes, half.planes, strict=True):
            shape = target.width, target.height
            cv2.resize(get_plane_array(source), shape, get_plane_array(target), interpolation=cv2.INTER_AREA)
        image = half
    return image


def _sample_plane(plane: np.ndarray, size: Size) -> np.ndarray:
    grid = cv2.resize(plane, (16 * size[1], 16 * size[0]), interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(grid, size[::-1], interpolation=cv2.INTER_AREA)


@cache
def _get_luma_bits(format_name: str) -> int:
    """Returns the bit depth of the format's luma plane, or 0 if it has none that can be read in place."""
    format = av.VideoFormat(format_name)
    has_plane = format.is_planar and format_name.startswith(("yuv", "nv", "p0")) and not format.is_big_endian
    return format.components[0].bits if has_plane else 0


def _downscale_luma(image: av.VideoFrame, size: Size) -> np.ndarray:
    """Returns full-range luma, read in place from the luma plane if the format has one."""
    format_name = image.format.name
    if not (bits := _get_luma_bits(format_name)):
        return _scale_to_array(image, size, "gray")
    plane = get_plane_array(image.planes[0], np.uint8 if bits == 8 else np.uint16)
    luma: Any = (_sample_plane if max(size) <= THUMBNAIL_SIDE else _halve_towards)(plane, size)
    if bits > 8:
        # Hardware formats (p010) use the high bits of each sample.
        luma = cv2.convertScaleAbs(luma, alpha=2.0 ** (8 - (16 if format_name.startswith("p0") else bits)))
    grey = (
        luma
        if luma.shape == size
        else _scale_to_array(av.VideoFrame.from_numpy_buffer(luma, "gray"), size, "gray")
    )
    is_full_range = image.color_range == ColorRange.JPEG or format_name.startswith("yuvj")
    return grey if is_full_range else cv2.LUT(grey, _TO_FULL_RANGE)
