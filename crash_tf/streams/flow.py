"""Optical flow from one step's frame to the next, on a coarse grid, with a confidence for each cell."""

from dataclasses import dataclass

import cv2
import numpy as np

from crash_tf.video.frame import Frame

GREY_SIZE = (72, 128)
GRID = (18, 32)

BLANK_CONTRAST = 3.0
"""An image whose grey levels deviate less than this is black, white or covered."""
REPEAT_CHANGE, MAX_REPEAT_SECONDS = 0.2, 0.15
"""A frame that changes by under this fraction of the last change, within these seconds, is a repeated one."""
CUT_MISMATCH, CUT_MISMATCH_RATIO = 0.3, 10.0
"""A cut has at least this flow residual, and this multiple of the previous frame's."""
MAX_INTERVAL_SECONDS = 0.7

_PIXELS = np.dstack(np.meshgrid(*map(np.arange, GREY_SIZE[::-1]))).astype(np.float32)


@dataclass(frozen=True)
class Flow:
    """Each array has a value for each cell of the grid, row by row."""

    velocity: np.ndarray
    """Rightward and downward, in image widths per second: shape (2, cells)."""
    texture: np.ndarray
    """From 0 where there is nothing to track, to 1."""
    confidence: np.ndarray
    """The texture, lowered where the flow does not explain the image."""
    error: np.ndarray
    """The residual of the flow, as a fraction of the cell's contrast."""
    change: float
    """The whole image's change per second, as a fraction of its contrast."""
    image: np.ndarray
    """The later of the two images, grey and of GREY_SIZE."""


class FlowEstimator:
    def __init__(self) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._dis.setFinestScale(0)
        self._dis.setGradientDescentIterations(8)
        self._previous: np.ndarray | None = None
        self._time = self._change = self._mismatch = 0.0

    def estimate_flow(self, frame: Frame) -> Flow | None:
        """The flow since the last frame. None for a first, blank or repeated frame, and across a cut."""
        seconds = frame.time - self._time
        if self._previous is not None and seconds <= 0:
            return None
        grey, previous = frame.grey(GREY_SIZE), self._previous
        is_blank = cv2.meanStdDev(grey)[1].item() < BLANK_CONTRAST
        if is_blank or previous is None or seconds > MAX_INTERVAL_SECONDS:
            self._previous, self._time, self._change = None if is_blank else grey, frame.time, 0.0
            self._mismatch = 0.0
            return None
        change = cv2.norm(grey, previous, cv2.NORM_L1) / grey.size
        if change < REPEAT_CHANGE * self._change and seconds < MAX_REPEAT_SECONDS:
            return None

        backward_flow = self._dis.calc(grey, previous, None)  # type: ignore[call-overload]
        warped = cv2.remap(
            previous, backward_flow + _PIXELS, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        mismatch = (
            1 - cv2.matchTemplate(resize_to_grid(grey), resize_to_grid(warped), cv2.TM_CCOEFF_NORMED).item()
        )
        is_cut = mismatch > max(CUT_MISMATCH, CUT_MISMATCH_RATIO * self._mismatch)
        self._previous, self._time, self._change, self._mismatch = grey, frame.time, change, mismatch
        if is_cut:
            return None

        contrast = resize_to_grid(_compute_gradient_magnitude(grey)).ravel()
        residual = grey.astype(np.float32) - warped
        # Without its local mean, a change of light is not mistaken for a change of the scene.
        error = resize_to_grid(np.abs(residual - cv2.blur(residual, (9, 9)))).ravel()
        mean_contrast = float(contrast.sum()) / contrast.size
        padded_contrast = contrast + (1 + 0.15 * mean_contrast)
        texture = contrast / padded_contrast
        pixel = np.array([[1 / GREY_SIZE[1]], [frame.size[0] / frame.size[1] / GREY_SIZE[0]]], np.float32)
        return Flow(
            velocity=resize_to_grid(backward_flow).reshape(-1, 2).T * (-pixel / np.float32(seconds)),
            texture=texture,
            confidence=texture / (1 + (error / (0.35 * (contrast + 0.5))) ** 2),
            error=error / padded_contrast,
            change=change / seconds / (mean_contrast + 0.3),
            image=grey,
        )


def resize_to_grid(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, GRID[::-1], interpolation=cv2.INTER_AREA)


def _compute_gradient_magnitude(grey: np.ndarray) -> np.ndarray:
    gradient_x, gradient_y = (cv2.Sobel(grey, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))
    # cv2.magnitude rounds differently from run to run.
    return np.sqrt(gradient_x * gradient_x + gradient_y * gradient_y)
