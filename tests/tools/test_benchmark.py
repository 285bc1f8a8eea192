import shutil
import sys

import av
import pytest

from crash_tf.core.errors import CrashTfError
from crash_tf.video.fingerprint import compute_fingerprint
from tests.videos import generate_driving_frames, write_video
from tools.benchmark_inputs import Inputs
from tools.benchmark_memory import measure_peak_megabytes
from tools.benchmark_timing import Row, run_process

pytest.importorskip("resource", reason="the benchmark needs Linux or macOS")


@pytest.mark.parametrize(("is_speedup", "ratio"), [(False, "0.25"), (True, "4.0 times as fast")])
def test_a_row_shows_the_ratio_to_its_baseline(is_speedup, ratio):
    cells = Row("scan", 2, "s", "decoding", 8, is_speedup).format_cells()
    assert cells == ["scan", "2 s", "decoding", "8 s", ratio]


def test_peak_memory_is_the_sum_over_a_command_and_its_children():
    allocate = "import subprocess, sys, time; data = b'x' * 10**8; "
    parent = allocate + f"subprocess.run([sys.executable, '-Sc', {allocate + 'time.sleep(1)'!r}])"
    assert 200 < measure_peak_megabytes(sys.executable, "-Sc", parent) < 250


@pytest.mark.parametrize("run", [run_process, measure_peak_megabytes])
def test_a_failing_command_raises(run):
    with pytest.raises(CrashTfError, match="no footage"):
        run(sys.executable, "-Sc", "raise SystemExit('no footage')")


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
def test_the_directory_of_clips_holds_the_same_footage_as_the_one_file(tmp_path):
    def read_packets(path):
        with av.open(str(path)) as container:
            return [bytes(packet) for packet in container.demux(video=0) if packet.size]

    write_video(tmp_path / "footage/a.mp4", generate_driving_frames(7.5, size=(36, 64)))
    inputs = Inputs(tmp_path / "footage", tmp_path / "work", smoke=True)
    clips = sorted(inputs.get_clips(600, 1.2).iterdir())
    assert [packet for clip in clips for packet in read_packets(clip)] == read_packets(inputs.get_video(600))
    assert len(set(map(compute_fingerprint, clips))) == 4
