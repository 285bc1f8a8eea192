"""LiteRT networks, opened without the banner that the runtime prints."""

import os
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.core.errors import CrashTfError

_REDIRECTION_LOCK = threading.RLock()


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discards what native code writes to standard error, which no logging setting controls."""
    with _REDIRECTION_LOCK, Path(os.devnull).open("wb") as null_device:
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


def open_interpreter(path: Path, threads: int | None = None) -> Any:
    """Passes the content, because on Windows LiteRT cannot open a path with non-ASCII characters."""
    from ai_edge_litert.interpreter import Interpreter

    try:
        with suppress_stderr():
            interpreter = Interpreter(model_content=path.read_bytes(), num_threads=threads or None)
            interpreter.allocate_tensors()
    except OSError as error:
        raise CrashTfError(f"cannot read {path}: {error.strerror}") from error
    except (RuntimeError, ValueError) as error:
        raise CrashTfError(f"{path} is damaged: {error}") from error
    return interpreter


class Network:
    """A LiteRT file's only signature, run on batches of one. It is thread-safe."""

    def __init__(
        self, path: Path, inputs: Mapping[str, tuple[int, ...] | None], outputs: Collection[str], threads: int
    ) -> None:
        """`inputs` has the expected shapes without the batch axis; None accepts any shape."""
        self._lock = threading.Lock()
        try:
            self._runner = open_interpreter(path, threads).get_signature_runner()
            self.input_shapes = {
                n: tuple(d["shape"].tolist()) for n, d in self._runner.get_input_details().items()
            }
            self.output_shapes = {
                n: tuple(d["shape"].tolist()) for n, d in self._runner.get_output_details().items()
            }
            expected = {name: (1, *s) if s else self.input_shapes.get(name) for name, s in inputs.items()}
            if self.input_shapes != expected:
                raise ValueError(f"its inputs are {self.input_shapes}, not {expected}")
            if missing := set(outputs) - set(self.output_shapes):
                raise ValueError(f"it has no output {min(missing)!r}")
        except (RuntimeError, ValueError) as error:
            raise CrashTfError(f"{path} is damaged, or belongs to another model: {error}") from error

    def run(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """An input may omit the batch axis. The outputs have it."""
        batch = {
            name: np.asarray(x, np.float32).reshape(self.input_shapes[name]) for name, x in inputs.items()
        }
        with self._lock:
            return self._runner(**batch)
