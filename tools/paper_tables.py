"""usage: python -m tools.paper_tables --dataset KIND=PATH ... --output DIR [FLAGFILE ...]

Prepares, trains and evaluates each flagfile, and writes Tables II and III to DIR/tables.md beside the
paper's figures. Without flagfiles it runs the paper's own, those with depth if --depth_model is given.
Any flag of prepare or train applies to every model and overrides its flagfile.
Repeating the command resumes it. Different flags or labels use different directories.
"""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from crash_tf.api.arguments import resolve_model
from crash_tf.cli import dataset_flags, record_flags, training_flags
from crash_tf.cli.main import run_command
from crash_tf.cli.output import print_messages
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import write_text
from crash_tf.datasets.clip import Clip
from crash_tf.datasets.registry import describe_excluded_clips
from crash_tf.evaluation.runner import evaluate_videos
from crash_tf.records.manifest import FOLDS
from crash_tf.training.plan import resolve_options
from tools.paper_experiments import (
    DEPTH_ARCHITECTURES,
    Experiment,
    find_baseline,
    get_explicit_flags,
    plan_experiments,
)
from tools.paper_markdown import AVERAGED_WINDOWS, TABLE_II, TABLE_III, Result, format_accuracy_tables
from tools.paper_sampling import sample_clips
from tools.paper_scores import average_scores, prepare_shared_records, score_experiment

FLAGS_DIRECTORY = Path(__file__).parents[1] / "flags"

OUTPUT = flags.DEFINE_string("output", None, "The directory for the records, the models and tables.md.")
CROSS_VALIDATE = flags.DEFINE_bool(
    "cross_validate", False, "Train a model for each of the five folds, and test on every clip."
)
CLIPS_PER_GROUP = flags.DEFINE_integer(
    "clips_per_group", None, "Use at most this many clips of each group, drawn with --seed.", 1
)
MAX_CLIP_SECONDS = flags.DEFINE_float("max_clip_seconds", None, "Omit the clips that are longer.", 0)
TRAINED = flags.DEFINE_multi_string(
    "trained", [], "NAME=DIR adds a row for a trained model. Join the models of its folds with commas"
)


def _select_flagfiles(arguments: list[str]) -> list[Path]:
    has_depth = bool(record_flags.DEPTH_MODEL.value)
    names = [name for name in (*TABLE_II, *TABLE_III) if has_depth or name not in DEPTH_ARCHITECTURES]
    return list(map(Path, arguments)) or [FLAGS_DIRECTORY / f"{name}.cfg" for name in names]


def _select_folds() -> Sequence[int | None]:
    """None is the test split of the 80/10/10 partition."""
    fold = training_flags.FOLD.value
    if fold == "all" or (fold and CROSS_VALIDATE.value):
        raise UsageError(f"give either --cross_validate or a --fold from 0 to {FOLDS - 1}")
    return range(FOLDS) if CROSS_VALIDATE.value else [int(fold) if fold else None]


def _parse_trained_models(experiments: Sequence[Experiment]) -> dict[str, list[Path]]:
    models: dict[str, list[Path]] = {}
    for value in TRAINED.value:
        name, _, directories = value.partition("=")
        if not (name and directories) or name in (*models, *(item.name for item in experiments)):
            raise UsageError(f"--trained {value}: write NAME=DIR, with a NAME that no other row has")
        models[name] = [resolve_model(directory) for directory in directories.split(",")]
    return models


def _run_experiment(
    experiment: Experiment, clips: Sequence[Clip], folds: Sequence[int | None], output_directory: Path
) -> Result:
    records = prepare_shared_records(clips, experiment.records, output_directory)
    scored = [
        clip for fold in folds for clip in score_experiment(experiment, records, fold, output_directory)
    ]
    options = resolve_options(experiment.options, records, experiment.init_from)
    if options.architecture != "frames":
        return Result(scored)
    averaged = {window: average_scores(scored, window) for window in AVERAGED_WINDOWS}
    return Result(average_scores(scored, options.window), averaged)


