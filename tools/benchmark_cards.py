"""The benchmark's rows for whole memory cards: proxies, the first crash, and a rescan."""

import os
import pty
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import av
import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_directory_atomically
from crash_tf.core.formatting import format_duration
from crash_tf.demo import scene
from crash_tf.detection.proxies import SourceScores
from crash_tf.detection.results import VideoResult
from crash_tf.detection.scanner import Scanner
from crash_tf.detection.sources import Source, identify_source
from crash_tf.detection.worker import DecodeOptions, FileScores
from crash_tf.media.encoder import encode_video
from crash_tf.recordings.thumbnails import ACTIVITY_RATE, THUMBNAIL_SIZE, ThumbnailSeries
from crash_tf.scoring.model import Model
from crash_tf.scoring.options import FAST_DECODING
from crash_tf.scoring.series import ScoreSeries
from crash_tf.video.mp4 import build_box
from tools.benchmark_inputs import FPS, FULL_HD, Inputs, VideoFormat, run_ffmpeg
from tools.benchmark_timing import CRASH_TF, Row, run_process

FILE_SECONDS = 60
PROXY_CARD_SECONDS = 300
PROXY_HEIGHT, PROXY_KILOBITS = 360, 1000
HOUR_FORMAT = VideoFormat(360, "H.264", 1)
"""Quick to scan, so that start-up is a larger share of the scan than with a camera's files."""
CRASH_SECONDS, CRASH_TIME = 8, 6.4
RESCAN_FILE_COUNT = 3000


def get_proxy_options(height: int, kilobits: int) -> tuple[object, ...]:
    """ffmpeg's output options for a proxy as a camera encodes it: no B-frames, a fixed bit rate."""
    return (
        *("-an", "-vf", f"scale=-2:{height}", "-c:v", "libx264", "-preset", "superfast", "-bf", 0, "-g", 30),
        *("-b:v", f"{kilobits}k", "-maxrate", f"{kilobits}k", "-bufsize", f"{kilobits}k", "-f", "mp4"),
    )


