"""Adapts a cascade to a user's clips. Both networks stay frozen; only the combiner's adapter is fitted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_text
from crash_tf.datasets.splits import assign_folds
from crash_tf.evaluation.leakage import ClipIdentity, assign_models
from crash_tf.evaluation.matching import ScoredClip, match_events
from crash_tf.models.architectures import load_model
from crash_tf.models.cascade import replace_adapter
from crash_tf.records.manifest import FOLDS
from crash_tf.scoring.model_directory import ModelInfo
from crash_tf.training import run_directory
from crash_tf.training.cascade import select_device, write_cascade
from crash_tf.training.cascade_adapter import fit_adapter
from crash_tf.training.cascade_calibration import (
    EmbeddedClip,
    compute_proposal_scores,
    run_combiner,
    score_embedded_clips,
)
from crash_tf.training.cascade_inference import embed_clips
from crash_tf.training.cascade_replay import ExampleKind, Examples, read_replay
from crash_tf.training.distribution import translate_cluster_errors
from crash_tf.training.plan import ADAPTATION_OPTIONS, Plan

MAX_STEPS_PER_CLIP, MAX_SCENES_PER_CLIP = 8, 12


def select_user_examples(model: keras.Model, gate: float, clips: Sequence[EmbeddedClip]) -> list[Examples]:
    """For each clip: its highest verified negative steps, each crash's peak, and some other scenes."""
    result = []
    for clip, outputs in zip(clips, run_combiner(model, clips), strict=True):
        order = np.argsort(-outputs["logit"])
        order = order[compute_proposal_scores(model, clip.proposal)[order] >= gate]
        negatives = order[clip.compute_labels()[1][order]]
        parts = [Examples.from_steps(clip, negatives[:MAX_STEPS_PER_CLIP], ExampleKind.USER_NEGATIVE)]
        scenes = np.sort(order)[:: len(order) // MAX_SCENES_PER_CLIP + 1]
        parts.append(Examples.from_steps(clip, scenes, ExampleKind.USER_SCENE))
        for crash in clip.crashes:
            positives = order[replace(clip, crashes=(crash,)).compute_labels()[0][order]]
            parts.append(Examples.from_steps(clip, positives[:1], ExampleKind.USER_CRASH))
        result.append(Examples.concatenate(parts))
    return result


def adapt_model(base: keras.Model, info: ModelInfo, examples: Examples) -> keras.Model:
    """`base` has no adapter. The result shares its networks."""
    combiner = base.get_layer("combiner")
    proposal, verification = np.split(
        np.float32(examples.embeddings), [combiner.input["proposal"].shape[1]], 1
    )
    logits = keras.ops.convert_to_numpy(
        combiner({"proposal": proposal, "verification": verification})["logit"]
    )
    threshold, candidate_threshold = info.select_thresholds("default")
    return replace_adapter(base, fit_adapter(examples, logits, threshold, candidate_threshold or threshold))


def count_events(clips: Sequence[ScoredClip]) -> dict[str, int]:
    counts = {}
    for suffix in ("", "_with_candidates"):
        results = [match_events(c, c.threshold, c.candidate_threshold if suffix else None) for c in clips]
        counts[f"false_alarms{suffix}"] = sum(len(result.false_alarms) for result in results)
        counts[f"found{suffix}"] = sum(bool(event) for result in results for _, event in result.matches)
    return counts


@translate_cluster_errors()
def adapt_cascade(plan: Plan, directory: Path, overwrite: bool = False) -> ModelInfo:
    """Its `training["held_out"]` has event counts before and after, cross-validated by group."""
    info = plan.initial_info
    assert plan.init_from and info and info.verifier
    run_directory.can_resume(directory, plan.get_identity(), overwrite)  # Protects another run's checkpoint.
    spec, gate, cluster = plan.select_spec(("rgb", "motion")), info.verifier.gate, select_device()
    stored = [clip for split in ("train", "validation") for clip in plan.select_clips(split) if not clip.copy]
    if not stored:
        raise CrashTfError(f"{plan.records.folder} has no clip outside the test split: add --fold all")
    initial = load_model(plan.init_from)
    base, replay = replace_adapter(initial, None), read_replay(plan.init_from, initial)
    cluster.log_devices()
    clips = embed_clips(base, plan.records, stored, gate)
    examples = select_user_examples(base, gate, clips)

    cluster.log_message("Fitting the adapter and exporting")
    identities = [ClipIdentity(clip.name, clip.group, clip.fingerprint) for clip in stored]
    unseen = assign_models(identities, {plan.init_from: info}, keep_seen=False).models
    folds, thresholds = assign_folds(stored, plan.options.seed, FOLDS), info.select_thresholds("default")
    before, after = [], []
    for fold in range(FOLDS):
        held_out = [clip for clip in clips if folds[clip.name] == fold and clip.name in unseen]
        others = [e for clip, e in zip(clips, examples, strict=True) if folds[clip.name] != fold]
        if held_out and others:
            model = adapt_model(base, info, Examples.concatenate([replay, *others]))
            before += score_embedded_clips(initial, gate, held_out, *thresholds)
            after += score_embedded_clips(model, gate, held_out, *thresholds)
    report = {
        "clips": len(before),
        "crashes": sum(len(clip.crashes) for clip in before),
        "before": count_events(before),
        "after": count_events(after),
    }

    # The stored examples let a later adaptation keep these verdicts.
    replay = Examples.concatenate([replay, *examples])
    new_info = replace(info, **plan.describe_training(ADAPTATION_OPTIONS, held_out=report))
    run_directory.start_run(directory, plan.get_identity())
    with run_directory.write_model_atomically(directory) as staging:
        write_cascade(adapt_model(base, info, replay), new_info, replay, staging)
        write_text(staging / run_directory.FLAGS_FILE, plan.format_flagfile(new_info, spec))
    return new_info
