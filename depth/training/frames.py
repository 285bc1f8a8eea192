"""Decodes the training clips once, into a memory-mapped array of small greyscale frames."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Clip, ExcludedClip
from crash_tf.datasets.reader import ClipReader
from crash_tf.records.vectors import TableWriter
from crash_tf.video.frame import Size
from depth.training.batches import FrameSequences
from depth.training.sequences import select_moving_frames

STORED_SCALE = (10 / 7, 13 / 11)
"""Stored height and width over the network's, which leaves resolution for random crops."""
CRASH_MARGIN_SECONDS = 0.5

type Camera = tuple[str, Size]
"""A group and a frame size."""


def load_sequences(
    clips: Sequence[Clip], network_size: Size, max_frames_per_clip: int
) -> tuple[FrameSequences, list[Camera], list[ExcludedClip]]:
    """The frames before each clip's first crash, their cameras, and the clips that failed to decode."""
    size = round(network_size[0] * STORED_SCALE[0]), round(network_size[1] * STORED_SCALE[1])
    table, excluded = TableWriter(np.uint8, size), []
    cameras: dict[Camera, int] = {}
    camera_indices, is_sequence_start = [], []
    for clip in tqdm(clips, "Decoding", unit="clip", leave=False, disable=None):
        try:
            for image, is_continuation, camera in itertools.islice(
                _read_clip(clip, size), max_frames_per_clip
            ):
                table.add(image)
                is_sequence_start.append(not is_continuation)
                camera_indices.append(cameras.setdefault(camera, len(cameras)))
        except CrashTfError as error:
            excluded.append(ExcludedClip(clip.name, str(error), unreadable=True))
    aspect_ratios = [width / height for _, (height, width) in cameras]
    sequences = FrameSequences(
        table.finish(), np.cumsum(is_sequence_start), np.array(camera_indices), aspect_ratios
    )
    return sequences, list(cameras), excluded


def _read_clip(clip: Clip, size: Size) -> Iterator[tuple[np.ndarray, bool, Camera]]:
    end = min((crash.start for crash in clip.crashes), default=math.inf) - CRASH_MARGIN_SECONDS
    frames = itertools.takewhile(lambda frame: frame.time < end, ClipReader(clip).frames())
    for frame, is_continuation in select_moving_frames(frames):
        yield np.ascontiguousarray(frame.grey(size)), is_continuation, (clip.group, frame.size)
