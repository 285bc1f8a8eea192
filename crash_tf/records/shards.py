"""A stored clip's steps, in order."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_atomically
from crash_tf.records.manifest import StoredClip, read_manifest
from crash_tf.records.tfrecord import read_example, write_example
from crash_tf.streams.registry import STREAMS
from crash_tf.video.frame import Size


@dataclass(frozen=True)
class StoredStep:
    time: float
    label: bool
    age: float
    """Seconds since the latest crash's start, or -1 before any."""
    inputs: dict[str, np.ndarray]


def read_examples(directory: Path, clip: StoredClip) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each step's position in the clip's file, and its features, still encoded."""
    path = directory / clip.file

    def create_error(cause: str) -> CrashTfError:
        return CrashTfError(f"{path}, the records of {clip.name}, {cause}. Run prepare again")

    if not path.is_file():
        raise create_error("is missing")
    if path.stat().st_size != clip.size:
        raise create_error(f"is damaged: it has {path.stat().st_size} bytes instead of {clip.size}")
    with path.open("rb") as file:
        for index in range(1, clip.steps + 1):
            try:
                yield file.tell(), read_example(file)
            except ValueError as error:
                raise create_error(f"is damaged at record {index} of {clip.steps}: {error}") from error


def read_steps(
    directory: Path, clip: StoredClip, streams: Sequence[str], image_size: Size | None = None
) -> Iterator[StoredStep]:
    """`image_size` resizes the images."""
    spec = read_manifest(directory).require_streams(streams, image_size)
    for _, example in read_examples(directory, clip):
        inputs = {stream: spec.decode_step(stream, example[stream]) for stream in streams}
        yield StoredStep(example["step"] / clip.step_rate, bool(example["label"]), example["age"], inputs)


def read_step_batches(
    directory: Path, clip: StoredClip, streams: Sequence[str], batch_size: int, image_size: Size | None = None
) -> Iterator[dict[str, np.ndarray]]:
    """The clip's streams, stacked `batch_size` steps at a time."""
    steps = read_steps(directory, clip, streams, image_size)
    while batch := list(itertools.islice(steps, batch_size)):
        yield {stream: np.stack([step.inputs[stream] for step in batch]) for stream in streams}


def write_steps(path: Path, steps: Iterable[StoredStep], step_rate: float) -> dict[str, Any]:
    """Returns the fields of a StoredClip that describe the file."""
    # An example's floats have 32 bits, which represent a step's index exactly but not its time.
    examples = (
        {"step": round(step.time * step_rate), "label": float(step.label), "age": step.age}
        | {name: STREAMS[name].encode(values) for name, values in step.inputs.items()}
        for step in steps
    )
    return _write_examples(path, examples, step_rate)


def filter_steps(directory: Path, clip: StoredClip, is_kept: Callable[[float], bool]) -> StoredClip | None:
    """Rewrites the clip's file with the steps whose time passes `is_kept`. Returns None if none does."""
    examples = (e for _, e in read_examples(directory, clip) if is_kept(e["step"] / clip.step_rate))
    written = _write_examples(directory / clip.file, examples, clip.step_rate)
    return replace(clip, **written) if written["steps"] else None


def _write_examples(path: Path, examples: Iterable[dict[str, Any]], step_rate: float) -> dict[str, Any]:
    count = positives = 0
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for example in examples:
            write_example(file, example)
            count += 1
            positives += int(example["label"])
    with path.open("rb") as written:
        digest = hashlib.file_digest(written, "sha256").hexdigest()[:16]
    return {
        "file": path.name,
        "size": path.stat().st_size,
        "digest": digest,
        "step_rate": step_rate,
        "steps": count,
        "positives": positives,
    }
