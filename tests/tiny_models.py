"""Small exported models with known behaviour, and a small backbone. TensorFlow is imported on use."""

from crash_tf.scoring.model_directory import KERAS_FILE, ModelInfo, write_model_info
from crash_tf.streams.registry import StreamSpec

THRESHOLDS = {"sensitive": 0.3, "default": 0.5, "strict": 0.7}


def _make(directory, stream, window, logit_of, size, step_rate, info):
    import keras

    from crash_tf.models.heads import build_classifier
    from crash_tf.models.windowed import create_frame_inputs, windowed
    from crash_tf.training.export import export_model

    spec = StreamSpec((stream,), step_rate, size)
    inputs = create_frame_inputs(spec)
    level = keras.ops.mean(inputs[stream], axis=(1, 2, 3))[:, None] / (255 if stream == "rgb" else 1)
    features = keras.Input((window, 1))
    model = windowed(keras.Model(inputs, {"features": level}), build_classifier(features, logit_of(features)))
    directory.mkdir(parents=True, exist_ok=True)
    model.save(directory / KERAS_FILE)
    export_model(model, window, directory)
    write_model_info(directory, ModelInfo("lstm", spec, window, **{"thresholds": THRESHOLDS, **info}))
    return directory


def write_brightness_model(directory, size=(32, 32), step_rate=10.0, stream="rgb", **info):
    """Scores sigmoid(20 * (brightness - 0.5)), with brightness in 0..1. `info` sets ModelInfo's fields."""
    return _make(directory, stream, 1, lambda level: 20 * (level[:, -1] - 0.5), size, step_rate, info)


def write_change_model(directory, window=3, size=(32, 32), step_rate=10.0, **info):
    """Scores sigmoid(40 * (change - 0.2)), where change is |brightness now - window - 1 steps ago|."""
    return _make(
        directory,
        "rgb",
        window,
        lambda level: 40 * (abs(level[:, -1] - level[:, 0]) - 0.2),
        size,
        step_rate,
        info,
    )


def make_backbone(directory):
    """A two-block ResNet with seeded random weights, for --backbone."""
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.ResNetBackbone([8], [3], [64, 16], [1, 1], [2, 2], "basic_block_vd")
    backbone.save_to_preset(str(directory))
    return directory
