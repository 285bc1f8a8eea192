"""Reads records as a cascade's inputs, and computes both stages' embeddings of whole clips."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from crash_tf.models.cascade_proposer import PROPOSER_WINDOW, merge_members
from crash_tf.models.cascade_verifier import VERIFIER_STEP_INTERVAL, VERIFIER_WINDOW
from crash_tf.models.windowed import get_window_indices
from crash_tf.records.manifest import Manifest, StoredClip
from crash_tf.records.shards import read_examples
from crash_tf.records.tfrecord import read_example
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.cascade_calibration import EmbeddedClip, compute_proposal_scores
from crash_tf.training.graphs import FRAMES_PER_CALL, compile_model
from crash_tf.training.progress import create_progress_bar


@dataclass(frozen=True)
class StoredFrames:
    """A clip's frames, decoded on demand."""

    path: Path
    offsets: np.ndarray
    spec: StreamSpec

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        frames = []
        with self.path.open("rb") as file:
            for offset in self.offsets[indices].tolist():
                file.seek(offset)
                frames.append(self.spec.decode_step("rgb", read_example(file)["rgb"]))
        return np.stack(frames)


def read_clip(
    records: Manifest, spec: StreamSpec, clip: StoredClip
) -> tuple[np.ndarray, np.ndarray, StoredFrames]:
    """Returns the index of each stored step, its motion, and the frames."""
    rows = [
        (e["step"], spec.decode_step("motion", e["motion"]), o)
        for o, e in read_examples(records.folder, clip)
    ]
    steps, motion, offsets = map(np.array, zip(*rows, strict=True))
    return steps, motion, StoredFrames(records.folder / clip.file, offsets, spec)


def pad_motion(motion: np.ndarray) -> np.ndarray:
    """A batch of one clip, preceded by the unmeasured steps that fill its first window."""
    return np.pad(motion, [(PROPOSER_WINDOW - 1, 0), (0, 0)])[None]


def embed_clips(
    model: keras.Model, records: Manifest, clips: Sequence[StoredClip], gate: float = 0.0
) -> list[EmbeddedClip]:
    """The verifier runs only on the steps whose first-stage score is at least `gate`."""
    spec = records.require_streams(("rgb", "motion"), model.input["rgb"].shape[2:4])
    propose, encode, verify = (
        compile_model(model.get_layer(n)) for n in ("proposer", "verifier_encoder", "verifier_head")
    )
    verification_size = model.get_layer("combiner").input["verification"].shape[1]

    def embed_clip(clip: StoredClip) -> EmbeddedClip:
        steps, motion, frames = read_clip(records, spec, clip)
        proposal = np.asarray(merge_members(propose(pad_motion(motion))[0]))
        has_frame = steps % VERIFIER_STEP_INTERVAL == 0
        has_frame[0] = True
        frame_rows, latest_frames = np.flatnonzero(has_frame), has_frame.cumsum() - 1
        windows = frame_rows[get_window_indices(len(frame_rows), VERIFIER_WINDOW)]
        needed = np.unique(latest_frames[compute_proposal_scores(model, proposal) >= gate])
        verification = np.zeros((len(frame_rows), verification_size), np.float32)
        features: dict[int, np.ndarray] = {}
        for batch in map(list, itertools.batched(needed, FRAMES_PER_CALL, strict=False)):
            rows = np.unique(windows[batch]).tolist()
            features = {row: features[row] for row in rows if row in features}
            for missing in itertools.batched(
                [r for r in rows if r not in features], FRAMES_PER_CALL, strict=False
            ):
                features.update(zip(missing, encode(frames[np.array(missing)]).numpy(), strict=True))
            maps = np.array([[features[row] for row in window] for window in windows[batch].tolist()])
            verification[batch] = verify(maps)
        metadata = clip.name, clip.group, clip.source, clip.crashes, clip.duration, steps / clip.step_rate
        return EmbeddedClip(*metadata, proposal, verification[latest_frames], clip.frame_rate)

    embedded = []
    with create_progress_bar(len(clips), "Scoring", "clip") as progress_bar:
        for clip in clips:
            embedded.append(embed_clip(clip))
            progress_bar.update()
    return embedded
