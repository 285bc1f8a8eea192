import math
from collections import deque
from pathlib import Path

from crash_tf.detection.jobs import JobQueue
from crash_tf.detection.priority import find_recording_ends, order_sources
from crash_tf.detection.sources import Source
from crash_tf.video.mp4 import build_box

SIZES = {
    "Movie/20240501_120000.mp4": 100,
    "Movie/20240501_120100.mp4": 40,
    "Movie/20240501_150000.mp4": 101,
    "Movie/RO/20240501_150030.mp4": 20,
    "Movie/20240501_150100.mp4": 102,
    "Movie/20240501_150200.mp4": 98,
    "Movie/20240501_180000.mp4": 103,
    "Movie/20240501_180100.mp4": 99,
}
SOURCES = [Source(Path(name), size, "", 0) for name, size in SIZES.items()]


def describe_job(job):
    return job.source.size if job.excerpt_end is None else (job.source.size, job.excerpt_end)


def test_locked_files_come_first_and_then_the_last_files_of_recordings():
    order = order_sources(SOURCES, find_recording_ends(SOURCES))
    assert [source.size for source in order] == [20, 99, 98, 40, 103, 102, 101, 100]


def test_a_file_without_an_index_is_the_likeliest_end(tmp_path):
    sources = [Source(tmp_path / f"{index}.mp4", 100, "", 0) for index in range(4)]
    for index, source in enumerate(sources):
        source.path.write_bytes(build_box(b"ftyp") + build_box(b"mdat") + build_box(b"moov") * (index != 1))
    assert find_recording_ends(sources) == [sources[1], sources[3]]


def test_an_impact_in_the_telemetry_moves_a_file_forward_during_the_scan():
    impacts = deque()
    queue, order = JobQueue(SOURCES, 1, 5.0, impacts, is_interactive=True), []
    for job in queue:
        order.append(describe_job(job))
        if job.excerpt_end is not None:
            queue.finish_excerpt(job, is_whole_file=job.source.size == 40)
        if job.source.size == 20:
            impacts.extend([(SOURCES[0].path, 30.0), (job.source.path, 3.0)])
    end_excerpts = [(size, math.inf) for size in (99, 98, 40)]
    assert order == [20, (100, 35), 100, *end_excerpts, 99, 98, 103, 102, 101]
