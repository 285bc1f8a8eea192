"""usage: python -m tools.benchmark --footage DIR [--only NAME,...]

Times each path of crash-tf beside a baseline in the same run, and prints a Markdown table. It needs the
ffmpeg program, the test extra, Linux or macOS, and 4 GB in the work directory.
"""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import av
from absl import flags

from crash_tf.catalog.entities import DEFAULT_PADDING
from crash_tf.cli.main import run_command
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.formatting import format_duration
from crash_tf.models.options import ModelOptions
from crash_tf.scoring.model_directory import BUNDLED_DIRECTORY
from crash_tf.streams.registry import StreamSpec
from tools import benchmark_cards
from tools import benchmark_parts as parts
from tools.benchmark_inputs import (
    FPS,
    FULL_HD,
    FULL_HD_HEVC,
    GOP_SECONDS,
    HD,
    OTHER_FORMATS,
    UHD,
    UHD_LOW_BITRATE,
    Inputs,
    VideoFormat,
    run_ffmpeg,
)
from tools.benchmark_live import measure_score_latencies
from tools.benchmark_memory import measure_peak_megabytes
from tools.benchmark_timing import (
    CRASH_TF,
    TABLE_HEADER,
    ProcessResult,
    Row,
    format_table_line,
    run_in_subprocess,
    run_median_of_five,
    run_process,
)
from tools.hardware import get_processor_name

TARGET_NAMES = ("long", "long_720p", "proxies", "first_crash", "rescan", "evidence", "start_up", "memory")
"""The rows that have a target. `--only targets` selects them."""
NAMES = (
    *TARGET_NAMES,
    *("clip", "formats", "python", "directory", "live", "prepare", "evaluate"),
    *("pipeline", "training", "stock", "lstm", "depth", "hour"),
)

FOOTAGE = flags.DEFINE_string(
    "footage", None, "A directory of real MP4 dashcam clips, the source of the inputs."
)
WORK = flags.DEFINE_string("work", "runs/benchmark", "The directory that caches the inputs.")
ONLY = flags.DEFINE_list(
    "only",
    ",".join(NAMES[:-1]),
    f"Any of {', '.join(NAMES)}, or targets for the first {len(TARGET_NAMES)}.",
)
MODEL = flags.DEFINE_string("model", None, "A model directory to use instead of the bundled model.")
BACKBONE = flags.DEFINE_string("backbone", ModelOptions.backbone, "The LSTM's backbone, as for train.")
DEPTH_MODEL = flags.DEFINE_multi_string(
    "depth_model", None, "A converted depth model. The default is Monodepth2 with random weights."
)
SMOKE = flags.DEFINE_bool("smoke", False, "Use tiny inputs, to check the script. The figures mean nothing.")

MINUTE, TEN_MINUTES, HOUR = 60, 600, 3600
DATASET_SECONDS, DATASET_CLIP_SECONDS = 120, 12
MEMORY_BASELINE_SECONDS = 12
FFMPEG_BASELINE = "ffmpeg decoding it"
SCALING_NOTE = f"scaled from {parts.TIMED_CALL_COUNT} windows, without decoding"

type Rows = Iterator[Row]


