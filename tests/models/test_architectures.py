import importlib.util
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pytest

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.litert import open_interpreter
from crash_tf.models.architectures import ARCHITECTURES, build_model, load_model
from crash_tf.models.backbones import (
    add_fourth_channel,
    freeze_backbone,
    get_backbone,
    load_backbone,
    set_precision,
)
from crash_tf.models.options import ARCHITECTURE_NAMES, ModelOptions
from crash_tf.models.windowed import get_encoder, get_head, windowed
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.export import export_model

pytestmark = pytest.mark.tensorflow

SPEC = StreamSpec(("rgb",), image_size=(20, 28))


def test_the_flag_lists_every_architecture():
    assert set(ARCHITECTURE_NAMES) == {*ARCHITECTURES, "cascade"}


def test_figure_2s_head(backbone):
    head = get_head(build_model(SPEC, ModelOptions("lstm", backbone)))
    lstm, first, second, dropout, last = head.layers[1:]
    assert (type(lstm), lstm.return_sequences, head.input.shape[1]) == (keras.layers.LSTM, False, 4)
    assert first.activation is second.activation is keras.activations.relu
    assert (dropout.rate, last.units) == (0.5, 1)


def test_a_window_is_one_batch_for_batch_norm(backbone):
    """One update of the statistics, from all its frames."""
    models = [build_model(SPEC, ModelOptions("lstm", backbone, window=3)) for _ in range(2)]
    rgb = np.random.default_rng(0).uniform(0, 255, (2, 3, 20, 28, 3))
    models[0]({"rgb": rgb}, training=True)
    get_encoder(models[1])({"rgb": rgb.reshape(6, 20, 28, 3)}, training=True)
    np.testing.assert_equal(*(get_backbone(model).get_weights() for model in models))


def test_the_fourth_channel_keeps_the_pretrained_weights(backbone):
    original, rgbd = load_backbone(backbone), np.random.default_rng(0).normal(size=(1, 20, 28, 4))
    widened = add_fourth_channel(original)
    np.testing.assert_allclose(widened(rgbd), original(rgbd[..., :3]), atol=1e-5)
    freeze_backbone(widened, "all")
    assert [tuple(weight.shape) for weight in widened.trainable_weights] == [(3, 3, 4, 8)]


def test_freezing_counts_from_the_input(backbone):
    model = load_backbone(backbone)
    for mode, frozen in (("all", 14), ("first", 7), ("none", 0)):
        freeze_backbone(model, mode)
        trainable = [bool(layer.trainable_weights) for layer in model.layers if layer.weights]
        assert trainable == [False] * frozen + [True] * (14 - frozen)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_mixed_precision_is_confined_to_the_backbone(backbone, precision):
    model = build_model(SPEC, ModelOptions("lstm", backbone, window=1))
    rgb = {"rgb": np.random.default_rng(0).uniform(0, 255, (2, 1, 20, 28, 3))}
    exact = model(rgb)["score"]
    set_precision(get_backbone(model), f"mixed_{precision}")
    assert get_backbone(model)(rgb["rgb"][0]).dtype == precision
    assert model(rgb)["score"].dtype == "float32"
    np.testing.assert_allclose(model(rgb)["score"], exact, atol=0.01)


@pytest.mark.parametrize("window", [1, 60])
def test_litert_runs_the_backbone_once_a_frame_with_builtin_operations(backbone, tmp_path, window):
    model = build_model(SPEC, ModelOptions("lstm", backbone, window))
    export_model(model, window, tmp_path)
    interpreter = open_interpreter(tmp_path / "model.tflite")
    operations = interpreter._get_ops_details()
    convolutions = [op for op in operations if op["op_name"] == "CONV_2D"]
    assert len(convolutions) == Counter(map(type, get_backbone(model).layers))[keras.layers.Conv2D]
    shapes = {tensor["index"]: tensor["shape"] for tensor in interpreter.get_tensor_details()}
    assert {shapes[op["inputs"][0]][0] for op in convolutions} == {1}
    assert not any(op["op_name"].startswith(("Flex", "WHILE")) for op in operations)
    assert b"Cudnn" not in (tmp_path / "saved_model" / "saved_model.pb").read_bytes()


def test_missing_weights_are_an_error_and_never_random(backbone, tmp_path):
    with pytest.raises(UsageError, match="resnet51 is not a directory"):
        load_backbone("resnet51")
    (tmp_path / "config.json").write_bytes((Path(backbone) / "config.json").read_bytes())
    with pytest.raises(CrashTfError, match="cannot load the backbone's ImageNet weights"):
        load_backbone(str(tmp_path))


def test_a_model_file_cannot_run_code(tmp_path):
    frame, features = keras.Input((2,), name="motion"), keras.Input((1, 2))
    encoder = keras.Model({"motion": frame}, {"features": keras.layers.Lambda(lambda x: x + 1)(frame)})
    windowed(encoder, keras.Model(features, {"score": features[:, 0, 0]}, name="head")).save(
        tmp_path / "model.keras"
    )
    with pytest.raises(CrashTfError, match="Lambda"):
        load_model(tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs jax")
def test_every_architecture_runs_on_jax(backbone):
    script = f"""
import keras, numpy as np
from crash_tf.models.architectures import ARCHITECTURES, ModelOptions, StreamSpec, build_model
assert keras.backend.backend() == "jax"
for name in ARCHITECTURES:
    model = build_model(StreamSpec((), image_size=(16, 16)), ModelOptions(name, {backbone!r}, 2))
    window = {{stream: np.ones((1, 2, *x.shape[2:]), "float32") for stream, x in model.input.items()}}
    assert 0 <= model.predict_on_batch(window)["score"][0] <= 1
"""
    # Compilation takes most of the time.
    environment = os.environ | {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_transformer_backbone_is_rejected_with_a_message(tmp_path):
    import keras_hub

    backbone = keras_hub.models.DINOV2Backbone(4, 1, 8, 1, 8, image_shape=(16, 16, 3))
    backbone.save_to_preset(str(tmp_path))
    with pytest.raises(UsageError, match="DINOV2Backbone, which is not supported"):
        load_backbone(str(tmp_path))
