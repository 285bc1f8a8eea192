"""Records as a tf.data pipeline of K-step windows.

Windows are sampled by index from all steps and read by random access. That shuffles uniformly
across clips, without a shuffle buffer.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from crash_tf.core.errors import CrashTfError
from crash_tf.records.augmentation import Augmentation
from crash_tf.records.index import StepIndex
from crash_tf.records.manifest import StoredClip, describe_missing_class, read_manifest
from crash_tf.records.vectors import Vectors
from crash_tf.streams.registry import STREAMS
from crash_tf.video.frame import Size

Tensors = dict[str, tf.Tensor]


def partition_clips(clips: Sequence[StoredClip], count: int) -> list[list[StoredClip]]:
    """Partitions `clips` among `count` workers, balancing both positive and total steps."""
    partitions: list[list[StoredClip]] = [[] for _ in range(count)]
    positives, steps = np.zeros(count), np.zeros(count)
    for clip in sorted(clips, key=lambda clip: (-clip.positives, -clip.steps)):
        smallest = (positives if clip.positives else steps).argmin()
        partitions[smallest].append(clip)
        positives[smallest] += clip.positives
        steps[smallest] += clip.steps
    return partitions


def _sample_last_steps(
    index: StepIndex, rng: np.random.Generator, batch_index: int, size: int, positive_fraction: float | None
) -> np.ndarray:
    """The last steps of a training batch. Fractions of a positive window carry over to the next batch."""
    if positive_fraction is None:
        return rng.integers(len(index), size=size)
    positives = math.floor((batch_index + 1) * size * positive_fraction) - math.floor(
        batch_index * size * positive_fraction
    )
    sampled = [rng.choice(index.positives, positives), rng.choice(index.negatives, size - positives)]
    return rng.permutation(np.concatenate(sampled))


def windows(
    directory: Path,
    clips: Sequence[StoredClip],
    streams: Sequence[str],
    window: int,
    batch_size: int,
    training: bool = False,
    augment: bool = False,
    balance: float | None = 0.5,
    seed: int = 0,
    shard: tuple[int, int] = (0, 1),
    image_size: Size | None = None,
    derived: Mapping[str, Vectors] | None = None,
    start: int = 0,
    alarm_seconds: float | None = None,
) -> tf.data.Dataset:
    """Batches of (inputs, targets): each stream as (batch, window, ...), and the last step's label and age.

    Without `training` it is one ordered pass, in which every step ends one window. With it the batches are
    infinite and random, the fraction `balance` of their windows is positive (None: no rebalancing), and each
    depends only on `seed`, `shard` and its index, so `start` resumes after that many batches.
    With `alarm_seconds`, the windows that count as positive are those that end that soon after an impact.
    `shard` is the worker index and the worker count. Workers get different clips.
    `derived` supplies those of `streams` that are not in the records.
    """
    manifest = read_manifest(directory)
    derived = {stream: vectors for stream, vectors in (derived or {}).items() if stream in streams}
    spec = manifest.require_streams([stream for stream in streams if stream not in derived], image_size)
    worker_index, worker_count = shard
    partitions = partition_clips(clips, worker_count) if worker_count > 1 else [list(clips)]
    if training:
        manifest.require_both_classes(clips, "train")
        # Every worker checks every partition, so that all stop together.
        if any(map(describe_missing_class, partitions)):
            raise CrashTfError(f"{directory} has too few clips to give {worker_count} workers both classes")
    index = StepIndex(directory, partitions[worker_index], spec, derived, alarm_seconds)
    if training and alarm_seconds and not (len(index.positives) and len(index.negatives)):
        raise CrashTfError(
            f"the train split of {directory} needs steps within {alarm_seconds:g} s of an impact, "
            "and others. Prepare clips that begin before their crash"
        )

    def select_steps(batch_index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A batch's last steps, and a seed for each window's augmentation."""
        rng = np.random.default_rng([seed, worker_index, int(batch_index)])
        if training:
            steps = _sample_last_steps(index, rng, int(batch_index), batch_size, balance)
        else:
            steps = np.arange(
                batch_index * batch_size, min((batch_index + 1) * batch_size, len(index)), dtype=np.int64
            )
        return steps, rng.integers(2**63, size=len(steps))

    def read_images(step: np.ndarray, window_seed: np.ndarray) -> list[np.ndarray]:
        augmentation = (
            Augmentation.sample(np.random.default_rng(int(window_seed)), spec.image_size) if augment else None
        )
        return index.read_images(step, window, augmentation)

    def select_step_tensors(batch_index: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(
            tf.ensure_shape(t, [None]) for t in tf.numpy_function(select_steps, [batch_index], [tf.int64] * 2)
        )

    def add_images(step: tf.Tensor, window_seed: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        types = [tf.as_dtype(STREAMS[stream].dtype) for stream in index.image_streams]
        tensors = tf.nest.flatten(tf.numpy_function(read_images, [step, window_seed], types))
        named = zip(index.image_streams, tensors, strict=True)
        return step, {stream: tf.ensure_shape(t, [window, *spec.get_shape(stream)]) for stream, t in named}

    def add_vectors(steps: tf.Tensor, images: Tensors) -> tuple[Tensors, Tensors]:
        types = [tf.float32] * (2 + len(index.vector_shapes))
        label, age, *tensors = tf.numpy_function(
            lambda steps: index.read_vectors(steps, window), [steps], types
        )
        named = zip(index.vector_shapes.items(), tensors, strict=True)
        vectors = {stream: tf.ensure_shape(t, [None, window, *shape]) for (stream, shape), t in named}
        return images | vectors, {
            "label": tf.ensure_shape(label, [None]),
            "age": tf.ensure_shape(age, [None]),
        }

    count = math.ceil(len(index) / batch_size)
    batches = (tf.data.Dataset.counter(start) if training else tf.data.Dataset.range(count)).map(
        select_step_tensors
    )
    if index.image_streams:
        batches = batches.unbatch().map(add_images, tf.data.AUTOTUNE).batch(batch_size)
        batches = batches.apply(
            tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY if training else count)
        )
    else:
        batches = batches.map(lambda steps, _: (steps, {}))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return batches.map(add_vectors, num_parallel_calls=2).prefetch(2).with_options(options)
