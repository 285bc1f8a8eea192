"""Runs the jobs that score a scan's files, caches their results, and reports each as it arrives."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from crash_tf.core.parallel import get_core_count, map_jobs
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.detection.cache import ScoreCache
from crash_tf.detection.chunks import merge_chunks
from crash_tf.detection.jobs import FileJob, JobQueue, JobResult, run_file_job
from crash_tf.detection.proxies import SourceScores, get_rescoring_threshold
from crash_tf.detection.results import VideoResult
from crash_tf.detection.sources import Source
from crash_tf.detection.worker import WHOLE_FILE, Chunk, DecodeOptions, FileScores
from crash_tf.scoring.model import Model

ProgressCallback = Callable[[float, int, int], None]
"""Receives the completed fraction of the work, the count of completed files, and the count of all files."""

WORKER_DIED = "the worker process that read it crashed or ran out of memory"
NOT_SCANNED_YET = Problem(ProblemKind.OTHER, "the scan has not finished")


def _attach_source(source: Source, scores: SourceScores) -> SourceScores:
    proxy = source.proxy.path if source.proxy and scores.proxy_use == "scored" else None
    changes = partial(replace, path=source.path, fingerprint=source.fingerprint, scanned_proxy=proxy)
    return replace(scores, cameras=[replace(file, video=changes(file.video)) for file in scores.cameras])


def _select_chunk(file: FileScores, chunk: Chunk) -> FileScores:
    """Drops the steps of the warm-up, and marks the rest of the file as not scanned."""
    series, duration = file.series, file.video.duration
    gaps = [Gap(0.0, chunk.start, NOT_SCANNED_YET)] if chunk.start else []
    gaps += [Gap(chunk.end, duration, NOT_SCANNED_YET)] if math.isfinite(chunk.end) else []
    return replace(file, series=series[series.times >= chunk.start].add_gaps(gaps))


def _merge_results(results: Sequence[JobResult]) -> SourceScores | None:
    """Returns None if the chunks disagree, or if only some of them could use the proxy."""
    proxy_use, *other_uses = {result.scores.proxy_use for result in results}
    cameras = None if other_uses else merge_chunks([(r.chunk, r.scores.cameras) for r in results])
    return SourceScores(cameras, proxy_use) if cameras else None


@dataclass
class Dispatcher:
    model: Model
    options: DecodeOptions
    cache: ScoreCache
    ray_address: str | None
    progress: ProgressCallback
    on_file: Callable[[FileScores], None] | None
    """Receives each camera of a file, chunk or excerpt that has been decoded."""
    _impacts: deque[tuple[Path, float]] = field(default_factory=deque)

    def add_impact(self, path: Path, time: float) -> None:
        """Moves the file forward, if its job has not started. Another thread may call it."""
        self._impacts.append((path, time))

    def score_sources(self, sources: Sequence[Source], done_count: int = 0) -> dict[Source, SourceScores]:
        """`done_count` is the number of the scan's other files."""
        results = {
            source: _attach_source(source, cached)
            for source in sources
            if (cached := self.cache.load_file(self._get_cache_key(source), source.path))
        }
        queue = JobQueue(
            [source for source in sources if source not in results],
            1 if self.ray_address else get_core_count(),
            self.model.context_seconds,
            self._impacts,
            is_interactive=bool(self.on_file and not self.ray_address),
        )
        fractions: dict[Source, dict[Chunk, float]] = {job.source: {} for job in queue.file_jobs}
        total_size, done_size = sum(source.size + 1 for source in fractions), 0.0

        def update_progress(job: FileJob, fraction: float, is_done: bool = False) -> None:
            nonlocal done_size
            own = fractions[job.source]
            previous = min(sum(own.values()), 1.0)
            if is_done:
                own[WHOLE_FILE] = 1.0
            elif job.excerpt_end is None:  # A fallback from the proxy to the original starts again at 0.
                own[job.chunk] = max(own.get(job.chunk, 0.0), fraction / job.chunk_count)
            done_size += (min(sum(own.values()), 1.0) - previous) * (job.source.size + 1)
            self.progress(
                min(done_size / total_size, 1.0), done_count + len(results), done_count + len(sources)
            )

        # The only uncached file may be the one that crashes the decoder.
        isolate = done_count + len(sources) > 1
        jobs = list(queue) if self.ray_address else queue
        with closing(self._run_jobs(jobs, queue, update_progress, isolate)) as finished:
            for job, scores in finished:
                results[job.source] = _attach_source(job.source, scores)
                with suppress(OSError):  # The card may have been removed, or the file may still be written.
                    if scores.is_complete and not job.source.is_modified():
                        self.cache.save_file(self._get_cache_key(job.source), scores)
                for camera in results[job.source].cameras:
                    self._report(camera)
                update_progress(job, 1.0, is_done=True)
        return {source: results[source] for source in sources}

    def _get_cache_key(self, source: Source) -> object:
        """The model's fingerprint excludes the threshold that selects which steps of a proxy are rescored."""
        return (source.key, get_rescoring_threshold(self.model)) if source.proxy else source.key

    def _report(self, file: FileScores) -> None:
        if self.on_file:
            self.on_file(file)

    def _run_jobs(
        self,
        jobs: Collection[FileJob],
        queue: JobQueue,
        on_progress: Callable[[FileJob, float], None],
        isolate: bool,
    ) -> Generator[tuple[FileJob, SourceScores]]:
        """Yields each file's last job and its scores.

        A file whose chunks disagree is scored again whole, and without its proxy if a worker died on it.
        """
        parts: dict[Source, list[JobResult]] = defaultdict(list)
        done: set[Source] = set()
        retries: dict[Source, FileJob] = {}
        finished = map_jobs(
            partial(run_file_job, self.model, self.options),
            jobs,
            self.ray_address,
            on_death=lambda job: None,
            on_progress=on_progress,
            isolate=isolate,
        )
        with closing(finished):
            for job, result in finished:
                is_whole = bool(result and result.chunk == WHOLE_FILE)
                if job.excerpt_end is not None:
                    queue.finish_excerpt(job, is_whole)
                if job.source in done or (result is None and job.excerpt_end is not None):
                    continue
                whole_job = replace(
                    job, threads=job.threads * job.chunk_count, chunk=WHOLE_FILE, chunk_count=1
                )
                scores = None
                if result is None and (job.proxy_path or job.chunk_count > 1):
                    retries[job.source] = replace(whole_job, proxy_path=None)
                elif result is None:
                    scores = SourceScores([FileScores(VideoResult(job.path, "unreadable", WORKER_DIED))])
                elif is_whole:
                    scores = result.scores
                else:
                    on_progress(job, 1.0)
                    for camera in _attach_source(job.source, result.scores).cameras:
                        self._report(_select_chunk(camera, result.chunk))
                    if job.excerpt_end is None:
                        parts[job.source].append(result)
                    if len(parts[job.source]) == job.chunk_count and job.excerpt_end is None:
                        scores = _merge_results(parts.pop(job.source))
                        retries[job.source] = whole_job
                if scores:
                    done.add(job.source)
                    is_unverified = job.source.proxy and not job.proxy_path
                    yield job, replace(scores, proxy_use="separate") if is_unverified else scores
        if pending := [job for source, job in retries.items() if source not in done]:
            yield from self._run_jobs(pending, queue, on_progress, isolate=True)
