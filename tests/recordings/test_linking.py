import random
import shutil
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from crash_tf.recordings import continuity, overlaps
from crash_tf.recordings.linking import Alignment, Link, link_files
from crash_tf.recordings.thumbnails import FileSummary, ThumbnailSampler
from crash_tf.video.fingerprint import compute_fingerprint
from crash_tf.video.frame import ArrayFrame
from crash_tf.video.naming import parse_filename
from crash_tf.video.reader import open_video
from tests.videos import generate_driving_frames, write_video


@cache
def generate_frames(seconds=5, fps=30, seed=0, crash_at=None):
    return generate_driving_frames(seconds, fps, (72, 128), crash_at, seed)


def summarize_file(path):
    sampler = ThumbnailSampler()
    with open_video(path) as video:
        for frame in video.frames():
            sampler.observe(frame)
    return FileSummary(
        path, 0, compute_fingerprint(path), video.recorded_at, video.duration, sampler.finish()
    )


def summarize_frames(name, frames, fps=30):
    path, sampler = Path("/card") / name, ThumbnailSampler()
    for index, pixels in enumerate(frames):
        sampler.observe(ArrayFrame(index / fps, pixels))
    return FileSummary(path, 0, name, parse_filename(path).time, len(frames) / fps, sampler.finish())


def list_predecessors(files):
    return [link.follows for link in link_files(files)]


@pytest.mark.parametrize("repeated_count", [0, 15, 30, 90])
@pytest.mark.parametrize("names", [("FILE0009.MP4", "FILE0010.MP4"), ("work.mp4", "holiday.mp4")])
def test_overlap_is_measured(tmp_path, names, repeated_count):
    frames = generate_frames()
    first = write_video(tmp_path / names[0], frames[:120], options={"crf": "26"})
    second = write_video(tmp_path / names[1], frames[120 - repeated_count :], options={"crf": "26"})
    links = link_files([summarize_file(second), summarize_file(first)])
    assert links == [Link(first, repeated_count / 30), Link()]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Movie/2024_0501_235958_001F.MP4", "Movie/RO/2024_0502_000000_002F.MP4"),
        ("20240501_120000_NF.mp4", "20240501_120002_BF.mp4"),
        ("Normal/Front/NO20240501-120000-000001F.MP4", "Event/Front/EV20240501-120002-000002F.MP4"),
        ("20261025025958_000028.MP4", "20261025020000_000029.MP4"),
        ("20000101000010_000028.MP4", "20261025020000_000029.MP4"),
        ("route--0/fcamera.hevc", "route--1/fcamera.hevc"),
        ("GH010042.MP4", "GH020042.MP4"),
        ("keep/xq20240501_120000_kz.mp4", "bump/wy20240501_120002_uz.mp4"),
        ("f3a9.mp4", "07bc.mp4"),
    ],
)
def test_continuous_content_follows_whatever_the_names(first, second):
    frames = generate_frames()
    earlier, later = summarize_frames(first, frames[:60]), summarize_frames(second, frames[60:90])
    assert link_files([earlier, later]) == [Link(), Link(earlier.path)]


@pytest.mark.parametrize(
    ("first", "second"),
    [("2024_0501_120000_001F.MP4", "2024_0501_120002_002R.MP4"), ("Front/FILE0001.MP4", "Rear/FILE0002.MP4")],
)
def test_file_of_another_named_camera_does_not_follow(first, second):
    frames = generate_frames()
    assert not any(
        list_predecessors([summarize_frames(first, frames[:60]), summarize_frames(second, frames[60:90])])
    )


@pytest.mark.parametrize(
    ("first", "second", "is_linked"),
    [
        ("20240501_120000.mp4", "20240501_120002.mp4", True),
        ("20240501_1259_CAM.mp4", "20240501_1300_CAM.mp4", True),
        ("FILE0001.mp4", "FILE0002.mp4", True),
        ("20240501_120000_1.mp4", "20240502_080000_2.mp4", False),
        ("f3a9.mp4", "07bc.mp4", False),
    ],
)
def test_static_scene_is_linked_only_by_clocks_or_counters(first, second, is_linked):
    files = [summarize_frames(name, generate_frames()[:1] * 60) for name in (first, second)]
    assert list_predecessors(files) == [None, files[0].path if is_linked else None]


