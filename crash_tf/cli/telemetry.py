"""usage: crash-tf telemetry PATH [--format json|csv|gpx]

Prints the GPS and accelerometer data of one video file. Times are seconds from the first frame, speeds are in
km/h and accelerations in g. The output contains positions.
"""

from absl import flags

from crash_tf.api.telemetry import read_telemetry
from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import UsageError
from crash_tf.core.formatting import escape_unprintable
from crash_tf.telemetry.formats import FORMATTERS

FORMAT = flags.DEFINE_enum("format", "json", list(FORMATTERS), "The output format.", case_sensitive=False)


def run(arguments: list[str]) -> None:
    if len(arguments) != 1:
        raise UsageError(f"telemetry takes one PATH, not {len(arguments)}")
    telemetry = read_telemetry(arguments[0])
    if telemetry.problem or not telemetry:
        message = telemetry.problem or "no GPS or accelerometer data was found"
        print_messages(escape_unprintable(f"{arguments[0]}: {message}"))
    print_result(FORMATTERS[FORMAT.value](telemetry).removesuffix("\n"))
