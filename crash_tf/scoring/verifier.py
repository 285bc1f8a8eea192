"""The second stage of a cascade: an appearance model that runs only where the first stage opens the gate."""

import math
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crash_tf.core.litert import Network
from crash_tf.scoring.model_directory import VERIFIER_FILES, VerifierInfo
from crash_tf.video.frame import ArrayFrame, Frame

MAX_UNSCALED_PIXELS = 2560 * 1600
"""Frames up to this size are buffered as decoded, which costs no CPU time while the gate is closed.
Larger ones are downscaled first, to bound the memory."""


class Verifier:
    """The networks, which are shared by all videos."""

    def __init__(self, directory: Path, info: VerifierInfo, proposal_size: int, threads: int) -> None:
        self.info = info
        encoder_path, head_path, combiner_path = (directory / name for name in VERIFIER_FILES)
        self.encoder = Network(encoder_path, {"rgb": (*info.image_size, 3)}, ["features"], threads)
        features_shape = (info.window, *self.encoder.output_shapes["features"][1:])
        self.head = Network(head_path, {"features": features_shape}, ["embedding"], threads)
        shapes = {"proposal": (proposal_size,), "verification": self.head.output_shapes["embedding"][1:]}
        self.combiner = Network(combiner_path, shapes, ["score", "age"], 1)


@dataclass
class _Entry:
    frame: Frame | None
    features: np.ndarray | None = None


class VerifierBuffer:
    """The latest frames of one video. Each is encoded at most once, when a step first needs it."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier, self._info = verifier, verifier.info
        self._entries: deque[_Entry] = deque(maxlen=verifier.info.window)
        self._embedding: np.ndarray | None = None

    def push(self, step_index: int, frame: Frame) -> None:
        if step_index % self._info.step_interval and self._entries:
            return
        if math.prod(frame.size) > MAX_UNSCALED_PIXELS:
            frame = ArrayFrame(frame.time, frame.rgb(self._info.image_size))
        self._entries.append(_Entry(frame))
        self._embedding = None

    def verify(self, proposal: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the combined `score` and `age`, given the first stage's embedding."""
        if self._embedding is None:
            features = [self._encode(entry) for entry in self._entries]
            window = np.stack([features[0]] * (self._info.window - len(features)) + features)
            self._embedding = self._verifier.head.run(features=window)["embedding"]
        return self._verifier.combiner.run(proposal=proposal, verification=self._embedding)

    def _encode(self, entry: _Entry) -> np.ndarray:
        if entry.frame is not None:
            outputs = self._verifier.encoder.run(rgb=entry.frame.rgb(self._info.image_size))
            entry.frame, entry.features = None, outputs["features"]
        assert entry.features is not None
        return entry.features
