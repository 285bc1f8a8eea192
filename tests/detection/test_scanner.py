import os
import shutil
import subprocess
import sys
import tracemalloc

import av
import numpy as np
import pytest

import crash_tf
from crash_tf import CrashTfError, IncompleteScanWarning
from crash_tf.core.errors import UsageError
from crash_tf.detection import dispatcher, scanner, worker
from crash_tf.detection.jobs import plan_jobs
from crash_tf.detection.sources import Source, identify_source
from crash_tf.scoring.model import Model
from crash_tf.video.quality import QualityMonitor
from tests.scenes import FPS, LAG, SIZE, generate_scene, get_event_starts, write_scene
from tests.videos import add_video_stream, encode_frame, write_video

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def crash(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("clips") / "crash.mp4", crash_at=2)


def test_one_crash_is_one_event(model, crash):
    scan = crash_tf.detect(str(crash), model=model)
    (event,), (video,) = scan.events, scan.videos
    assert event.start == pytest.approx(2 + LAG, abs=0.11)
    assert event.start <= event.peak <= event.end < 3
    assert (video.path, video.status, video.problem, video.duration) == (crash, "ok", None, 4)
    assert (scan.status, scan.problem) == ("ok", None)
    assert event.score == video.scores.max()


def test_a_threshold_beats_a_setting(model, crash):
    assert crash_tf.detect(crash, model=model, setting="strict").threshold == 0.7
    scan = crash_tf.detect(crash, model=model, setting="sensitive", threshold=1)
    assert (scan.threshold, scan.events) == (1, [])


def test_a_directory_of_frames_is_scanned_at_the_given_rate(model, tmp_path):
    import cv2

    for number, frame in enumerate(generate_scene(3, crash_at=2)):
        cv2.imwrite(str(tmp_path / f"{number}.png"), frame)
    scan = crash_tf.detect(tmp_path, model=model, fps=FPS)
    assert (get_event_starts(scan), scan.videos[0].fps) == ([(tmp_path.name, 2)], FPS)


def test_bad_files_are_named_and_the_rest_are_scanned_in_order(model, crash, tmp_path):
    shutil.copy(crash, tmp_path / "c.mp4")
    write_scene(tmp_path / "a.mp4", 1, seed=1)
    (tmp_path / "b.mp4").touch()
    (tmp_path / "d.mp4").write_text("not a video")
    (tmp_path / "e.mp4").write_bytes(crash.read_bytes()[:40])
    with pytest.warns(IncompleteScanWarning, match=r"(?s)b\.mp4.*empty.*d\.mp4.*e\.mp4.*gone\.mp4") as caught:
        scan = crash_tf.detect([tmp_path, tmp_path / "gone.mp4"], model=model)
    assert caught[0].filename == __file__
    assert [video.path.stem for video in scan.videos] == ["a", "b", "c", "d", "e", "gone"]
    assert [video.path.stem for video in scan.unread] == ["b", "d", "e", "gone"]
    assert {video.status for video in scan.unread} == {"unreadable"}
    assert get_event_starts(scan) == [("c.mp4", 2)]
    assert (scan.status, scan.problem.splitlines()[0]) == (
        "partial",
        f"{tmp_path / 'b.mp4'}: the file is empty",
    )


def test_an_output_directory_that_cannot_be_made_is_refused_before_the_scan(model, crash):
    with pytest.raises(CrashTfError, match=r"cannot write to .*crash\.mp4"):
        crash_tf.detect(crash, model=model, output_dir=crash)


def test_nothing_read_is_an_error_and_not_an_empty_list(model, tmp_path):
    for path in (tmp_path, tmp_path / "gone.mp4"):
        with pytest.raises(CrashTfError, match=path.name):
            crash_tf.detect(path, model=model)


def test_a_covered_lens_is_partial_and_the_rest_is_scored(model, tmp_path):
    frames = generate_scene(3, crash_at=1)
    covered = [np.full_like(frames[0], round(frames[-1].mean()))] * 4 * FPS
    with pytest.warns(IncompleteScanWarning, match="covered"):
        scan = crash_tf.detect(write_video(tmp_path / "a.mp4", frames + covered, FPS), model=model)
    (video,) = scan.videos
    assert (scan.status, scan.problem, get_event_starts(scan)) == ("partial", video.problem, [("a.mp4", 1)])
    assert [(gap.start, gap.end) for gap in video.gaps] == [pytest.approx((3, 7), abs=0.25)]


def test_a_crash_after_damage_is_found_and_the_lost_seconds_are_named(model, tmp_path):
    path = write_scene(tmp_path / "a.ts", 8, crash_at=6)
    content = bytearray(path.read_bytes())
    tenth = len(content) // 10
    content[2 * tenth : 3 * tenth] = bytes(tenth)
    path.write_bytes(content)
    with pytest.warns(IncompleteScanWarning, match=r"a\.ts: partial: 1\.\d s to [23]\.\d s: .*damaged"):
        assert get_event_starts(crash_tf.detect(path, model=model)) == [("a.ts", 6)]


