"""usage: crash-tf clip PATH --start T --end T --output FILE

Copies an interval of a recording without re-encoding. The interval may extend into the previous and next
files of the same camera. PATH is a video file or the directory of a card. T is seconds from the first frame
of PATH (83.5), a position (1:23.5), or the camera's date and time (2026-05-14T12:01:23).
"""

from absl import flags

from crash_tf.api.clip import cut_clip
from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import UsageError
from crash_tf.core.formatting import escape_unprintable, format_duration

START = flags.DEFINE_string("start", None, "The clip starts at the last key frame at or before this time.")
END = flags.DEFINE_string("end", None, "The clip ends at this time.")
OUTPUT = flags.DEFINE_string("output", None, "The file to write. It must not exist.")
CAMERA = flags.DEFINE_string(
    "camera",
    None,
    "A camera's name, such as rear, or its number in a file with several. The default is the front.",
)


def run(arguments: list[str]) -> None:
    if len(arguments) != 1:
        raise UsageError(f"clip takes one PATH, not {len(arguments)}")
    if not (START.value and END.value and OUTPUT.value):
        raise UsageError("--start, --end and --output are required")
    clip = cut_clip(arguments[0], START.value, END.value, OUTPUT.value, camera=CAMERA.value)
    print_messages(*(f"warning: {warning}" for warning in clip.warnings))
    names = escape_unprintable(", ".join(map(str, clip.paths)))
    print_result(f"Wrote {names} ({format_duration(clip.end - clip.start)}).")
