"""usage: crash-tf detect PATH... [flags]

Finds the crashes in videos, in directories of them such as a dashcam's memory card, or in one live source: an
RTSP or HTTP address, a camera device, or - for standard input.

The exit status is 0 when everything was read, crash or no crash, 1 when something was not, and 2 for a
usage error.
"""

import glob
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import UsageError
from crash_tf.core.parallel import SINGLE_THREAD_ENVIRONMENT
from crash_tf.scoring.options import FAST_DECODING

if TYPE_CHECKING:
    from crash_tf.catalog.ingestion import IncidentScan
    from crash_tf.detection.results import VideoResult
    from crash_tf.scoring.events import Event

FILE_FLAGS = ("output_dir", "annotate", "ray_address", "vehicle", "new_only", "before", "after")

FLAGS = flags.FLAGS
flags.DEFINE_string("model", None, "A trained model's directory, or bundled, which is the default.")
flags.DEFINE_enum("format", "text", ["text", "json", "csv"], "What to print.")
flags.DEFINE_bool("scores", False, "Print the score of every step too.")
flags.DEFINE_string(
    "setting",
    "default",
    "<sensitive|default|strict>: sensitive misses less, and strict has fewer false alarms.",
)
flags.DEFINE_float(
    "threshold", None, "The score, from 0 to 1, at which a crash is reported. Overrides --setting."
)
flags.DEFINE_string(
    "output_dir", None, "Where to keep the catalog of incidents, their clips, a page, and the scores."
)
flags.DEFINE_string("vehicle", None, "The vehicle's name. The default is the name of the scanned directory.")
flags.DEFINE_bool("new_only", False, "With --output_dir: print only new incidents and unscored footage.")
flags.DEFINE_float(
    "before", None, "With --output_dir: the seconds of a clip before its incident (default: 5)."
)
flags.DEFINE_float("after", None, "With --output_dir: the seconds of a clip after its incident (default: 5).")
flags.DEFINE_enum("speed_unit", None, ["kmh", "mph"], "The unit of speeds. --output_dir remembers it.")
flags.DEFINE_bool("candidates", False, "For a live source in JSON or CSV: print candidates too.")
flags.DEFINE_bool(
    "annotate", False, "With --output_dir: write copies with the score and the events drawn on."
)
flags.DEFINE_float("fps", None, "The frame rate of directories of numbered frames.")
flags.DEFINE_bool(
    "fast",
    FAST_DECODING,
    "Also use a hardware decoder and skip frames, which may hide damage. --nofast decodes exact pixels. "
    "The default skips only the loop filter, on video with a high bit rate and short GOPs.",
)
flags.DEFINE_string("ray_address", None, "HOST:PORT of a Ray cluster to spread the files over, or auto.")


def run(paths: list[str]) -> int:
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)  # Read as numpy and OpenCV load.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from crash_tf.video.connection import is_live

    options = {name: FLAGS[name].value for name in ("model", "threshold", "setting", "fps")}
    return (
        _watch_source(paths[0], options)
        if len(paths) == 1 and is_live(paths[0])
        else _scan_files(paths, options)
    )


def _expand_patterns(arguments: list[str]) -> list[str]:
    """Windows shells leave wildcards unexpanded. Brackets stay literal, as they do there."""

    def expand(argument: str) -> list[str]:
        pattern = argument.replace("[", "[[]")
        return [argument] if os.path.lexists(argument) else sorted(glob.glob(pattern)) or [argument]  # noqa: PTH207

    return [path for argument in arguments for path in expand(argument)]


def _scan_files(paths: list[str], options: dict[str, Any]) -> int:
    from crash_tf.api.detect import scan_paths

    options |= {name: FLAGS[name].value for name in (*FILE_FLAGS, "fast", "speed_unit")}
    with ExitStack() as terminal:
        if sys.stderr.isatty():
            options |= terminal.enter_context(_show_progress())

        def print_scan(scan: IncidentScan) -> None:
            terminal.close()
            _print_scan(scan)

        try:
            scan = scan_paths(_expand_patterns(paths), on_result=print_scan, **options)
        except KeyboardInterrupt:
            terminal.close()
            if FLAGS.output_dir:
                print_messages(
                    f"the finished files are saved in {FLAGS.output_dir}: the same command resumes the scan"
                )
            raise
    return 1 if scan.unread or scan.write_errors else 0


def _print_scan(scan: IncidentScan) -> None:
    from crash_tf.catalog.layout import PAGE_FILE
    from crash_tf.reports.formats import format_scan
    from crash_tf.reports.summary import format_unread_messages

    try:
        if text := format_scan(scan, FLAGS.format, FLAGS.scores):
            print_result(text)
    finally:
        if FLAGS.format != "text" or not (sys.stdout and sys.stdout.isatty()):
            print_messages(*format_unread_messages(scan.catalog_videos))
        print_messages(*scan.write_errors, *scan.notices)
    if FLAGS.output_dir and not scan.write_errors and (scan.incidents or not FLAGS.new_only):
        page = Path(FLAGS.output_dir, PAGE_FILE)
        directory = f'"{FLAGS.output_dir}"' if " " in FLAGS.output_dir else FLAGS.output_dir
        print_messages(f"to review the incidents, run  crash-tf review {directory}  or open {page}")


def _watch_source(source: str, options: dict[str, Any]) -> int:
    from crash_tf.api.detect import watch
    from crash_tf.core.formatting import format_duration
    from crash_tf.core.problems import Gap
    from crash_tf.detection.live import StreamClock
    from crash_tf.detection.results import Candidate, Score
    from crash_tf.reports.formats import CSV_HEADER, format_live_item
    from crash_tf.video.connection import redact_address

    for name in (name for name in FILE_FLAGS if FLAGS[name].value):
        raise UsageError(f"--{name} is for files, and {redact_address(source)} is a live source")
    if FLAGS.format == "csv":
        print_result(CSV_HEADER)
    status, clock, seconds, is_all_clear = 0, StreamClock(), 0.0, True
    candidates = FLAGS.candidates or FLAGS.format == "text"
    with closing(watch(source, scores=True, candidates=candidates, **options)) as items:
        for item in items:
            if isinstance(item, Score):
                clock.update(item.time, datetime.now())
                seconds = item.time
            elif not isinstance(item, Candidate):
                is_all_clear = False
            if FLAGS.scores or not isinstance(item, Score):
                print_result(format_live_item(item, FLAGS.format, redact_address(source), clock.started_at))
            status |= isinstance(item, Gap)
    if is_all_clear and FLAGS.format == "text":
        print_result(f"No crashes found in {format_duration(seconds)} of footage. Everything was read.")
    return status


@contextmanager
def _show_progress() -> Iterator[dict[str, Any]]:
    """Yields the callbacks of a scan that draw a progress bar, and print each event above it at once."""
    from tqdm import tqdm

    from crash_tf.core.formatting import escape_unprintable, format_timestamp

    layout = "{percentage:3.0f}%|{bar}| {desc}{elapsed} so far, {remaining} to go"
    with tqdm(total=1, bar_format=layout, leave=False, dynamic_ncols=True, miniters=0, smoothing=0) as bar:

        def update_bar(fraction: float, files_done: int, files: int) -> None:
            bar.set_description_str(f"{files_done} of {files} files, " if files > 1 else "", refresh=False)
            bar.update(fraction - bar.n)

        def print_event(kind: str, event: Event, video: VideoResult) -> None:
            name = escape_unprintable(video.path)
            bar.write(f"preliminary: {kind} at {format_timestamp(event.start)} in {name}", sys.stderr)

        yield {"progress": update_bar, "on_event": print_event}
