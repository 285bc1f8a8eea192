"""usage: crash-tf train --records DIR --model DIR [--flagfile FILE]
       crash-tf train --init_from bundled --dataset review=DIR --model DIR

Trains a model, chooses its thresholds on the validation clips and exports it.
The same command resumes an interrupted training. With --init_from, --dataset can replace --records.
"""

from collections.abc import Iterator
from typing import Any

from absl import flags

from crash_tf.api.train import fine_tune, train
from crash_tf.cli import dataset_flags, record_flags, training_flags
from crash_tf.cli.output import print_messages
from crash_tf.core.errors import UsageError
from crash_tf.core.formatting import format_count
from crash_tf.scoring.model_directory import ModelInfo

MODEL = flags.DEFINE_string("model", None, "The directory to write the model to.")
IGNORED_FLAGS = {"paper_protocol", "streams", "copies", "depth_model"}
"""Accepted so that one flagfile serves prepare and train."""


def run(arguments: list[str]) -> int:
    if arguments:
        raise UsageError(f"train takes only flags, not {arguments[0]!r}")
    if not MODEL.value:
        raise UsageError("--model DIR is required")
    fold, datasets = training_flags.FOLD.value, dataset_flags.DATASET.value
    options: dict[str, Any] = training_flags.get_explicit_options() | {
        "init_from": training_flags.INIT_FROM.value,
        "fold": int(fold) if fold and fold != "all" else fold,
        "image_size": record_flags.get_image_size(),
        "step_rate": record_flags.STEP_RATE.value if record_flags.STEP_RATE.present else None,
        "feature_cache": training_flags.FEATURE_CACHE.value,
        "overwrite": record_flags.OVERWRITE.value,
    }
    if datasets and options["init_from"] and not record_flags.RECORDS.value:
        trained = fine_tune(datasets, MODEL.value, fps=dataset_flags.FPS.value, **options)
    else:
        trained = train(record_flags.get_records_directory(), MODEL.value, **options)
    if trained.is_chief:
        print(*_format_summary(trained.info), sep="\n")
    print_messages(*trained.problems)
    return 1 if trained.problems else 0


def _format_summary(info: ModelInfo) -> Iterator[str]:
    epoch = info.training.get("best_epoch")
    yield f"Wrote {MODEL.value}" + (f" with the weights of epoch {epoch}." if epoch else ".")
    for title, thresholds in (("Thresholds", info.thresholds), ("Candidates", info.candidate_thresholds)):
        if thresholds:
            yield f"{title}: " + ", ".join(f"{setting} {value:.3g}" for setting, value in thresholds.items())
    if not (report := info.training.get("held_out")):
        return
    if not report["clips"]:
        yield "Not measured: that needs two groups of clips, one of them new to the initial model."
        return
    yield f"\nOn {format_count(report['clips'], 'clip')}, each held out from the adapter that scored it:"
    yield f"  {'':24}{'before':>8}{'after':>8}"
    rows = {"false_alarms": "False alarms", "found": f"Crashes found, of {report['crashes']}"}
    for key in rows if report["crashes"] else ["false_alarms"]:
        for suffix, title in (("", rows[key]), ("_with_candidates", "  with candidates")):
            yield f"  {title:24}{report['before'][key + suffix]:8}{report['after'][key + suffix]:8}"
    if not report["crashes"]:
        yield "No clip has a crash, so the effect on recall was not measured."
