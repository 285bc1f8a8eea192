"""The training state after each epoch. The file has plain arrays, so reading it runs no code."""

import json
import math
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import keras
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically

PLATEAU_FACTOR = 0.1


@dataclass
class Progress:
    """The field names are keys in the checkpoint."""

    learning_rate: float
    epochs: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf
    waited: int = 0
    """The number of epochs since the validation loss or the learning rate last decreased."""

    def end_epoch(self, loss: float, patience: int) -> None:
        self.epochs += 1
        self.waited += 1
        if loss < self.best_loss:
            self.best_epoch, self.best_loss, self.waited = self.epochs, loss, 0
        elif self.waited >= patience:
            self.learning_rate, self.waited = self.learning_rate * PLATEAU_FACTOR, 0


def save_checkpoint(
    path: Path, progress: Progress, variables: list[keras.Variable], best_weights: list[np.ndarray]
) -> None:
    with write_atomically(path) as temporary_path:
        values = [variable.numpy() for variable in variables]
        np.savez(temporary_path, *values, *best_weights, progress=json.dumps(asdict(progress)))


def restore_checkpoint(path: Path, variables: list[keras.Variable]) -> tuple[Progress, list[np.ndarray]]:
    """Assigns `variables`, and returns the progress and the best weights."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            progress = Progress(**json.loads(stored["progress"].item()))
            arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]
        for variable, value in zip(variables, arrays[: len(variables)], strict=True):
            variable.assign(value)
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise CrashTfError(f"{path} is damaged: {error}. Delete it to train from the start") from error
    return progress, arrays[len(variables) :]
