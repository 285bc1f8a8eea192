"""crash_tf.extract_inputs: a video to the arrays that an exported model takes."""

import warnings
from pathlib import Path

import numpy as np

from crash_tf.api.arguments import resolve_model
from crash_tf.api.detect import IncompleteScanWarning
from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import PathLike
from crash_tf.core.problems import Gap
from crash_tf.scoring.model import Model
from crash_tf.streams.sampler import sample_steps
from crash_tf.training.plan import get_record_spec
from crash_tf.video.road import open_road_video


def extract_inputs(
    video: PathLike, model: PathLike = "bundled", *, fps: float | None = None
) -> dict[str, np.ndarray]:
    """Returns each of the model's inputs as float32 of shape (steps, ...), for a short video.

    Step k is at k / step_rate seconds, unless frames are missing. Missing or unscorable footage gives an
    IncompleteScanWarning. `fps` is the rate of a frame directory.
    """
    loaded, steps, gaps = Model(resolve_model(model)), [], []
    with open_road_video(Path(video).expanduser(), fps) as reader:
        for item in sample_steps(reader.frames(), get_record_spec(loaded.info), loaded.depth):
            if isinstance(item, Gap):
                gaps.append(item)
            else:
                steps.append(item.inputs)
        gaps += reader.gaps
    if not steps:
        raise CrashTfError(f"{video} has no frame that can be decoded")
    for gap in gaps:
        warnings.warn(f"{video}, {gap.start:.1f} to {gap.end:.1f} s: {gap.reason}", IncompleteScanWarning, 2)
    return {name: np.array([step[name] for step in steps], np.float32) for name in steps[0]}
