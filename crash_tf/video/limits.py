"""The limit on the size of a frame."""

from pathlib import Path

from crash_tf.core.problems import UnreadableVideo

MAX_FRAME_SIDE = 8192
MAX_FRAME_PIXELS = 8192 * 4320
DECODER_OPTIONS = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}
"""Prevents the allocation of a frame that is far larger than its header states."""


def check_size(source: Path | str, height: int, width: int) -> None:
    if max(height, width) > MAX_FRAME_SIDE or height * width > MAX_FRAME_PIXELS:
        raise UnreadableVideo(source, f"frames of {width}x{height} are larger than the limit, 8192x4320 (8K)")
