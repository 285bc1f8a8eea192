"""The paper's temporal heads."""

import keras
from keras import layers, ops

from crash_tf.models.windowed import Tensor

DROPOUT_RATE = 0.5


def build_classifier(features: Tensor, logit: Tensor) -> keras.Model:
    """The head that maps the input `features` to `logit`, of shape (batch, 1)."""
    return keras.Model(features, {"logit": logit[:, 0], "score": ops.sigmoid(logit[:, 0])}, name="head")


def build_lstm_head(window: int, feature_count: int) -> keras.Model:
    """Figure 2: an LSTM's last step and three dense layers."""
    features = keras.Input((window, feature_count))
    # LiteRT can run neither the rolled loop nor cuDNN's kernel.
    x = layers.LSTM(256, unroll=True, use_cudnn=False)(features)
    x = layers.Dense(128, activation="relu")(x)
    x = layers.Dense(64, activation="relu")(x)
    return build_classifier(features, layers.Dense(1)(layers.Dropout(DROPOUT_RATE)(x)))


def build_averaging_head(feature_count: int) -> keras.Model:
    """Table II: the mean of the per-frame probabilities, over a window of any length."""
    features = keras.Input((None, feature_count))
    logits = layers.Dense(1)(layers.Dropout(DROPOUT_RATE)(features))[:, :, 0]
    outputs = {"logit": logits[:, -1], "score": ops.mean(ops.sigmoid(logits), axis=1)}
    return keras.Model(features, outputs, name="head")
