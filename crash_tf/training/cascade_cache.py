"""Computes the fixed inputs of each cascade stage once, and maps them from a temporary file."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import BinaryIO

import keras
import numpy as np

from crash_tf.models.cascade_verifier import VERIFIER_STEP_INTERVAL
from crash_tf.records.manifest import Manifest, StoredClip
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.cascade_batches import CascadeClip
from crash_tf.training.cascade_inference import StoredFrames, pad_motion, read_clip
from crash_tf.training.graphs import FRAMES_PER_CALL, compile_model
from crash_tf.training.progress import create_progress_bar

WHITENING_FRAME_COUNT = 700


def _cache_inputs(
    compute: Callable[[np.ndarray, StoredFrames], np.ndarray],
    records: Manifest,
    spec: StreamSpec,
    clips: Sequence[StoredClip],
    cache: BinaryIO,
) -> list[CascadeClip]:
    """A CascadeClip has consecutive steps from time 0, so each interval between gaps becomes one."""
    labels, row_counts = [], []
    with create_progress_bar(len(clips), "Caching", "clip") as progress_bar:
        for clip in clips:
            steps, motion, frames = read_clip(records, spec, clip)
            for rows in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(steps) > 1) + 1):
                start, end = steps[rows[[0, -1]]] / clip.step_rate
                crashes = tuple(
                    replace(crash, start=crash.start - start, end=crash.end - start)
                    for crash in clip.crashes
                    if crash.start <= end + 1 / clip.step_rate and start < crash.end
                )
                inputs = compute(motion[rows], replace(frames, offsets=frames.offsets[rows]))
                cache.write(inputs.astype(np.float16).tobytes())
                labels.append((clip.source, crashes, bool(clip.copy)))
                row_counts.append(len(inputs))
            progress_bar.update()
    cache.flush()
    mapped = np.asarray(np.memmap(cache, np.float16, "r", shape=(sum(row_counts), *inputs.shape[1:])))
    parts = np.split(mapped, np.cumsum(row_counts)[:-1])
    return [CascadeClip(*label, part) for label, part in zip(labels, parts, strict=True)]


def cache_summaries(
    summarizer: keras.Model, records: Manifest, spec: StreamSpec, clips: Sequence[StoredClip], cache: BinaryIO
) -> list[CascadeClip]:
    summarize = compile_model(summarizer)
    return _cache_inputs(
        lambda motion, _: summarize(pad_motion(motion))[0].numpy(), records, spec, clips, cache
    )


def cache_features(
    encoder: keras.Model, records: Manifest, spec: StreamSpec, clips: Sequence[StoredClip], cache: BinaryIO
) -> list[CascadeClip]:
    encode = compile_model(encoder)

    def encode_frames(motion: np.ndarray, frames: StoredFrames) -> np.ndarray:
        batches = itertools.batched(
            range(0, len(motion), VERIFIER_STEP_INTERVAL), FRAMES_PER_CALL, strict=False
        )
        return np.concatenate([encode(frames[np.array(batch)]) for batch in batches])

    return _cache_inputs(encode_frames, records, spec, clips, cache)


def sample_frames(records: Manifest, spec: StreamSpec, clips: Sequence[StoredClip], seed: int) -> np.ndarray:
    """About WHITENING_FRAME_COUNT random frames, spread evenly over the original clips."""
    rng, originals = np.random.default_rng(seed), [clip for clip in clips if not clip.copy]
    selected = [originals[index] for index in rng.permutation(len(originals))[:WHITENING_FRAME_COUNT]]
    count = WHITENING_FRAME_COUNT // len(selected)
    return np.concatenate(
        [read_clip(records, spec, clip)[2][rng.permutation(clip.steps)[:count]] for clip in selected]
    )