class Benchmark:
    """Has a `measure_*` method for each of NAMES. Runs that several rows share are cached."""

    def __init__(self, inputs: Inputs, model: Path, temporary_directory: Path) -> None:
        self._inputs, self._model, self._records = inputs, model, temporary_directory / "records"
        self._detect_command = (*CRASH_TF, "detect", "--model", str(model))
        self._spec = StreamSpec(("rgb",), image_size=(32, 32) if inputs.smoke else StreamSpec.image_size)
        self._scans: dict[Path, ProcessResult] = {}
        self._decode_seconds: dict[Path, float] = {}
        self._peak_megabytes: dict[Path, float] = {}

    def _run_scan(self, path: Path) -> ProcessResult:
        if path not in self._scans:
            self._scans[path] = run_process(*self._detect_command, path)
        return self._scans[path]

    def _time_decoding(self, video: Path) -> float:
        if video not in self._decode_seconds:
            self._decode_seconds[video] = run_ffmpeg("-i", video, "-f", "null", "-")
        return self._decode_seconds[video]

    def _get_input(self, seconds: float, video_format: VideoFormat = FULL_HD) -> tuple[Path, str]:
        video, seconds = self._inputs.get_video(seconds, video_format), self._inputs.limit_seconds(seconds)
        megabits = video.stat().st_size * 8e-6 / seconds
        return video, f"{format_duration(seconds)} of {video_format} at {megabits:.0f} Mbit/s"

    def _create_scan_row(self, seconds: float, video_format: VideoFormat) -> Row:
        video, description = self._get_input(seconds, video_format)
        baseline = self._time_decoding(video)
        return Row(f"`detect`, {description}", self._run_scan(video).seconds, "s", FFMPEG_BASELINE, baseline)

    def _measure_memory(self, path: Path) -> float:
        if path not in self._peak_megabytes:
            self._peak_megabytes[path] = measure_peak_megabytes(*self._detect_command, path)
        return self._peak_megabytes[path]

    def _create_memory_row(self, path: Path, description: str, video_format: VideoFormat) -> Row:
        baseline = self._measure_memory(self._inputs.get_video(MEMORY_BASELINE_SECONDS, video_format))
        name = f"Peak memory of all processes, {description}"
        return Row(
            name, self._measure_memory(path), "MB", f"one file of {MEMORY_BASELINE_SECONDS} s", baseline
        )

    def _create_dataset_row(self, command: str, seconds: float) -> Row:
        video, description = self._get_input(DATASET_SECONDS)
        name = f"{command}, {description} in clips of {DATASET_CLIP_SECONDS} s"
        return Row(name, seconds, "s", f"{FFMPEG_BASELINE} as one file", self._time_decoding(video))

    @cached_property
    def _dataset_flag(self) -> str:
        return f"--dataset=csv={self._inputs.write_labels(DATASET_SECONDS, DATASET_CLIP_SECONDS)}"

    @cached_property
    def _prepare_result(self) -> ProcessResult:
        size = "--image_size={}x{}".format(*self._spec.image_size)
        return run_process(*CRASH_TF, "prepare", self._dataset_flag, size, "--records", self._records)

    @property
    def _prepared_records(self) -> Path:
        assert self._prepare_result
        return self._records

    def measure_clip(self) -> Rows:
        video, description = self._get_input(5)
        seconds = run_median_of_five(*self._detect_command, video).seconds
        yield Row(
            f"`detect`, {description}, median of 5", seconds, "s", FFMPEG_BASELINE, self._time_decoding(video)
        )

    def measure_start_up(self) -> Rows:
        seconds = run_median_of_five(*self._detect_command, self._inputs.get_video(0.2)).seconds
        imports = run_median_of_five(
            sys.executable, "-c", "import av, cv2, ai_edge_litert.interpreter"
        ).seconds
        name = "Start-up: all of `detect` on 6 frames, median of 5"
        yield Row(name, seconds, "s", "importing PyAV, OpenCV and LiteRT", imports)

    def measure_long(self) -> Rows:
        yield self._create_scan_row(TEN_MINUTES, FULL_HD)

    def measure_long_720p(self) -> Rows:
        yield self._create_scan_row(TEN_MINUTES, HD)

    def measure_formats(self) -> Rows:
        for video_format in OTHER_FORMATS:
            yield self._create_scan_row(MINUTE if video_format.height <= 1080 else 24, video_format)

    def measure_python(self) -> Rows:
        video, description = self._get_input(MINUTE)
        code = "import sys, crash_tf; assert not crash_tf.detect(sys.argv[1], model=sys.argv[2]).unread"
        seconds = run_process(sys.executable, "-c", code, video, self._model).seconds
        yield Row(
            f"`crash_tf.detect()`, {description}", seconds, "s", FFMPEG_BASELINE, self._time_decoding(video)
        )

    def measure_directory(self) -> Rows:
        clips = self._inputs.get_clips(TEN_MINUTES, GOP_SECONDS)
        name = f"`detect`, {len(list(clips.iterdir()))} clips of {GOP_SECONDS:g} s of {FULL_HD}"
        total_seconds = self._run_scan(self._inputs.get_video(TEN_MINUTES)).seconds
        yield Row(name, self._run_scan(clips).seconds, "s", "the same footage as one file", total_seconds)

    def measure_proxies(self) -> Rows:
        return benchmark_cards.measure_proxies(self._inputs, self._model)

    def measure_first_crash(self) -> Rows:
        return benchmark_cards.measure_first_crash(self._inputs, self._model)

    def measure_rescan(self) -> Rows:
        return benchmark_cards.measure_rescan(self._inputs, self._model)

    def measure_memory(self) -> Rows:
        yield self._create_memory_row(*self._get_input(MINUTE, UHD), UHD)
        clips = self._inputs.get_clips(24, 4 * GOP_SECONDS, UHD)
        yield self._create_memory_row(clips, f"{len(list(clips.iterdir()))} files of {UHD}", UHD)

    def measure_hour(self) -> Rows:
        yield self._create_memory_row(*self._get_input(HOUR, UHD_LOW_BITRATE), UHD_LOW_BITRATE)

    def measure_live(self) -> Rows:
        video, description = self._get_input(24)
        latencies = measure_score_latencies(
            [*self._detect_command, "-", "--scores", "--format=json"], video, warmup_seconds=2
        )
        latency = 1000 * statistics.quantiles(latencies, n=100, method="inclusive")[-1]
        name = f"Live, {description} piped in: frame to score, 99th percentile of {len(latencies)}"
        yield Row(name, latency, "ms", "the time between frames", 1000 / FPS)

    def measure_prepare(self) -> Rows:
        yield self._create_dataset_row("`prepare` with rgb and motion", self._prepare_result.seconds)

    def measure_evaluate(self) -> Rows:
        run = run_process(*CRASH_TF, "evaluate", self._dataset_flag, "--model", self._model)
        yield self._create_dataset_row("`evaluate --dataset`", run.seconds)

    def measure_evidence(self) -> Rows:
        total_seconds = self._inputs.limit_seconds(MINUTE)
        for video_format in (FULL_HD, FULL_HD_HEVC):
            video = self._inputs.get_video(MINUTE, video_format)
            seconds = run_in_subprocess(
                parts.time_evidence, video, total_seconds, [total_seconds / 4, total_seconds / 2], False
            )
            baseline = (
                self._time_decoding(video) * 2 * min(2 + 2 * DEFAULT_PADDING, total_seconds) / total_seconds
            )
            yield Row(
                f"Page and 2 clips, {video_format}", seconds, "s", "ffmpeg decoding as long, scaled", baseline
            )
        video, description = self._get_input(5)
        seconds = run_in_subprocess(parts.time_evidence, video, self._inputs.limit_seconds(5), [], True)
        yield Row(f"Annotated copy, {description}", seconds, "s", FFMPEG_BASELINE, self._time_decoding(video))

    def measure_pipeline(self) -> Rows:
        arguments = self._prepared_records, self._inputs.get_video(5)
        batch_count = 2 if self._inputs.smoke else 50
        rate, decoding, memory = run_in_subprocess(parts.measure_input_pipeline, *arguments, 1, batch_count)
        name = "Input pipeline on one core, augmented {}x{}".format(*self._spec.image_size)
        yield Row(name, rate, "frames/s", "decoding the JPEG alone", decoding)
        *_, repeated_memory = run_in_subprocess(parts.measure_input_pipeline, *arguments, 100, batch_count)
        yield Row("Its peak memory, each clip listed 100 times", repeated_memory, "MB", "listed once", memory)

    def measure_training(self) -> Rows:
        records_seconds, memory_seconds = run_in_subprocess(
            parts.time_training_step, self._prepared_records, BACKBONE.value
        )
        batch = f"{parts.TRAINING_BATCH_SIZE} windows of {ModelOptions.window}"
        name = f"Training step, {BACKBONE.value} LSTM, {batch}"
        yield Row(name, records_seconds, "s", "the same step on a batch held in memory", memory_seconds)

    def measure_stock(self) -> Rows:
        video, description = self._get_input(TEN_MINUTES)
        window = run_in_subprocess(
            parts.time_stock_window, self._inputs.get_video(5), self._spec, BACKBONE.value
        )
        scaled = window * self._spec.step_rate * self._inputs.limit_seconds(TEN_MINUTES)
        baseline = f"{BACKBONE.value} LSTM in stock Keras, 10 windows a second, {SCALING_NOTE}"
        yield Row(
            f"`detect`, {description}", self._run_scan(video).seconds, "s", baseline, scaled, is_speedup=True
        )

    def measure_lstm(self) -> Rows:
        video, description = self._get_input(12)
        seconds, scoring, scaled, difference = run_in_subprocess(
            parts.time_streaming_lstm, video, self._spec, BACKBONE.value, 16
        )
        name = f"`detect` with the {BACKBONE.value} LSTM at K = 16, {description}"
        baseline = f"stock `TimeDistributed` per window, {SCALING_NOTE}; scores within {difference:.0e}"
        yield Row(name, seconds, "s", baseline, scaled, is_speedup=True)
        yield Row(
            "Its scoring, without start-up or decoding", scoring, "s", "the same", scaled, is_speedup=True
        )

    def measure_depth(self) -> Rows:
        directories = list(map(Path, DEPTH_MODEL.value or [])) or [self._inputs.directory / "monodepth2"]
        if not (DEPTH_MODEL.value or directories[0].exists()):
            run_in_subprocess(
                parts.write_monodepth2, directories[0], (64, 96) if self._inputs.smoke else (192, 640)
            )
        for directory in directories:
            name, rate, network_rate = run_in_subprocess(
                parts.measure_depth_stage, self._inputs.get_video(5), directory, 20
            )
            yield Row(
                f"Depth stage from {FULL_HD}: {name}", rate, "frames/s", "the network alone", network_rate
            )


