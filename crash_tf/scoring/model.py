"""An exported model, run one step at a time with LiteRT."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.litert import Network
from crash_tf.core.parallel import get_core_count
from crash_tf.scoring.model_directory import (
    BUNDLED_DIRECTORY,
    DEPTH_DIRECTORY,
    LITERT_FILE,
    VERIFIER_FILES,
    read_model_info,
)
from crash_tf.scoring.verifier import Verifier
from crash_tf.streams.depth import DepthModel
from crash_tf.streams.registry import STREAM_CONTEXT_SECONDS


class Model:
    """A loaded model directory. Unpickling it in a worker loads the directory again."""

    def __init__(self, directory: Path = BUNDLED_DIRECTORY) -> None:
        self.directory = Path(directory)
        self.info = read_model_info(self.directory)
        spec = self.info.inputs
        threads = get_core_count() if spec.has_images else 1  # A small network is fastest on one thread.
        shapes = {"state": None, **{name: spec.get_shape(name) for name in spec.streams}}
        outputs = ["score", "age", "state", *(["embedding"] if self.info.verifier else [])]
        self._network = Network(self.directory / LITERT_FILE, shapes, outputs, threads)
        self.verifier = None
        if self.info.verifier:
            proposal_size = self._network.output_shapes["embedding"][-1]
            verifier_threads = max(get_core_count() // 2, 1)  # Idle threads spin, and the decoder is busy.
            self.verifier = Verifier(self.directory, self.info.verifier, proposal_size, verifier_threads)
        self.depth = DepthModel(self.directory / DEPTH_DIRECTORY, threads) if spec.needs_depth_model else None

    def __reduce__(self) -> tuple[Any, ...]:
        directory = None if self.directory == BUNDLED_DIRECTORY else self.directory.absolute()
        return _reload_model, (directory, self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that determines the scores, which excludes the thresholds."""
        digest = hashlib.sha256(repr((asdict(self.info.inputs), self.info.window)).encode())
        paths = [self.directory / LITERT_FILE]
        if self.depth:
            paths += sorted((self.directory / DEPTH_DIRECTORY).glob("*.*"))
        if self.info.verifier:
            digest.update(repr(asdict(self.info.verifier)).encode())
            paths += [self.directory / name for name in VERIFIER_FILES]
        for path in paths:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @property
    def context_seconds(self) -> float:
        """The duration of video on which a score depends."""
        info, rate = self.info, self.info.inputs.step_rate
        verifier_steps = info.verifier.window * info.verifier.step_interval if info.verifier else 0
        return max(info.window / rate + STREAM_CONTEXT_SECONDS, verifier_steps / rate)

    def predict_step(
        self, inputs: Mapping[str, np.ndarray], state: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Returns the first stage's outputs, with the next `state`, which is None at the start of a video."""
        state = np.zeros(self._network.input_shapes["state"]) if state is None else state
        return self._network.run(state=state, **{name: inputs[name] for name in self.info.inputs.streams})


def _reload_model(directory: Path | None, fingerprint: str) -> Model:
    model = Model(directory or BUNDLED_DIRECTORY)
    if model.fingerprint != fingerprint:
        raise CrashTfError(f"a worker found another model in {model.directory} than the one that was loaded")
    return model