def test_both_cameras_of_a_file_are_scanned(model, tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        cameras = [
            (add_video_stream(container, SIZE, FPS), generate_scene(3, at, n))
            for n, at in enumerate([None, 2])
        ]
        for index in range(3 * FPS):
            for stream, frames in cameras:
                container.mux(encode_frame(stream, frames[index], index))
        for stream, _ in cameras:
            container.mux(stream.encode())
    for _ in ("decoded", "stored"):
        front, rear = crash_tf.detect(tmp_path / "a.mp4", model=model, output_dir=tmp_path / "out").videos
        assert [(v.camera, len(v.events)) for v in (front, rear)] == [(0, 0), (1, 1)]
        assert None is not front.camera_name != rear.camera_name


def test_scores_that_are_not_numbers_are_no_all_clear(nan_model, crash):
    with pytest.warns(IncompleteScanWarning, match="not a number"):
        (video,) = crash_tf.detect(crash, model=nan_model).videos
    assert video.status == "partial"
    assert [(gap.start, gap.end) for gap in video.gaps] == [pytest.approx((2, 4), abs=0.3)]
    assert np.isfinite(video.scores).all()


def test_a_failure_midway_keeps_what_was_found_and_is_not_cached(
    model, crash, tmp_path, monkeypatch, decoded
):
    def observe(_, frame):
        if frame.time >= 3:
            raise MemoryError

    with (
        monkeypatch.context() as patch,
        pytest.warns(IncompleteScanWarning, match=r"3\.0 s to 4\.0 s.*Memory"),
    ):
        patch.setattr(QualityMonitor, "observe", observe)
        assert get_event_starts(crash_tf.detect(crash, model=model, output_dir=tmp_path)) == [
            ("crash.mp4", 2)
        ]
    assert not crash_tf.detect(crash, model=model, output_dir=tmp_path).unread
    assert decoded == ["crash.mp4"] * 2


def test_a_worker_that_dies_costs_only_its_file(model, crash, tmp_path, monkeypatch):
    run_job = dispatcher.run_file_job
    monkeypatch.setattr(
        dispatcher,
        "run_file_job",
        lambda *call: os._exit(1) if call[-1].path.name == "a.mp4" else run_job(*call),
    )
    paths = [write_scene(tmp_path / "a.mp4", 1), crash]
    for _ in ("both files are scanned", "only the fatal one is left to scan"):
        with pytest.warns(IncompleteScanWarning, match=r"a\.mp4: unreadable: .*crashed"):
            scan = crash_tf.detect(paths, model=model, output_dir=tmp_path / "out")
        assert get_event_starts(scan) == [("crash.mp4", 2)]


@pytest.mark.parametrize(
    ("sizes", "threads"),
    [([10**9], [8]), ([10**9, 1000, 1000], [8, 4, 8]), ([1000] * 9, [1, 1, 1, 1, 2, 2, 3, 4, 8])],
)
def test_the_decoder_of_a_long_or_a_late_file_gets_the_idle_cores(tmp_path, sizes, threads):
    sources = [Source(tmp_path, size, "", 0) for size in sizes]
    assert [job.threads for job in plan_jobs(sources, 8, 5.0)] == threads


def test_memory_grows_by_the_scores_alone(model, tmp_path):
    frames = generate_scene(2)
    peaks = []
    for repeats in (4, 24):
        path = write_video(tmp_path / f"{repeats}.mp4", (frames + frames[::-1]) * repeats, FPS)
        tracemalloc.start()
        crash_tf.detect(path, model=model)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Keeping even the model's small inputs would take 2.4 MB for the 80 more seconds.
    assert peaks[1] - peaks[0] < 500_000


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ([], {}, "give the path"),
        ("", {}, "empty"),
        ("a.mp4", {"threshold": float("nan")}, "threshold"),
        ("a.mp4", {"threshold": 50}, "threshold"),
        ("a.mp4", {"setting": "lax"}, "sensitive"),
        ("a.mp4", {"fps": 0}, "fps"),
        ("a.mp4", {"annotate": True}, "output_dir"),
        (["a.mp4", "rtsp://me:secret@127.0.0.1/x"], {}, r"^rtsp://\*\*\*@127.0.0.1/x is a live source"),
    ],
)
def test_a_usage_error_names_its_cause(paths, options, message):
    with pytest.raises(UsageError, match=message):
        crash_tf.detect(paths, **options)


def test_a_plain_script_scans_in_parallel_quietly_and_without_the_heavy_libraries(model, crash, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, crash_tf\n"
        "assert 'numpy' not in sys.modules\n"
        "print(len(crash_tf.detect(sys.argv[2:], model=sys.argv[1]).events))\n"
        "assert not {'tensorflow', 'keras', 'sklearn', 'matplotlib', 'ray', 'jinja2'} & set(sys.modules)\n"
    )
    other = write_scene(tmp_path / "other.mp4", 2, crash_at=1, seed=1)
    result = subprocess.run([sys.executable, script, model, crash, other], capture_output=True, text=True)
    assert (result.stdout, result.stderr, result.returncode) == ("2\n", "", 0)


def test_a_file_that_grows_during_the_scan_is_partial_until_the_next_scan(model, tmp_path, monkeypatch):
    path = write_scene(tmp_path / "a.ts", 2)
    run_job = dispatcher.run_file_job

    def run_job_and_append(*arguments):
        result = run_job(*arguments)
        path.write_bytes(path.read_bytes() * 2)
        return result

    with monkeypatch.context() as patch, pytest.warns(IncompleteScanWarning, match="partial.*modified"):
        patch.setattr(dispatcher, "run_file_job", run_job_and_append)
        crash_tf.detect(path, model=model, output_dir=tmp_path / "out")
    (video,) = crash_tf.detect(path, model=model, output_dir=tmp_path / "out").videos
    assert (video.status, video.duration) == ("ok", pytest.approx(4))


def test_each_video_is_reported_before_the_next_is_decoded(model, crash, tmp_path, decoded):
    paths, reports = [crash, write_scene(tmp_path / "a.mp4", 1, seed=1)], []
    scanner.Scanner(Model(model), worker.DecodeOptions(None, False)).scan(
        [identify_source(path) for path in paths],
        0.5,
        on_video=lambda video: reports.append((video.path, len(video.events), len(decoded))),
    )
    assert reports == [(paths[1], 0, 1), (crash, 1, 2)]
