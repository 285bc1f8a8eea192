"""usage: python -m depth.train --dataset KIND=PATH ... --output DIR

Learns depth, and each camera's intrinsics, from unlabelled driving video. DIR becomes a depth model.
Repeating the command resumes an interrupted run.
"""

import hashlib
import json
import sys
from pathlib import Path

from absl import flags

from crash_tf.api.arguments import parse_image_size
from crash_tf.cli.main import run_command
from crash_tf.cli.output import print_messages
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.formatting import escape_unprintable
from crash_tf.datasets.registry import describe_excluded_clips, read_datasets
from crash_tf.training.tensorflow_loader import import_tensorflow
from depth.training.frames import load_sequences
from depth.training.settings import Settings, check_output_directory, write_settings

VALID_SIDE_LENGTHS = range(32, 2048 + 1, 16)

DATASET = flags.DEFINE_multi_string("dataset", [], "Video as KIND=PATH. A CSV needs only a path column.")
FPS = flags.DEFINE_float("fps", None, "The frame rate of the frame directories that a CSV names.")
OUTPUT = flags.DEFINE_string("output", None, "The directory for the model, the checkpoint and the logs.")
BACKBONE = flags.DEFINE_string(
    "backbone", "hf://timm/resnet18.tv_in1k", "The ImageNet ResNet: a name, an hf:// address or a directory."
)
IMAGE_SIZE = flags.DEFINE_string("image_size", "80x256", "HEIGHTxWIDTH of the network, in multiples of 16.")
EPOCHS = flags.DEFINE_integer("epochs", 60, "The length of the learning rate schedule.", lower_bound=1)
STEPS_PER_EPOCH = flags.DEFINE_integer("steps_per_epoch", 50, "Batches between log entries.", lower_bound=1)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 8, "Frame triplets per step, on all devices.", lower_bound=1)
MAX_FRAMES_PER_CLIP = flags.DEFINE_integer(
    "max_frames_per_clip", 3000, "Stop reading a clip after this many selected frames.", lower_bound=3
)


def run(arguments: list[str]) -> int:
    if arguments or not (DATASET.value and OUTPUT.value):
        raise UsageError("give --dataset KIND=PATH and --output DIR, and no other arguments")
    image_size, directory = parse_image_size(IMAGE_SIZE.value), Path(OUTPUT.value).expanduser()
    if not all(side in VALID_SIDE_LENGTHS for side in image_size):
        raise UsageError(
            f"--image_size={IMAGE_SIZE.value}: each side must be a multiple of 16, from 32 to 2048"
        )
    clips, excluded = read_datasets(DATASET.value, FPS.value, needs_labels=False)
    digest = hashlib.sha256(json.dumps([(clip.name, clip.group) for clip in clips]).encode()).hexdigest()
    settings = Settings(
        digest, BACKBONE.value, image_size, BATCH_SIZE.value, STEPS_PER_EPOCH.value, MAX_FRAMES_PER_CLIP.value
    )
    check_output_directory(directory, settings)

    import_tensorflow()
    from crash_tf.training.distribution import translate_cluster_errors
    from depth.training.run import load_encoder, run_training

    encoder = load_encoder(settings.backbone)
    sequences, cameras, unreadable = load_sequences(clips, image_size, settings.max_frames_per_clip)
    excluded += unreadable
    print_messages(*(f"not used: {escape_unprintable(line)}" for line in describe_excluded_clips(excluded)))
    if not len(sequences.find_targets()):
        raise CrashTfError("no clip has three consecutive frames between which the camera moves")
    write_settings(directory, settings)
    with translate_cluster_errors():
        run_training(directory, settings, encoder, sequences, cameras, EPOCHS.value)
    print(f"Wrote the depth model to {directory}")
    return int(any(clip.unreadable for clip in excluded))


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
