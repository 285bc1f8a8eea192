"""usage: crash-tf verdict DIR ID confirmed|dismissed|none [flags]

Records a verdict on the incident ID in DIR, the --output_dir of `crash-tf detect`. `crash-tf incidents DIR`
lists the ids. A confirmation also copies the incident's original files into DIR, if they still exist.
"""

from absl import flags

from crash_tf.cli.output import print_messages, print_result
from crash_tf.core.errors import UsageError

FLAGS = flags.FLAGS
flags.DEFINE_string("note", None, "Replaces the incident's note.")


def run(arguments: list[str]) -> int:
    if len(arguments) != 3:
        raise UsageError("give DIR, ID, and one of confirmed, dismissed, none")
    from crash_tf.api.incidents import record_verdict

    directory, incident_id, verdict = arguments
    incident, errors = record_verdict(directory, incident_id, verdict.lower(), FLAGS.note)
    print_result(f"{incident.id}: {incident.verdict or 'no verdict'}")
    print_messages(*errors)
    return 0
