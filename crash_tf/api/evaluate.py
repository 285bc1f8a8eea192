"""crash_tf.evaluate: a model's metrics on labelled videos or on records."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from crash_tf.api.arguments import Datasets, list_clips, resolve_model
from crash_tf.core.errors import UsageError, check_choice
from crash_tf.core.files import PathLike
from crash_tf.datasets.splits import DEFAULT_SEED, SPLITS
from crash_tf.evaluation.comparison import compare_runs, select_common_clips
from crash_tf.evaluation.metrics import compute_metrics
from crash_tf.evaluation.output_directory import require_own_outputs, write_outputs
from crash_tf.evaluation.report import EvaluationResult
from crash_tf.evaluation.runner import TRAINING_SPLITS, evaluate_records, evaluate_videos
from crash_tf.models.options import validate_window
from crash_tf.scoring.model_directory import read_model_info
from crash_tf.scoring.options import check_options
from crash_tf.training.tensorflow_loader import import_tensorflow

type Models = PathLike | Sequence[PathLike]
"""A model directory, "bundled", or the models of several folds."""


def evaluate(
    model: Models = "bundled",
    *,
    compare: PathLike | Sequence[Models] = (),
    datasets: Datasets = (),
    records: PathLike | None = None,
    split: str | None = None,
    setting: str = "default",
    threshold: float | None = None,
    window: int | None = None,
    seed: int = DEFAULT_SEED,
    fps: float | None = None,
    paper_protocol: bool = False,
    output_dir: PathLike | None = None,
) -> EvaluationResult:
    """Measures `model` on `datasets`, such as "csv=clips.csv", or on the directory `records`.

    Each keyword is the flag of the same name. Clips that were used in training are excluded. The result's
    `run.unread` lists the clips that could not be scored in full. Each item of `compare` is compared with
    `model`, on the clips that are held out for all.
    """
    if bool(records) == bool(datasets):
        raise UsageError("give either --dataset KIND=PATH, such as --dataset csv=clips.csv, or --records DIR")
    if window is not None and not records:
        raise UsageError("--window needs --records: an exported model's window is fixed")
    check_choice("--split", split, (*SPLITS, "all"))
    check_options(threshold, setting, None)
    validate_window(window)
    output_directory = Path(output_dir).expanduser() if output_dir else None
    if output_directory:
        require_own_outputs(output_directory)

    models = [_resolve_models(item) for item in (model, *_as_sequence(compare))]
    if len(models) > 1 and split in TRAINING_SPLITS:
        raise UsageError(f"--compare needs held-out clips, not --split {split}")
    if records:
        import_tensorflow()
        from crash_tf.training.inference import score_records

        scorer, path = partial(score_records, window=window), Path(records).expanduser()
        runs = [evaluate_records(directories, path, split or "test", scorer) for directories in models]
    else:
        listing = list_clips(datasets, fps, paper_protocol)
        runs = [evaluate_videos(directories, listing, split or "all", seed) for directories in models]
    baseline, *others = select_common_clips([run.set_thresholds(setting, threshold) for run in runs])
    comparisons = tuple(compare_runs(baseline, run) for run in others)
    result = EvaluationResult(baseline, compute_metrics(baseline.scored), comparisons)
    if output_directory:
        write_outputs(result, output_directory)
    return result


def _as_sequence[T](value: PathLike | Sequence[T]) -> Sequence[PathLike | T]:
    return [value] if isinstance(value, str | os.PathLike) else value


def _resolve_models(models: Models) -> list[Path]:
    """Validates all models before any is run."""
    if not (directories := [resolve_model(model) for model in _as_sequence(models)]):
        raise UsageError("the list of models is empty")
    for directory in directories:
        read_model_info(directory)
    return directories
