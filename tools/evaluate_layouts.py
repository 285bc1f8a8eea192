"""usage: python -m tools.evaluate_layouts --dataset KIND=PATH [--clips N]

Re-encodes the crashes that the bundled model finds in a plain frame into other layouts, and counts those that
it still finds. Needs the ffmpeg program.
"""

import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

from absl import flags

import crash_tf
from crash_tf.cli.dataset_flags import read_flagged_datasets
from crash_tf.cli.main import run_command
from crash_tf.datasets.clip import Clip
from tools.benchmark_inputs import run_ffmpeg

CLIPS = flags.DEFINE_integer("clips", 40, "The maximum number of crash clips, evenly spaced.", 1)

SECONDS_BEFORE, SECONDS_AFTER = 3.5, 2.5
PLAIN = "[a]null;[b]nullsink"
LAYOUTS = {
    "stacked": "[a][b]vstack=shortest=1",
    "side by side": "[b][a]hstack=shortest=1",
    "sideways": "[a]transpose=clock;[b]nullsink",
    "upside down": "[a]hflip,vflip;[b]nullsink",
    "padded to portrait": "[a]pad=iw:854:0:(oh-ih)/2;[b]nullsink",
}
"""Filter graphs whose inputs are the crash clip, [a], and a clip without a crash, [b]."""


def is_crash_found(clip: Clip, other: Clip, graph: str, directory: Path) -> bool:
    """Whether an event starts from 1.5 s before the labelled onset to 2 s after it."""
    onset, path = (
        min(clip.crashes[0].start, SECONDS_BEFORE),
        directory / f"{len(list(directory.iterdir()))}.mp4",
    )
    source = "-ss", clip.offset + clip.crashes[0].start - onset, "-t", onset + SECONDS_AFTER, "-i", clip.path
    scaling = "[0]scale=480:270,setsar=1[a];[1]fps=10,scale=480:270,setsar=1[b];"
    encoding = "-an", "-fps_mode", "vfr", "-preset", "ultrafast", "-crf", 20, "-pix_fmt", "yuv420p"
    second_source = "-stream_loop", 3, "-t", onset + SECONDS_AFTER, "-i", other.path
    run_ffmpeg(*source, *second_source, "-filter_complex", scaling + graph, *encoding, path)
    with warnings.catch_warnings(action="ignore", category=crash_tf.IncompleteScanWarning):
        return any(-1.5 <= event.start - onset <= 2 for event in crash_tf.detect(path).events)


def main(_arguments: list[str]) -> int:
    clips, _ = read_flagged_datasets()
    negatives = [clip for clip in clips if not clip.crashes]
    positives = [clip for clip in clips if clip.crashes and clip.crashes[0].involves == "ego"]
    count, total, lost = min(CLIPS.value, len(positives)), 0, defaultdict(list)
    for index in range(count):
        clip, other = positives[index * len(positives) // count], negatives[index * len(negatives) // count]
        with tempfile.TemporaryDirectory() as directory:
            if is_crash_found(clip, other, PLAIN, Path(directory)):
                total += 1
                for name, graph in LAYOUTS.items():
                    if not is_crash_found(clip, other, graph, Path(directory)):
                        lost[name].append(clip.name)
    for name in LAYOUTS:
        print(f"{name}: {total - len(lost[name])} of {total} found; lost: {', '.join(lost[name]) or 'none'}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main, __doc__))
