"""Synthetic datasets in each layout, whose frames show their own number."""

import json
import pickle
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Crash, is_in_crash
from crash_tf.datasets.reader import ClipReader, compute_clip_fingerprint
from crash_tf.datasets.registry import describe_excluded_clips, read_datasets
from crash_tf.datasets.splits import assign_folds, assign_splits
from crash_tf.streams.registry import StreamSpec
from crash_tf.streams.sampler import sample_frames
from tests.videos import generate_numbered_frames, read_number, write_video

VIDEO = "ab_cd-EF_12"


def read_step_numbers(clip):
    """The frame number that each step shows, and those of the steps in a crash."""
    reader = ClipReader(clip)
    steps = list(sample_frames(reader.frames(), StreamSpec(("rgb",), clip.step_rate or 10, (24, 32))))
    numbers = np.array([read_number(step.inputs["rgb"]) for step in steps])
    labels = is_in_crash(reader.crashes, [step.time for step in steps], reader.duration)
    return numbers.tolist(), numbers[labels].tolist()


def write_frames(directory, numbers, first_name):
    directory.mkdir(parents=True)
    for name, number in enumerate(numbers, first_name):
        cv2.imwrite(str(directory / f"{name:06}.jpg"), generate_numbered_frames(1, first=number)[0])


def apply_fps_filter(path):
    """The frames that ffmpeg's own fps=10 filter takes, which are the ones that were labelled."""
    with av.open(str(path)) as container:
        graph = av.filter.Graph()
        source = graph.add_buffer(template=container.streams.video[0])
        graph.link_nodes(source, graph.add("fps", "10"), graph.add("buffersink")).configure()
        filtered_numbers = []
        for frame in container.decode(video=0):
            graph.push(frame)
            try:
                while True:
                    filtered_numbers.append(read_number(graph.pull().to_ndarray(format="rgb24")))
            except BlockingIOError:
                pass
    return filtered_numbers


def create_a3d_record(first, frames, crash, video=VIDEO):
    target = np.zeros(frames, np.int64)
    target[slice(*crash)] = 1
    span = {"clip_start": f"{first:06}", "clip_end": f"{first + frames - 1:06}"}
    return {"video_name": video, **span, "ego_envolve": True, "ego_only": False, "target": target}


def write_a3d(root, *records):
    labels = {f"{record['video_name']}_{index:06}": record for index, record in enumerate(records, 1)}
    (root / "A3D_labels.pkl").write_bytes(pickle.dumps(labels, protocol=3))


def write_dota(root, split, *clips):
    labels = {
        f"{VIDEO}_{first:06}": {
            "video_start": first,
            "video_end": first + frames - 1,
            "anomaly_start": start,
            "anomaly_end": end,
            "anomaly_class": "other: turning",
            "num_frames": frames,
        }
        for first, frames, start, end in clips
    }
    (root / f"metadata_{split}.json").write_text(json.dumps(labels))


@pytest.mark.parametrize("fps", [30, Fraction(30000, 1001), 25, Fraction(24000, 1001), 20, 60, 10])
def test_compilation_labels_align_with_fps_filter_frames(tmp_path, fps):
    filtered_numbers = apply_fps_filter(
        write_video(tmp_path / f"{VIDEO}.mp4", generate_numbered_frames(int(19 * fps)), fps)
    )
    # At 29.97 fps the filter's phase shifts by one frame after 17 s.
    spans = [(1, 12, (0, 3)), (14, 23, (7, 23)), (158, 27, (3, 11))]
    write_a3d(tmp_path, *(create_a3d_record(*span) for span in spans))
    for clip, (first, frames, crash) in zip(read_datasets([f"a3d={tmp_path}"])[0], spans, strict=True):
        expected = filtered_numbers[first - 1 :][:frames]
        assert read_step_numbers(clip) == (expected, expected[slice(*crash)])


