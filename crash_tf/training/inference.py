"""A Keras model's scores on records. Each frame is encoded once, as in detection."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
from tqdm import tqdm

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.evaluation.matching import ScoredClip
from crash_tf.models.architectures import load_model
from crash_tf.models.windowed import build_feature_extractor, get_head, get_window_indices
from crash_tf.records.manifest import Manifest, StoredClip, read_manifest
from crash_tf.records.shards import read_steps
from crash_tf.records.vectors import Vectors
from crash_tf.scoring.model_directory import read_model_info
from crash_tf.scoring.series import ScoreSeries
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.cascade_calibration import score_embedded_clips
from crash_tf.training.cascade_inference import embed_clips
from crash_tf.training.graphs import FRAMES_PER_CALL, compile_model
from crash_tf.training.plan import require_matching_records

WINDOWS_PER_CALL = 256


def score_clips(
    model: keras.Model,
    spec: StreamSpec,
    window: int,
    records: Manifest,
    clips: Sequence[StoredClip],
    threshold: float = 0.5,
    cached: Mapping[str, Vectors] | None = None,
) -> list[ScoredClip]:
    """`cached` supplies the inputs of `model` that are not in the records."""
    extractor, cached = build_feature_extractor(model), cached or {}
    streams = [name for name in extractor.input if name not in cached]
    encode_frames, run_head = compile_model(extractor), compile_model(get_head(model))

    def score_clip(clip: StoredClip) -> ScoredClip:
        times: list[float] = []
        encoded = []
        steps = read_steps(records.folder, clip, streams, spec.image_size)
        for batch in itertools.batched(steps, FRAMES_PER_CALL, strict=False):
            inputs = {name: np.stack([step.inputs[name] for step in batch]) for name in streams}
            for name, vectors in cached.items():
                inputs[name] = vectors.table[vectors.first_rows[clip.file] + len(times) :][: len(batch)]
            times += [step.time for step in batch]
            encoded.append(encode_frames(inputs))
        features, indices = np.concatenate(encoded), get_window_indices(len(times), window)
        starts = range(0, len(indices), WINDOWS_PER_CALL)
        outputs = [run_head(features[indices[start : start + WINDOWS_PER_CALL]]) for start in starts]
        scores = np.concatenate([output["score"] for output in outputs])
        ages = np.concatenate([output.get("age", np.zeros(len(output["score"]))) for output in outputs])
        if not np.isfinite(scores).all():
            raise CrashTfError(f"the model's scores for {clip.name} are not numbers")
        metadata = clip.name, clip.group, clip.source, clip.crashes, clip.duration
        return ScoredClip(*metadata, ScoreSeries(np.array(times), scores, ages), threshold, clip.frame_rate)

    return [score_clip(clip) for clip in tqdm(clips, "Scoring", unit="clip", leave=False, disable=None)]


def score_records(
    model_directory: Path, records_directory: Path, clips: Sequence[StoredClip], window: int | None = None
) -> list[ScoredClip]:
    """`window` overrides the number of frames that a frames model averages."""
    info, records = read_model_info(model_directory), read_manifest(records_directory)
    require_matching_records(model_directory, info, records)
    model = load_model(model_directory)
    if window not in (None, info.window) and (info.verifier or get_head(model).input.shape[1] is not None):
        raise UsageError(
            f"{model_directory} was trained with --window={info.window}: only a frames model's can change"
        )
    if info.verifier:
        embedded = embed_clips(model, records, clips, info.verifier.gate)
        return score_embedded_clips(model, info.verifier.gate, embedded, *info.select_thresholds("default"))
    return score_clips(model, info.inputs, window or info.window, records, clips, info.thresholds["default"])
