"""The cascade: a motion network proposes, an appearance network verifies, and a combiner gives the score.

An embedding starts with the logit of a crash and its age in seconds; the hidden features follow.
"""

from functools import reduce

import keras
from keras import layers, ops

from crash_tf.models.cascade_proposer import PROPOSER_WINDOW, merge_members
from crash_tf.models.cascade_verifier import VERIFIER_WINDOW
from crash_tf.streams.motion import MOTION_SHAPE

MAX_AGE_SECONDS = 2.0
"""The score stays high for this long after an impact, so that the aftermath can confirm it."""


def build_combiner(
    proposal_size: int, verification_size: int, adapter: keras.Model | None = None
) -> keras.Model:
    """`calibration` weighs the two logits. `adapter` maps both embeddings and that sum to a correction."""
    proposal = keras.Input((proposal_size,), name="proposal")
    verification = keras.Input((verification_size,), name="verification")
    logits, ages = (ops.stack([proposal[:, index], verification[:, index]], axis=1) for index in (0, 1))
    calibration = layers.Dense(1, kernel_initializer=keras.initializers.Constant(0.5), name="calibration")
    logit = calibration(logits)[:, 0]
    if adapter is not None:
        logit += adapter([ops.concatenate([proposal, verification], axis=1), logit[:, None]])[:, 0]
    age = ops.clip(ops.sum(ops.softmax(logits / 2) * ages, axis=1), 0, MAX_AGE_SECONDS)
    outputs = {"logit": logit, "score": ops.sigmoid(logit), "age": age}
    return keras.Model({"proposal": proposal, "verification": verification}, outputs, name="combiner")


def assemble_cascade(
    proposer: keras.Model, encoder: keras.Model, head: keras.Model, adapter: keras.Model | None = None
) -> keras.Model:
    """Scores the last step of a motion window and a frame window, with the gate open.

    `proposal_score` is the score of a step on which the gate stays closed.
    """
    motion = keras.Input((PROPOSER_WINDOW, *MOTION_SHAPE), name="motion")
    rgb = keras.Input((VERIFIER_WINDOW, *encoder.input.shape[1:]), name="rgb")
    proposal = merge_members(proposer(motion)[:, 0])
    features = encoder(ops.reshape(rgb, (-1, *rgb.shape[2:])))
    verification = head(ops.reshape(features, (-1, *head.input.shape[1:])))
    combiner = build_combiner(proposal.shape[1], verification.shape[1], adapter)
    proposal_calibration = layers.Dense(1, "sigmoid", kernel_initializer="ones", name="proposal_calibration")
    outputs = {
        **combiner({"proposal": proposal, "verification": verification}),
        "proposal_score": proposal_calibration(proposal[:, :1])[:, 0],
    }
    return keras.Model({"motion": motion, "rgb": rgb}, outputs, name="cascade")


def replace_adapter(model: keras.Model, adapter: keras.Model | None) -> keras.Model:
    """A cascade with the networks and the calibration of `model`."""
    proposer, encoder, head = map(model.get_layer, ("proposer", "verifier_encoder", "verifier_head"))
    result = assemble_cascade(proposer, encoder, head, adapter)
    for path in (("proposal_calibration",), ("combiner", "calibration")):
        source, target = (reduce(keras.Model.get_layer, path, cascade) for cascade in (model, result))
        target.set_weights(source.get_weights())
    return result