@pytest.mark.parametrize(
    ("names", "boundary"),
    [(("1.mp4", "2.mp4"), boundary) for boundary in (27, 30, 33, 75)]
    + [(("loop/abc20260514_120000.mp4", "keep/xyz20260514_120001.mp4"), 30)]
    + [(("work.mp4", "holiday.mp4"), boundary) for boundary in (27, 33, 75)],
)
def test_crash_at_the_boundary_does_not_split_the_recording(names, boundary):
    frames = generate_frames(4, crash_at=1)
    files = [summarize_frames(names[0], frames[:boundary]), summarize_frames(names[1], frames[boundary:])]
    assert link_files(files) == [Link(), Link(files[0].path)]


@pytest.mark.parametrize("end_index", [120, 150])
def test_footage_that_a_truncated_file_lost_is_neither_a_repeat_nor_a_copy(end_index):
    frames = generate_frames()
    truncated = replace(summarize_frames("1.mp4", frames[:60]), duration=4.0)
    _, link = link_files([truncated, summarize_frames("2.mp4", frames[15:end_index])])
    assert (link.follows, link.copy_of) == (None, None)


def test_duplicate_of_a_truncated_file_is_a_copy():
    truncated = replace(summarize_frames("1.mp4", generate_frames()[:60]), duration=4.0)
    _, link = link_files([truncated, replace(truncated, path=Path("/card/2.mp4"))])
    assert link.copy_of == truncated.path


def test_unrelated_and_blank_clips_are_not_linked():
    clips = [generate_frames(1, seed=seed, crash_at=0.8) for seed in range(4)]
    clips += [[np.zeros((72, 128, 3), np.uint8)] * 30] * 2
    assert (
        link_files([summarize_frames(f"clip{n}.mp4", clip) for n, clip in enumerate(clips)]) == [Link()] * 6
    )


