"""usage: crash-tf incidents DIR [flags]

Lists the incidents of all scans into DIR, the --output_dir of `crash-tf detect`, the likeliest first.
"""

from datetime import date

from absl import flags

from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import UsageError

FLAGS = flags.FLAGS
flags.DEFINE_string("vehicle", None, "Only this vehicle.")
flags.DEFINE_enum("kind", None, ["crash", "candidate", "flagged", "manual"], "Only this kind.")
flags.DEFINE_enum("verdict", None, ["confirmed", "dismissed", "none"], "Only this verdict.")
flags.DEFINE_string("date_from", None, "Only from this day on, as YYYY-MM-DD.")
flags.DEFINE_string("date_to", None, "Only up to and including this day, as YYYY-MM-DD.")
flags.DEFINE_enum("format", "text", ["text", "json", "csv"], "The output format.")
flags.DEFINE_enum(
    "speed_unit", None, ["kmh", "mph"], "The unit of speeds in text. The default is that of DIR."
)


def _parse_date_flag(name: str) -> date | None:
    text = FLAGS[name].value
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise UsageError(f"--{name} must be a date such as 2026-05-14, not {text!r}") from None


def run(arguments: list[str]) -> int:
    if len(arguments) != 1:
        raise UsageError("give one DIR: the --output_dir of a scan")
    from crash_tf.api.incidents import list_incidents
    from crash_tf.catalog.store import Catalog
    from crash_tf.reports.formats import format_incidents
    from crash_tf.reports.summary import format_unread_messages

    dates = {name: _parse_date_flag(name) for name in ("date_from", "date_to")}
    incidents = list_incidents(
        arguments[0], vehicle=FLAGS.vehicle, kind=FLAGS.kind, verdict=FLAGS.verdict, **dates
    )
    with Catalog(arguments[0]) as catalog:
        videos, unit = catalog.list_videos(FLAGS.vehicle), FLAGS.speed_unit or catalog.speed_unit
    print_result(format_incidents(incidents, videos, FLAGS.format, unit))
    if FLAGS.format == "csv":
        print_messages(*format_unread_messages(videos))
    return 0
