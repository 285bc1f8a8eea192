import errno
import shutil
from datetime import datetime

import av
import numpy as np
import pytest

from crash_tf.catalog.generated import create_generated_filter
from crash_tf.core.problems import Gap, Problem, ProblemKind
from crash_tf.media.remuxer import RemuxJob
from tests.incidents import align_cameras, publish_results
from tests.scans import create_result, find_impulse_time, find_single_file, read_numbers, write_numbered_video
from tests.videos import read_number, write_video


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_numbered_video(tmp_path_factory.mktemp("recording") / "a.mp4")


@pytest.fixture
def source(recording, tmp_path):
    return shutil.copy(recording, tmp_path / "a.mp4")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def publish(output):
    def publish_to_output(*results, vehicle="van", **options):
        return publish_results(*results, output_directory=output, vehicle=vehicle, **options)

    return publish_to_output


def list_media_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.glob("*/*"))


def read_frame_range(path):
    numbers = read_numbers(path)
    return numbers[0], numbers[-1]


def test_clips_are_named_after_vehicle_clock_and_camera(tmp_path, output, publish):
    results = [
        create_result(
            write_numbered_video(tmp_path / f"20260501_235958_{letter}.mp4", 6, first),
            6.0,
            crashes,
            recorded_at=datetime(2026, 5, 1, 23, 59, 58),
        )
        for letter, first, crashes in (("F", 0, {3: 0.9}), ("R", 500, {}))
    ]
    (incident,) = publish(*align_cameras(*results), vehicle="../my: van").incidents
    assert {view.clip: read_numbers(output / view.clip)[0] for view in incident.views} == {
        "clips/_my_ van_2026-05-02_000001_front.mp4": 0,
        "clips/_my_ van_2026-05-02_000001_rear.mp4": 500,
    }


def test_the_padding_sets_the_clip_and_a_rescan_reuses_it(source, output, publish):
    result = create_result(source, crashes={10: 0.9})
    clip = output / publish(result).incidents[0].views[0].clip
    assert read_frame_range(clip) == pytest.approx((50, 160), abs=3)
    publish(result, before=8, after=1)
    assert read_frame_range(clip) == pytest.approx((20, 120), abs=3)
    inode = clip.stat().st_ino
    publish(result)
    assert (find_single_file(output, "clips/*"), clip.stat().st_ino) == (clip, inode)


def test_a_clip_is_not_cut_again_if_part_of_its_footage_is_gone(tmp_path, output, publish):
    earlier = create_result(write_numbered_video(tmp_path / "1.mp4", 6), 6.0)
    later = write_numbered_video(tmp_path / "2.mp4", 6, 60)
    publish(earlier, create_result(later, 6.0, {1: 0.9}, follows=earlier.path))
    publish(create_result(later, 6.0, {1: 0.9}), after=1)
    assert read_numbers(find_single_file(output, "clips/*")) == list(range(20, 120))


def test_user_files_are_never_replaced_or_taken_for_output(source, output, publish):
    publish(create_result(source, crashes={3: 0.6}))
    user_files = [output / "clips" / name for name in ("van_a_0m03s.mp4", "van_a_0m15s.mp4")]
    for path in user_files:
        path.write_text("user content")
    incidents = publish(create_result(source, crashes={3: 0.6, 15: 0.9})).incidents
    clips = [output / incident.views[0].clip for incident in incidents]
    assert [clip.name for clip in clips] == ["van_a_0m15s_2.mp4", "van_a_0m03s_2.mp4"]
    assert {path.read_text() for path in user_files} == {"user content"}
    is_generated = create_generated_filter([output.parent])
    assert [is_generated(path) for path in (*clips, *user_files, source)] == [True] * 2 + [False] * 3
    assert not create_generated_filter([output / "clips"])(clips[0])


def test_a_foreign_page_is_not_replaced(source, output, publish):
    output.mkdir()
    (output / "index.html").write_text("user content")
    assert "index.html was not written by crash-tf" in publish(create_result(source)).write_errors[0]
    assert (output / "index.html").read_text() == "user content"


