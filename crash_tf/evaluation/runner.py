"""Selects the clips to evaluate, from labelled videos or from records, and scores them."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.parallel import get_core_count, map_jobs
from crash_tf.core.problems import UnreadableVideo
from crash_tf.datasets.clip import Clip, ExcludedClip, Listing
from crash_tf.datasets.reader import ClipReader, compute_clip_fingerprint
from crash_tf.datasets.registry import describe_excluded_clips
from crash_tf.datasets.splits import assign_splits
from crash_tf.evaluation.leakage import ClipIdentity, ModelAssignment, assign_models
from crash_tf.evaluation.matching import ScoredClip
from crash_tf.records.manifest import Manifest, StoredClip, read_manifest
from crash_tf.scoring.model import Model
from crash_tf.scoring.model_directory import ModelInfo, read_model_info
from crash_tf.scoring.options import FAST_DECODING
from crash_tf.scoring.pipeline import collect_series, score_frames

TRAINING_SPLITS = ("train", "validation")

type RecordScorer = Callable[[Path, Path, list[StoredClip]], list[ScoredClip]]


@dataclass(frozen=True)
class EvaluationRun:
    """The names of the clip lists are keys of the JSON report."""

    split: str
    scored: list[ScoredClip]
    assignment: ModelAssignment
    left_out: list[ExcludedClip]
    """Clips that are missing from the datasets, that their rules exclude, or that prepare could not read."""
    unread: list[ExcludedClip]
    """Clips that were not scored, or only in part."""

    @property
    def seen_scored(self) -> list[ExcludedClip]:
        return self.assignment.seen if self.split in TRAINING_SPLITS else []

    @property
    def seen_left_out(self) -> list[ExcludedClip]:
        return [] if self.split in TRAINING_SPLITS else self.assignment.seen

    @property
    def clips_by_model(self) -> dict[str, int]:
        return dict(sorted(Counter(str(self.assignment.models[clip.name]) for clip in self.scored).items()))

    def set_thresholds(self, setting: str, threshold: float | None) -> Self:
        """Each clip gets its model's thresholds for `setting`. `threshold` overrides the crash threshold."""
        read_info = functools.cache(read_model_info)

        def update_clip(clip: ScoredClip) -> ScoredClip:
            crash, candidate = read_info(self.assignment.models[clip.name]).select_thresholds(
                setting, threshold
            )
            return replace(clip, threshold=crash, candidate_threshold=candidate)

        return replace(self, scored=list(map(update_clip, self.scored)))


def evaluate_videos(directories: Sequence[Path], listing: Listing, split: str, seed: int) -> EvaluationRun:
    """Scores with detect's pipeline. `split` is "all", or a split as prepare assigns it with `seed`."""
    clips, excluded = listing
    infos = {directory: read_model_info(directory) for directory in directories}
    if split != "all":
        splits = assign_splits(clips, seed)
        clips = [clip for clip in clips if splits[clip.name] == split]
    assignment = _assign_clips([_identify_clip(clip) for clip in clips], infos, split)
    selected = [clip for clip in clips if clip.name in assignment.models]
    scored, unread = [], [clip for clip in excluded if clip.unreadable]
    models: dict[Path, Model] = {}

    def run_job(clip: Clip) -> tuple[ScoredClip | None, str]:
        if (directory := assignment.models[clip.name]) not in models:
            models[directory] = Model(directory)
        return _score_clip(models[directory], clip)

    with closing(map_jobs(run_job, selected, on_death=lambda _: (None, "it crashed the decoder"))) as results:
        for clip, (result, problem) in tqdm(
            results, total=len(selected), unit="clip", disable=None, leave=False
        ):
            scored += [result] if result else []
            unread += [ExcludedClip(clip.name, problem, unreadable=True)] if problem else []
    unread.sort(key=lambda clip: clip.name)
    if not any(len(clip.series.times) for clip in scored):
        raise CrashTfError("\n".join(["no clip could be scored:", *describe_excluded_clips(unread)]))
    return EvaluationRun(
        split, scored, assignment, [clip for clip in excluded if not clip.unreadable], unread
    )


def evaluate_records(
    directories: Sequence[Path], records: Path, split: str, scorer: RecordScorer
) -> EvaluationRun:
    """The test split of a fold's model is that fold. `scorer` is a parameter because it needs TensorFlow."""
    manifest = read_manifest(records)
    infos = {directory: read_model_info(directory) for directory in directories}
    clips = {clip.name: clip for info in infos.values() for clip in _select_split(manifest, split, info)}
    assignment = _assign_clips(
        [ClipIdentity(c.name, c.group, c.fingerprint) for c in clips.values()], infos, split
    )
    scored = []
    for directory in infos:
        if assigned := [clips[name] for name, model in assignment.models.items() if model == directory]:
            scored += scorer(directory, records, assigned)
    return EvaluationRun(
        split, scored, assignment, [clip for clip in manifest.dropped if clip.unreadable], []
    )


def _select_split(manifest: Manifest, split: str, info: ModelInfo) -> list[StoredClip]:
    fold = info.training.get("fold")
    if fold == "all" and split == "test":
        fold = None
    return [c for c in (manifest.clips if split == "all" else manifest.select(split, fold)) if not c.copy]


def _assign_clips(
    clips: Sequence[ClipIdentity], infos: Mapping[Path, ModelInfo], split: str
) -> ModelAssignment:
    if len(infos) > 1 and split in TRAINING_SPLITS:
        raise UsageError(f"--split {split} takes one --model")
    if not clips:
        raise CrashTfError(f"the {split} split has no clip: there are too few groups; --split all takes all")
    assignment = assign_models(clips, infos, keep_seen=split in TRAINING_SPLITS)
    if not assignment.models:
        subject = "the model" if len(infos) == 1 else "every model"
        lines = [
            f"nothing is left to test on: {subject} was trained on all {len(clips)} clips",
            *describe_excluded_clips(assignment.seen),
            "Use other footage, or train with --fold and give each fold's model as a --model.",
        ]
        raise CrashTfError("\n".join(lines))
    return assignment


def _identify_clip(clip: Clip) -> ClipIdentity:
    try:
        return ClipIdentity(clip.name, clip.group, compute_clip_fingerprint(clip))
    except UnreadableVideo:  # It is reported when it is scored.
        return ClipIdentity(clip.name, clip.group, "")


def _score_clip(model: Model, clip: Clip) -> tuple[ScoredClip | None, str]:
    """Returns the clip's scores, if it is readable, and a description of what was not scored."""
    reader = ClipReader(clip, get_core_count(), FAST_DECODING)
    try:
        series = collect_series(score_frames(model, reader.frames(), clip.step_rate)).add_gaps(reader.gaps)
    except CrashTfError as error:
        return None, str(error)
    if len(invalid_times := series.times[np.isnan(series.scores)]):
        return None, f"the model's score at {invalid_times[0]:.1f} s is not a number"
    metadata = clip.name, clip.group, clip.source, reader.crashes, reader.duration
    gaps = "; ".join(f"{gap.start:.1f} to {gap.end:.1f} s: {gap.reason}" for gap in series.gaps)
    scored = ScoredClip(*metadata, series, model.info.thresholds["default"], reader.frame_rate)
    return scored, f"scored without {gaps}" if gaps else ""
