"""Random access to the steps of some clips, which are numbered in order from 0."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from crash_tf.records.augmentation import Augmentation
from crash_tf.records.manifest import StoredClip
from crash_tf.records.shards import read_examples
from crash_tf.records.tfrecord import read_example
from crash_tf.records.vectors import TableWriter, Vectors
from crash_tf.streams.registry import StreamSpec


class StepIndex:
    """Reads the clips once, so that a damaged file is reported before training starts."""

    def __init__(
        self,
        directory: Path,
        clips: Sequence[StoredClip],
        spec: StreamSpec,
        derived: Mapping[str, Vectors],
        alarm_seconds: float | None = None,
    ) -> None:
        self._directory, self._clips, self._spec = directory, clips, spec
        self.image_streams = spec.image_streams
        self._first_steps = np.cumsum([0, *(clip.steps for clip in clips)])

        positions, negatives, positives = (TableWriter(np.int64) for _ in range(3))
        targets = TableWriter(np.float32, (2,))
        vectors = {s: TableWriter(np.float32, spec.get_shape(s)) for s in spec.vector_streams}
        examples = (example for clip in clips for example in read_examples(directory, clip))
        for step, (position, example) in enumerate(examples):
            positions.add(position)
            targets.add(np.array([example["label"], example["age"]]))
            is_positive = 0 <= example["age"] < alarm_seconds if alarm_seconds else example["label"]
            (positives if is_positive else negatives).add(step)
            for stream, table in vectors.items():
                table.add(spec.decode_step(stream, example[stream]))

        self._positions, self._targets = positions.finish(), targets.finish()
        self.negatives, self.positives = negatives.finish(), positives.finish()
        # Each table, and the row at which each clip begins in it.
        self._tables = {stream: (table.finish(), self._first_steps) for stream, table in vectors.items()}
        for stream, stored in derived.items():
            self._tables[stream] = stored.table, np.array([stored.first_rows[clip.file] for clip in clips])
        self.vector_shapes = {stream: table.shape[1:] for stream, (table, _) in self._tables.items()}

    def __len__(self) -> int:
        return int(self._first_steps[-1])

    def _locate_windows(self, last_steps: np.ndarray, window: int) -> tuple[np.ndarray, np.ndarray]:
        """Each window's clip, and its step indices in that clip. Step 0 pads windows at the clip's start."""
        clips = np.searchsorted(self._first_steps, last_steps, "right") - 1
        return clips, ((last_steps - self._first_steps[clips])[..., None] + np.arange(1 - window, 1)).clip(0)

    def read_vectors(self, last_steps: np.ndarray, window: int) -> list[np.ndarray]:
        """For a batch of windows: the labels, the ages, then each stream of `vector_shapes`."""
        clips, steps = self._locate_windows(last_steps, window)
        return [
            *self._targets[last_steps].T,
            *(table.take(first[clips, None] + steps, axis=0) for table, first in self._tables.values()),
        ]

    def read_images(
        self, last_step: np.ndarray, window: int, augmentation: Augmentation | None
    ) -> list[np.ndarray]:
        """For one window: each of `image_streams`."""
        clip, steps = self._locate_windows(last_step, window)
        images: dict[str, list[np.ndarray]] = {stream: [] for stream in self.image_streams}
        with (self._directory / self._clips[int(clip)].file).open("rb") as file:
            file.seek(self._positions[self._first_steps[clip] + steps[0]])
            for _ in range(steps[0], steps[-1] + 1):
                example = read_example(file)
                for stream, frames in images.items():
                    image = self._spec.decode_step(stream, example[stream])
                    frames.append(augmentation.apply(image) if augmentation else image)
        return [np.stack([frames[index] for index in steps - steps[0]]) for frames in images.values()]
