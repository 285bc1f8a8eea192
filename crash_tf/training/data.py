"""The clips that a model is fitted to, and their windows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from crash_tf.models.architectures import get_architecture
from crash_tf.models.windowed import Tensors
from crash_tf.records.manifest import Manifest, StoredClip
from crash_tf.records.vectors import Vectors
from crash_tf.records.windows import windows
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.plan import TrainingOptions

type Shard = tuple[int, int]
"""A worker's index and the worker count."""

VECTOR_BATCH_SIZE = 1024
"""Windows of vectors are so small that the call overhead dominates."""
SAMPLE_WINDOW_COUNT = 8
STATISTICS_BATCH_COUNT = 8


@dataclass(frozen=True)
class TrainingData:
    records: Manifest
    spec: StreamSpec
    """The stored streams to read for the model and its losses, and their image size."""
    train: Sequence[StoredClip]
    validation: Sequence[StoredClip]
    cached: Mapping[str, Vectors] = field(default_factory=dict)
    """Cached features, which are read as additional streams."""

    def _read_windows(
        self, clips: Sequence[StoredClip], window: int, batch_size: int, **options: Any
    ) -> tf.data.Dataset:
        streams, image_size = [*self.spec.streams, *self.cached], self.spec.image_size
        return windows(
            self.records.folder,
            clips,
            streams,
            window,
            batch_size,
            image_size=image_size,
            derived=self.cached,
            **options,
        )

    def read_training_windows(
        self, window: int, batch_size: int, options: TrainingOptions, shard: Shard = (0, 1), start: int = 0
    ) -> tf.data.Dataset:
        return self._read_windows(
            self.train,
            window,
            batch_size,
            training=True,
            augment=options.augment and not self.cached,  # Depth must stay aligned with the cached frames.
            balance=0.5 if options.balance else None,
            seed=options.seed,
            shard=shard,
            start=start,
            alarm_seconds=get_architecture(options.architecture).alarm_seconds,
        )

    def read_validation_windows(self, window: int, batch_size: int, shard: Shard) -> tf.data.Dataset:
        batch_size = batch_size if self.spec.has_images else VECTOR_BATCH_SIZE
        return self._read_windows(self.validation, window, batch_size, shard=shard)

    def read_sample_batch(self, window: int, options: TrainingOptions) -> tuple[Tensors, Tensors]:
        """A few training windows of each class, for TensorBoard. Cached features are shown as frames."""
        clips = [
            max(self.train, key=lambda clip: clip.positives),
            max(self.train, key=lambda clip: clip.steps - clip.positives),
        ]
        options = replace(options, balance=True, augment=options.augment and not self.cached)
        architecture = get_architecture(options.architecture)
        spec = replace(self.spec, streams=architecture.streams + architecture.target_streams)
        subset = replace(self, spec=spec, train=clips, cached={})
        return next(iter(subset.read_training_windows(window, SAMPLE_WINDOW_COUNT, options)))

    def read_statistics_batches(self, options: TrainingOptions) -> Iterator[Tensors]:
        """Enough training inputs to estimate their statistics. All workers read the same batches."""
        batches = self.read_training_windows(options.window, VECTOR_BATCH_SIZE, options)
        return (inputs for inputs, _ in batches.take(STATISTICS_BATCH_COUNT))
