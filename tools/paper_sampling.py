"""A seeded subset of a dataset that keeps as many groups as possible."""

import math
import random
from collections import Counter
from collections.abc import Sequence

from crash_tf.core.problems import UnreadableVideo
from crash_tf.datasets.clip import Clip
from crash_tf.video.reader import open_video


def sample_clips(
    clips: Sequence[Clip], clips_per_group: int | None, max_seconds: float | None, seed: int
) -> list[Clip]:
    """Up to `clips_per_group` clips of each group, none longer than `max_seconds`. None is no limit."""
    group_counts, selected = Counter[str](), set()
    for clip in sorted(clips, key=lambda clip: random.Random(f"{seed} {clip.name!a}").random()):
        has_capacity = group_counts[clip.group] < (clips_per_group or math.inf)
        if has_capacity and (max_seconds is None or _read_duration(clip) <= max_seconds):
            group_counts[clip.group] += 1
            selected.add(clip.name)
    return [clip for clip in clips if clip.name in selected]


def _read_duration(clip: Clip) -> float:
    """0 if the file states none."""
    if clip.duration is not None:
        return clip.duration
    try:
        with open_video(clip.path, fps=clip.fps) as video:
            return (video.duration_hint or 0.0) - clip.offset
    except UnreadableVideo:  # The clip stays selected, so that prepare reports the cause.
        return 0.0
