"""Records of small synthetic tasks, in which only some streams correlate with the label."""

import numpy as np
from sklearn.metrics import roc_auc_score

from crash_tf.datasets.clip import Crash
from crash_tf.streams.registry import StreamSpec
from tests.synthetic_records import SyntheticClip, write_records
from tests.tiny_depth import make_depth_model

SPLITS = ["train"] * 8 + ["validation"] * 2 + ["test"] * 4
STEP_COUNT = 24


def write_task_records(directory, signal_streams, streams, splits=SPLITS, step_rate=10.0, name="clip"):
    """`signal_streams` have higher values during each clip's crash; the other streams are noise."""
    spec, rng = StreamSpec(streams, step_rate, (16, 16)), np.random.default_rng(0)

    def generate_step(stream, in_crash):
        level = 0.4 * rng.random(spec.get_shape(stream), np.float32) + 0.5 * (
            in_crash and stream in signal_streams
        )
        return (255 * level).astype(np.uint8) if stream == "rgb" else level

    clips = []
    for index, split in enumerate(splits):
        start = rng.integers(2, STEP_COUNT - 8)
        steps = [
            {s: generate_step(s, start <= step < start + 8) for s in streams} for step in range(STEP_COUNT)
        ]
        crash = Crash((start - 0.5) / step_rate, (start + 7.5) / step_rate, "ego")
        clips.append(SyntheticClip(f"{name}{index}", steps, (crash,), split, fold=index % 5))
    directory.mkdir(parents=True, exist_ok=True)
    if "depth" in streams:
        make_depth_model(directory / "depth")
    return write_records(directory, spec, clips)


def compute_test_auc(model_directory, records):
    from crash_tf.training.inference import score_records

    scored = score_records(model_directory, records.folder, records.select("test"))
    labels = [
        clip.crashes[0].start <= time < clip.crashes[0].end for clip in scored for time in clip.series.times
    ]
    return roc_auc_score(labels, np.concatenate([clip.series.scores for clip in scored]))


def read_logged_scalars(model_directory, split):
    """TensorBoard's values, in order, by tag."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(str(model_directory / "logs" / split), {"tensors": 0}).Reload()
    return {
        tag: [make_ndarray(e.tensor_proto) for e in events.Tensors(tag)] for tag in events.Tags()["tensors"]
    }
