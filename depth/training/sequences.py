"""Selects frames between which the camera moves: view synthesis learns nothing from a camera at rest."""

import math
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from crash_tf.video.frame import Frame

MIN_INTERVAL_SECONDS = 0.095
MAX_INTERVAL_SECONDS = 0.45
"""A longer time without motion ends the sequence."""
FLOW_SIZE = (80, 208)
FLOW_PERCENTILE = 65
"""Of the flow magnitude: high enough to ignore the sky and the bonnet, low enough to ignore one vehicle."""
MIN_FLOW_PIXELS = 1.0


def select_moving_frames(frames: Iterable[Frame]) -> Iterator[tuple[Frame, bool]]:
    """Yields each selected frame, and whether it continues the sequence of the previous one."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    previous_time, previous_grey = -math.inf, np.empty(0)
    sequence_start: Frame | None = None
    for frame in frames:
        if frame.time - previous_time < MIN_INTERVAL_SECONDS:
            continue
        grey = np.ascontiguousarray(frame.grey(FLOW_SIZE))
        if frame.time - previous_time > MAX_INTERVAL_SECONDS:
            sequence_start = frame
        else:
            flow = estimator.calc(previous_grey, grey, np.zeros((*FLOW_SIZE, 2), np.float32))
            if np.percentile(np.linalg.norm(flow[::4, ::4], axis=-1), FLOW_PERCENTILE) < MIN_FLOW_PIXELS:
                continue
            if sequence_start is not None:
                yield sequence_start, False
            sequence_start = None
            yield frame, True
        previous_time, previous_grey = frame.time, grey
