import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets import reader
from crash_tf.datasets.clip import Clip, Crash, ExcludedClip
from crash_tf.datasets.splits import SPLITS
from crash_tf.records import worker
from crash_tf.records.manifest import FOLD_CHOICES, read_manifest
from crash_tf.records.prepare import prepare_records
from crash_tf.records.shards import read_steps
from crash_tf.records.summary import format_manifest_problems, format_manifest_summary
from crash_tf.scoring.model_directory import SETTINGS, ModelInfo, write_model_info
from crash_tf.streams.registry import StreamSpec
from tests.tiny_depth import compute_expected_depth, make_depth_model
from tests.videos import generate_driving_frames, read_number, write_video

SPEC = StreamSpec(("rgb",), image_size=(24, 32))
SMALL = ("--streams=rgb", "--image_size=24x32")


@pytest.fixture(scope="module")
def prepared(cli, labels, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared") / "records"
    result = cli(
        "prepare", f"--dataset=csv={labels}", "--records", directory, *SMALL, "--copies=1", "--epochs=3"
    )
    assert (result.returncode, result.stderr) == (0, "")
    return read_manifest(directory), result.stdout


@pytest.fixture
def clip(labels):
    return Clip("00.mp4", labels.parent / "00.mp4", "drive", (Crash(0.7, 1.2),), origin="clips.csv, row 2")


def read_clip_steps(records, number=0):
    return list(read_steps(records.folder, records.clips[number], records.spec.streams))


def read_frame_numbers(steps):
    return [read_number(step.inputs["rgb"]) for step in steps]


def write_labels(directory, labels, *rows):
    for name in ("00.mp4", "01.mp4"):
        shutil.copy(labels.parent / name, directory)
    (directory / "clips.csv").write_text("\n".join(["path,start,end", *rows]))
    return f"--dataset=csv={directory / 'clips.csv'}"


def test_every_label_aligns_with_its_frame(prepared):
    records, _ = prepared
    for number, clip in enumerate(records.clips):
        if not clip.copy:
            steps, first = read_clip_steps(records, number), 100 * int(clip.name[:2])
            assert read_frame_numbers(steps) == [first + frame for frame in (*range(0, 60, 3), 59)]
            crash_frames = [first + frame for frame in range(21, 36, 3)] if first % 200 == 0 else []
            assert read_frame_numbers(step for step in steps if step.label) == crash_frames
            assert (clip.duration, clip.frame_rate) == pytest.approx((2, 30))


def test_the_summary_gives_counts_and_balance(prepared):
    rows = [line.split() for line in prepared[1].splitlines()]
    assert rows[0][:5] == ["Kept", "20", "clips", "(40", "s)"]
    assert ["all", "10", "20", "10", "420", "11.9", "%"] in rows
    assert ["train", "8", "16", "8", "336", "11.9", "%"] in rows


@pytest.mark.parametrize("fold", [None, *FOLD_CHOICES])
def test_splits_share_no_group_and_only_training_gets_variants(prepared, fold):
    records, _ = prepared
    train, validation, test = splits = [records.select(split, fold) for split in SPLITS]
    groups = [{clip.group for clip in split} for split in splits]
    assert sorted(group for split in groups for group in split) == [f"drive{number}" for number in range(10)]
    assert [len(split) for split in groups] == {None: [8, 1, 1], "all": [9, 1, 0]}.get(fold, [7, 1, 2])
    assert Counter(clip.copy for clip in train) == {0: 2 * len(groups[0]), 1: 2 * len(groups[0])}
    assert not any(clip.copy for clip in validation + test)


def test_the_folds_test_every_clip_once(prepared):
    tested = [clip.name for fold in range(5) for clip in prepared[0].select("test", fold)]
    assert sorted(tested) == [f"{number:02}.mp4" for number in range(20)]


@pytest.mark.parametrize("crash", [Crash(1.9, 2.0), Crash(1.9, 2.4), Crash(2.1, 2.3)])
def test_a_crash_at_the_very_end_labels_the_last_frame(clip, tmp_path, crash):
    records = prepare_records([replace(clip, crashes=(crash,))], tmp_path / "records", SPEC)
    assert read_frame_numbers(step for step in read_clip_steps(records) if step.label) == (
        [57, 59] if crash.start < 2 else [59]
    )
    assert records.clips[0].crashes[0].end == pytest.approx(2)


def test_a_clip_cut_from_a_video_keeps_its_own_rate(clip, tmp_path):
    cut = replace(clip, offset=1.0, duration=0.4, step_rate=15.0, label_rate=15.0, crashes=(Crash(0.2, 0.3),))
    steps = read_clip_steps(prepare_records([cut], tmp_path / "records", SPEC))
    assert read_frame_numbers(steps) == [30, 32, 34, 36, 38, 40]
    assert [step.time for step in steps if step.label] == [3 / 15, 4 / 15]


def test_variants_depend_on_the_seed_and_have_their_own_labels(clip, tmp_path):
    first, repeated, other = (
        prepare_records([clip], tmp_path / str(n), SPEC, copies=3, seed=s) for n, s in enumerate((1, 1, 2))
    )
    assert first.clips == repeated.clips
    assert len({stored.digest for stored in first.clips + other.clips}) == 7
    for number, copy in enumerate(first.clips):
        (crash,) = copy.crashes
        steps = read_clip_steps(first, number)
        inside = [step.time for step in steps if step.label]
        assert (inside[0], inside[-1]) == pytest.approx((crash.start + 0.05, crash.end - 0.05), abs=0.051)
        assert copy.duration == pytest.approx(steps[-1].time, abs=0.3)


def test_a_short_clip_is_decoded_once_and_a_long_one_is_not_cached(clip, tmp_path, monkeypatch):
    opened, open_video = [], reader.open_road_video
    monkeypatch.setattr(reader, "open_road_video", lambda *a, **k: opened.append(a) or open_video(*a, **k))
    cached = prepare_records([clip], tmp_path / "held", SPEC, copies=2)
    assert len(opened) == 1
    monkeypatch.setattr(worker, "MAX_CACHED_PIXELS", 59 * worker.MIN_FRAME_PIXELS)
    assert prepare_records([clip], tmp_path / "read_again", SPEC, copies=2).clips == cached.clips
    assert len(opened) == 1 + 3


def test_depth_aligns_with_the_frame_and_its_model_is_copied(cli, labels, tmp_path):
    dataset, model = write_labels(tmp_path, labels, "01.mp4,,"), make_depth_model(tmp_path / "depth")
    flags = "--streams=rgb", "--image_size=48x64", "--depth_model", model
    assert cli("prepare", dataset, "--records", tmp_path / "records", *flags).returncode == 0
    records = read_manifest(tmp_path / "records")
    for step in read_clip_steps(records):
        assert np.abs(step.inputs["depth"] - compute_expected_depth(step.inputs["rgb"])).mean() < 0.01
    assert (records.folder / "depth/model.tflite").read_bytes() == (model / "model.tflite").read_bytes()


def test_init_from_stores_what_that_model_takes(cli, labels, tmp_path):
    spec = StreamSpec(("rgb", "depth"), 5.0, (32, 48))
    write_model_info(tmp_path / "model", ModelInfo("two_stream", spec, 4, dict.fromkeys(SETTINGS, 0.5)))
    make_depth_model(tmp_path / "model" / "depth")
    dataset = write_labels(tmp_path, labels, "00.mp4,1,2")
    cli("prepare", dataset, "--records", tmp_path / "records", "--init_from", tmp_path / "model")
    assert read_manifest(tmp_path / "records").spec == spec


def test_prepare_needs_no_tensorflow(cli, labels, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    dataset = write_labels(tmp_path, labels, "00.mp4,1,2", "01.mp4,,")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    result = cli("prepare", dataset, "--records", tmp_path / "records", env=environment)
    assert (result.returncode, result.stderr) == (0, "")
    assert "The validation split has no clips." in result.stdout
    assert read_manifest(tmp_path / "records").spec == StreamSpec(("rgb", "motion"), 10.0, (224, 224))


def test_an_unreadable_video_is_named_and_the_rest_are_kept(cli, labels, tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    dataset = write_labels(tmp_path, labels, "00.mp4,1,2", "notes.mp4,,")
    result = cli("prepare", dataset, "--records", tmp_path / "records", *SMALL)
    assert result.returncode == 1
    assert "dropped notes.mp4" in result.stderr and "row 3" in result.stderr
    assert [clip.name for clip in read_manifest(tmp_path / "records").clips] == ["00.mp4"]


def test_a_damaged_interval_is_named(tmp_path):
    path = write_video(tmp_path / "drive.ts", generate_driving_frames(6, size=(72, 128)))
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : 2 * len(data) // 3] = bytes(2 * len(data) // 3 - len(data) // 3)
    path.write_bytes(data)
    prepare_records([Clip("drive.ts", path, "drive")], tmp_path / "records", SPEC)
    assert format_manifest_problems(read_manifest(tmp_path / "records"))[0].startswith(
        "kept drive.ts without 0:0"
    )


def test_every_label_past_its_videos_end_is_named_and_nothing_is_written(cli, labels, tmp_path):
    dataset = write_labels(tmp_path, labels, "00.mp4,1,2.6", "01.mp4,7,8")
    result = cli("prepare", dataset, "--records", tmp_path / "out" / "records", *SMALL)
    assert result.returncode == 1
    assert all(words in result.stderr for words in ("row 2", "00.mp4", "row 3", "01.mp4", "past the end"))
    assert not list((tmp_path / "out").iterdir())


def test_a_short_download_of_a_published_clip_is_dropped(clip, tmp_path):
    records = prepare_records(
        [clip, replace(clip, name="short", offset=1.0, duration=5.0)], tmp_path / "records", SPEC
    )
    assert [dropped.name for dropped in records.dropped] == ["short"]
    assert {path.name for path in records.folder.iterdir()} == {"manifest.json", records.clips[0].file}


def test_a_source_without_a_training_clip_is_named(clip, tmp_path):
    clips = [replace(clip, split="train"), replace(clip, name="b", group="b", source="van", split="test")]
    summary = format_manifest_summary(prepare_records(clips, tmp_path / "records", SPEC))
    assert "The train split has no clip from van." in summary


def test_control_characters_in_names_are_escaped(clip, tmp_path):
    dropped = [
        ExcludedClip("\x1b[2Jgone", "its video is absent"),
        ExcludedClip("\x1b[2Jbad", "is empty", True),
    ]
    records = prepare_records([clip], tmp_path / "records", SPEC, dropped=dropped)
    assert format_manifest_summary(records)[-1] == r"  \x1b[2Jgone: its video is absent"
    assert format_manifest_problems(records) == [r"dropped \x1b[2Jbad: is empty"]


def test_records_are_replaced_only_on_request_and_only_by_complete_ones(clip, tmp_path):
    directory = tmp_path / "records"
    first = prepare_records(
        [clip], directory, replace(SPEC, streams=("depth",)), depth_model=make_depth_model(tmp_path / "d")
    )
    with pytest.raises(CrashTfError, match="--overwrite"):
        prepare_records([clip], directory, SPEC)
    with pytest.raises(CrashTfError, match="no clip could be read"):
        prepare_records([replace(clip, path=tmp_path / "absent.mp4")], directory, SPEC, overwrite=True)
    assert read_manifest(directory) == first
    prepare_records([clip], directory, SPEC, overwrite=True)
    assert read_manifest(directory).spec == SPEC and not (directory / "depth").exists()


@pytest.mark.parametrize("foreign_name", ["notes.txt", "depth/notes.txt", "manifest.json"])
def test_a_directory_with_other_files_is_never_replaced(clip, tmp_path, foreign_name):
    directory = tmp_path / "records"
    if foreign_name != "manifest.json":
        prepare_records([clip], directory, SPEC)
    (directory / foreign_name).parent.mkdir(exist_ok=True)
    (directory / foreign_name).write_text("mine")
    with pytest.raises(CrashTfError, match=f"holds {foreign_name}"):
        prepare_records([clip], directory, SPEC, overwrite=True)
    assert (directory / foreign_name).read_text() == "mine"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--image_size=224", "HEIGHTxWIDTH"),
        ("--image_size=0x224", "from 16 to 4096"),
        ("--streams=rgb,sound", "any of rgb, depth, motion"),
        ("--streams=depth", "--depth_model"),
        ("--step_rate=nan", "--step_rate"),
        ("--records=", "--records DIR is required"),
        ("clips.csv", "--dataset KIND=PATH"),
    ],
)
def test_a_usage_error_is_explained(cli, labels, tmp_path, flag, message):
    result = cli("prepare", f"--dataset=csv={labels}", "--records", tmp_path / "records", flag)
    assert result.returncode == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_full_disk_gives_a_message_and_no_output(cli, labels, tmp_path):
    resource = pytest.importorskip("resource")
    result = cli(
        *("prepare", f"--dataset=csv={labels}", "--records", tmp_path / "records", *SMALL),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert result.returncode == 1
    assert (
        f"no records were written to {tmp_path / 'records'}" in result.stderr and "too large" in result.stderr
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="sends signals to a process group")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_an_interrupted_prepare_leaves_nothing_that_looks_complete(labels, tmp_path, name):
    command = [
        sys.executable,
        "-m",
        "crash_tf",
        "prepare",
        f"--dataset=csv={labels}",
        *SMALL,
        "--copies=9999",
    ]
    command += ["--records", tmp_path / "records"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while process.poll() is None and not list(tmp_path.glob("*/000*.tfrecord")):
            time.sleep(0.05)
        os.killpg(process.pid, getattr(signal, name))
        stderr = process.stderr.read()
    if name == "SIGINT":
        assert (process.returncode, stderr) == (130, "crash-tf: interrupted\n")
        assert not list(tmp_path.iterdir())
    for directory in (tmp_path / "records", *tmp_path.iterdir()):
        with pytest.raises(CrashTfError, match="not a complete directory of records"):
            read_manifest(directory)
