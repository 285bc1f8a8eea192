"""Converts and validates the arguments that prepare, train, evaluate and export share."""

import re
from collections.abc import Sequence
from pathlib import Path

from crash_tf.core.errors import UsageError
from crash_tf.core.files import PathLike
from crash_tf.datasets.clip import Listing
from crash_tf.scoring.model_directory import resolve_model_directory
from crash_tf.video.frame import Size

MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 16, 4096

type Datasets = str | Sequence[str]
"""One or more KIND=PATH strings."""


def resolve_model(model: PathLike) -> Path:
    return resolve_model_directory(model).expanduser()


def parse_image_size(text: str) -> Size:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)):
        raise UsageError(f"--image_size must be HEIGHTxWIDTH, such as 224x224, not {text!r}")
    return int(match[1]), int(match[2])


def validate_image_size(size: Size | None) -> Size | None:
    if size is None:
        return None
    if len(size) != 2 or not all(MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE for side in size):
        raise UsageError(
            f"--image_size must be a height and a width from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE}, not {size}"
        )
    return int(size[0]), int(size[1])


def list_clips(datasets: Datasets, fps: float | None, paper_protocol: bool) -> Listing:
    from crash_tf.datasets.registry import read_datasets

    if not datasets:
        raise UsageError(
            "name the labelled footage with --dataset KIND=PATH, such as --dataset csv=clips.csv"
        )
    return read_datasets([datasets] if isinstance(datasets, str) else datasets, fps, paper_protocol)
