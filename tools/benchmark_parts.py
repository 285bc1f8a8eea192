"""In-process measurements. Each runs in its own subprocess."""

import itertools
import json
import os
import resource
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_directory_atomically
from crash_tf.core.parallel import get_core_count
from crash_tf.detection.results import Scan, VideoResult
from crash_tf.models.options import ModelOptions
from crash_tf.records.manifest import read_manifest
from crash_tf.reports.publication import ReportOptions, publish_scan
from crash_tf.scoring.events import Event
from crash_tf.scoring.model import Model
from crash_tf.scoring.model_directory import SETTINGS, ModelInfo, write_model_info
from crash_tf.scoring.pipeline import score_steps
from crash_tf.streams.depth import DepthModel
from crash_tf.streams.registry import StreamSpec
from crash_tf.streams.sampler import sample_frames
from crash_tf.training.tensorflow_loader import import_tensorflow
from crash_tf.video.reader import open_video
from tools.benchmark_timing import CRASH_TF, convert_maxrss_to_megabytes, measure_seconds, run_process

TIMED_CALL_COUNT = 3
TRAINING_BATCH_SIZE = 2
PIPELINE_BATCH_SIZE = 16


def time_evidence(video: Path, duration: float, starts: list[float], annotate: bool) -> float:
    """The events are fixed, so that the work does not depend on the model."""
    times, events = (
        np.arange(0, duration, 0.1),
        tuple(Event(start, start, start + 2, 0.9) for start in starts),
    )
    result = VideoResult(
        video, "ok", duration=duration, events=events, times=times, scores=np.sin(times) ** 2
    )
    problems: list[str] = []
    with tempfile.TemporaryDirectory() as directory:
        options = ReportOptions(Path(directory), annotate=annotate)
        seconds = measure_seconds(
            lambda: problems.extend(publish_scan(Scan((result,), 0.5), [video], options).write_errors)
        )
    if problems:
        raise CrashTfError(problems[0])
    return seconds


def _create_training_dataset(records: Path, repeat_count: int, batch_size: int) -> Any:
    from crash_tf.records.windows import windows

    clips = read_manifest(records).clips
    repeated_clips = [
        replace(clip, name=f"{clip.name} {index}") for index in range(repeat_count) for clip in clips
    ]
    return windows(
        records, repeated_clips, ["rgb"], ModelOptions.window, batch_size, training=True, augment=True
    )


def measure_input_pipeline(
    records: Path, video: Path, repeat_count: int, batch_count: int
) -> tuple[float, float, float]:
    """On one core: the pipeline's frame rate, the frame rate of JPEG decoding alone, and peak megabytes."""
    if not hasattr(os, "sched_setaffinity"):
        raise CrashTfError("this system has no os.sched_setaffinity")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import_tensorflow()
    dataset = iter(_create_training_dataset(records, repeat_count, PIPELINE_BATCH_SIZE))
    next(dataset)
    seconds = measure_seconds(lambda: sum(1 for _ in itertools.islice(dataset, batch_count)))
    memory = convert_maxrss_to_megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    with open_video(video) as reader:
        jpeg = cv2.imencode(".jpg", next(reader.frames()).rgb(StreamSpec.image_size))[1]
    decode_seconds = min(measure_seconds(lambda: cv2.imdecode(jpeg, cv2.IMREAD_COLOR)) for _ in range(200))
    return batch_count * PIPELINE_BATCH_SIZE * ModelOptions.window / seconds, 1 / decode_seconds, memory


def time_training_step(records: Path, backbone: str) -> tuple[float, float]:
    """The median seconds of a step fed from the records, and from memory. The two alternate."""
    import_tensorflow()
    import keras

    from crash_tf.models.architectures import ARCHITECTURES, build_model
    from crash_tf.training.distribution import join_cluster
    from crash_tf.training.trainer import Trainer

    strategy = join_cluster().strategy
    with strategy.scope():
        model = build_model(read_manifest(records).spec, ModelOptions("lstm", backbone))
        trainer = Trainer(model, keras.optimizers.Adam(1e-4), ARCHITECTURES["lstm"].losses, {})
    from_records = _create_training_dataset(records, 1, TRAINING_BATCH_SIZE)
    from_memory = from_records.take(1).cache().repeat()
    iterators = [
        iter(strategy.distribute_datasets_from_function(lambda _, dataset=dataset: dataset))
        for dataset in (from_records, from_memory)
    ]
    timings = [
        [measure_seconds(partial(trainer.train_batches, iterator, 1)) for iterator in iterators]
        for _ in range(1 + TIMED_CALL_COUNT)
    ]
    records_seconds, memory_seconds = np.median(timings[1:], axis=0)
    return records_seconds, memory_seconds


