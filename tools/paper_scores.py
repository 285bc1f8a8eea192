"""Prepares and trains an experiment in this process, and stores its scores for the test clips."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from crash_tf.api.evaluate import evaluate
from crash_tf.api.train import train
from crash_tf.cli.output import print_messages
from crash_tf.core.files import write_text
from crash_tf.core.serialization import read_versioned_json, write_versioned_json
from crash_tf.datasets.clip import Clip
from crash_tf.evaluation.matching import ScoredClip, choose_thresholds
from crash_tf.models.options import CASCADE
from crash_tf.records.manifest import MANIFEST_FILE, Manifest, read_manifest
from crash_tf.records.prepare import prepare_records
from crash_tf.records.summary import format_manifest_problems, format_manifest_summary
from crash_tf.scoring.model_directory import INFO_FILE
from crash_tf.scoring.series import ScoreSeries
from crash_tf.training.plan import Plan, resolve_options
from crash_tf.training.tensorflow_loader import import_tensorflow
from tools.paper_experiments import Experiment, RecordOptions, compute_digest

FORMAT_VERSION = 1


@dataclass(frozen=True)
class StoredScores:
    threshold: float
    rows: dict[str, list[list[float]]]
    """By clip name, the (time, score, age) of each step. A frames model's scores are not averaged."""


def prepare_shared_records(clips: Sequence[Clip], options: RecordOptions, output_directory: Path) -> Manifest:
    directory = output_directory / "records" / compute_digest(clips, options.get_identity())
    if not (directory / MANIFEST_FILE).exists():
        print(f"Preparing {len(clips):,} clips in {directory}", file=sys.stderr)
        manifest = prepare_records(
            clips,
            directory,
            options.spec,
            copies=options.copies,
            seed=options.seed,
            depth_model=options.depth_model,
        )
        print(*format_manifest_summary(manifest), sep="\n", file=sys.stderr)
        print_messages(*format_manifest_problems(manifest))
    return read_manifest(directory)


def average_scores(clips: Sequence[ScoredClip], window: int) -> list[ScoredClip]:
    """The mean of the last `window` scores. As in a frames model, step 0 pads the first windows."""

    def average_series(series: ScoreSeries) -> ScoreSeries:
        padded = np.pad(series.scores, (window - 1, 0), "edge")
        return replace(series, scores=np.convolve(padded, np.ones(window), "valid") / window)

    return [replace(clip, series=average_series(clip.series)) for clip in clips]


def score_experiment(
    experiment: Experiment, records: Manifest, fold: int | None, output_directory: Path
) -> list[ScoredClip]:
    """Reads the stored scores of the test split of `fold`, after computing them if they are absent."""
    digest = compute_digest(records.folder.name, experiment.get_identity())
    split_name = "split" if fold is None else f"fold{fold}"
    directory = output_directory / "models" / f"{experiment.name}-{digest}" / split_name
    if not (path := directory.with_suffix(".scores.json")).exists():
        print(f"Training {experiment.name} in {directory}", file=sys.stderr)
        options = resolve_options(experiment.options, records, experiment.init_from)
        plan = Plan(
            records, options, fold, experiment.image_size, experiment.init_from, experiment.feature_cache
        )
        write_text(directory.with_suffix(".cfg"), _format_flagfile(experiment, plan, directory))
        if options.architecture == CASCADE or plan.trains_ensemble:
            scored = _train_and_evaluate(experiment, plan, directory)
        else:
            scored = fit_and_score(plan, directory)
        rows = {clip.name: clip.series.rows.tolist() for clip in scored}
        write_versioned_json(path, StoredScores(scored[0].threshold, rows), FORMAT_VERSION)
    stored = read_versioned_json(path, StoredScores, [FORMAT_VERSION])
    return [
        ScoredClip(
            *(clip.name, clip.group, clip.source, clip.crashes, clip.duration),
            ScoreSeries.from_rows(stored.rows[clip.name]),
            stored.threshold,
            clip.frame_rate,
        )
        for clip in records.select("test", fold)
        if clip.name in stored.rows
    ]


def fit_and_score(plan: Plan, directory: Path) -> list[ScoredClip]:
    """Skips the export, which no table needs, and scores from the feature cache if the plan has one."""
    records, window = plan.records, plan.options.window
    records.require_both_classes(test_clips := plan.select_clips("test"), "test")
    import_tensorflow()
    import keras

    from crash_tf.training.inference import score_clips
    from crash_tf.training.train import fit_plan

    keras.utils.clear_session()  # Releases the previous model.
    model, data = fit_plan(plan, directory, overwrite=True).trainable
    is_averaged = plan.options.architecture == "frames"
    clips = [*data.validation, *test_clips]
    scored = score_clips(model, data.spec, 1 if is_averaged else window, records, clips, cached=data.cached)
    validation, test = scored[: len(data.validation)], scored[len(data.validation) :]
    thresholds = choose_thresholds(
        average_scores(validation, window) if is_averaged else validation
    ).thresholds
    return [replace(clip, threshold=thresholds["default"]) for clip in test]


def _train_and_evaluate(experiment: Experiment, plan: Plan, directory: Path) -> list[ScoredClip]:
    """For the models whose calibration is part of their export."""
    if not (directory / INFO_FILE).exists():
        train(
            plan.records.folder,
            directory,
            init_from=plan.init_from,
            fold=plan.fold,
            image_size=plan.image_size,
            **experiment.options,
        )
    return evaluate(directory, records=plan.records.folder).run.scored


def _format_flagfile(experiment: Experiment, plan: Plan, directory: Path) -> str:
    """The flags with which `crash-tf train` resumes after the last epoch, and exports the model."""
    values = experiment.options | {
        "records": plan.records.folder,
        "model": directory,
        "fold": plan.fold,
        "image_size": "x".join(map(str, experiment.image_size)),
        "init_from": plan.init_from,
        "feature_cache": plan.feature_cache,
    }
    return "".join(f"--{name}={value}\n" for name, value in values.items() if value is not None)