@pytest.mark.parametrize("layout", ["compilation", "clips"])
def test_a3d_frame_directories(tmp_path, layout):
    write_a3d(tmp_path, create_a3d_record(8, 23, (3, 7)))
    if layout == "compilation":
        write_frames(tmp_path / "images" / VIDEO, range(1, 40), 1)
    else:
        write_frames(tmp_path / "frames" / f"{VIDEO}_000001" / "images", range(8, 31), 1)
    (clip,), _ = read_datasets([f"a3d={tmp_path / 'A3D_labels.pkl'}"])
    assert read_step_numbers(clip) == (list(range(8, 31)), [11, 12, 13, 14])

    deleted_frame = next(tmp_path.rglob("000009.jpg" if layout == "compilation" else "000002.jpg"))
    deleted_frame.unlink()
    assert read_step_numbers(clip) == ([8, 8, *range(10, 31)], [11, 12, 13, 14])
    deleted_frame.with_name("000001.jpg").unlink()
    with pytest.raises(CrashTfError, match="lacks its first frames"):
        read_datasets([f"a3d={tmp_path}"])


def test_missing_videos_are_listed_and_skipped(tmp_path):
    write_a3d(
        tmp_path, create_a3d_record(1, 5, (1, 2)), *[create_a3d_record(1, 5, (1, 2), "gone_______")] * 2
    )
    with pytest.raises(CrashTfError, match="no usable clip"):
        read_datasets([f"a3d={tmp_path}"])
    write_video(tmp_path / "videos" / f"{VIDEO}.mp4", generate_numbered_frames(15))
    clips, excluded = read_datasets([f"a3d={tmp_path}"])
    (line,) = describe_excluded_clips(excluded)
    assert (len(clips), len(excluded)) == (1, 2) and "YouTube: video gone_______" in line


def test_a_pickle_runs_no_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return type(tmp_path).mkdir, (tmp_path / "made",)

    (tmp_path / "A3D_labels.pkl").write_bytes(pickle.dumps({"clip": DirectoryCreator()}))
    with pytest.raises(CrashTfError, match="would run"):
        read_datasets([f"a3d={tmp_path}"])
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("layout", ["frames/{}/images", "{}", "video"])
def test_dota_and_its_official_split(tmp_path, layout):
    write_dota(tmp_path, "train", (3, 12, 4, 7))
    write_dota(tmp_path, "val", (21, 10, 6, 10))
    if layout == "video":
        write_video(tmp_path / f"{VIDEO}.mp4", generate_numbered_frames(40, first=1), 10)
    else:
        for first, frames in ((3, 12), (21, 10)):
            write_frames(tmp_path / layout.format(f"{VIDEO}_{first:06}"), range(first, first + frames), 0)
    clips, _ = read_datasets([f"dota={tmp_path}"])
    train, test = clips
    assert read_step_numbers(train) == (list(range(3, 15)), [7, 8, 9])
    assert read_step_numbers(test) == (list(range(21, 31)), [27, 28, 29, 30])
    assert assign_splits(clips, 0) == {train.name: "train", test.name: "test"}
    assert train.group != test.group and compute_clip_fingerprint(train) != compute_clip_fingerprint(test)
    assert len(set(assign_folds(clips, 0).values())) == 1


@pytest.mark.parametrize("brackets", ["[{}]", "{}"])
def test_ccd(tmp_path, brackets):
    for name in ("Crash-1500/000001", "Normal/000001"):
        write_video(tmp_path / "videos" / f"{name}.mp4", generate_numbered_frames(50), 10)
    flags = brackets.format(", ".join("0" * 33 + "1" * 17))
    lines = [f"00000{number},{flags},000285,0007,Day,Normal,Yes\r\n" for number in (1, 2)]
    (tmp_path / "videos/Crash-1500.txt").write_text("".join(lines), newline="")
    (tmp_path / "vgg16_features").mkdir()
    (tmp_path / "vgg16_features/train.txt").write_text("negative/000001.npz 0\n")
    (tmp_path / "vgg16_features/test.txt").write_text("positive/000001.npz 1\n")
    (crash, normal), excluded = read_datasets([f"ccd={tmp_path}"])
    assert read_step_numbers(crash) == (list(range(50)), list(range(33, 50)))
    assert read_step_numbers(normal) == (list(range(50)), [])
    assert (crash.split, normal.split, crash.crashes[0].involves) == ("test", "train", "ego")
    assert [item.name for item in excluded] == ["ccd/Crash-1500/000002"]


