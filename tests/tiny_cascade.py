"""A cascade with known behaviour, for the scenes of tests/scenes.py."""

import math

from crash_tf.scoring.model_directory import (
    LITERT_FILE,
    VERIFIER_FILES,
    ModelInfo,
    VerifierInfo,
    write_model_info,
)
from crash_tf.streams.motion import MOTION_SHAPE
from crash_tf.streams.registry import StreamSpec
from tests.tiny_models import THRESHOLDS

WINDOW = 6
OPEN_SCORE, CLOSED_SCORE = 0.12, 0.01
CANDIDATE_THRESHOLDS = {"sensitive": 0.15, "default": 0.2, "strict": 0.25}


def write_network(path, function, **shapes):
    """Converts `function`, whose keyword arguments are batches of one with the given shapes."""
    import tensorflow as tf

    signature = {name: tf.TensorSpec((1, *shape), name=name) for name, shape in shapes.items()}
    concrete = tf.function(function, autograph=False).get_concrete_function(**signature)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module()).convert())


def write_cascade(directory, open_steps=(0, math.inf)):
    """The gate is open for the step indices in the half-open range `open_steps`.

    The verified score is sigmoid(40 * (rise - 0.2)), where rise is the gain in brightness over the window.
    """
    import tensorflow as tf

    def propose(motion, state):
        is_open = tf.cast((state >= open_steps[0]) & (state < open_steps[1]), tf.float32)
        score = CLOSED_SCORE + is_open * (OPEN_SCORE - CLOSED_SCORE) + 1e-12 * tf.reduce_mean(motion)
        return {"score": score[0], "age": 0 * score[0], "state": state + 1, "embedding": score + 1e-12}

    def combine(proposal, verification):
        score = tf.sigmoid(40 * (verification[:, -1] - verification[:, 0] - 0.2))
        return {"score": score, "age": proposal[0] / 10}

    encoder, head, combiner = (directory / name for name in VERIFIER_FILES)
    write_network(directory / LITERT_FILE, propose, motion=MOTION_SHAPE, state=(1,))
    write_network(
        encoder, lambda rgb: {"features": tf.reshape(tf.reduce_mean(rgb) / 255, (1, 1))}, rgb=(9, 16, 3)
    )
    write_network(head, lambda features: {"embedding": features[..., 0]}, features=(WINDOW, 1))
    write_network(combiner, combine, proposal=(1,), verification=(WINDOW,))
    tiers = {"candidate_thresholds": CANDIDATE_THRESHOLDS, "verifier": VerifierInfo((9, 16), 2, WINDOW, 0.1)}
    write_model_info(directory, ModelInfo("cascade", StreamSpec(("motion",)), 1, THRESHOLDS, **tiers))
    return directory