def _evaluate_trained_model(directories: Sequence[Path], clips: list[Clip]) -> Result:
    """Raises unless every clip is scored, by a model that was not trained on its group."""
    run = evaluate_videos(directories, (clips, []), "all", record_flags.SEED.value)
    scored_names = {clip.name for clip in run.scored}
    if missing := [clip for clip in (*run.seen_left_out, *run.unread) if clip.name not in scored_names]:
        raise CrashTfError("\n".join(["it cannot score every test clip:", *describe_excluded_clips(missing)]))
    print_messages(*describe_excluded_clips(run.unread))
    return Result(run.scored)


def _describe_method(
    clips: Sequence[Clip], test_clips: Sequence[Clip], folds: Sequence[int | None], overrides: Sequence[str]
) -> str:
    kinds = {spec.partition("=")[0].lower() for spec in dataset_flags.DATASET.value}
    is_sampled = CLIPS_PER_GROUP.present or MAX_CLIP_SECONDS.present
    if dataset_flags.PAPER_PROTOCOL.value and kinds == {"a3d", "vslab"} and not is_sampled:
        data = f"{len(clips):,} clips of the paper's datasets, taken by its protocol."
    else:
        data = f"{len(clips):,} clips. This is not the paper's data, so the accuracies do not compare."
    group_count = len({clip.group for clip in test_clips})
    split = "the test split" if folds[0] is None else f"fold {folds[0]}" if len(folds) == 1 else "five folds"
    return (
        f"{data}\nTested on {split}: {len(test_clips):,} clips in {group_count} groups.\n"
        "Accuracy is at threshold 0.5, with both classes weighted equally. Brackets give 95% intervals.\n"
        f"Flags that override each flagfile: `{shlex.join(overrides)}`"
    )


def run(arguments: list[str]) -> int:
    explicit_flags = get_explicit_flags()
    if not OUTPUT.value:
        raise UsageError("--output DIR is required")
    if reserved := sorted(explicit_flags.keys() & {"records", "overwrite"}):
        raise UsageError(f"omit --{reserved[0]}: this script chooses the directories")
    output_directory, folds = Path(OUTPUT.value).expanduser().resolve(), _select_folds()
    overrides = [argument for flag_arguments in explicit_flags.values() for argument in flag_arguments]
    experiments = plan_experiments(_select_flagfiles(arguments), overrides)
    trained_models = _parse_trained_models(experiments)
    baselines = {
        item.name: baseline.name if (baseline := find_baseline(item, experiments)) else None
        for item in experiments
        if item.architecture in DEPTH_ARCHITECTURES
    }
    clips, excluded = dataset_flags.read_flagged_datasets()
    print_messages(*describe_excluded_clips(excluded))
    clips = sample_clips(clips, CLIPS_PER_GROUP.value, MAX_CLIP_SECONDS.value, record_flags.SEED.value)
    if not clips:
        raise UsageError(f"every clip is longer than --max_clip_seconds={MAX_CLIP_SECONDS.value:g}")

    results: dict[str, Result] = {}
    # The depth comparison runs first, so that an interrupted run has its scores.
    for experiment in sorted(experiments, key=lambda item: item.architecture == "frames"):
        try:
            results[experiment.name] = _run_experiment(experiment, clips, folds, output_directory)
        except CrashTfError as error:
            print_messages(f"{experiment.name} failed: {error}")
    if not results:
        return 1
    test_names = {clip.name for result in results.values() for clip in result.scored}
    test_clips = [clip for clip in clips if clip.name in test_names]
    for name, directories in trained_models.items():
        try:
            results[name] = _evaluate_trained_model(directories, test_clips)
        except CrashTfError as error:
            print_messages(f"{name} failed: {error}")
    method = _describe_method(clips, test_clips, folds, overrides)
    text = f"# The paper's tables\n\n{method}\n\n{format_accuracy_tables(results, baselines)}\n"
    write_text(output_directory / "tables.md", text)
    print(text, end="")
    return 0 if len(results) == len(experiments) + len(trained_models) else 1


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
