"""The choices that a caller makes for a scan, their defaults and their checks."""

import math

from crash_tf.core.errors import UsageError, check_choice

FAST_DECODING: bool | None = None
"""The default `fast` of a scan, as for `open_video`: the shortcuts that tools.evaluate_decoding validates."""


def check_options(threshold: float | None, setting: str, fps: float | None) -> None:
    from crash_tf.scoring.model_directory import SETTINGS

    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"the threshold must be from 0 to 1, not {threshold}")
    check_choice("the setting", setting, SETTINGS)
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError(f"fps must be a positive number, not {fps}")
