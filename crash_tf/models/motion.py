"""The small causal model on the motion stream: an ensemble of networks on shared, fixed features."""

from collections.abc import Iterable

import keras
import numpy as np
from keras import layers, ops

from crash_tf.models.options import ModelOptions
from crash_tf.models.windowed import Tensor, Tensors, create_frame_inputs, get_encoder, get_head, windowed
from crash_tf.streams.registry import StreamSpec

HIDDEN_UNITS = 32
DROPOUT_RATE = 0.3
ALARM_SECONDS = 2.0
"""Steps are positive for this long after an impact, so that the stop which follows can confirm it."""
NEGATIVE_AFTER_SECONDS = 3.0
"""Steps outside the label are negative from this long after an impact."""
POSITIVE_WEIGHT = 1 / 3
"""Half of a batch's windows are positive. A weight of 1 gives more false alarms."""
LOSS_SATURATION = 0.3
"""Bounds the loss of a crash that the motion does not show, which only overfitting could reduce."""
REFERENCE_WINDOW = 42
"""The offsets in BeforeAndAfter count steps back in a window of this length, and scale with the window."""
KNEES = (-0.5, 0.75, 2.0)
"""In standard deviations."""
FEATURE_SCALE = 1 / 8
"""Makes the next layer's weights large enough that the default learning rate changes them slowly."""


@keras.saving.register_keras_serializable("crash_tf")
class BeforeAndAfter(layers.Layer):
    """Each feature's current value, its recent peaks, and their differences from earlier means."""

    def call(self, window: Tensor) -> Tensor:
        valid, values = window[:, :, :1], window[:, :, 1:]
        # The oldest valid steps replace invalid ones, so that a video's start resembles any other time.
        weights = valid * ops.exp(-ops.cumsum(valid, axis=1) / 5)
        padding = ops.sum(weights * values, 1, keepdims=True) / (ops.sum(weights, 1, keepdims=True) + 1e-6)
        values = ops.where(valid > 0.5, values, padding)
        # A peak must last two steps to count in full.
        smoothed = (values + ops.concatenate([values[:, :1], values[:, :-1]], axis=1)) / 2

        def get_mean(newest: int, oldest: int) -> Tensor:
            return ops.mean(_slice_steps(values, newest, oldest), axis=1)

        def get_peak(newest: int, oldest: int) -> Tensor:
            return ops.max(_slice_steps(smoothed, newest, oldest), axis=1)

        levels = [get_mean(0, 3), get_peak(0, 10), get_peak(10, 22)]
        increases = [
            get_peak(0, 4) - get_mean(6, 21),
            get_peak(0, 20) - get_mean(22, 42),
            get_mean(0, 4) - get_mean(10, 20),
        ]
        return ops.concatenate(levels + increases, axis=1)


def _slice_steps(values: Tensor, newest: int, oldest: int) -> Tensor:
    step_count = values.shape[1]
    end = step_count - newest * step_count // REFERENCE_WINDOW
    return values[:, min(end - 1, step_count - oldest * step_count // REFERENCE_WINDOW) : end]


@keras.saving.register_keras_serializable("crash_tf")
class SoftSteps(layers.Layer):
    """Each input as soft thresholds, all 0 at its mean. They saturate, so no single input dominates."""

    def call(self, values: Tensor) -> Tensor:
        knees = ops.convert_to_tensor([[knee] for knee in KNEES], self.compute_dtype)
        return FEATURE_SCALE * (ops.tanh(ops.expand_dims(values, 1) - knees) + ops.tanh(knees))


def build_motion_model(spec: StreamSpec, options: ModelOptions) -> keras.Model:
    inputs = create_frame_inputs(spec)
    encoder = keras.Model(inputs, {"features": layers.Identity()(inputs["motion"])}, name="encoder")

    window = keras.Input((options.window, *inputs["motion"].shape[1:]))
    summary = layers.Normalization(name="normalisation")(BeforeAndAfter(name="summary")(window))
    thresholded = layers.Dropout(DROPOUT_RATE, noise_shape=(None, 1, None))(SoftSteps()(summary))
    features = layers.Flatten(name="evidence")(thresholded)
    predictions = [_build_member(features.shape[1], f"member{n}")(features) for n in range(options.members)]
    calibration = layers.Dense(1, kernel_initializer="ones", trainable=False, name="calibration")
    return windowed(encoder, _build_head(window, sum(predictions) / len(predictions), calibration))


def _build_member(feature_count: int, name: str) -> keras.Model:
    """Predicts a crash's logit and age: a linear term, plus a residual from one hidden layer."""
    features = keras.Input((feature_count,))
    linear = layers.Dense(2, kernel_initializer="zeros")(features)
    hidden = layers.Dense(HIDDEN_UNITS, "relu", kernel_initializer=keras.initializers.RandomNormal(0, 0.1))
    residual = layers.Rescaling(1 / 3, offset=[-2.0, ALARM_SECONDS / 2])(layers.Dense(2)(hidden(features)))
    return keras.Model(features, linear + residual, name=name)


def _build_head(window: Tensor, prediction: Tensor, calibration: layers.Layer) -> keras.Model:
    outputs = {
        "logit": prediction[:, 0],
        "score": ops.sigmoid(calibration(prediction[:, :1])[:, 0]),
        "age": ops.clip(prediction[:, 1], 0, ALARM_SECONDS),
        "unclipped_age": prediction[:, 1],
    }
    return keras.Model(window, outputs, name="head")


def get_ensemble_members(model: keras.Model) -> list[keras.Model]:
    """Each member as an uncalibrated model that shares its weights with `model`."""
    head = get_head(model)
    features = head.get_layer("evidence").output
    return [
        windowed(get_encoder(model), _build_head(head.input, layer(features), layers.Identity()))
        for layer in head.layers
        if layer.name.startswith("member")
    ]


def set_calibration(model: keras.Model, slope: float, intercept: float) -> None:
    get_head(model).get_layer("calibration").set_weights([np.array([[slope]]), np.array([intercept])])


def adapt_normalization(model: keras.Model, batches: Iterable[Tensors]) -> None:
    head = get_head(model)
    summaries = [head.get_layer("summary")(inputs["motion"]) for inputs in batches]
    head.get_layer("normalisation").adapt(np.concatenate(summaries))


def compute_motion_losses(outputs: Tensors, targets: Tensors) -> Tensors:
    age, logit = targets["age"], outputs["logit"]
    is_positive = (age >= 0) & (age < ALARM_SECONDS)
    is_negative = (age < 0) | ((age >= NEGATIVE_AFTER_SECONDS) & (targets["label"] < 0.5))
    positive_loss = POSITIVE_WEIGHT * (1 - ops.exp(-LOSS_SATURATION * ops.softplus(-logit))) / LOSS_SATURATION
    return {
        "crash": ops.where(is_positive, positive_loss, ops.where(is_negative, ops.softplus(logit), 0.0)),
        "age": ops.where(is_positive, 2 * POSITIVE_WEIGHT * ops.abs(outputs["unclipped_age"] - age), 0.0),
    }
