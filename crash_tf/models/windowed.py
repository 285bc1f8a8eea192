"""The structure of every model: a per-frame encoder and a temporal head, run over windows or step by step.

An encoder maps a dict of streams, one frame each, to a dict with `features` (batch, feature_count) and
optional outputs for its losses. A head maps features (batch, window, feature_count) to a dict with `score`
(batch,), optionally `age`, and the outputs that its losses need.
"""

from typing import Any

import keras
import numpy as np
from keras import ops, tree

from crash_tf.streams.registry import StreamSpec

type Tensor = Any
type Tensors = dict[str, Tensor]


@keras.saving.register_keras_serializable("crash_tf")
class EachFrame(keras.layers.TimeDistributed):
    """Reshapes time into the batch axis. The base class calls the encoder, and batch norm, once a step."""

    def build(self, input_shape: Any) -> None:
        self.built = True

    def compute_output_spec(self, inputs: Tensors, training: bool | None = None) -> Tensors:
        batch_size, window = tree.flatten(inputs)[0].shape[:2]
        return tree.map_structure(
            lambda output: keras.KerasTensor((batch_size, window, *output.shape[1:]), output.dtype),
            self.layer.output,
        )

    def call(self, inputs: Tensors, training: bool | None = None) -> Tensors:
        window = ops.shape(tree.flatten(inputs)[0])[1]
        frames = tree.map_structure(lambda stream: ops.reshape(stream, (-1, *stream.shape[2:])), inputs)
        return tree.map_structure(
            lambda output: ops.reshape(output, (-1, window, *output.shape[1:])),
            self.layer(frames, training=training),
        )


def create_frame_inputs(spec: StreamSpec) -> Tensors:
    return {stream: keras.Input(spec.get_shape(stream), name=stream) for stream in spec.streams}


def windowed(encoder: keras.Model, head: keras.Model) -> keras.Model:
    """Maps a dict of (batch, window, ...) streams to the head's outputs and the encoder's extra outputs."""
    window = head.input.shape[1]
    inputs = {name: keras.Input((window, *x.shape[1:]), name=name) for name, x in encoder.input.items()}
    encoded = dict(EachFrame(encoder, name="each_frame")(inputs))
    return keras.Model(inputs, {**head(encoded.pop("features")), **encoded}, name="windowed")


def get_encoder(model: keras.Model) -> keras.Model:
    return model.get_layer("each_frame").layer


def get_head(model: keras.Model) -> keras.Model:
    return model.get_layer("head")


def build_feature_extractor(model: keras.Model) -> keras.Model:
    """The encoder without the layers that only its losses need, such as a depth decoder."""
    encoder = get_encoder(model)
    return keras.Model(encoder.input, encoder.output["features"], name="extractor")


def get_window_indices(step_count: int, window: int) -> np.ndarray:
    """For each step of a video, the indices of the steps in its window. Step 0 pads the first windows."""
    return np.maximum(np.arange(step_count)[:, None] + np.arange(1 - window, 1), 0)


def build_streaming_model(model: keras.Model, window: int) -> keras.Model:
    """Encodes each frame once. The state is a flag, 0 before the first frame, and the window's features."""
    extractor = build_feature_extractor(model)
    feature_count = extractor.output.shape[-1]
    frame = {name: keras.Input(x.shape[1:], batch_size=1, name=name) for name, x in extractor.input.items()}
    state = keras.Input((1 + window * feature_count,), batch_size=1, name="state")

    current = extractor(frame)
    started = state[:, :1]
    # The first frame pads the window.
    previous = state[:, 1:] + (1 - started) * ops.tile(current, (1, window))
    features = ops.concatenate([previous, current], axis=1)[:, feature_count:]

    outputs = get_head(model)(ops.reshape(features, (1, window, feature_count)))
    return keras.Model(
        {**frame, "state": state},
        {
            "score": outputs["score"],
            "age": outputs["age"] if "age" in outputs else ops.zeros_like(outputs["score"]),
            "state": ops.concatenate([ops.ones_like(started), features], axis=1),
        },
        name="streaming",
    )