def _build_lstm_and_stock_model(
    spec: StreamSpec, backbone: str, window: int
) -> tuple[Any, Callable[..., Any]]:
    """The project's model, and the same weights under Keras's own TimeDistributed."""
    import_tensorflow()
    import keras

    from crash_tf.models.architectures import build_model
    from crash_tf.models.windowed import get_encoder, get_head

    keras.utils.set_random_seed(0)
    model = build_model(spec, ModelOptions("lstm", backbone, window))
    encoder = keras.Model(get_encoder(model).input["rgb"], get_encoder(model).output["features"])
    frames = keras.Input((window, *spec.get_shape("rgb")))
    stock = keras.Model(frames, get_head(model)(keras.layers.TimeDistributed(encoder)(frames))["score"])
    return model, stock.predict_on_batch


def _time_windows(
    stock: Callable[..., Any], video: Path, spec: StreamSpec, window: int
) -> tuple[float, dict]:
    """The median seconds of a window, and the scores at a few steps. The first call compiles."""
    with open_video(video) as reader:
        frames = np.array([step.inputs["rgb"] for step in sample_frames(reader.frames(), spec)], np.float32)
    scores: dict[int, float] = {}

    def score_window(last_index: int) -> None:
        scores[last_index] = stock(frames[None, last_index + 1 - window : last_index + 1]).item()

    last_indices = np.linspace(window - 1, len(frames) - 1, 1 + TIMED_CALL_COUNT, dtype=int).tolist()
    return float(
        np.median([measure_seconds(partial(score_window, last_index)) for last_index in last_indices][1:])
    ), scores


def time_stock_window(video: Path, spec: StreamSpec, backbone: str) -> float:
    _, stock = _build_lstm_and_stock_model(spec, backbone, ModelOptions.window)
    return _time_windows(stock, video, spec, ModelOptions.window)[0]


def time_streaming_lstm(video: Path, spec: StreamSpec, backbone: str, window: int) -> tuple[float, ...]:
    """The seconds of detect, of its model alone and of the stock model, and the largest score difference."""
    model, stock = _build_lstm_and_stock_model(spec, backbone, window)
    from crash_tf.training.export import export_model

    with tempfile.TemporaryDirectory() as directory:
        export_model(model, window, Path(directory))
        write_model_info(Path(directory), ModelInfo("lstm", spec, window, dict.fromkeys(SETTINGS, 0.5)))
        run = run_process(
            *CRASH_TF, "detect", video, "--model", directory, "--format=json", "--scores", "--nofast"
        )
        with open_video(video) as reader:
            steps = [replace(step, frame=None) for step in sample_frames(reader.frames(), spec)]
        loaded = Model(Path(directory))
        scoring_seconds = measure_seconds(lambda: list(score_steps(loaded, steps)))
    streamed = json.loads(run.output)["videos"][0]["scores"]["score"]
    seconds, scores = _time_windows(stock, video, spec, window)
    difference = max(abs(streamed[last_index] - score) for last_index, score in scores.items())
    if difference > min(1e-4, np.ptp(list(scores.values())) / 10):
        raise CrashTfError(f"detect's scores are {difference:.2g} away from the stock model's, {scores}")
    return run.seconds, scoring_seconds, seconds * len(streamed), difference


def write_monodepth2(directory: Path, size: tuple[int, int]) -> None:
    """With random weights, which take as long as trained ones."""
    import_tensorflow()
    from depth import export, monodepth2

    with write_directory_atomically(directory) as temporary_path:
        export.export_depth_model(monodepth2.build_network(size), "random weights", temporary_path)


def measure_depth_stage(video: Path, directory: Path, count: int) -> tuple[str, float, float]:
    """The network's name, and its depth maps per second from a video and from an image of its input size."""
    depth = DepthModel(directory, get_core_count())
    image = np.zeros((*depth.input_size, 3), np.uint8)
    network_seconds = [
        measure_seconds(lambda: depth.estimate_inverse_depth(image, depth.input_size))
        for _ in range(1 + TIMED_CALL_COUNT)
    ]
    with open_video(video) as reader:
        steps = itertools.islice(sample_frames(reader.frames(), StreamSpec(("depth",)), depth), count)
        seconds = measure_seconds(lambda: list(steps))
    name = "{} at {}x{}, {}".format(depth.info.network, *depth.input_size, depth.info.checkpoint)
    return name, count / seconds, 1 / float(np.median(network_seconds[1:]))
