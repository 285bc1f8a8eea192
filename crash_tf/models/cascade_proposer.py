"""The cascade's first stage: fixed statistics of the last seconds of motion, and small networks on them.

No statistic depends on how long a video has been running, which would predict a crash in short clips.
"""

import keras
from keras import layers, ops

from crash_tf.models.motion import SoftSteps
from crash_tf.models.windowed import Tensor
from crash_tf.streams.motion import MOTION_SHAPE

PROPOSER_WINDOW = 42
HIDDEN_SIZE = 32
DROPOUT = 0.3
PRIOR_WEIGHT = 0.1
"""The weight, in steps, of the window's mean in each interval's mean. It covers unmeasured intervals."""
UNMEASURED = -20.0
"""Below every motion feature."""


def merge_members(embeddings: Tensor) -> Tensor:
    """From (batch, members, size) to (batch, total): the mean logit and age, then all hidden features."""
    _, member_count, size = embeddings.shape
    hidden = ops.reshape(embeddings[:, :, 2:], (-1, member_count * (size - 2)))
    return ops.concatenate([ops.mean(embeddings[:, :, :2], axis=1), hidden], axis=-1)


def build_summarizer() -> keras.Model:
    """Maps motion (batch, length, features) to each feature's level, peaks and recent rises."""
    motion = keras.Input((None, *MOTION_SHAPE))
    is_measured = motion[:, :, :1]
    values = motion[:, :, 1:] * is_measured

    def select_interval(series: Tensor, newest: int, oldest: int) -> Tensor:
        """The bounds count steps back from the latest."""
        return series[:, PROPOSER_WINDOW - oldest : -newest or None]

    def compute_sum(series: Tensor, newest: int, oldest: int) -> Tensor:
        size = oldest - newest
        return size * layers.AveragePooling1D(size, 1)(select_interval(series, newest, oldest))

    prior = compute_sum(values, 0, PROPOSER_WINDOW) / (compute_sum(is_measured, 0, PROPOSER_WINDOW) + 1e-3)

    def compute_mean(newest: int, oldest: int) -> Tensor:
        total, count = (compute_sum(series, newest, oldest) for series in (values, is_measured))
        return (total + PRIOR_WEIGHT * prior) / (count + PRIOR_WEIGHT)

    # A peak must last two steps to count in full.
    previous = layers.ZeroPadding1D((1, 0))(motion[:, :-1])
    smoothed = ops.where(previous[:, :, :1] > 0, (values + previous[:, :, 1:]) / 2, values)
    smoothed = ops.where(is_measured > 0, smoothed, UNMEASURED)

    def compute_peak(newest: int, oldest: int) -> Tensor:
        peak = layers.MaxPooling1D(oldest - newest, 1)(select_interval(smoothed, newest, oldest))
        return ops.where(peak > UNMEASURED + 1, peak, prior)

    statistics = [
        compute_mean(0, 3),
        compute_peak(0, 10),
        compute_peak(10, 22),
        compute_peak(0, 4) - compute_mean(6, 21),
        compute_peak(0, 20) - compute_mean(22, PROPOSER_WINDOW),
        compute_mean(0, 4) - compute_mean(10, 20),
        compute_mean(0, 1) - compute_mean(3, 10),
    ]
    return keras.Model(motion, ops.concatenate(statistics, axis=-1), name="summarizer")


def _build_classifier(summary_size: int, member_count: int) -> keras.Model:
    """Maps one summary to embeddings (members, size).

    Each member is a weighted sum of soft thresholds, corrected by one hidden layer.
    """
    summary = keras.Input((summary_size,))
    thresholded = SoftSteps()(layers.Normalization(name="normalization")(summary))
    members = []
    for _ in range(member_count):
        inputs = layers.Flatten()(layers.Dropout(DROPOUT, noise_shape=(None, 1, None))(thresholded))
        initializer = keras.initializers.RandomNormal(0, 0.1)
        hidden = layers.Dense(HIDDEN_SIZE, "relu", kernel_initializer=initializer)(inputs)
        correction = layers.Rescaling(1 / 3, offset=[-2.0, 1.0])(layers.Dense(2)(hidden))
        outputs = layers.Dense(2, kernel_initializer="zeros")(inputs) + correction
        members.append(ops.concatenate([outputs, hidden], axis=1))
    return keras.Model(summary, ops.stack(members, axis=1), name="classifier")


@keras.saving.register_keras_serializable("crash_tf")
class UnfoldTime(layers.Layer):
    """Reshapes (batch * steps, ...) to the batch size and the dynamic step count of `sequences`."""

    def call(self, folded: Tensor, sequences: Tensor) -> Tensor:
        return ops.reshape(folded, (-1, ops.shape(sequences)[1], *folded.shape[1:]))

    def compute_output_spec(self, folded: Tensor, sequences: Tensor) -> Tensor:
        return keras.KerasTensor((*sequences.shape[:2], *folded.shape[1:]), folded.dtype)


def build_proposer(member_count: int) -> keras.Model:
    """Maps motion (batch, length, features) to embeddings (batch, steps, members, size)."""
    motion = keras.Input((None, *MOTION_SHAPE))
    summaries = build_summarizer()(motion)
    size = summaries.shape[-1]
    embeddings = _build_classifier(size, member_count)(ops.reshape(summaries, (-1, size)))
    return keras.Model(motion, UnfoldTime()(embeddings, summaries), name="proposer")