@pytest.mark.parametrize("name", ["http:a?.mp4", "事" * 83 + ".mp4", "-%d\n\udcff.mp4"])
def test_any_name_gives_a_clip(source, output, publish, name):
    scan = publish(create_result(source.rename(source.with_name(name)), crashes={3: 0.9}), vehicle=name)
    assert scan.write_errors == ()
    assert 30 in read_numbers(find_single_file(output, "clips/*"))


def test_a_missing_video_is_reported_and_the_rest_is_written(source, output, publish):
    missing = create_result(source.with_name("missing.mp4"), crashes={3: 0.99})
    scan = publish(missing, create_result(source, crashes={3: 0.9}))
    assert "missing.mp4: cannot write the clip at 0:03.0" in scan.write_errors[0]
    assert [incident.views[0].clip for incident in scan.incidents] == [None, "clips/van_a_0m03s.mp4"]
    assert "Could not write the clip" in (output / "index.html").read_text()


def test_a_full_disk_is_reported_once_and_the_next_scan_completes_the_files(
    source, output, publish, monkeypatch
):
    def fail_writing(_, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    result = create_result(source, crashes={3: 0.9, 15: 0.8})
    with monkeypatch.context() as patch:
        patch.setattr(RemuxJob, "write", fail_writing)
        (error,) = publish(result).write_errors
    assert error.endswith("No space left on device")
    assert list_media_files(output) == []
    assert publish(result).write_errors == ()
    assert list_media_files(output)[:2] == ["clips/van_a_0m03s.mp4", "clips/van_a_0m15s.mp4"]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.mp4", {"codec": "libx265"}),
        ("a.mp4", {"codec": "libx265", "pix_fmt": "yuv420p10le"}),
        ("a.mp4", {"codec": "libx265", "rotation": 90}),
        ("a.avi", {"codec": "mjpeg"}),
        ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj422p"}),
    ],
)
def test_a_preview_keeps_colours_and_orientation(tmp_path, output, publish, name, encoding):
    image = np.full((48, 64, 3), (220, 30, 40), np.uint8)
    image[24:] = 20, 200, 90
    source = write_video(tmp_path / name, [image] * 20, 10, **encoding)
    assert publish(create_result(source, duration=2, crashes={1: 0.9})).write_errors == ()
    with av.open(output / "previews/van_a_0m01s.mp4") as preview:
        actual = next(preview.decode(video=0)).to_ndarray(format="rgb24").astype(int)
    expected = np.rot90(image, encoding.get("rotation", 0) // 90)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected)[[5, -5], [5, -5]].max() <= 6


def test_the_annotated_copy_marks_the_event_and_keeps_video_and_audio(tmp_path, output, publish):
    earlier = write_numbered_video(tmp_path / "1.mp4", 4, sound="aac", bang_at=2, size=(180, 320))
    later = write_numbered_video(tmp_path / "2.mp4", 2, 40, size=(180, 320))
    results = (
        create_result(earlier, 4.0, {3.45: 0.9}, "partial", gaps=(Gap(1, 2, Problem(ProblemKind.BLACK)),)),
        create_result(later, 2.0, follows=earlier),
    )
    assert publish(*results, annotate=True).write_errors == ()
    frames = []
    for name in ("1.mp4", "2.mp4"):
        with av.open(output / "annotated" / name) as container:
            frames += [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert [read_number(frame[:180]) for frame in frames] == list(range(60))
    has_red_border = [frame[0, 160, 0] - int(frame[0, 160, 1]) > 100 for frame in frames]
    assert np.flatnonzero(has_red_border).tolist() == list(range(35, 45))
    assert find_impulse_time(output / "annotated/1.mp4") == pytest.approx(2, abs=0.07)
    inodes = {path: path.stat().st_ino for path in output.glob("annotated/*")}
    publish(*results, annotate=True)
    assert {path: path.stat().st_ino for path in output.glob("annotated/*")} == inodes
