"""Exports a cascade as four LiteRT files and a SavedModel, and verifies each against the Keras model."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from crash_tf.core.files import write_atomically, write_directory_atomically
from crash_tf.core.litert import open_interpreter
from crash_tf.models.cascade import MAX_AGE_SECONDS
from crash_tf.models.cascade_proposer import merge_members
from crash_tf.models.windowed import Tensors
from crash_tf.scoring.model_directory import LITERT_FILE, SAVED_MODEL_DIRECTORY, VERIFIER_FILES, ModelInfo
from crash_tf.streams.registry import STREAMS
from crash_tf.training.export import TOLERANCE, convert_to_litert, require_close_outputs, write_saved_model
from crash_tf.training.serving import apply_to_steps, gather_windows

FLOAT16_TOLERANCE = 2e-2


def _score_proposal(model: keras.Model, proposal: tf.Tensor) -> Tensors:
    score = model.get_layer("proposal_calibration")(proposal[..., :1])[..., 0]
    return {"score": score, "age": ops.clip(proposal[..., 1], 0, MAX_AGE_SECONDS)}


def _convert_network(
    model: keras.Model, function: Callable, shapes: dict, path: Path, float16: bool = False
) -> None:
    """Writes `function`, which takes batches of one with `shapes`, and verifies it on random inputs."""
    shapes = {name: (1, *shape) for name, shape in shapes.items()}
    with tempfile.TemporaryDirectory() as directory:
        write_saved_model(model, function, shapes, Path(directory))
        path.write_bytes(convert_to_litert(Path(directory), float16))
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.random(shape, np.float32) * (STREAMS[name].max_value if name in STREAMS else 1)
        for name, shape in shapes.items()
    }
    outputs = open_interpreter(path, 0).get_signature_runner()(**inputs)
    require_close_outputs(
        "LiteRT file", outputs, function(inputs), FLOAT16_TOLERANCE if float16 else TOLERANCE
    )


def export_cascade(model: keras.Model, info: ModelInfo, directory: Path) -> None:
    """Writes all exports into `directory`, or none if one of them differs from `model`."""
    proposer, encoder, head, combiner = map(
        model.get_layer, ("proposer", "verifier_encoder", "verifier_head", "combiner")
    )
    window, feature_count = model.input["motion"].shape[1:]

    def propose(inputs: Tensors) -> Tensors:
        """The state is the previous steps' motion, which is zero before a video."""
        motion = ops.concatenate([inputs["state"], inputs["motion"]], axis=1)
        proposal = merge_members(proposer(ops.reshape(motion, (1, window, feature_count)))[:, 0])
        return {**_score_proposal(model, proposal), "embedding": proposal, "state": motion[:, feature_count:]}

    def combine(inputs: Tensors) -> Tensors:
        return {name: x for name, x in combiner(inputs).items() if name in ("score", "age")}

    with ExitStack() as stack:
        paths = [stack.enter_context(write_atomically(directory / n)) for n in (LITERT_FILE, *VERIFIER_FILES)]
        _convert_network(
            model, propose, {"motion": (feature_count,), "state": ((window - 1) * feature_count,)}, paths[0]
        )
        _convert_network(
            encoder,
            lambda x: {"features": encoder(x["rgb"])},
            {"rgb": encoder.input.shape[1:]},
            paths[1],
            float16=True,
        )
        _convert_network(
            head,
            lambda x: {"embedding": head(x["features"])},
            {"features": head.input.shape[1:]},
            paths[2],
        )
        _convert_network(
            combiner, combine, {name: x.shape[1:] for name, x in combiner.input.items()}, paths[3]
        )
        with write_directory_atomically(directory / SAVED_MODEL_DIRECTORY) as staging:
            write_cascade_saved_model(model, info, staging)


def write_cascade_saved_model(model: keras.Model, info: ModelInfo, directory: Path) -> None:
    """Its signature scores (clips, steps, ...) of `motion` and `rgb`. It verifies every step, then gates."""
    assert info.verifier
    interval, window, gate = info.verifier.step_interval, info.verifier.window, info.verifier.gate
    proposer, encoder, head, combiner = map(
        model.get_layer, ("proposer", "verifier_encoder", "verifier_head", "combiner")
    )

    def score_clips(inputs: Tensors) -> Tensors:
        motion = tf.pad(inputs["motion"], [(0, 0), (info.window - 1, 0), (0, 0)])
        proposal = apply_to_steps(merge_members, proposer(motion))
        windows = gather_windows(apply_to_steps(encoder, inputs["rgb"][:, ::interval]), window)
        verification = apply_to_steps(head, windows)
        verification = tf.gather(verification, tf.range(tf.shape(proposal)[1]) // interval, axis=1)
        verified = apply_to_steps(combiner, {"proposal": proposal, "verification": verification})
        proposed = _score_proposal(model, proposal)
        return {name: tf.where(proposed["score"] >= gate, verified[name], x) for name, x in proposed.items()}

    write_saved_model(
        model, score_clips, {n: (None, None, *x.shape[2:]) for n, x in model.input.items()}, directory
    )
    rng, step_count = np.random.default_rng(0), info.window
    clip = {
        n: rng.random((1, step_count, *x.shape[2:]), np.float32) * STREAMS[n].max_value
        for n, x in model.input.items()
    }
    last_step = model({"motion": clip["motion"], "rgb": clip["rgb"][:, ::interval][:, -window:]})
    expected = last_step["score" if last_step["proposal_score"][0] >= gate else "proposal_score"]
    loaded = tf.saved_model.load(str(directory))
    scores = loaded.signatures["serving_default"](**clip)["score"]
    require_close_outputs("SavedModel", {"score": scores[:, -1]}, {"score": expected})