def measure_proxies(inputs: Inputs, model: Path) -> Iterator[Row]:
    clips = sorted(inputs.get_clips(PROXY_CARD_SECONDS, FILE_SECONDS).iterdir())
    if not (card := inputs.directory / "proxy_card").exists():
        with write_directory_atomically(card) as directory:
            for chapter, clip in enumerate(clips, 1):
                (directory / f"GX{chapter:02}0001.MP4").hardlink_to(clip)
                options = get_proxy_options(PROXY_HEIGHT // (6 if inputs.smoke else 1), PROXY_KILOBITS)
                run_ffmpeg("-i", clip, *options, directory / f"GL{chapter:02}0001.LRV")
    baseline = sum(run_ffmpeg("-i", clip, "-f", "null", "-") for clip in clips)
    seconds = run_process(*CRASH_TF, "detect", card, "--model", model).seconds
    name = f"`detect`, {len(clips)} one-minute files of {FULL_HD} with {PROXY_HEIGHT}p proxies"
    yield Row(name, seconds, "s", "ffmpeg decoding the full-size files", baseline)


def _write_unique_copy(path: Path, content: bytes) -> None:
    """A `free` box with the name prevents deduplication by fingerprint."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content + build_box(b"free", path.name.encode()))


def _write_crash_video(normal: Path, seconds: float, directory: Path) -> bytes:
    """`seconds` of `normal`, and then a drawn crash."""
    images = scene.generate_street_frames(CRASH_SECONDS, 0, crash_at=CRASH_TIME)
    frames = (av.VideoFrame.from_ndarray(image, format="rgb24") for image in images)
    encode_video(directory / "crash.mp4", ((i / scene.FPS, frame) for i, frame in enumerate(frames)), [])
    scaling = f"scale={HOUR_FORMAT.height * 16 // 9}:{HOUR_FORMAT.height},setsar=1,fps={FPS}"
    run_ffmpeg(
        *("-t", seconds, "-i", normal, "-i", directory / "crash.mp4"),
        *("-filter_complex", f"[0]{scaling}[a];[1]{scaling}[b];[a][b]concat", "-preset", "superfast"),
        *("-bf", 0, "-g", FPS, "-b:v", "1M", "-x264-params", "repeat-headers=1", directory / "joined.mp4"),
    )
    return (directory / "joined.mp4").read_bytes()


def _time_first_crash(command: list[object], crash_name: str, waits_for_end: bool) -> tuple[float, float]:
    """Returns the seconds until a terminal shows a crash in the file `crash_name`, and until the exit."""
    reader, terminal = pty.openpty()
    start, output, shown = time.perf_counter(), b"", None
    with subprocess.Popen(list(map(str, command)), stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux raises it at the end of the output.
            while data := os.read(reader, 1 << 16):
                *lines, output = (output + data).split(b"\n")
                if not shown and any(b"preliminary: crash" in x and crash_name.encode() in x for x in lines):
                    shown = time.perf_counter() - start
                    if not waits_for_end:
                        process.terminate()
    os.close(reader)
    if not shown:
        raise CrashTfError(f"the model found no crash in {crash_name}")
    return shown, time.perf_counter() - start


def measure_first_crash(inputs: Inputs, model: Path) -> Iterator[Row]:
    """The card has four recordings and another locked file. The crash is at the end of the second."""
    normal = inputs.get_video(FILE_SECONDS, HOUR_FORMAT)
    trip_length = 2 if inputs.smoke else 15
    times = [
        datetime(2026, 5, 14, 8) + timedelta(hours=2 * trip, minutes=index)
        for trip in range(4)
        for index in range(trip_length)
    ]
    names = [f"{start:%Y%m%d_%H%M%S}.mp4" for start in times]
    crash_name = names.pop(2 * trip_length - 1)
    with tempfile.TemporaryDirectory(dir=inputs.directory) as temporary_directory:
        directory = Path(temporary_directory)
        crash = _write_crash_video(normal, FILE_SECONDS - CRASH_SECONDS, directory)
        for name in names:
            _write_unique_copy(
                directory / "card" / ("RO" if name == names[-2] else "") / name, normal.read_bytes()
            )
        cases = {
            "a locked file": (directory / "card/RO" / crash_name, crash),
            "a file cut off by a power loss": (
                directory / "card" / crash_name,
                crash[: crash.rindex(b"moov") - 4],
            ),
        }
        total_seconds = 0.0
        for index, (description, (path, content)) in enumerate(cases.items()):
            path.write_bytes(content)
            arguments = directory / "card", "--model", model, "--output_dir", directory / f"output_{index}"
            shown, seconds = _time_first_crash([*CRASH_TF, "detect", *arguments], crash_name, not index)
            path.unlink()
            total_seconds = total_seconds or seconds
            footage = f"{format_duration(len(times) * FILE_SECONDS)} of {HOUR_FORMAT}"
            yield Row(
                f"First crash shown, in {description}, {footage}", shown, "s", "the whole scan", total_seconds
            )


def _create_synthetic_scores(path: Path, rng: np.random.Generator, has_crash: bool) -> SourceScores:
    """Those of one minute that is related to no other file."""
    step_times = np.arange(10 * FILE_SECONDS) / 10
    series = ScoreSeries(step_times, rng.random(len(step_times)) ** 8 / 21, 0 * step_times)
    if has_crash:
        series.scores[300:310] = 0.9999
    times = np.concatenate([np.arange(0, 6, 1 / FPS), np.arange(6, 54), np.arange(54, FILE_SECONDS, 1 / FPS)])
    pictures = rng.integers(256, size=(len(times), np.prod(THUMBNAIL_SIZE)), dtype=np.uint8)
    activity = rng.random(ACTIVITY_RATE * FILE_SECONDS).astype(np.float16)
    thumbnails = ThumbnailSeries(times, pictures, activity, np.array([1080, 1920]))
    return SourceScores([FileScores(VideoResult(path, "ok", duration=FILE_SECONDS), series, thumbnails)])


def measure_rescan(inputs: Inputs, model: Path) -> Iterator[Row]:
    """Synthetic scores are written to the cache, in place of a first scan of 50 hours of footage."""
    count, rng = 30 if inputs.smoke else RESCAN_FILE_COUNT, np.random.default_rng(0)
    inputs.directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=inputs.directory) as temporary_directory:
        card, output, video = (Path(temporary_directory, name) for name in ("card", "output", "grey.mp4"))
        run_ffmpeg("-f", "lavfi", "-i", f"color=gray:64x36:r={FPS}:d={FILE_SECONDS}", video)
        cache = Scanner(Model(model), DecodeOptions(None, FAST_DECODING), output).cache
        for index in range(count):
            _write_unique_copy(path := card / f"DCIM/FILE{index:04}.MP4", video.read_bytes())
            source = identify_source(path)
            assert isinstance(source, Source)
            cache.save_file(source.key, _create_synthetic_scores(path, rng, has_crash=index % 15 == 0))
        command = *CRASH_TF, "detect", card, "--model", model, "--output_dir", output
        first_seconds = run_process(*command).seconds
        seconds = statistics.median(run_process(*command).seconds for _ in range(3))
    name = (
        f"Rescan of an unchanged card of {count:,} one-minute files with {count // 15} incidents, median of 3"
    )
    yield Row(name, seconds, "s", "relating their cached scores, into a new catalog", first_seconds)
