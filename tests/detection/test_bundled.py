"""The bundled model's behaviour. It trained on the real clips here, so none of this measures its accuracy."""

import functools
import itertools
import json

import cv2
import numpy as np
import pytest

import crash_tf
from crash_tf.scoring.events import find_events
from crash_tf.scoring.model import Model
from crash_tf.scoring.model_directory import BUNDLED_DIRECTORY
from crash_tf.scoring.pipeline import score_steps
from crash_tf.streams.sampler import Step, sample_frames
from crash_tf.video.frame import ArrayFrame
from crash_tf.video.reader import open_video
from tests.scenes import compute_series
from tests.videos import generate_driving_frames, write_video

CRASH, IMPACT = "crash/dada_5_074.mp4", 3.73

load_model = functools.cache(Model)


def find_onsets(frames):
    model = load_model()
    return [
        event.start for event in find_events(compute_series(model, frames), model.info.thresholds["default"])
    ]


def create_frames(images, fps, start=0.0):
    return (ArrayFrame(start + n / fps, image) for n, image in enumerate(images))


@pytest.fixture(scope="module")
def crash(footage):
    with open_video(footage / CRASH) as video:
        return [frame.rgb(frame.size) for frame in itertools.islice(video.frames(), 60, 180)]


@pytest.fixture(scope="module")
def onset(crash):
    (time,) = find_onsets(create_frames(crash, 30))
    return time


def test_it_is_small_and_its_settings_are_in_order():
    thresholds = load_model().info.thresholds
    assert sum(path.stat().st_size for path in BUNDLED_DIRECTORY.iterdir()) < 25e6
    assert 0 < thresholds["sensitive"] < thresholds["default"] <= thresholds["strict"] < 1


def test_detect_finds_a_synthetic_crash_and_nothing_in_synthetic_driving(cli, tmp_path):
    write_video(tmp_path / "a crash.mp4", generate_driving_frames(7, crash_at=4))
    write_video(tmp_path / "negative.mp4", generate_driving_frames(7, seed=1))
    result = cli("detect", tmp_path / "a crash.mp4", tmp_path / "negative.mp4", "--format=json")
    crash, negative = json.loads(result.stdout)["videos"]
    assert (result.returncode, result.stderr, negative["events"]) == (0, "", [])
    assert [event["start"] for event in crash["events"]] == [pytest.approx(4, abs=0.5)]


def test_detect_finds_a_real_crash_and_nothing_in_real_driving(footage):
    (event,) = crash_tf.detect(footage / CRASH).events
    assert event.start == pytest.approx(IMPACT, abs=0.5)
    assert crash_tf.detect(footage / "normal/pie_video_1.mp4").events == []


@pytest.mark.parametrize(
    ("fps", "transform"),
    [
        (15, lambda images: images[::2]),
        (60, lambda images: [image for image in images for _ in range(2)]),
        (30, lambda images: [image[:, ::-1] for image in images]),
        (30, lambda images: (cv2.resize(image, None, fx=3, fy=3) for image in images)),
    ],
    ids=["15 fps", "60 fps", "mirrored", "larger"],
)
def test_the_same_crash_gives_the_same_event(crash, onset, fps, transform, tmp_path):
    write_video(tmp_path / "variant.mp4", transform(crash), fps, options={"preset": "ultrafast"})
    found = crash_tf.detect(tmp_path / "variant.mp4").events
    assert [event.start for event in found] == [pytest.approx(onset, abs=0.3)]


def test_scores_depend_on_neither_the_timestamps_nor_the_driving_before_the_context():
    negative = generate_driving_frames(6, 5, size=(72, 128), seed=1)
    positive = generate_driving_frames(5, 10, size=(72, 128), crash_at=3)

    def score_crash(loop_count, start):
        lead_in = create_frames(negative * loop_count, 5, start)
        frames = itertools.chain(lead_in, create_frames(positive, 10, start + 6 * loop_count))
        return compute_series(load_model(), frames).scores[-50:]

    assert score_crash(5, start=36_000) == pytest.approx(score_crash(1, start=0), abs=1e-3)


def test_the_state_after_ten_minutes_equals_that_after_six_seconds():
    frames = create_frames(generate_driving_frames(6, 10, size=(72, 128), seed=1), 10)
    steps = [Step(step.time, step.inputs) for step in sample_frames(frames, load_model().info.inputs)]
    scored = list(score_steps(load_model(), steps * 100))
    assert scored[-1].state == pytest.approx(scored[len(steps) - 1].state, abs=1e-5)


@pytest.mark.parametrize("kind", ["black lead-in", "cut", "fade", "exposure", "dropped frames"])
def test_image_artifacts_are_no_crash(kind):
    images, times = generate_driving_frames(8, 10), np.arange(80) / 10
    if kind == "black lead-in":
        images[:30] = [np.zeros_like(images[0])] * 30
    elif kind == "cut":
        images[50:] = generate_driving_frames(3, 10, seed=5)
    elif kind == "dropped frames":
        images, times = images[:50] + images[54:], np.delete(times, np.s_[50:54])
    else:
        gains = np.clip(abs(times - 5) - 0.3, 0, 1) if kind == "fade" else np.where(times < 5, 1, 0.4)
        images = [(image * gain).astype(np.uint8) for image, gain in zip(images, gains, strict=True)]
    assert find_onsets(map(ArrayFrame, times, images)) == []
