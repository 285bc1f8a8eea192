"""usage: crash-tf prepare --dataset KIND=PATH ... --records DIR [--depth_model DIR|bundled]

Turns labelled clips into training records, and splits them by group into 80/10/10 and into five folds.
The flags of train are accepted, so that one flagfile serves both.
"""

from absl import flags

from crash_tf.api.prepare import prepare
from crash_tf.cli import dataset_flags, record_flags, training_flags
from crash_tf.cli.output import print_messages
from crash_tf.core.errors import UsageError
from crash_tf.records.summary import format_manifest_problems, format_manifest_summary

RAY_ADDRESS = flags.DEFINE_string(
    "ray_address", None, "Distribute the clips over the Ray cluster at HOST:PORT, which needs shared storage."
)
IGNORED_FLAGS = {flag.name for flag in flags.FLAGS.get_flags_for_module(training_flags)} - {"init_from"}
"""Accepted so that one flagfile serves prepare and train."""


def run(arguments: list[str]) -> int:
    if arguments:
        raise UsageError(
            f"prepare takes only flags, not {arguments[0]!r}. Name clips with --dataset KIND=PATH"
        )
    manifest = prepare(
        dataset_flags.DATASET.value,
        record_flags.get_records_directory(),
        streams=record_flags.STREAMS.value,
        step_rate=record_flags.STEP_RATE.value,
        image_size=record_flags.get_image_size(),
        init_from=training_flags.INIT_FROM.value,
        depth_model=record_flags.get_depth_model_directory(),
        copies=record_flags.COPIES.value,
        seed=record_flags.SEED.value,
        fps=dataset_flags.FPS.value,
        paper_protocol=dataset_flags.PAPER_PROTOCOL.value,
        ray_address=RAY_ADDRESS.value,
        overwrite=record_flags.OVERWRITE.value,
    )
    print(*format_manifest_summary(manifest), sep="\n")
    print_messages(*(problems := format_manifest_problems(manifest)))
    return 1 if problems else 0
