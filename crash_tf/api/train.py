"""crash_tf.train and crash_tf.fine_tune: records or clips to a model directory."""

import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from crash_tf.api.arguments import Datasets, resolve_model, validate_image_size
from crash_tf.api.prepare import prepare
from crash_tf.core.errors import UsageError
from crash_tf.core.files import PathLike
from crash_tf.core.formatting import escape_unprintable
from crash_tf.models.options import CASCADE
from crash_tf.records.manifest import Fold, read_manifest
from crash_tf.records.summary import format_manifest_problems
from crash_tf.scoring.model_directory import ModelInfo, read_model_info
from crash_tf.training.plan import ADAPTATION_OPTIONS, Plan, resolve_options
from crash_tf.training.run_directory import require_replaceable
from crash_tf.training.tensorflow_loader import import_tensorflow
from crash_tf.video.frame import Size


@dataclass(frozen=True)
class TrainedModel:
    """Usable wherever a model directory's path is."""

    directory: Path
    info: ModelInfo
    is_chief: bool = True
    """False on the workers of a distributed training that did not write the directory."""
    problems: tuple[str, ...] = ()
    """From `fine_tune`: the footage that was not trained on, with the causes."""

    def __fspath__(self) -> str:
        return os.fspath(self.directory)


def train(
    records: PathLike,
    model: PathLike,
    *,
    init_from: PathLike | None = None,
    fold: Fold | None = None,
    image_size: Size | None = None,
    step_rate: float | None = None,
    feature_cache: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedModel:
    """Trains on the directory `records`, or resumes, and writes an exported model to the directory `model`.

    Each keyword is the flag of the same name; `options` are the fields of TrainingOptions, such as
    `architecture` and `epochs`. `step_rate`, if given, is only checked against the records.
    """
    directory = Path(model).expanduser().resolve()
    require_replaceable(directory, overwrite)
    manifest = read_manifest(Path(records).expanduser())
    if step_rate not in (None, manifest.spec.step_rate):
        raise UsageError(
            f"--step_rate={step_rate:g}, but {manifest.folder} has {manifest.spec.step_rate:g} steps a "
            "second: give the same rate to prepare"
        )
    initial_model = resolve_model(init_from) if init_from else None
    cache = Path(feature_cache).expanduser().resolve() if feature_cache else None
    if cache and cache.is_relative_to(directory):
        raise UsageError("--feature_cache must be outside the model directory")
    resolved = resolve_options(options, manifest, initial_model)
    plan = Plan(manifest, resolved, fold, validate_image_size(image_size), initial_model, cache)
    if plan.adapts_cascade and (unused := ", --".join(sorted(options.keys() - ADAPTATION_OPTIONS))):
        print(f"Ignoring --{unused}: a cascade's networks stay frozen", file=sys.stderr)

    import_tensorflow()
    from crash_tf.training.cascade import train_cascade
    from crash_tf.training.cascade_adaptation import adapt_cascade
    from crash_tf.training.train import train_model

    cascade_procedure = adapt_cascade if plan.adapts_cascade else train_cascade
    procedure = cascade_procedure if resolved.architecture == CASCADE else train_model
    info = procedure(plan, directory, overwrite)
    return TrainedModel(directory, info or read_model_info(directory), info is not None)


def fine_tune(
    datasets: Datasets,
    model: PathLike,
    *,
    init_from: PathLike = "bundled",
    fps: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedModel:
    """Prepares temporary records of `datasets`, such as "review=DIR", and trains `init_from` on all of them.

    `options` are those of `train`.
    """
    require_replaceable(Path(model).expanduser(), overwrite)
    with tempfile.TemporaryDirectory() as directory:
        manifest = prepare(datasets, Path(directory, "records"), init_from=init_from, fps=fps)
        options["fold"] = "all" if options.get("fold") is None else options["fold"]
        trained = train(manifest.folder, model, init_from=init_from, overwrite=overwrite, **options)
    excluded = (f"excluded {clip.name}: {clip.reason}" for clip in manifest.dropped if not clip.unreadable)
    return replace(
        trained, problems=(*format_manifest_problems(manifest), *map(escape_unprintable, excluded))
    )
