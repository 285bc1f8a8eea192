"""The optimiser, its schedule and the fit loop. They run on the TensorFlow and JAX backends of Keras."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np

from depth.training.batches import FrameSequences, generate_batches
from depth.training.geometry import Tensor
from depth.training.view_synthesis import OUTPUT_NAMES, ViewSynthesis

PEAK_LEARNING_RATE = 5e-4
WARMUP_EPOCHS = 3


def _select_output(name: str) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda labels, outputs: outputs[:, OUTPUT_NAMES.index(name)]


def compile_model(model: ViewSynthesis) -> None:
    model.compile(
        keras.optimizers.AdamW(PEAK_LEARNING_RATE, weight_decay=0.01, epsilon=1e-8, global_clipnorm=1.0),
        loss=_select_output("loss"),
        metrics=[keras.metrics.MeanMetricWrapper(_select_output(name), name) for name in OUTPUT_NAMES[1:]],
        auto_scale_loss=False,
    )


def compute_learning_rate(epoch: int, progress: float) -> float:
    """Linear warm-up by `epoch`, and cosine decay as `progress` goes from 0 to 1."""
    warmup = min(1, (epoch + 1) / WARMUP_EPOCHS)
    return PEAK_LEARNING_RATE * warmup * (0.01 + 0.99 * (1 + math.cos(math.pi * min(progress, 1))) / 2)


def fit_model(
    model: ViewSynthesis,
    sequences: FrameSequences,
    batch_size: int,
    epochs: range,
    steps_per_epoch: int,
    callbacks: Sequence[keras.callbacks.Callback],
    get_progress: Callable[[int], float],
) -> None:
    """`get_progress` maps the index of the epoch that starts to the completed fraction of the schedule."""
    scheduler = keras.callbacks.LearningRateScheduler(
        lambda epoch, _: compute_learning_rate(epoch, get_progress(epoch))
    )
    model.fit(
        generate_batches(sequences, model.size, batch_size, np.random.default_rng()),
        initial_epoch=epochs.start,
        epochs=epochs.stop,
        steps_per_epoch=steps_per_epoch,
        callbacks=[scheduler, *callbacks],
        shuffle=False,
        verbose=0,
    )
