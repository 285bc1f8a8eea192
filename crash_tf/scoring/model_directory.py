"""The layout of a model directory, and its metadata."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from crash_tf.core.errors import CrashTfError
from crash_tf.core.serialization import read_versioned_json, write_versioned_json
from crash_tf.streams.registry import StreamSpec
from crash_tf.video.frame import Size

FORMAT_VERSION = 2
"""Version 1 lacks `candidate_thresholds` and `verifier`."""
BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"

INFO_FILE = "model.json"
KERAS_FILE = "model.keras"
LITERT_FILE = "model.tflite"
VERIFIER_FILES = ("verifier_encoder.tflite", "verifier_head.tflite", "combiner.tflite")
SAVED_MODEL_DIRECTORY = "saved_model"
DEPTH_DIRECTORY = "depth"

SETTINGS = ("sensitive", "default", "strict")


@dataclass(frozen=True)
class VerifierInfo:
    """The second stage of a cascade."""

    image_size: Size
    step_interval: Annotated[int, Meta(ge=1)]
    """It uses the frames of the steps whose index is a multiple of this."""
    window: Annotated[int, Meta(ge=1)]
    """The number of frames that its head takes."""
    gate: Annotated[float, Meta(ge=0, le=1)]
    """It runs on the steps whose first-stage score is at least this."""


@dataclass(frozen=True)
class ModelInfo:
    architecture: str
    inputs: StreamSpec
    window: int
    thresholds: dict[str, float]
    """One for each of SETTINGS."""
    seen_groups: tuple[str, ...] = ()
    """The groups that determined the weights or the thresholds, including those of the initial model."""
    seen_videos: tuple[str, ...] = ()
    """The fingerprints of those groups' videos, which identify them under any name."""
    training: dict[str, Any] = field(default_factory=dict)
    """The options and data of the training run."""
    candidate_thresholds: dict[str, float] | None = None
    verifier: VerifierInfo | None = None

    def __post_init__(self) -> None:
        if not set(self.thresholds) == set(self.candidate_thresholds or SETTINGS) == set(SETTINGS):
            raise ValueError(f"thresholds and candidate_thresholds need the keys {', '.join(SETTINGS)}")

    def select_thresholds(self, setting: str, threshold: float | None = None) -> tuple[float, float | None]:
        """Returns the crash threshold, which `threshold` overrides, and the candidate threshold, if any."""
        threshold = self.thresholds[setting] if threshold is None else threshold
        candidate_threshold = self.candidate_thresholds[setting] if self.candidate_thresholds else threshold
        return threshold, candidate_threshold if candidate_threshold < threshold else None


def resolve_model_directory(model: str | os.PathLike[str] | None) -> Path:
    """None and the string "bundled" select the bundled model. A directory of that name is "./bundled"."""
    return BUNDLED_DIRECTORY if model is None or model == "bundled" else Path(model)


def write_model_info(directory: Path, info: ModelInfo) -> None:
    write_versioned_json(directory / INFO_FILE, info, FORMAT_VERSION)


def read_model_info(directory: Path) -> ModelInfo:
    if not (directory / INFO_FILE).is_file():
        raise CrashTfError(f"{directory} is not a model directory: it has no {INFO_FILE}")
    return read_versioned_json(directory / INFO_FILE, ModelInfo, [1, FORMAT_VERSION])
