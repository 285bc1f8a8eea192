"""Real records written straight from arrays, for tests that need no video."""

from dataclasses import dataclass

import numpy as np

from crash_tf.datasets.clip import compute_crash_ages, is_in_crash
from crash_tf.records.manifest import FOLD_CHOICES, Manifest, StoredClip, read_manifest, write_manifest
from crash_tf.records.shards import StoredStep, write_steps


@dataclass
class SyntheticClip:
    name: str
    steps: list
    """A dict of arrays, by stream, for each step."""
    crashes: tuple = ()
    split: str = "train"
    fold: int = 0
    copy: int = 0


def write_records(directory, spec, clips):
    """Each name is a group. The validation clips also validate under every fold but their own."""
    stored = []
    for number, clip in enumerate(clips):
        times, duration = np.arange(len(clip.steps)) / spec.step_rate, len(clip.steps) / spec.step_rate
        labels, ages = is_in_crash(clip.crashes, times, duration), compute_crash_ages(clip.crashes, times)
        steps = map(StoredStep, times.tolist(), labels.tolist(), ages.tolist(), clip.steps)
        stored.append(
            StoredClip(
                name=clip.name,
                group=clip.name,
                source="synthetic",
                fingerprint=f"synthetic {clip.name}",
                copy=clip.copy,
                crashes=tuple(clip.crashes),
                duration=duration,
                frame_rate=spec.step_rate,
                split=clip.split,
                fold=clip.fold,
                validates=FOLD_CHOICES if clip.split == "validation" else (),
                **write_steps(directory / f"{number:06}.tfrecord", steps, spec.step_rate),
            )
        )
    write_manifest(Manifest(directory, spec, tuple(stored)))
    return read_manifest(directory)