@pytest.mark.parametrize(
    ("fps", "expected_crash_frames"), [(20, [90, 92, 94, 96, 98, 99]), (25, [90, 92, 95, 97, 99])]
)
def test_vslab(tmp_path, fps, expected_crash_frames):
    for name in ("training/positive/000001", "training/negative/000001", "testing/negative/000830"):
        write_video(tmp_path / "videos" / f"{name}.mp4", generate_numbered_frames(100), fps)
    (tmp_path / "videos/training/positive/000002.mp4").touch()
    clips, (empty,) = read_datasets([f"vslab={tmp_path}"])
    assert [(clip.split, len(clip.crashes)) for clip in clips] == [("test", 0), ("train", 0), ("train", 1)]
    assert read_step_numbers(clips[2])[1] == expected_crash_frames and not clips[2].crashes[0].exact
    assert empty.unreadable and len({clip.group for clip in clips}) == 3

    clips, _ = read_datasets([f"vslab={tmp_path}"], paper_protocol=True)
    assert [clip.split for clip in clips] == [None, None]
    assert read_step_numbers(clips[0]) == ([step * fps // 15 for step in range(60)], [])


@pytest.mark.parametrize("layout", ["kaggle", "hugging face"])
def test_nexar(tmp_path, layout):
    if layout == "kaggle":
        videos = ["train/00041", "train/01339", "test/00007"]
        rows = "41,1.433,0.5,1\n01339,,,0\n9,,,0\n"
        (tmp_path / "train.csv").write_text("id,time_of_event,time_of_alert,target\n" + rows)
    else:
        videos = ["train/positive/00041", "train/negative/01339", "test-public/positive/00007"]
        for directory, rows in (
            ("positive", "00041.mp4,1.433,0.5\n"),
            ("negative", "01339.mp4,,\n00009.mp4,,\n"),
        ):
            (tmp_path / "train" / directory).mkdir(parents=True)
            (tmp_path / "train" / directory / "metadata.csv").write_text("file_name,time_of_event,x\n" + rows)
    for name in videos:
        write_video(tmp_path / f"{name}.mp4", generate_numbered_frames(60))
    (crash, normal), (absent, test) = read_datasets([f"nexar={tmp_path}"])
    assert (crash.crashes, normal.crashes) == ((Crash(1.433, 2.933, "ego"),), ())
    assert read_step_numbers(crash)[1] == [45, 48, 51, 54, 57, 59]
    assert absent.name == "nexar/00009" and "stop before the event" in test.reason


def test_paper_protocol_selects_60_frame_windows(tmp_path):
    filtered_numbers = apply_fps_filter(
        write_video(tmp_path / f"{VIDEO}.mp4", generate_numbered_frames(330), Fraction(30000, 1001))
    )
    spans = [(3, 100, (12, 90)), (4, 70, (50, 57)), (5, 60, (20, 30)), (6, 80, (4, 30)), (7, 80, (0, 0))]
    write_a3d(tmp_path, *(create_a3d_record(*span) for span in spans))
    (early, late), excluded = read_datasets([f"a3d={tmp_path}"], paper_protocol=True)
    assert read_step_numbers(early) == (filtered_numbers[9:69], filtered_numbers[14:69])
    assert read_step_numbers(late) == (filtered_numbers[13:73], filtered_numbers[53:60])
    assert len(excluded) == 3


@pytest.mark.parametrize(
    ("kind", "name", "content", "message"),
    [
        *((kind, "other.txt", "", "is not the") for kind in ("a3d", "vslab", "dota", "ccd", "nexar")),
        ("a3d", "A3D_labels.pkl", "", "not A3D's label file"),
        ("dota", "metadata_val.json", "{", "not DoTA's label file"),
        ("dota", "metadata_val.json", '{"a_1": {}}', "clip a_1: the record is damaged"),
        ("ccd", "Crash-1500.txt", "\n000001,[0, 1", "line 2"),
        ("nexar", "train.csv", "id,time_of_event,target\n1,,1\n", "row 2: .*not a time"),
    ],
)
def test_a_wrong_directory_or_a_damaged_label_file(tmp_path, kind, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(CrashTfError, match=message):
        read_datasets([f"{kind}={tmp_path}"])
