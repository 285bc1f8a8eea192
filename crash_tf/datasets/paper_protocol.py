"""Section III-C of the paper: 60 frames of each crash clip at 10 fps, and of each negative clip at 15 fps."""

from dataclasses import replace

from crash_tf.datasets.clip import Clip, ExcludedClip
from crash_tf.datasets.frame_labels import LABEL_RATE

WINDOW = 60
FRAMES_BEFORE = 5
VSLAB_RATE = 15.0


def select_crash_window(clip: Clip) -> Clip | ExcludedClip:
    """The window with the most crash frames among those with five frames before the crash."""
    frame_count = round((clip.duration or 0) * LABEL_RATE)
    if frame_count <= WINDOW:
        return ExcludedClip(clip.name, f"the paper's protocol needs more than {WINDOW} frames")
    onset = round(clip.crashes[0].start * LABEL_RATE) if clip.crashes else -1
    if onset < FRAMES_BEFORE:
        return ExcludedClip(
            clip.name, f"the paper's protocol needs a crash with {FRAMES_BEFORE} frames before it"
        )
    first = min(onset - FRAMES_BEFORE, frame_count - WINDOW)

    def convert_to_window_time(time: float) -> float:
        return min(round(time * LABEL_RATE) - first, WINDOW) / LABEL_RATE

    crashes = (
        replace(crash, start=convert_to_window_time(crash.start), end=convert_to_window_time(crash.end))
        for crash in clip.crashes
    )
    return replace(
        clip,
        crashes=tuple(crash for crash in crashes if crash.start < crash.end),
        offset=clip.offset + first / LABEL_RATE,
        duration=WINDOW / LABEL_RATE,
        step_rate=LABEL_RATE,
    )


def select_negative_window(clip: Clip) -> Clip | ExcludedClip:
    """The first 60 steps of a VSLab negative, without its official split."""
    if clip.crashes:
        return ExcludedClip(clip.name, "the paper's protocol takes only VSLab's negatives")
    return replace(
        clip, duration=WINDOW / VSLAB_RATE, label_rate=VSLAB_RATE, step_rate=VSLAB_RATE, split=None
    )


WINDOW_SELECTORS = {"a3d": select_crash_window, "dota": select_crash_window, "vslab": select_negative_window}
"""The clips of other dataset kinds are not cut."""
