"""usage: crash-tf pack DIR ID --output FILE.zip

Writes one incident of the output directory DIR as a package for an insurer or the police: the original files,
their checksums, clips for a phone and for e-mail, and a one-page PDF report. It contains the position.
"""

from absl import flags

from crash_tf.api.pack import pack_incident
from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import UsageError
from crash_tf.core.formatting import escape_unprintable, format_count
from crash_tf.telemetry.units import SPEED_UNITS

OUTPUT = flags.DEFINE_string("output", None, "The zip file to write. It must not exist.")
flags.DEFINE_enum(
    "speed_unit", None, list(SPEED_UNITS), "The unit of the report. The default is the one stored in DIR."
)


def run(arguments: list[str]) -> None:
    if len(arguments) != 2:
        raise UsageError("pack takes DIR and ID; `crash-tf incidents DIR` lists the ids")
    if not OUTPUT.value:
        raise UsageError("--output FILE.zip is required")
    package = pack_incident(arguments[0], arguments[1], OUTPUT.value, flags.FLAGS.speed_unit)
    print_messages(*(f"warning: {warning}" for warning in package.warnings))
    size = f"{format_count(len(package.files), 'file')}, {package.path.stat().st_size / 1e6:.1f} MB"
    print_result(f"Wrote {escape_unprintable(package.path)} ({size}).")
