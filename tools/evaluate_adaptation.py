"""usage: python -m tools.evaluate_adaptation --records DIR --model DIR ... [--setting NAME]

Measures what dismissals gain. A camera is a crash-free group that a model never saw. Its clips are halved
at random, the false alarms of one half are dismissed, and those of the other half are counted. Recall is on
the crashes that the model never saw, as they are and with the camera's scene substituted for their own.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from absl import flags

from crash_tf.cli.main import run_command
from crash_tf.core.errors import UsageError
from crash_tf.evaluation.matching import match_events
from crash_tf.records.manifest import read_manifest
from crash_tf.scoring.model_directory import SETTINGS, ModelInfo, read_model_info
from crash_tf.training.tensorflow_loader import import_tensorflow

if TYPE_CHECKING:
    import keras

    from crash_tf.training.cascade_calibration import EmbeddedClip
    from crash_tf.training.cascade_replay import Examples

RECORDS = flags.DEFINE_string("records", None, "Records with the rgb and motion streams.")
MODELS = flags.DEFINE_multi_string("model", [], "A cascade, such as one of each fold.")
SETTING = flags.DEFINE_enum("setting", "default", SETTINGS, "The thresholds of the scan.")
REPEATS = flags.DEFINE_integer("repeats", 2, "Random halvings, each used in both directions.", lower_bound=1)

REVIEW_SECONDS = 5.0
"""A dismissal labels this long on each side of a false alarm."""


def _select_interval(clip: EmbeddedClip, time: float) -> EmbeddedClip:
    kept = np.abs(clip.times - time) <= REVIEW_SECONDS
    return replace(
        clip, **{name: getattr(clip, name)[kept] for name in ("times", "proposal", "verification")}
    )


def _substitute_scene(clip: EmbeddedClip, scene: np.ndarray) -> EmbeddedClip:
    verification = clip.verification.copy()
    verification[:, -len(scene) :] = scene
    return replace(clip, verification=verification)


def evaluate_cameras(
    model: keras.Model, info: ModelInfo, replay: Examples, clips: Sequence[EmbeddedClip]
) -> Iterator[tuple[str, Counter[str]]]:
    """Yields the counts of each camera that has false alarms in at least two clips."""
    from crash_tf.models.cascade_verifier import SCENE_SIZE
    from crash_tf.training.cascade_adaptation import adapt_model, count_events, select_user_examples
    from crash_tf.training.cascade_calibration import score_embedded_clips

    assert info.verifier
    gate, thresholds, rng = info.verifier.gate, info.select_thresholds("default"), np.random.default_rng(0)
    crash_clips = [clip for clip in clips if clip.crashes]

    def count(cascade: keras.Model, selected: Sequence[EmbeddedClip]) -> dict[str, int]:
        return count_events(score_embedded_clips(cascade, gate, selected, *thresholds))

    baseline = count(model, crash_clips)
    for group in sorted({clip.group for clip in clips} - {clip.group for clip in crash_clips}):
        own = [clip for clip in clips if clip.group == group]
        alarms = [
            match_events(c, *thresholds).false_alarms
            for c in score_embedded_clips(model, gate, own, *thresholds)
        ]
        if len(alarmed := [index for index, events in enumerate(alarms) if events]) < 2:
            continue
        totals: Counter[str] = Counter()
        for _ in range(REPEATS.value):
            order = [*rng.permutation(alarmed), *rng.permutation(np.setdiff1d(range(len(own)), alarmed))]
            for reviewed, others in ((order[::2], order[1::2]), (order[1::2], order[::2])):
                dismissed = [_select_interval(own[i], event.start) for i in reviewed for event in alarms[i]]
                examples = replay.concatenate([replay, *select_user_examples(model, gate, dismissed)])
                adapted = adapt_model(model, info, examples)
                rows = np.concatenate([own[index].verification[:, -SCENE_SIZE:] for index in others])
                scenes = rng.choice(rows[rows.any(axis=1)], len(crash_clips))
                substituted = list(map(_substitute_scene, crash_clips, scenes))
                totals.update(
                    fits=1,
                    dismissals=len(dismissed),
                    false_alarms_before=sum(len(alarms[index]) for index in others),
                    false_alarms_after=count(adapted, [own[i] for i in others])[
                        "false_alarms_with_candidates"
                    ],
                    crashes=sum(len(clip.crashes) for clip in crash_clips),
                )
                for name, counts in (
                    ("before", baseline),
                    ("after", count(adapted, crash_clips)),
                    ("after, same camera", count(adapted, substituted)),
                ):
                    totals.update(
                        {f"{key} {name}": counts[key] for key in ("found", "found_with_candidates")}
                    )
        yield group, totals


def format_row(name: str, totals: Counter[str]) -> str:
    recalls = [
        " / ".join(
            f"{100 * totals[f'{key} {when}'] / totals['crashes']:.1f}"
            for when in ("before", "after", "after, same camera")
        )
        for key in ("found", "found_with_candidates")
    ]
    false_alarms = f"{totals['false_alarms_before']} to {totals['false_alarms_after']}"
    return (
        f"| {name} | {totals['dismissals'] / totals['fits']:.1f} | {false_alarms} | {' | '.join(recalls)} |"
    )


def run(arguments: list[str]) -> None:
    if arguments or not (RECORDS.value and MODELS.value):
        raise UsageError("give --records DIR and at least one --model DIR")
    records, totals = read_manifest(Path(RECORDS.value)), Counter[str]()
    import_tensorflow()
    from crash_tf.models.architectures import load_model
    from crash_tf.training.cascade_inference import embed_clips
    from crash_tf.training.cascade_replay import read_replay

    print(
        "| Camera | Dismissals a fit | False alarms | Recall before / after / same camera | With candidates |"
    )
    print("|---|---|---|---|---|")
    for directory in map(Path, MODELS.value):
        info, model = read_model_info(directory), load_model(directory)
        if not (info.verifier and info.candidate_thresholds):
            raise UsageError(f"--model={directory} is not a cascade")
        unseen = [clip for clip in records.clips if not clip.copy and clip.group not in info.seen_groups]
        clips = embed_clips(model, records, unseen, info.verifier.gate)
        info = replace(
            info,
            thresholds=dict.fromkeys(SETTINGS, info.thresholds[SETTING.value]),
            candidate_thresholds=dict.fromkeys(SETTINGS, info.candidate_thresholds[SETTING.value]),
        )
        for group, counts in evaluate_cameras(model, info, read_replay(directory, model), clips):
            print(format_row(group, counts), flush=True)
            totals.update(counts)
    print(format_row("All", totals) if totals else "No unseen camera has false alarms in two clips.")


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
