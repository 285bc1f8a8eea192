"""A frozen backbone's features, computed once for each frame of the records."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from crash_tf.models.encoders import POOLED_BACKBONE
from crash_tf.models.windowed import Tensor, get_encoder, get_head, windowed
from crash_tf.records.manifest import StoredClip
from crash_tf.records.shards import read_step_batches
from crash_tf.records.vectors import store_vectors
from crash_tf.training.data import TrainingData
from crash_tf.training.graphs import FRAMES_PER_CALL, compile_model
from crash_tf.training.progress import create_progress_bar

BACKBONE_STREAM, FEATURE_STREAM = "rgb", "features"


def cache_features(
    model: keras.Model, data: TrainingData, directory: Path
) -> tuple[keras.Model, TrainingData]:
    """Returns the layers after the backbone, as a model that shares their weights, and its training data."""
    encoder, pooled = _clone_graph(get_encoder(model))
    other_inputs = dict(encoder.input)
    backbone = keras.Model({BACKBONE_STREAM: other_inputs.pop(BACKBONE_STREAM)}, pooled)
    encode_frames, records, image_size = compile_model(backbone), data.records, data.spec.image_size

    # All clips are cached, so that every fold uses the same file.
    with create_progress_bar(len(records.clips), "Caching", "clip") as progress_bar:

        def encode_clip(clip: StoredClip) -> Iterator[np.ndarray]:
            for frames in read_step_batches(
                records.folder, clip, [BACKBONE_STREAM], FRAMES_PER_CALL, image_size
            ):
                yield encode_frames(frames).numpy()
            progress_bar.update()

        path = directory / f"{_compute_cache_key(backbone, data)}.features"
        vectors = store_vectors(path, records.clips, encode_clip)

    sources = {FEATURE_STREAM: pooled} | other_inputs
    subgraph = keras.Model(list(sources.values()), keras.layers.Identity()(encoder.output["features"]))
    inputs = {name: keras.Input(x.shape[1:], name=name) for name, x in sources.items()}
    remainder = keras.Model(inputs, {"features": subgraph(list(inputs.values()))})
    spec = replace(data.spec, streams=tuple(other_inputs))
    return windowed(remainder, get_head(model)), replace(data, spec=spec, cached={FEATURE_STREAM: vectors})


def _clone_graph(encoder: keras.Model) -> tuple[keras.Model, Tensor]:
    """A second graph of the same layers, and its pooled features. A graph that was split cannot be saved."""
    outputs = {}

    def call_layer(layer: keras.Layer, *arguments: Any, **keywords: Any) -> Tensor:
        outputs[layer.name] = layer(*arguments, **keywords)
        return outputs[layer.name]

    clone = keras.models.clone_model(encoder, clone_function=lambda layer: layer, call_function=call_layer)
    return clone, outputs[POOLED_BACKBONE]


def _compute_cache_key(backbone: keras.Model, data: TrainingData) -> str:
    """Hashes everything that the features depend on."""
    precisions = sorted({layer.compute_dtype for layer in backbone._flatten_layers()})
    digest = hashlib.sha256(repr((data.spec.image_size, precisions)).encode())
    for weight in backbone.get_weights():
        digest.update(weight.tobytes())
    for clip in data.records.clips:
        digest.update(clip.digest.encode())
    return digest.hexdigest()[:16]
