"""Scores the files independently and in parallel, then finds the events of each recording."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np

from crash_tf.core.parallel import map_jobs
from crash_tf.core.problems import Gap, Problem, ProblemKind, UnreadableVideo
from crash_tf.detection.boundaries import (
    RescoreJob,
    merge_boundary_scores,
    plan_rescoring,
    run_rescore_job,
    uses_images,
)
from crash_tf.detection.cache import MIN_INDEXED_FILE_COUNT, ScoreCache
from crash_tf.detection.dispatcher import Dispatcher, ProgressCallback
from crash_tf.detection.impacts import read_impacts_in_background
from crash_tf.detection.proxies import SourceScores, get_rescoring_threshold
from crash_tf.detection.recording import (
    Recording,
    ScoredRecording,
    deduplicate_events,
    find_recordings,
    get_standalone_result,
)
from crash_tf.detection.results import Scan, VideoResult
from crash_tf.detection.snapshot import Snapshot, load_snapshot, save_snapshot
from crash_tf.detection.sources import Source
from crash_tf.detection.worker import DecodeOptions, FileScores
from crash_tf.scoring.model import Model
from crash_tf.video.naming import parse_filename

FILE_MODIFIED = Problem(ProblemKind.OTHER, "the file was modified during the scan: scan it again")


def _is_modified(source: Source) -> bool:
    with suppress(OSError):  # A file that is gone has no new footage.
        return source.is_modified()
    return False


def _mark_modified(file: FileScores) -> FileScores:
    gap = Gap(file.video.duration, file.video.duration, FILE_MODIFIED)
    return file if file.video.status == "unreadable" else replace(file, series=file.series.add_gaps([gap]))


def _include_proxies(sources: Sequence[Source]) -> list[Source]:
    return [file for source in sources for file in (source, source.proxy) if file]


def _list_cameras(results: Mapping[Source, SourceScores]) -> list[FileScores]:
    return [camera for scores in results.values() for camera in scores.cameras]


@dataclass(frozen=True)
class Scanner:
    model: Model
    options: DecodeOptions
    output_dir: Path | None = None
    ray_address: str | None = None

    @cached_property
    def cache(self) -> ScoreCache:
        return ScoreCache(self.output_dir, (self.model.fingerprint, self.options))

    def scan(
        self,
        found: Sequence[Source | UnreadableVideo],
        threshold: float,
        candidate_threshold: float | None = None,
        progress: ProgressCallback = lambda *_: None,
        on_video: Callable[[VideoResult], object] | None = None,
    ) -> Scan:
        """`on_video` receives a preliminary result for each video, or part of one, once it has been decoded.

        That result ignores the other files, so the final one may move, merge or drop its events. An exception
        from either callback cancels the scan; the files that are complete stay cached.
        """
        sources = [source for source in found if isinstance(source, Source)]

        def on_file(file: FileScores) -> None:
            if on_video:
                on_video(get_standalone_result(file, threshold, candidate_threshold))

        dispatcher = Dispatcher(
            self.model, self.options, self.cache, self.ray_address, progress, on_file if on_video else None
        )
        # A card has one entry of each kind, which its next scan replaces.
        card = [str(parse_filename(source.path).card_directory) for source in sources[:1]]
        # The model's thresholds select the proxy steps and the boundaries that are rescored.
        snapshot_key = "snapshot", card, self.model.info.thresholds
        with read_impacts_in_background(
            sources, self.cache, ("impacts", card), dispatcher.add_impact
        ) as impacts:
            recordings = self._restore_recordings(sources, dispatcher, snapshot_key)
            recordings = recordings or self._score_recordings(sources, dispatcher, snapshot_key)
        videos = deduplicate_events(
            [v for r in recordings for v in r.get_results(threshold, candidate_threshold)]
        )
        videos += [
            VideoResult(Path(e.source), "unreadable", e.reason) for e in found if not isinstance(e, Source)
        ]
        order = {s.path if isinstance(s, Source) else Path(s.source): index for index, s in enumerate(found)}
        order |= {source.proxy.path: order[source.path] for source in sources if source.proxy}
        videos.sort(key=lambda video: (order[video.path], parse_filename(video.path).is_proxy, video.camera))
        return Scan(tuple(videos), threshold, candidate_threshold, self.cache.problem, impacts)

    def _restore_recordings(
        self, sources: list[Source], dispatcher: Dispatcher, key: object
    ) -> list[ScoredRecording] | None:
        """Returns None unless the sources are those of the snapshot, and no more of them can be read."""
        if not (snapshot := load_snapshot(self.cache, key, sources)):
            return None
        incomplete = [s for s in _include_proxies(sources) if s.path in snapshot.incomplete_paths]
        files = _list_cameras(dispatcher.score_sources(incomplete, len(sources) - len(incomplete)))
        if any(file.thumbnails for file in files):
            return None
        return [*snapshot.recordings, *(recording.finish() for recording in find_recordings(files))]

    def _score_recordings(
        self, sources: list[Source], dispatcher: Dispatcher, key: object
    ) -> list[ScoredRecording]:
        results = dispatcher.score_sources(sources)
        proxies = [s.proxy for s in sources if s.proxy and results[s].proxy_use == "separate"]
        results |= dispatcher.score_sources(proxies, len(sources))
        modified = list(filter(_is_modified, results))
        for source in modified:
            results[source] = SourceScores(list(map(_mark_modified, results[source].cameras)))
        recordings = find_recordings(_list_cameras(results))
        self._rescore_boundaries(recordings, results)
        finished = [recording.finish() for recording in recordings]

        incomplete = {source: scores for source, scores in results.items() if not scores.is_complete}
        is_reproducible = not (
            modified
            or any(file.thumbnails for file in _list_cameras(incomplete))
            or any(gaps for recording in recordings for gaps in recording.extra_gaps)
        )
        if self.output_dir and is_reproducible and len(sources) >= MIN_INDEXED_FILE_COUNT:
            paths = {source.path for source in incomplete}
            complete = [recording for recording in finished if recording.timeline.videos[0].path not in paths]
            save_snapshot(self.cache, key, sources, Snapshot(complete, paths))
        return finished

    def _rescore_boundaries(
        self, recordings: list[Recording], sources: Mapping[Source, SourceScores]
    ) -> None:
        source_keys = {file.path.absolute(): file.key for file in _include_proxies(list(sources))}
        proxy_paths = {
            source.path.absolute(): source.proxy.path.absolute()
            for source, scores in sources.items()
            if source.proxy and scores.proxy_use == "scored"
        }

        def create_proxy_job(job: RescoreJob) -> RescoreJob | None:
            """A change of resolution would disturb the motion, so either all segments use one or none."""
            if any(s.video.path not in proxy_paths for s in job.segments):
                return None
            segments = [
                replace(s, video=replace(s.video, path=proxy_paths[s.video.path])) for s in job.segments
            ]
            return replace(job, segments=segments)

        def get_key(job: RescoreJob) -> object:
            spans = [
                (source_keys[s.video.path], s.video.camera, s.start, s.end, s.offset) for s in job.segments
            ]
            return job.start, job.end, spans

        def run_jobs(jobs: Iterable[RescoreJob]) -> dict[RescoreJob, np.ndarray | None]:
            results = {job: self.cache.load_steps(get_key(job)) for job in jobs}
            finished = map_jobs(
                partial(run_rescore_job, self.model, self.options),
                [job for job, rows in results.items() if rows is None],
                self.ray_address,
                on_death=lambda job: None,
            )
            with closing(finished):
                for job, rows in finished:
                    results[job] = rows
                    if rows is not None:
                        self.cache.save_steps(get_key(job), rows)
            return results

        jobs = {recording: plan_rescoring(self.model, recording) for recording in recordings}
        # A model without images has jobs only where its score is elevated.
        originals = {
            proxy_job: job
            for job in chain(*jobs.values())
            if uses_images(self.model) and (proxy_job := create_proxy_job(job))
        }
        results: dict[RescoreJob, np.ndarray | None] = {
            originals[job]: rows
            for job, rows in run_jobs(originals).items()
            if rows is not None and len(rows) and rows[:, 1].max() < get_rescoring_threshold(self.model)
        }
        results |= run_jobs(job for job in chain(*jobs.values()) if job not in results)
        for recording, own_jobs in jobs.items():
            merge_boundary_scores(self.model, recording, {job: results[job] for job in own_jobs})
