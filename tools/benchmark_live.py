"""The latency of live detection: a video is piped in at its frame rate, and each score is timed."""

import json
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import av

from crash_tf.core.errors import CrashTfError
from tools.benchmark_inputs import FPS


def _stream_in_real_time(video: Path, pipe: IO[bytes], start: float) -> None:
    with (
        pipe,
        av.open(f"file:{video}") as source,
        av.open(pipe, "w", "mpegts", container_options={"flush_packets": "1", "max_delay": "0"}) as stream,
    ):
        track = stream.add_stream_from_template(source.streams.video[0], opaque=True)
        for index, packet in enumerate(packet for packet in source.demux(video=0) if packet.size):
            time.sleep(max(start + index / FPS - time.perf_counter(), 0))
            packet.stream = track
            stream.mux(packet)


def measure_score_latencies(command: Sequence[str], video: Path, warmup_seconds: float) -> list[float]:
    """Seconds from sending each frame to receiving its score, for the scores after `warmup_seconds`."""
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        assert process.stdin and process.stdout
        start = time.perf_counter() + warmup_seconds
        sender = pool.submit(_stream_in_real_time, video, process.stdin, start)
        items = [(time.perf_counter() - start, json.loads(line)) for line in process.stdout]
    if process.returncode:
        gaps = [item for _, item in items if item["kind"] == "unread"]
        raise CrashTfError(f"live detection failed or lost frames: {gaps}")
    sender.result()
    return [
        arrival_time - item["time"]
        for arrival_time, item in items
        if item["kind"] == "score" and item["time"] >= warmup_seconds
    ]
