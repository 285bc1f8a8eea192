"""Converts labelled clips to a directory of records, which is written atomically."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import write_directory_atomically
from crash_tf.core.parallel import map_jobs
from crash_tf.datasets.clip import Clip, ExcludedClip
from crash_tf.datasets.reader import LabelError
from crash_tf.datasets.registry import describe_excluded_clips
from crash_tf.datasets.splits import assign_folds, assign_splits, hold_out_validation
from crash_tf.records.manifest import FOLD_CHOICES, FOLDS, MANIFEST_FILE, Manifest, StoredClip, write_manifest
from crash_tf.records.worker import StoreResult, store_clip
from crash_tf.scoring.model_directory import DEPTH_DIRECTORY
from crash_tf.streams.depth import copy_depth_model
from crash_tf.streams.registry import StreamSpec

_RECORD_FILE = r"\d+-\d+\.tfrecord"
_RECORDS_ENTRY = re.compile(
    rf"{_RECORD_FILE}|{MANIFEST_FILE}|{DEPTH_DIRECTORY}(/depth\.json|/model\.tflite)?"
)


def check_destination(directory: Path, overwrite: bool) -> None:
    """Only an empty directory is replaced, or on request one that holds records and nothing else."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise CrashTfError(f"{directory} is a file, and the records need a directory")
    if directory.resolve().is_mount() or directory.samefile(Path.cwd()):
        raise CrashTfError(f"{directory} cannot be replaced atomically. Name a new directory inside it")
    names = []
    for path in directory.rglob("*"):
        names.append(path.relative_to(directory).as_posix())
        if not _RECORDS_ENTRY.fullmatch(names[-1]):
            raise CrashTfError(
                f"{directory} holds {names[-1]}, which prepare did not write. Name another directory"
            )
    if names and not any(re.fullmatch(_RECORD_FILE, name) for name in names):
        raise CrashTfError(f"{directory} holds {names[0]} and no records. Name another directory")
    if names and not overwrite:
        raise CrashTfError(f"{directory} already holds records. Give --overwrite to replace them")


def prepare_records(
    clips: Sequence[Clip],
    directory: Path,
    spec: StreamSpec,
    *,
    dropped: Sequence[ExcludedClip] = (),
    copies: int = 0,
    seed: int = 0,
    depth_model: Path | None = None,
    ray_address: str | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Unreadable clips join `dropped` in the manifest. A label that does not fit its video is an error."""
    if spec.needs_depth_model and depth_model is None:
        raise UsageError(
            "the depth stream needs --depth_model bundled, or a directory from depth.train or depth.convert"
        )
    check_destination(directory, overwrite)
    try:
        with write_directory_atomically(directory) as temporary_directory:
            if depth_model and spec.needs_depth_model:
                copy_depth_model(depth_model, temporary_directory / DEPTH_DIRECTORY)
            results = _store_clips(clips, temporary_directory, spec, copies, seed, ray_address)
            if label_errors := [str(result) for result in results if isinstance(result, LabelError)]:
                raise CrashTfError("\n".join([*label_errors, "No records were written."]))
            unreadable = [result for result in results if isinstance(result, ExcludedClip)]
            stored = [result for result in results if isinstance(result, StoreResult)]
            if not stored:
                raise CrashTfError("\n".join(["no clip could be read", *describe_excluded_clips(unreadable)]))
            assigned = _assign_splits_and_folds(
                [clip for result in stored for clip in result.clips], clips, seed
            )
            _remove_unlisted_files(temporary_directory, assigned)
            damage = {result.clips[0].name: result.gaps for result in stored if result.gaps}
            manifest = Manifest(temporary_directory, spec, assigned, seed, (*dropped, *unreadable), damage)
            write_manifest(manifest)
            check_destination(directory, overwrite)
    except OSError as error:
        raise CrashTfError(f"no records were written to {directory}: {error}") from error
    return replace(manifest, folder=directory)


def _store_clips(
    clips: Sequence[Clip],
    temporary_directory: Path,
    spec: StreamSpec,
    copies: int,
    seed: int,
    ray_address: str | None,
) -> list[StoreResult | ExcludedClip | LabelError]:
    """In the order of the clips. The longest start first, so that all cores finish together."""

    def estimate_duration(job: tuple[int, Clip]) -> float:
        _, clip = job
        return clip.duration or (clip.path.stat().st_size / 1e6 if clip.path.is_file() else 0.0)

    def report_worker_failure(job: tuple[int, Clip]) -> ExcludedClip:
        return ExcludedClip(
            job[1].name, "the worker that read it crashed or ran out of memory", unreadable=True
        )

    jobs = sorted(enumerate(clips), key=estimate_duration, reverse=True)
    store = partial(store_clip, temporary_directory, spec, copies, seed)
    with closing(map_jobs(store, jobs, ray_address, report_worker_failure)) as finished:
        progress = tqdm(finished, "Preparing", len(jobs), leave=False, unit="clip", disable=None)
        results = {index: result for (index, _), result in progress}
    return [results[index] for index in range(len(clips))]


def _assign_splits_and_folds(
    stored: Sequence[StoredClip], clips: Sequence[Clip], seed: int
) -> tuple[StoredClip, ...]:
    """Partitions all `clips`, so that an unreadable one does not change the assignment of the others."""
    splits, folds = assign_splits(clips, seed), assign_folds(clips, seed, FOLDS)
    splits_by_fold = {
        fold: hold_out_validation([clip for clip in clips if folds[clip.name] != fold], seed)
        for fold in FOLD_CHOICES
    }
    return tuple(
        replace(
            clip,
            split=splits[clip.name],
            fold=folds[clip.name],
            validates=tuple(
                fold for fold in FOLD_CHOICES if splits_by_fold[fold].get(clip.name) == "validation"
            ),
        )
        for clip in stored
    )


def _remove_unlisted_files(temporary_directory: Path, clips: Sequence[StoredClip]) -> None:
    """Removes the files of failed clips and killed workers, and checks that those of `clips` exist."""
    expected = {clip.file for clip in clips}
    present = {path.name for path in temporary_directory.iterdir()} - {DEPTH_DIRECTORY}
    if expected - present:
        raise CrashTfError(
            f"some workers' records did not reach {temporary_directory.parent}: all nodes must share it"
        )
    for name in present - expected:
        (temporary_directory / name).unlink()
