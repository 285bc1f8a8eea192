"""usage: python -m depth.evaluate --dataset PATH --depth_model DIR [--depth_model DIR ...]

Evaluates depth models and a row-median baseline against LiDAR (Table I), and draws Figures 1 and 4.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from absl import flags

from crash_tf.cli.main import run_command
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import write_text
from crash_tf.core.parallel import get_core_count
from crash_tf.streams.depth import DepthModel, read_depth_info, resolve_depth_model_directory

DEPTH_MODELS = flags.DEFINE_multi_string(
    "depth_model", None, "A directory that depth.train or depth.convert wrote. Repeat it to compare."
)
DATASET = flags.DEFINE_string(
    "dataset", None, "A KITTI, Lyft Level 5 or nuScenes directory, or that of one part."
)
OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/depth_study", "Where the table and the figures go.")
MAX_DEPTH = flags.DEFINE_float("max_depth", 80, "Points beyond this many metres are excluded.", lower_bound=1)
VIDEOS = flags.DEFINE_multi_string(
    "video",
    None,
    "A video whose middle frame Figure 4 shows, instead of the dataset's images. Repeatable.",
)
FORMAT = flags.DEFINE_enum("format", "text", ["text", "json"], "What goes to standard output.")

FIGURE_ROWS = 4


def _name_models(paths: list[str]) -> dict[str, Path]:
    """Each directory under its own name, or under its path where names would clash."""
    directories = {path: resolve_depth_model_directory(path) for path in paths}
    short = {Path(path).expanduser().absolute().name: directory for path, directory in directories.items()}
    return short if len(short) == len(directories) else directories


def _read_middle_frame(path: str) -> np.ndarray:
    from crash_tf.video.reader import open_video

    with open_video(Path(path).expanduser()) as video:
        for frame in video.frames(start=(video.duration_hint or 0) / 2):
            return frame.rgb(frame.size)
    raise CrashTfError(f"{path} has no frame in its middle")


def run(arguments: list[str]) -> int:
    if arguments or not (DEPTH_MODELS.value and DATASET.value):
        raise UsageError("give --dataset, and --depth_model before each model")
    from crash_tf.media.image_reader import read_image
    from depth import figures, table
    from depth.kitti import find_kitti_samples
    from depth.nuscenes import Scenes
    from depth.study import ModelResult, Study, evaluate_baseline, evaluate_model, read_ground_truth

    directories = _name_models(DEPTH_MODELS.value)
    checkpoints = {name: read_depth_info(directory).checkpoint for name, directory in directories.items()}
    frames = [_read_middle_frame(path) for path in VIDEOS.value or []]
    dataset = Path(DATASET.value).expanduser()
    kitti_readers = find_kitti_samples(dataset)
    samples, unread = read_ground_truth(kitti_readers or Scenes(dataset).get_readers(), MAX_DEPTH.value)
    for name, cause in unread.items():
        print(f"not read: {name}: {cause}", file=sys.stderr)
    if not samples:
        raise CrashTfError(f"{DATASET.value} has no sample that could be read")
    output = Path(OUTPUT_DIR.value).expanduser()
    output.mkdir(parents=True, exist_ok=True)

    figure_samples = samples[:: max(1, len(samples) // FIGURE_ROWS)][:FIGURE_ROWS]
    frames = frames or [read_image(sample.image) for sample in figure_samples]
    results, depths = [], {}
    for name, directory in directories.items():
        model = DepthModel(directory, get_core_count())
        results.append(ModelResult(name, checkpoints[name], evaluate_model(model, samples, MAX_DEPTH.value)))
        depths[name] = [
            model.compute_nearness(model.estimate_inverse_depth(rgb, (rgb.shape[0], rgb.shape[1])))
            for rgb in frames
        ]
        del model  # One PackNet in memory is enough.

    baseline = evaluate_baseline(samples, MAX_DEPTH.value)
    study = Study(len(samples), unread, MAX_DEPTH.value, results, baseline, has_garg_crop=bool(kitti_readers))
    write_text(output / "table_1.md", table.format_table(study))
    figures.draw_points(output / "figure_1.png", read_image(samples[0].image), samples[0].points)
    figures.draw_depths(output / "figure_4.png", frames, depths)
    print(json.dumps(asdict(study)) if FORMAT.value == "json" else table.format_table(study).rstrip())
    print(f"Wrote table_1.md, figure_1.png and figure_4.png in {output}", file=sys.stderr)
    return 1 if unread else 0


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
