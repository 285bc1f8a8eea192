"""Draws the scores and events of a video on its frames."""

from collections.abc import Sequence
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from crash_tf.core.formatting import format_timestamp
from crash_tf.detection.results import VideoResult
from crash_tf.media.encoder import (
    QUICK_X264_OPTIONS,
    TimedFrames,
    convert_to_yuv420,
    encode_video,
    read_scaled_frames,
)
from crash_tf.recordings.timeline import Segment
from crash_tf.streams.sampler import MAX_HOLD_SECONDS, TIME_TOLERANCE
from crash_tf.video.frame import Size
from crash_tf.video.pixels import get_plane_array

MAX_SIDE = 1920
MIN_HIGHLIGHT_SECONDS = 1.0
"""An event of one step would be displayed too briefly to notice."""
BACKGROUND, WHITE, GREY = (22, 26, 34), (240, 242, 246), (120, 130, 146)
BLUE, RED, AMBER = (116, 165, 255), (245, 75, 68), (243, 193, 105)


class _Panel:
    """Is appended below the frame, so it covers neither the road nor the timestamp overlay."""

    def __init__(
        self, video: VideoResult, events: Sequence[tuple[float, float]], threshold: float, size: Size
    ):
        self._video, self._converter = video, VideoReformatter()
        self._events = [(start, max(end, start + MIN_HIGHLIGHT_SECONDS)) for start, end in events]
        self._line_height = max(12, size[1] // 56 * 2)
        self._background = np.full((3 * self._line_height, size[1], 3), BACKGROUND, np.uint8)
        chart = self._background[self._line_height + 2 :]
        for gap in video.gaps:
            chart[:, self._get_column(gap.start) : self._get_column(gap.end) + 1] = np.array(AMBER) // 3
        for start, end in self._events:
            chart[:, self._get_column(start) : self._get_column(end) + 1] = np.array(RED) // 2
        bottom = len(chart) - 1
        chart[round(bottom * (1 - threshold)), ::4] = GREY
        curve = np.stack([self._get_column(video.times), bottom * (1 - video.scores)], axis=1).astype(
            np.int32
        )
        cv2.polylines(chart, [curve], False, BLUE, 1 + self._line_height // 30, cv2.LINE_AA)

    def _get_column(self, time: float | np.ndarray) -> np.ndarray:
        width = self._background.shape[1]
        return np.clip(time / self._video.duration * width, 0, width - 1).astype(int)

    def _get_status(self, time: float, is_crash: bool) -> tuple[str, tuple[int, int, int]]:
        video = self._video
        step = np.searchsorted(video.times, time + TIME_TOLERANCE) - 1
        is_scored = step >= 0 and time - video.times[step] <= MAX_HOLD_SECONDS
        score = f"score {video.scores[step]:.2f}" if is_scored else ""
        if is_crash:
            return f"{score}   POSSIBLE CRASH", RED
        if any(gap.start <= time < gap.end for gap in video.gaps):
            return "not scored", AMBER
        return score, WHITE

    def _convert_to_planes(self, rgb: np.ndarray, colorspace: int) -> list[np.ndarray]:
        image = av.VideoFrame.from_numpy_buffer(rgb, "rgb24")
        matrix = Colorspace.ITU709 if colorspace == Colorspace.ITU709 else Colorspace.ITU601
        converted = self._converter.reformat(image, format="yuv420p", dst_colorspace=matrix, threads=1)
        return [get_plane_array(plane) for plane in converted.planes]

    def append_to(self, image: av.VideoFrame, time: float) -> av.VideoFrame:
        """`image` and the result are yuv420p. Only the panel is drawn in RGB, as conversion is slow."""
        panel, line_height = self._background.copy(), self._line_height
        is_crash = any(start <= time <= end for start, end in self._events)
        status, colour = self._get_status(time, is_crash)
        text, origin = f"{format_timestamp(time)}   {status}", (line_height // 3, line_height * 4 // 5)
        font, thickness = cv2.FONT_HERSHEY_SIMPLEX, 1 + line_height // 30
        cv2.putText(panel, text, origin, font, line_height / 40, colour, thickness, cv2.LINE_AA)
        panel[line_height + 2 :, self._get_column(time) : self._get_column(time) + 2] = WHITE
        canvas = av.VideoFrame(image.width, image.height + len(panel), "yuv420p")
        canvas.colorspace = image.colorspace
        panel_planes = self._convert_to_planes(panel, image.colorspace)
        for target, upper, lower in zip(canvas.planes, image.planes, panel_planes, strict=True):
            np.concatenate([get_plane_array(upper), lower], out=get_plane_array(target))
        if is_crash:
            self._draw_border(canvas, image)
        return canvas

    def _draw_border(self, canvas: av.VideoFrame, image: av.VideoFrame) -> None:
        colours = self._convert_to_planes(np.full((16, 16, 3), RED, np.uint8), image.colorspace)
        for target, plane, colour in zip(canvas.planes, image.planes, colours, strict=True):
            pixels = get_plane_array(target)[: plane.height]
            width = (self._line_height // 12 + 1) * 2 * plane.width // image.width
            pixels[:width] = pixels[-width:] = pixels[:, :width] = pixels[:, -width:] = colour[0, 0]


def write_annotated_copy(
    path: Path, video: VideoResult, events: Sequence[tuple[float, float]], threshold: float
) -> None:
    segments = [Segment(video, 0.0, video.duration)]

    def annotate_frames() -> TimedFrames:
        panel = None
        for time, image in convert_to_yuv420(read_scaled_frames(segments, MAX_SIDE)):
            panel = panel or _Panel(video, events, threshold, (image.height, image.width))
            yield time, panel.append_to(image, time)

    encode_video(path, annotate_frames(), segments, QUICK_X264_OPTIONS)