def test_consecutive_clocks_do_not_join_two_vehicles_on_similar_roads():
    horizon = np.linspace(170, 0, 72).astype(np.uint8)[:, None, None]
    files = [
        summarize_frames(name, [frame // 3 + horizon for frame in generate_frames(seed=seed)[:60:6]], 5)
        for seed, name in enumerate(("van1/20260514_120000_NF.mp4", "van2/20260514_120002_NF.mp4"))
    ]
    assert list_predecessors(files) == [None, None]


def test_cyclic_content_does_not_form_a_cycle():
    frames = generate_frames()[:30]
    files = [summarize_frames("x.mp4", frames), summarize_frames("y.mp4", frames[::-1])]
    assert list_predecessors(files).count(None) == 1


def test_identical_locked_file_is_the_copy(tmp_path):
    original = write_video(tmp_path / "Video/FILE0001.MP4", generate_frames()[:30])
    (tmp_path / "Event").mkdir()
    copy = shutil.copy(original, tmp_path / "Event/FILE0002.MP4")
    links = link_files([summarize_file(copy), summarize_file(original)])
    assert links == [Link(copy_of=original, originals=(Alignment(original, 0, 0.0),)), Link()]


@pytest.mark.parametrize("name", ["RO/REC2.mp4", "7c41.mp4"])
def test_excerpt_is_a_copy_only_if_all_of_it_is_in_other_files(tmp_path, name):
    frames = generate_frames(32, 10)
    first, second = (
        summarize_file(write_video(tmp_path / f"REC{number}.mp4", frames[start:end], 10))
        for number, start, end in ((1, 0, 200), (2, 190, 290))
    )

    def link_excerpt(excerpt):
        path = write_video(tmp_path / name, excerpt, 10, options={"crf": "24"})
        links = link_files([summarize_file(path), first, second])
        assert links[1:] == [Link(), Link(first.path, 1.0)]
        return links[0].copy_of, {original.path: original.offset for original in links[0].originals}

    assert link_excerpt(frames[73:128]) == (first.path, {first.path: 7.3})
    assert link_excerpt(frames[150:240]) == (first.path, {first.path: 15.0, second.path: -4.0})
    assert link_excerpt(frames[215:310]) == (None, {second.path: 2.5})
    assert link_excerpt(frames[70:90] + frames[300:320] + frames[110:130])[0] is None


def test_proxy_is_recognised_at_another_size_rate_and_contrast(tmp_path):
    frames = generate_frames()
    original = write_video(tmp_path / "b.mp4", frames)
    small = [
        cv2.convertScaleAbs(cv2.resize(frame, (64, 36), interpolation=cv2.INTER_AREA), alpha=0.86, beta=16)
        for frame in frames
    ]
    proxy = write_video(tmp_path / "a.mp4", small[::2], 15, options={"crf": "26"})
    expected = Link(copy_of=original, is_proxy=True, originals=(Alignment(original, 0, 0.0),))
    assert link_files([summarize_file(proxy), summarize_file(original)]) == [expected, Link()]


def test_locked_file_of_a_static_scene_is_aligned_only_by_its_clock():
    frames = generate_frames()
    static, bump = frames[:1] * 100, frames[5:6]
    parked = summarize_frames("20260514_020000_PF.mp4", static + bump + static, 10)
    for name, expected in (("20260514_020005_IF.mp4", [5.0]), ("20260515_020005_IF.mp4", [])):
        locked = summarize_frames(name, static[:50] + bump + static[:50], 10)
        assert [original.offset for original in link_files([parked, locked])[1].originals] == expected


def test_random_names_and_order_give_the_same_relations():
    frames, rng = generate_frames(32, 10), random.Random(0)
    intervals = [(0, 80), (80, 160), (150, 240), (240, 320), (60, 110), (170, 220)]
    files = [summarize_frames(str(n), frames[start:end], 10) for n, (start, end) in enumerate(intervals)]
    for _ in range(10):
        renamed = [replace(file, path=Path(f"/card/{rng.getrandbits(64):x}.mp4")) for file in files]
        paths, shuffled = [file.path for file in renamed], rng.sample(renamed, len(renamed))
        links = dict(zip((file.path for file in shuffled), link_files(shuffled), strict=True))
        assert [links[path].follows for path in paths] == [None, *paths[:3], None, None]
        assert [bool(links[path].copy_of) for path in paths] == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    ("front", "rear", "expected_offsets"),
    [
        ("Movie/2026_0514_120002_F.MP4", "Movie/RO/2026_0514_120003_R.MP4", [-1.0]),
        ("Normal/A/REC20260514-120002-1.mp4", "Normal/B/REC20260514-120002-2.mp4", [0.0]),
        ("20260514_120002_X.ts", "20260514_120002_Y.ts", [0.0]),
        ("Front/FILE0007.MP4", "Rear/FILE0007.MP4", [0.0]),
        ("Front/FILE0007.MP4", "Rear/FILE0009.MP4", []),
        ("2026_0514_120002_F.MP4", "2026_0514_120009_R.MP4", []),
        ("a/2026_0514_120002_F.MP4", "b/2026_0514_120002_R.MP4", []),
        ("van1_20260514_120002_F.MP4", "van2_20260514_120002_R.MP4", []),
    ],
)
def test_views_are_simultaneous_cameras_of_one_vehicle(front, rear, expected_offsets):
    files = [summarize_frames(front, generate_frames()), summarize_frames(rear, generate_frames(seed=1))]
    front_link, rear_link = link_files(files)
    assert front_link == Link(views=tuple(Alignment(files[1].path, 0, offset) for offset in expected_offsets))
    assert rear_link == Link(views=tuple(Alignment(files[0].path, 0, -offset) for offset in expected_offsets))


@pytest.mark.parametrize("recorded_at", [None, datetime(2026, 5, 14)])
def test_views_with_random_names_are_matched_by_their_shake(recorded_at):
    rng = np.random.default_rng(0)
    shakes = np.cumsum(rng.integers(0, 2, (2, 100)) * rng.integers(1, 4, (2, 100)), axis=1)
    shakes[:, 50:] += 12
    files = [
        replace(
            summarize_frames(name, [np.roll(generate_frames(seed=seed)[0], y, 0) for y in shake], 20),
            recorded_at=recorded_at,
        )
        for name, seed, shake in (
            ("work.mp4", 0, shakes[0]),
            ("holiday.mp4", 1, shakes[0]),
            ("other.mp4", 2, shakes[1]),
        )
    ]
    assert [[view.path for view in link.views] for link in link_files(files)] == [
        [files[1].path],
        [files[0].path],
        [],
    ]


def test_comparison_count_is_bounded_for_each_file(monkeypatch):
    mocks = []
    for module, name in ((overlaps, "verify_offsets"), (continuity, "_evaluate_boundary")):
        mocks.append(Mock(wraps=getattr(module, name)))
        monkeypatch.setattr(module, name, mocks[-1])
    template = summarize_frames("0.mp4", generate_frames()[:45])
    files = [replace(template, path=Path(f"/card/{n}.mp4"), fingerprint=str(n)) for n in range(200)]
    assert sum(link.copy_of is None for link in link_files(files)) == 1
    assert sum(mock.call_count for mock in mocks) < 10 * len(files)