def run(arguments: list[str]) -> int:
    names = [name for item in ONLY.value for name in (TARGET_NAMES if item == "targets" else [item])]
    if arguments or not FOOTAGE.value or not set(names) <= set(NAMES):
        raise UsageError(f"give --footage DIR, and to --only any of targets, {', '.join(NAMES)}")
    start, status = time.perf_counter(), 0
    if not shutil.which("ffmpeg"):
        raise CrashTfError("this needs the ffmpeg program on the PATH")
    version = run_process("ffmpeg", "-version").output.split()[2]
    inputs = Inputs(Path(FOOTAGE.value), Path(WORK.value), SMOKE.value)
    print(
        f"{get_processor_name()}; ffmpeg {version}; "
        f"PyAV {av.__version__} with FFmpeg {av.ffmpeg_version_info}."
    )
    print(
        "Smoke test: the figures mean nothing.\n" if SMOKE.value else "", TABLE_HEADER, sep="\n", flush=True
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = Benchmark(inputs, Path(MODEL.value or BUNDLED_DIRECTORY), Path(temporary_directory))
        for name in names:
            measure: Callable[[], Rows] = getattr(benchmark, f"measure_{name}")
            try:
                for row in measure():
                    print(format_table_line(row.format_cells()), flush=True)
            except CrashTfError as error:
                print(f"benchmark: {name} was not measured: {error}", file=sys.stderr)
                status = 1
    print(f"The run took {format_duration(time.perf_counter() - start)}.", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
