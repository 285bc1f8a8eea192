"""The jobs that score the files of a scan, and the queue that starts the likeliest crashes first."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from crash_tf.core.errors import CrashTfError
from crash_tf.detection.chunks import plan_chunks
from crash_tf.detection.priority import find_recording_ends, is_cut_off, order_sources
from crash_tf.detection.proxies import SourceScores, score_source
from crash_tf.detection.sources import Source
from crash_tf.detection.worker import WHOLE_FILE, Chunk, DecodeOptions
from crash_tf.scoring.model import Model
from crash_tf.video.naming import parse_filename
from crash_tf.video.reader import open_video

EXCERPT_SECONDS = 10.0
MAX_END_EXCERPT_COUNT = 16
LOCKED_CHUNK_SECONDS = 15.0


@dataclass(frozen=True)
class FileJob:
    source: Source
    path: Path
    """Absolute, like `proxy_path`."""
    proxy_path: Path | None
    threads: int
    chunk: Chunk = WHOLE_FILE
    chunk_count: int = 1
    excerpt_end: float | None = None
    """If set, only the seconds before this time are scored, for a preliminary result. inf is the end."""


@dataclass(frozen=True)
class JobResult:
    chunk: Chunk
    """The interval that was scored. The excerpt of a short file is the whole file."""
    scores: SourceScores


def run_file_job(model: Model, options: DecodeOptions, job: FileJob) -> JobResult:
    chunk = job.chunk
    if job.excerpt_end is not None:
        chunk = _plan_excerpt(job.path, options.fps, job.excerpt_end, model.context_seconds)
    return JobResult(chunk, score_source(model, options, job.path, job.proxy_path, job.threads, chunk))


def _plan_excerpt(path: Path, fps: float | None, end: float, context_seconds: float) -> Chunk:
    try:
        with open_video(path, fps) as video:
            duration = video.duration_hint or 0.0
    except CrashTfError:  # Scoring reports it.
        return WHOLE_FILE
    if duration < 2 * EXCERPT_SECONDS + context_seconds:
        return WHOLE_FILE
    start = max(math.floor(min(end, duration) - EXCERPT_SECONDS), 0)
    return Chunk(
        start, max(end, EXCERPT_SECONDS) if end < duration else math.inf, min(context_seconds, start)
    )


def plan_jobs(
    sources: Sequence[Source], core_count: int, context_seconds: float, splits_locked: bool = False
) -> Iterator[FileJob]:
    """Gives each file its share of the cores among the files after it.

    With `splits_locked`, the locked files share all cores, so that they are complete sooner.
    """
    locked = {source for source in sources if splits_locked and parse_filename(source.path).is_locked}
    remaining_size = sum(source.size + 1 for source in sources)
    for source in sources:
        share = core_count * (source.size + 1) / remaining_size
        if source in locked and (count := core_count // len(locked)) > round(share):
            chunks = plan_chunks(source.path, count, context_seconds, LOCKED_CHUNK_SECONDS)
        else:
            chunks = plan_chunks(source.path, round(share), context_seconds)
        paths = source.path.absolute(), source.proxy.path.absolute() if source.proxy else None
        for chunk in chunks:
            yield FileJob(source, *paths, max(round(share / len(chunks)), 1), chunk, len(chunks))
        remaining_size -= source.size + 1


class JobQueue:
    """Iterating starts the jobs, whose order may change until then.

    With `is_interactive`, the last seconds of recordings and those around impacts are scored in advance.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        core_count: int,
        context_seconds: float,
        impacts: deque[tuple[Path, float]],
        is_interactive: bool,
    ) -> None:
        """A file moves forward when its path and the time of an impact are appended to `impacts`."""
        ends = find_recording_ends(sources) if len(sources) > 1 else []
        self._has_excerpts = is_interactive and len(sources) > 2 * core_count
        self.file_jobs = list(
            plan_jobs(order_sources(sources, ends), core_count, context_seconds, self._has_excerpts)
        )
        self._unstarted: dict[Path, list[FileJob]] = {}
        for job in self.file_jobs:
            self._unstarted.setdefault(job.source.path, []).append(job)
        self._impacts = impacts
        self._running_excerpts: set[Path] = set()
        locked = [job for job in self.file_jobs if parse_filename(job.source.path).is_locked]
        excerpts = [
            self._create_excerpt(source.path, math.inf)
            for source in ends
            if self._has_excerpts and not parse_filename(source.path).is_locked
        ][:MAX_END_EXCERPT_COUNT]
        # A power loss is as telling as a lock, and an excerpt is shorter than a locked file.
        cut_off_count = sum(is_cut_off(job.path) for job in excerpts[:core_count])
        self._first = deque([*excerpts[:cut_off_count], *locked])
        self._rest = deque([*excerpts[cut_off_count:], *self.file_jobs[len(locked) :]])

    def _create_excerpt(self, path: Path, end: float) -> FileJob:
        return replace(self._unstarted[path][0], chunk=WHOLE_FILE, chunk_count=1, excerpt_end=end)

    def finish_excerpt(self, job: FileJob, is_whole_file: bool) -> None:
        self._running_excerpts.discard(job.source.path)
        if is_whole_file:
            self._unstarted[job.source.path] = []

    def __len__(self) -> int:
        return len(self._first) + len(self._rest)

    def __contains__(self, job: object) -> bool:
        return job in self._first or job in self._rest

    def __iter__(self) -> Iterator[FileJob]:
        while job := self._pop_job():
            unstarted = self._unstarted[job.source.path]
            if job.excerpt_end is not None and unstarted:
                self._running_excerpts.add(job.source.path)
                yield job
            elif job in unstarted:
                unstarted.remove(job)
                yield job

    def _pop_job(self) -> FileJob | None:
        while self._impacts:
            path, time = self._impacts.popleft()
            if jobs := self._unstarted.get(path):
                self._rest.extendleft(reversed(jobs))
                if self._has_excerpts:
                    self._first.appendleft(self._create_excerpt(path, time + EXCERPT_SECONDS / 2))
        # A running excerpt may turn out to be the whole file, which then needs no other job.
        for jobs_by_priority in (self._first, self._rest):
            for index, job in enumerate(jobs_by_priority):
                if job.source.path not in self._running_excerpts:
                    del jobs_by_priority[index]
                    return job
        return (self._first or self._rest).popleft() if self else None
