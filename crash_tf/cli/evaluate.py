"""usage: crash-tf evaluate --dataset KIND=PATH [--model DIR] [--compare DIR ...]
       crash-tf evaluate --records DIR --model DIR [--compare DIR ...]

Measures a model on labelled videos, scored as detect scores them, or on records. Clips that were used in
training are excluded. Give the model of each fold as a --model to cross-validate.
"""

import sys
from pathlib import Path

from absl import flags

from crash_tf.api.evaluate import evaluate
from crash_tf.cli.dataset_flags import DATASET, FPS, PAPER_PROTOCOL
from crash_tf.cli.output import print_messages
from crash_tf.core.errors import UsageError
from crash_tf.core.formatting import escape_unprintable
from crash_tf.datasets.splits import DEFAULT_SEED, SPLITS
from crash_tf.evaluation.report import FORMATTERS
from crash_tf.scoring.model_directory import SETTINGS

RECORDS = flags.DEFINE_string("records", None, "A directory of records, instead of --dataset.")
MODEL = flags.DEFINE_multi_string(
    "model", "bundled", "A model directory. Of several, the first not trained on a clip's group scores it"
)
COMPARE = flags.DEFINE_multi_string(
    "compare",
    [],
    "A model to compare with --model on the same clips. Join the models of its folds with commas",
)
SPLIT = flags.DEFINE_enum("split", None, [*SPLITS, "all"], "The default is test for records, all for videos.")
SEED = flags.DEFINE_integer("seed", DEFAULT_SEED, "prepare's seed, for a --split of a --dataset.")
SETTING = flags.DEFINE_enum("setting", "default", SETTINGS, "Which of the model's thresholds to use.")
THRESHOLD = flags.DEFINE_float("threshold", None, "A threshold from 0 to 1, instead of the setting's.")
FORMAT = flags.DEFINE_enum("format", "text", list(FORMATTERS), "csv has each step's label and score.")
WINDOW = flags.DEFINE_integer(
    "window", None, "With --records: the number of steps that a frames model averages."
)
OUTPUT_DIR = flags.DEFINE_string(
    "output_dir", None, "A directory for the plots, evaluation.json and steps.csv."
)


def run(arguments: list[str]) -> int:
    if arguments:
        raise UsageError(
            f"evaluate takes only flags, not {arguments[0]!r}. Name clips with --dataset KIND=PATH"
        )
    result = evaluate(
        MODEL.value,
        compare=[item if Path(item).expanduser().is_dir() else item.split(",") for item in COMPARE.value],
        datasets=DATASET.value,
        records=RECORDS.value,
        split=SPLIT.value,
        setting=SETTING.value,
        threshold=THRESHOLD.value,
        window=WINDOW.value,
        seed=SEED.value,
        fps=FPS.value,
        paper_protocol=PAPER_PROTOCOL.value,
        output_dir=OUTPUT_DIR.value,
    )
    print(FORMATTERS[FORMAT.value](result))
    if OUTPUT_DIR.value:
        print(f"The plots are in {OUTPUT_DIR.value}", file=sys.stderr)
    if names := ", ".join(clip.name for clip in result.run.unread):
        print_messages(f"not scored, or only in part: {escape_unprintable(names)}")
    return 1 if names else 0
