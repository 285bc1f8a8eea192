"""usage: python -m tools.inference_times [--lengths 4,8,16,32,60] [--depth_model DIR]

Prints Table IV as Markdown: the time that each architecture takes for one window, beside the paper's.
KERAS_BACKEND=jax measures the same models on JAX.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from tqdm import tqdm

from crash_tf.cli.main import run_command
from crash_tf.core.errors import UsageError
from crash_tf.core.litert import suppress_stderr
from crash_tf.core.parallel import get_core_count
from crash_tf.models.options import MAX_WINDOW, ModelOptions
from crash_tf.streams.depth import DepthModel
from crash_tf.streams.registry import STREAMS, StreamSpec
from crash_tf.video.frame import ArrayFrame
from tools.hardware import get_processor_name
from tools.paper_markdown import SEQUENCE_LENGTHS, TABLE_IV, format_time_table

WARM_UP_CALLS = 2
MIN_CALLS = 3

LENGTHS = flags.DEFINE_list("lengths", ",".join(map(str, SEQUENCE_LENGTHS)), "The frames in a window.")
SIDE = flags.DEFINE_integer("side", 224, "The height and width of the frames.", lower_bound=32)
BACKBONE = flags.DEFINE_string("backbone", ModelOptions.backbone, "As for train. It must be a ResNet.")
CALLS = flags.DEFINE_integer("calls", 300, "The calls that each time is the mean of.", lower_bound=MIN_CALLS)
SECONDS = flags.DEFINE_float(
    "seconds", 20, f"Stop timing a model after this long, if it has had {MIN_CALLS} calls.", lower_bound=0
)
DEPTH_MODEL = flags.DEFINE_string("depth_model", None, "Also time the depth stage, with this depth model.")


def measure_milliseconds(call: Callable[[], object], max_calls: int, seconds: float) -> float:
    """The first calls, which compile, are not timed."""
    for _ in range(WARM_UP_CALLS):
        call()
    calls, start = 0, time.perf_counter()
    while calls < max_calls and (calls < MIN_CALLS or time.perf_counter() - start < seconds):
        call()
        calls += 1
    return 1000 * (time.perf_counter() - start) / calls


def build_models(side: int, backbone: str, lengths: Sequence[int]) -> Iterator[tuple[str, int, Any]]:
    """Each row's name, with each length and the Keras model for it."""
    import keras

    from crash_tf.models.architectures import build_model
    from crash_tf.models.heads import build_lstm_head
    from crash_tf.models.windowed import get_encoder, windowed

    spec = StreamSpec(("rgb",), image_size=(side, side))
    for name in TABLE_IV:
        full_encoder = get_encoder(build_model(spec, ModelOptions(name, backbone)))
        features, encoders = full_encoder.output["features"], {name: full_encoder}
        if "depth" in full_encoder.output:
            encoders[f"{name} without its decoder"] = keras.Model(full_encoder.input, {"features": features})
        for row, encoder in encoders.items():
            for length in lengths:
                yield row, length, windowed(encoder, build_lstm_head(length, features.shape[-1]))


def _time_depth_stage(directory: Path, side: int) -> str:
    model = DepthModel(directory, get_core_count())
    frame = ArrayFrame(0.0, np.random.default_rng(0).integers(256, size=(720, 1280, 3), dtype=np.uint8))
    milliseconds = measure_milliseconds(partial(model, frame, (side, side)), CALLS.value, SECONDS.value)
    height, width = model.input_size
    return (
        f"The depth stage ({model.info.network} at {height}x{width}, from a decoded 720p frame to its map) "
        f"makes {1000 / milliseconds:,.2f} frames a second with LiteRT on {get_processor_name()}."
    )


def _describe_platform() -> str:
    """Loads Keras without its start-up messages, and names the hardware and the backend."""
    with suppress_stderr():
        import keras
        import keras_hub  # noqa: F401 (it loads TensorFlow on any backend)

        backend = importlib.import_module(keras.backend.backend())
        if keras.backend.backend() == "jax":
            gpus = [device.device_kind for device in backend.devices() if device.platform != "cpu"]
        else:
            details = map(
                backend.config.experimental.get_device_details, backend.config.list_physical_devices("GPU")
            )
            gpus = [detail.get("device_name", "GPU") for detail in details]
    hardware = f"one {gpus[0]}" if gpus else get_processor_name()
    return f"{hardware}; Keras {keras.__version__} on {backend.__name__} {backend.__version__}"


def run(arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"this script takes only flags, not {arguments[0]!r}")
    if not LENGTHS.value or not all(n.isdecimal() and 1 <= int(n) <= MAX_WINDOW for n in LENGTHS.value):
        raise UsageError(f"--lengths takes numbers from 1 to {MAX_WINDOW}, such as 4,8,16")
    if os.environ.setdefault("KERAS_BACKEND", "tensorflow") not in ("tensorflow", "jax"):
        raise UsageError("KERAS_BACKEND must be tensorflow or jax")
    lengths, side = sorted(set(map(int, LENGTHS.value))), SIDE.value
    depth_stage = _time_depth_stage(Path(DEPTH_MODEL.value).expanduser(), side) if DEPTH_MODEL.value else None
    platform = _describe_platform()
    rng = np.random.default_rng(0)
    times: dict[str, dict[int, float]] = {}
    cells = build_models(side, BACKBONE.value, lengths)
    for row, length, model in tqdm(
        cells, "Timing", (len(TABLE_IV) + 1) * len(lengths), leave=False, disable=None
    ):
        window = {
            stream: rng.random((1, *tensor.shape[1:]), np.float32) * STREAMS[stream].max_value
            for stream, tensor in model.input.items()
        }
        # It returns NumPy arrays, so the time includes the copies to and from a GPU.
        call = partial(model.predict_on_batch, window)
        times.setdefault(row, {})[length] = measure_milliseconds(call, CALLS.value, SECONDS.value)
    print(
        f"Milliseconds for one window of {side}x{side} frames through {BACKBONE.value}, in float32, on "
        f"{platform}.\nEach is the mean of {CALLS.value} calls, or of as many as fit in {SECONDS.value:g} s "
        f"and at least {MIN_CALLS}. Making the depth maps is not counted.\n"
        f"Brackets give the paper's times, for ResNet50 on a Tesla P100.\n\n{format_time_table(times)}"
    )
    if depth_stage:
        print(f"\n{depth_stage}")


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
