"""usage: crash-tf depth PATH... --output_dir DIR [--depth_model DIR|bundled]

For an image, writes NAME.npy (relative depth at the image's size) and NAME_depth.png (a colour preview).
For a video, writes NAME_depth.mp4, with each frame beside its depth. No existing file is replaced.
"""

from absl import flags

from crash_tf.api.depth import estimate_depth
from crash_tf.cli.output import print_messages
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.formatting import escape_unprintable, format_timestamp
from crash_tf.streams.depth import read_depth_info, resolve_depth_model_directory

OUTPUT_DIR = flags.DEFINE_string("output_dir", None, "The directory to write to.")
DEPTH_MODEL = flags.DEFINE_string(
    "depth_model", "bundled", "Or a directory that depth.train or depth.convert wrote."
)


def run(paths: list[str]) -> int:
    if not (paths and OUTPUT_DIR.value):
        raise UsageError("give at least one image or video, and --output_dir DIR")
    read_depth_info(resolve_depth_model_directory(DEPTH_MODEL.value))
    exit_status = 0
    for path in dict.fromkeys(paths):
        try:
            result = estimate_depth(path, OUTPUT_DIR.value, DEPTH_MODEL.value)
        except CrashTfError as error:
            problems = [str(error)]
        else:
            for output_path in filter(None, (result.array, result.preview)):
                print(escape_unprintable(str(output_path)), flush=True)
            problems = [
                f"{path}: no depth from {format_timestamp(gap.start)} to {format_timestamp(gap.end)}: "
                f"{gap.reason}"
                for gap in result.gaps
            ]
        print_messages(*map(escape_unprintable, problems))
        exit_status |= bool(problems)
    return exit_status
