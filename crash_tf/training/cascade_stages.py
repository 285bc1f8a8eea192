"""Fits each stage of the cascade on its cached inputs. Uses only Keras, so it runs on any backend."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import keras
import numpy as np
from keras import ops
from sklearn.decomposition import PCA

from crash_tf.models.backbones import normalize_rgb
from crash_tf.models.cascade_verifier import (
    FEATURE_CHANNELS,
    FEATURE_STRIDES,
    SPATIAL_SPAN,
    VERIFIER_MEMBER_COUNT,
    build_verifier_member,
)
from crash_tf.models.windowed import Tensor
from crash_tf.training.cascade_batches import (
    SEQUENCE_LENGTH,
    Batch,
    CascadeClip,
    generate_sequence_batches,
    generate_step_batches,
)

WEIGHT_DECAY = 0.05
PROPOSER_CRASH_WEIGHT = 1 / 3
MISS_SATURATION = 0.3
"""Bounds the proposer's loss on a crash that motion does not show, which it could fit only as noise."""
VERIFIER_AGE_WEIGHT = 0.2
STEPS_PER_SEQUENCE = 24
"""The proposer's batch has this many steps for each sequence in the verifier's."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_per_epoch: int
    batch_size: int
    learning_rate: float
    seed: int = 0


def _compute_loss_terms(targets: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each step and member: the cross-entropy of positives, that of negatives, and the age error."""
    is_positive, is_negative, ages = (targets[..., index : index + 1] for index in range(3))
    logits, age_errors = embeddings[..., 0], ops.abs(embeddings[..., 1] - ages)
    return is_positive * ops.softplus(-logits), is_negative * ops.softplus(logits), is_positive * age_errors


def compute_proposer_loss(targets: Tensor, embeddings: Tensor) -> Tensor:
    misses, false_alarms, age_errors = _compute_loss_terms(targets, embeddings)
    misses = (1 - ops.exp(-MISS_SATURATION * misses)) / MISS_SATURATION
    return ops.mean(false_alarms + PROPOSER_CRASH_WEIGHT * (misses + age_errors))


def compute_verifier_loss(targets: Tensor, embeddings: Tensor) -> Tensor:
    misses, false_alarms, age_errors = _compute_loss_terms(targets, embeddings)
    return ops.mean(false_alarms + misses + VERIFIER_AGE_WEIGHT * age_errors)


def _fit_network(
    network: keras.Model, loss: Callable, batches: Iterator[Batch], schedule: Schedule, callbacks: Sequence
) -> None:
    # The inputs are cached in float16, which the graph converts faster than NumPy.
    inputs = keras.Input(network.input.shape[1:], dtype="float16")
    model = keras.Model(inputs, network(ops.cast(inputs, "float32")))
    step_count = schedule.epochs * schedule.steps_per_epoch
    warmup_steps = step_count // 10
    learning_rate = keras.optimizers.schedules.CosineDecay(
        0.0, step_count - warmup_steps, warmup_target=schedule.learning_rate, warmup_steps=warmup_steps
    )
    model.compile(keras.optimizers.AdamW(learning_rate, WEIGHT_DECAY), loss)
    model.fit(
        batches,
        epochs=schedule.epochs,
        steps_per_epoch=schedule.steps_per_epoch,
        callbacks=list(callbacks),
        shuffle=False,
        verbose=0,
    )


def fit_proposer(
    proposer: keras.Model, clips: Sequence[CascadeClip], schedule: Schedule, callbacks: Sequence = ()
) -> None:
    """The inputs of `clips` are the outputs of the proposer's summarizer."""
    classifier = proposer.get_layer("classifier")
    sample = np.concatenate([clip.inputs[4::5] for clip in clips if not clip.is_variant], dtype=np.float32)
    classifier.get_layer("normalization").adapt(sample)
    rng = np.random.default_rng(schedule.seed)
    batches = generate_step_batches(clips, STEPS_PER_SEQUENCE * schedule.batch_size, rng)
    _fit_network(classifier, compute_proposer_loss, batches, schedule, callbacks)


def fit_whitening(encoder: keras.Model, frames: np.ndarray) -> None:
    """Projects each feature map on its principal components in `frames`, with unit variance."""
    rgb = keras.Input(frames.shape[1:])
    maps = keras.Model(rgb, encoder.get_layer("backbone")(normalize_rgb(rgb))).predict(frames, verbose=0)
    for stride, values in zip(FEATURE_STRIDES, maps, strict=True):
        cells = values.reshape(-1, values.shape[-1])
        pca = PCA(min(FEATURE_CHANNELS, *cells.shape), svd_solver="covariance_eigh").fit(cells)
        variances = pca.explained_variance_
        kernel = pca.components_.T / np.sqrt(variances + 1e-4 * variances[0])
        kernel = np.pad(kernel, [(0, 0), (0, FEATURE_CHANNELS - len(variances))])
        encoder.get_layer(f"whitening{stride}").set_weights([kernel, -pca.mean_ @ kernel])


def fit_verifier(
    head: keras.Model,
    image_size: tuple[int, int],
    clips: Sequence[CascadeClip],
    schedule: Schedule,
    callbacks: Sequence = (),
) -> None:
    """The inputs of `clips` are the outputs of the verifier's encoder. Each member gets its own batches."""
    members = [
        build_verifier_member(image_size, f"member{index}", SPATIAL_SPAN - 1 + SEQUENCE_LENGTH, padded=True)
        for index in range(VERIFIER_MEMBER_COUNT)
    ]
    features, batch_size = keras.Input(members[0].input.shape[1:]), len(members) * schedule.batch_size
    embeddings = [member(x) for member, x in zip(members, ops.split(features, len(members)), strict=True)]
    batches = generate_sequence_batches(clips, batch_size, np.random.default_rng(schedule.seed))
    network = keras.Model(features, ops.concatenate(embeddings))
    _fit_network(network, compute_verifier_loss, batches, schedule, callbacks)
    for member in members:
        head.get_layer(member.name).set_weights(member.get_weights())
