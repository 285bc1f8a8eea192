"""Losses. Each function returns named losses of shape (batch,), which the trainer sums.

`targets` has the last step's `label` and `age`, and the window's streams.
"""

from keras import ops

from crash_tf.models.windowed import Tensors


def compute_crash_loss(outputs: Tensors, targets: Tensors) -> Tensors:
    return {"crash": ops.binary_crossentropy(targets["label"], outputs["logit"], from_logits=True)}


def compute_crash_and_depth_losses(outputs: Tensors, targets: Tensors) -> Tensors:
    error = ops.abs(ops.cast(outputs["depth"], "float32") - targets["depth"])
    return {**compute_crash_loss(outputs, targets), "depth": ops.mean(error, axis=(1, 2, 3, 4))}
