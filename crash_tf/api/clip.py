"""The public function behind `crash-tf clip`."""

import math
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import av

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import PathLike, check_new_file, write_atomically
from crash_tf.core.formatting import format_timestamp
from crash_tf.media.intervals import Time, find_interval_segments
from crash_tf.media.remuxer import RemuxJob, plan_remux_jobs
from crash_tf.recordings.timeline import get_span

CONTAINER_SUFFIXES = (".mp4", ".mov", ".mkv", ".ts", ".avi", ".wmv")
MAX_UNREPORTED_SHORTFALL = 0.25
"""Seconds."""
_POSITION = re.compile(r"(-?)(?:(?:(\d{1,6}):)?(\d{1,6}):)?(\d{1,9}(?:[.,]\d*)?|[.,]\d+) ?s?")


@dataclass(frozen=True)
class Clip:
    paths: list[Path]
    """`output`, followed by one numbered file for each change of the camera's encoding settings."""
    start: float
    """The time of the first frame, which is the last key frame at or before the requested start."""
    end: float
    warnings: list[str]


def cut_clip(
    path: PathLike,
    start: Time | str,
    end: Time | str,
    output: PathLike,
    *,
    camera: str | None = None,
) -> Clip:
    """Copies an interval into the new file `output` without re-encoding, across file boundaries.

    `start` and `end` are seconds from the first frame of `path` (also as `[H:]M:S` text), or the camera's
    date and time. `path` is a video file or the directory of a card. `camera` is a name or a stream number.
    """
    output = Path(output).expanduser()
    if output.suffix.lower() not in CONTAINER_SUFFIXES:
        raise UsageError(f"output must end in one of {', '.join(CONTAINER_SUFFIXES)}, not {output.name!r}")
    times = _parse_time("start", start), _parse_time("end", end)
    check_new_file(output)
    segments, requested = find_interval_segments(Path(path).expanduser(), *times, camera)
    jobs = plan_remux_jobs(segments)
    paths = [output, *(output.with_stem(f"{output.stem}_{number}") for number in range(2, len(jobs) + 1))]
    try:
        with ExitStack() as stack:
            for job, job_path in zip(jobs, paths, strict=True):
                check_new_file(job_path)
                _write_job(job, stack.enter_context(write_atomically(job_path)))
    except OSError as error:
        raise CrashTfError(f"cannot create {output}: {error.strerror}") from error

    first, last = get_span(segments)
    warnings = []
    if first - requested[0] > MAX_UNREPORTED_SHORTFALL:
        warnings.append(f"the recording starts {first - requested[0]:.1f} s after start")
    if requested[1] - last > MAX_UNREPORTED_SHORTFALL:
        warnings.append(
            f"the recording ends at {format_timestamp(last)}, {requested[1] - last:.1f} s before end"
        )
    if len(jobs) > 1:
        warnings.append(f"the encoding settings change within the interval, so it is in {len(jobs)} files")
    return Clip(paths, jobs[0].start, last, warnings)


def _write_job(job: RemuxJob, path: Path) -> None:
    try:
        job.write(path)
        with av.open(f"file:{path}") as clip:
            if clip.streams.data:  # MPEG-TS accepts any codec, and stores an unknown one as opaque data.
                raise ValueError("unsupported codec")
    except (ValueError, av.FFmpegError) as error:
        if isinstance(error, OSError):
            raise
        hint = "" if path.suffix.lower() == job.suffix else f"; use an output that ends in {job.suffix}"
        cause = getattr(error, "strerror", error)
        raise CrashTfError(f"cannot copy this video into a {path.suffix} file ({cause}){hint}") from error


def _parse_time(name: str, value: Time | str) -> Time:
    if isinstance(value, str):
        if match := _POSITION.fullmatch(value.strip()):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0")[1:])
            return (3600 * hours + 60 * minutes + seconds) * (-1 if match[1] else 1)
        with suppress(ValueError):
            value = datetime.fromisoformat(value.strip())
    if isinstance(value, datetime) and value.tzinfo is None:
        return value
    if isinstance(value, int | float) and math.isfinite(value):
        return float(value)
    raise UsageError(
        f"{name} must be seconds (83.5), a position (1:23.5) or the camera's date and time without a time "
        f"zone (2026-05-14T12:01:23), not {str(value)!r}"
    )
