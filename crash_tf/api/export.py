"""crash_tf.export: a trained model to a SavedModel and a LiteRT file."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from crash_tf.api.arguments import resolve_model
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import PathLike
from crash_tf.evaluation.matching import choose_thresholds
from crash_tf.models.options import validate_window
from crash_tf.records.manifest import Manifest, read_manifest
from crash_tf.scoring.model_directory import (
    BUNDLED_DIRECTORY,
    LITERT_FILE,
    SAVED_MODEL_DIRECTORY,
    ModelInfo,
    read_model_info,
    write_model_info,
)
from crash_tf.training.run_directory import require_own_files
from crash_tf.training.tensorflow_loader import import_tensorflow


@dataclass(frozen=True)
class ExportedModel:
    saved_model: Path
    litert_file: Path
    info: ModelInfo


def export(
    model: PathLike,
    *,
    output_dir: PathLike | None = None,
    window: int | None = None,
    records: PathLike | None = None,
) -> ExportedModel:
    """Rewrites the exports in the directory `model`, and verifies them against its Keras model.

    With `records`, the thresholds are chosen again on their validation split, for `window` if given.
    With `output_dir`, `model` is not modified: the next version for TensorFlow Serving is written there.
    """
    directory = resolve_model(model)
    info = read_model_info(directory)
    validate_window(window)
    if output_dir and (window or records):
        raise UsageError("--window and --records modify the model: export without --output_dir first")
    if window not in (None, info.window) and not records:
        raise UsageError("a new --window changes the scores: add --records DIR, to choose thresholds for it")
    if not output_dir:
        if directory.samefile(BUNDLED_DIRECTORY):
            raise UsageError("export does not modify the bundled model: add --output_dir DIR")
        require_own_files(directory, SAVED_MODEL_DIRECTORY)
    manifest = read_manifest(Path(records).expanduser()) if records else None

    import_tensorflow()
    from crash_tf.models.architectures import load_model
    from crash_tf.training.cascade_export import export_cascade, write_cascade_saved_model
    from crash_tf.training.export import export_model
    from crash_tf.training.serving import write_batched_saved_model, write_next_version

    loaded = load_model(directory)
    if output_dir:
        write = (
            partial(write_cascade_saved_model, loaded, info)
            if info.verifier
            else partial(write_batched_saved_model, loaded, info.window)
        )
        return ExportedModel(
            write_next_version(Path(output_dir).expanduser(), write), directory / LITERT_FILE, info
        )
    if manifest:
        info = _update_thresholds(directory, info, manifest, window)
    if info.verifier:
        export_cascade(loaded, info, directory)
    else:
        export_model(loaded, info.window, directory)
    write_model_info(directory, info)
    return ExportedModel(directory / SAVED_MODEL_DIRECTORY, directory / LITERT_FILE, info)


def _update_thresholds(directory: Path, info: ModelInfo, records: Manifest, window: int | None) -> ModelInfo:
    from crash_tf.training.inference import score_records

    clips = records.select("validation", info.training.get("fold"))
    records.require_both_classes(clips, "validation")
    if info.training.get("members", 1) > 1 and any(clip.fingerprint in info.seen_videos for clip in clips):
        raise CrashTfError(
            f"the members of {directory} were trained on validation clips of {records.folder}, which "
            "therefore cannot set its thresholds: omit --records, or give records of other footage"
        )
    gate = info.verifier.gate if info.verifier else 0.0
    return replace(
        info,
        window=window or info.window,
        **choose_thresholds(score_records(directory, records.folder, clips, window), gate)._asdict(),
        seen_groups=tuple(sorted({*info.seen_groups, *(clip.group for clip in clips)})),
        seen_videos=tuple(sorted({*info.seen_videos, *(clip.fingerprint for clip in clips)})),
    )
