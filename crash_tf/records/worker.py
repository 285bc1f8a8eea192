"""One worker's job: a clip and its variants, from video to record files."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from crash_tf.core.parallel import get_core_count
from crash_tf.core.problems import Gap, UnreadableVideo
from crash_tf.datasets.clip import TIME_EPSILON, Clip, Crash, ExcludedClip, compute_crash_ages, is_in_crash
from crash_tf.datasets.reader import ClipReader, LabelError, compute_clip_fingerprint
from crash_tf.records.manifest import StoredClip
from crash_tf.records.shards import StoredStep, filter_steps, write_steps
from crash_tf.records.variants import create_variant
from crash_tf.scoring.model_directory import DEPTH_DIRECTORY
from crash_tf.scoring.options import FAST_DECODING
from crash_tf.streams.depth import DepthModel
from crash_tf.streams.registry import StreamSpec
from crash_tf.streams.sampler import Step, sample_frames, sample_steps
from crash_tf.video.frame import Frame

MAX_CACHED_PIXELS = 160_000_000
"""A clip up to this size (about 350 MB) is decoded once for all its variants, a larger one once for each."""
MIN_FRAME_PIXELS = 250_000
"""The minimum size counted for a frame, which also caches downscaled images."""


@dataclass(frozen=True)
class StoreResult:
    clips: tuple[StoredClip, ...]
    """The original, then its variants."""
    gaps: tuple[Gap, ...]


class _Original(ClipReader):
    """A clip that can be read repeatedly, from memory if it is short."""

    def __init__(self, clip: Clip, max_pixels: int) -> None:
        super().__init__(clip, get_core_count(), FAST_DECODING)
        self._free_pixels = max_pixels
        self._cached: list[Frame] = []

    def frames(self) -> Iterator[Frame]:
        for frame in super().frames():
            self._free_pixels -= max(math.prod(frame.size), MIN_FRAME_PIXELS)
            if self._free_pixels >= 0:
                self._cached.append(frame)
            else:
                self._cached.clear()
            yield frame

    def reread_frames(self) -> Iterable[Frame]:
        return self._cached or super().frames()


class _Variant:
    """Has the attributes of a ClipReader once its frames are exhausted."""

    def __init__(self, frames: Iterable[Frame], crashes: tuple[Crash, ...]) -> None:
        self._frames, self.crashes = frames, crashes
        self.duration = self.frame_rate = 0.0

    def frames(self) -> Iterator[Frame]:
        count, time = 0, 0.0
        for frame in self._frames:
            count, time = count + 1, frame.time
            yield frame
        self.frame_rate = (count - 1) / time if count > 1 and time > 0 else 1.0
        self.duration = count / self.frame_rate


def _label_steps(reader: _Original | _Variant, steps: Iterable[Step]) -> Iterator[StoredStep]:
    """Looks one step ahead, because the last step's label depends on the actual duration."""
    for step, following in itertools.pairwise(itertools.chain(steps, [None])):
        assert step is not None
        label = is_in_crash(reader.crashes, step.time, math.inf if following else reader.duration)
        yield StoredStep(
            step.time, bool(label), float(compute_crash_ages(reader.crashes, step.time)), step.inputs
        )


def store_clip(
    directory: Path, spec: StreamSpec, copies: int, seed: int, job: tuple[int, Clip]
) -> StoreResult | ExcludedClip | LabelError:
    """Stores the steps that detect would count as scored. An error of this clip is returned, not raised."""
    index, clip = job
    spec = replace(spec, step_rate=clip.step_rate or spec.step_rate)
    depth = DepthModel(directory / DEPTH_DIRECTORY, get_core_count()) if spec.needs_depth_model else None
    original, gaps = _Original(clip, MAX_CACHED_PIXELS if copies else 0), list[Gap]()

    def sample_original() -> Iterator[Step]:
        for item in sample_steps(original.frames(), spec, depth):
            if isinstance(item, Gap):
                gaps.append(item)
            else:
                yield item
        gaps[:] = sorted([*original.gaps, *gaps], key=lambda gap: gap.start)

    def is_scorable(time: float) -> bool:
        time = min(max(time, 0.0), original.duration - 0.01) + TIME_EPSILON
        return not any(gap.start <= time < gap.end for gap in gaps)

    def write_copy(reader: _Original | _Variant, steps: Iterable[Step], copy: int) -> StoredClip:
        path = directory / f"{index:06}-{copy:02}.tfrecord"
        written = write_steps(path, _label_steps(reader, steps), spec.step_rate)
        identity = clip.name, clip.group, clip.source, fingerprint, copy
        return StoredClip(*identity, reader.crashes, reader.duration, reader.frame_rate, **written)

    try:
        fingerprint = compute_clip_fingerprint(clip)
        stored = [write_copy(original, sample_original(), 0)]
        if gaps:  # Known only after the steps were written.
            if not (filtered := filter_steps(directory, stored[0], is_scorable)):
                return ExcludedClip(clip.name, f"no step can be scored: {gaps[0].reason}", unreadable=True)
            stored = [filtered]
        # Seeded by content, so that the variants depend neither on the clip's name nor on other clips.
        content_seed = int.from_bytes(hashlib.sha256(fingerprint.encode()).digest())
        for copy in range(1, copies + 1):
            # The quality check precedes augmentation, so that synthetic fades remain negative examples.
            frames = (frame for frame in original.reread_frames() if is_scorable(frame.time))
            rng = np.random.default_rng([seed, copy, content_seed])
            variant = _Variant(*create_variant(frames, original.crashes, rng))
            stored.append(write_copy(variant, sample_frames(variant.frames(), spec, depth), copy))
    except UnreadableVideo as error:
        return ExcludedClip(clip.name, str(error), unreadable=True)
    except LabelError as error:
        # A clip with a stated duration comes from a published dataset, so the download is at fault.
        return error if clip.duration is None else ExcludedClip(clip.name, str(error), unreadable=True)
    return StoreResult(tuple(stored), tuple(gaps))
