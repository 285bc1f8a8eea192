"""The depth stream: a depth model run with LiteRT, stored as 16-bit PNG."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta

from crash_tf.core.errors import CrashTfError
from crash_tf.core.litert import open_interpreter
from crash_tf.core.serialization import read_versioned_json, write_versioned_json
from crash_tf.streams.rgb import decode_image
from crash_tf.video.frame import Frame, Size

FORMAT_VERSION = 1
BUNDLED_DEPTH_DIRECTORY = Path(__file__).parent / "bundled_depth"
INFO_FILE = "depth.json"
LITERT_FILE = "model.tflite"
SAVED_MODEL_DIRECTORY = "saved_model"
MIN_INVERSE_DEPTH = 1e-6
"""A lower bound for divisions, because PackNet can output zero."""

OVERSAMPLING = 2
"""The fast scaler reduces a frame to this multiple of the network's input size, and Lanczos does the rest."""
MAX_STORED_LEVEL = 4095
"""Twelve bits show no banding, and the other four would only store noise."""

type DepthEstimator = Callable[[Frame, Size], np.ndarray]
"""Returns a frame's depth map at a size: float32 of shape (height, width, 1), in 0..1, nearest highest."""


def create_depth_extractor(size: Size, estimator: DepthEstimator | None) -> Callable[[Frame], np.ndarray]:
    if estimator is None:
        raise ValueError("the depth stream needs a depth model")
    return lambda frame: estimator(frame, size)


def encode_depth(depth: np.ndarray) -> bytes:
    levels = np.rint(depth.clip(0, 1) * MAX_STORED_LEVEL).astype(np.uint16)
    return cv2.imencode(".png", levels, (cv2.IMWRITE_PNG_COMPRESSION, 3))[1].tobytes()


def decode_depth(data: bytes, shape: tuple[int, ...]) -> np.ndarray:
    return decode_image(data, shape) / np.float32(MAX_STORED_LEVEL)


@dataclass(frozen=True)
class DepthInfo:
    network: str
    checkpoint: str
    """The official name of the source checkpoint, or else its file name."""
    typical_inverse_depth: Annotated[float, Meta(gt=0, le=sys.float_info.max)]
    """The network's output at medium distance. Each checkpoint has its own unit."""


def resolve_depth_model_directory(value: str | os.PathLike[str]) -> Path:
    """The string "bundled" selects the bundled depth model. A directory of that name is "./bundled"."""
    return BUNDLED_DEPTH_DIRECTORY if value == "bundled" else Path(value).expanduser()


def write_depth_info(directory: Path, info: DepthInfo) -> None:
    write_versioned_json(directory / INFO_FILE, info, FORMAT_VERSION)


def read_depth_info(directory: Path) -> DepthInfo:
    for name in (INFO_FILE, LITERT_FILE):
        if not (directory / name).is_file():
            raise CrashTfError(
                f"{directory} is not a depth model: it has no {name}. depth.train and depth.convert write one"
            )
    return read_versioned_json(directory / INFO_FILE, DepthInfo, [FORMAT_VERSION])


def copy_depth_model(source: Path, target: Path) -> None:
    """Copies what `DepthModel` needs, and not the SavedModel."""
    read_depth_info(source)
    target.mkdir(parents=True, exist_ok=True)
    for name in (LITERT_FILE, INFO_FILE):
        shutil.copyfile(source / name, target / name)


class DepthModel:
    """A `DepthEstimator`. It is stateless, and not thread-safe."""

    def __init__(self, directory: Path, threads: int | None = None) -> None:
        self.info = read_depth_info(directory)
        self._path = directory / LITERT_FILE
        self._interpreter = open_interpreter(self._path, threads)
        try:
            (self._input,) = self._interpreter.get_input_details()
            (self._output,) = self._interpreter.get_output_details()
            _, height, width, _ = self._input["shape"]
        except ValueError as error:
            raise CrashTfError(
                f"{self._path} is not a depth network: it needs one image input and one output"
            ) from error
        self.input_size: Size = int(height), int(width)

    def estimate_inverse_depth(self, rgb: np.ndarray, size: Size) -> np.ndarray:
        """A uint8 image's inverse depth in the checkpoint's own unit, interpolated to `size`."""
        from PIL import Image  # Only models with a depth stream pay for this import.

        resized = Image.fromarray(rgb).resize(self.input_size[::-1], Image.Resampling.LANCZOS)
        self._interpreter.set_tensor(self._input["index"], np.asarray(resized, np.float32)[None] / 255)
        self._interpreter.invoke()
        output = self._interpreter.get_tensor(self._output["index"])[0, :, :, 0]
        if not (np.isfinite(output) & (output >= 0)).all():
            raise CrashTfError(f"{self._path} is damaged: its depths are negative or not numbers")
        return np.asarray(Image.fromarray(output).resize(size[::-1], Image.Resampling.BILINEAR))

    def compute_nearness(self, inverse_depth: np.ndarray) -> np.ndarray:
        """0 at infinity, 0.5 at medium distance and 1 at the lens.

        The curve is fixed and clips nothing. Scaling each frame by its own range would make the road
        flicker as things pass, and would hide a lorry that fills the view.
        """
        return inverse_depth / (inverse_depth + self.info.typical_inverse_depth)

    def __call__(self, frame: Frame, size: Size) -> np.ndarray:
        height, width = (
            min(own, OVERSAMPLING * side) for own, side in zip(frame.size, self.input_size, strict=True)
        )
        return self.compute_nearness(self.estimate_inverse_depth(frame.rgb((height, width)), size))[..., None]
