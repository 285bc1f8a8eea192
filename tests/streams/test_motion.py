from pathlib import Path

import cv2
import numpy as np
import pytest

from crash_tf.streams.flow import FlowEstimator
from crash_tf.streams.motion import FEATURE_COUNTS, MOTION_SHAPE
from crash_tf.streams.registry import STREAM_CONTEXT_SECONDS, StreamSpec
from crash_tf.streams.sampler import sample_frames
from crash_tf.video.frame import ArrayFrame
from crash_tf.video.reader import open_video
from tests.videos import generate_driving_frames

RELEASED = Path(__file__).parents[1] / "released/v0.1.0"


def compute_motion(images, fps=10):
    frames = (ArrayFrame(n / fps, image) for n, image in enumerate(images))
    return np.array([step.inputs["motion"] for step in sample_frames(frames, StreamSpec(("motion",)))])


@pytest.mark.parametrize("size", [(144, 256), (300, 400), (320, 180)])
def test_flow_is_in_image_widths_a_second_whatever_the_shape(size):
    noise = np.random.default_rng(0).integers(256, size=(18, 32, 1), dtype=np.uint8).repeat(3, axis=2)
    image = cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC)
    estimator = FlowEstimator()
    assert estimator.estimate_flow(ArrayFrame(0.0, image)) is None
    flow = estimator.estimate_flow(ArrayFrame(0.2, np.roll(image, (-4, 6), (0, 1))))
    assert np.median(flow.velocity, axis=1) == pytest.approx(np.array([6, -4]) / size[1] / 0.2, rel=0.08)


def test_a_mirrored_video_gives_nearly_the_same_vectors():
    images = [np.roll(image, 3 * n, axis=1) for n, image in enumerate(generate_driving_frames(3, 10))]
    plain, mirrored = compute_motion(images), compute_motion([image[:, ::-1] for image in images])
    assert plain[5:, 1].min() > 1.5  # The pan is measured.
    assert plain.any(axis=0).mean() > 0.9  # Zeros would be equal too.
    assert np.abs(plain - mirrored).mean(axis=0).max() < 0.15 * np.abs(plain).max()
    assert np.abs(plain - mirrored).mean() < 0.1 * np.abs(plain).mean()


def test_30_and_60_frames_a_second_give_the_same_vectors():
    images = generate_driving_frames(2, 60, crash_at=1)[:-5]
    assert np.array_equal(compute_motion(images, 60), compute_motion(images[::2], 30))


def test_the_image_part_shows_a_sudden_blur_and_not_a_soft_lens():
    sharp = generate_driving_frames(0.1, 10)[0]
    soft, part = cv2.GaussianBlur(sharp, (0, 0), 2), np.s_[-FEATURE_COUNTS["image"] :]
    assert compute_motion([soft] * 10)[-1, part] == pytest.approx(0, abs=1e-3)
    assert compute_motion([sharp] * 9 + [soft])[-1, part][:2].min() > 2


def test_the_stream_depends_only_on_its_context():
    images = generate_driving_frames(4, 10, crash_at=2.5)
    warm = 10 + round(STREAM_CONTEXT_SECONDS * 10)
    assert compute_motion(images)[warm:] == pytest.approx(compute_motion(images[10:])[warm - 10 :], abs=1e-4)


def test_black_frames_are_not_measured_and_the_first_image_is_no_impact():
    images = generate_driving_frames(2, 10)
    vectors = compute_motion([np.zeros_like(images[0])] * 10 + images)
    assert not vectors[:10].any()
    assert np.array_equal(vectors[10:], compute_motion(images))


def test_a_cut_is_skipped():
    noise = np.random.default_rng(1).integers(256, size=(18, 32, 1), dtype=np.uint8).repeat(3, axis=2)
    vectors = compute_motion([*generate_driving_frames(1, 10), cv2.resize(noise, (256, 144))])
    assert np.array_equal(vectors[-1], vectors[-2])


@pytest.mark.parametrize("seed", range(3))
def test_any_images_give_finite_vectors(seed):
    rng = np.random.default_rng(seed)
    images = [rng.integers(rng.choice([1, 2, 256]), size=(9, 7, 3), dtype=np.uint8) for _ in range(15)]
    halves = np.zeros((9, 7, 3), np.uint8)
    halves[:4] = 255
    vectors = compute_motion([*images, *[halves] * 5])
    assert vectors.shape == (20, *MOTION_SHAPE)
    assert np.isfinite(vectors).all()


def test_the_vectors_equal_those_of_the_first_release():
    with open_video(RELEASED / "card/20260502_081500_F.mp4") as video:
        vectors = [step.inputs["motion"] for step in sample_frames(video.frames(), StreamSpec(("motion",)))]
    errors = np.abs(vectors - np.load(RELEASED / "motion_vectors.npy")).mean(axis=0)
    assert errors.max() < 2e-3  # Optical flow differs slightly between processors.
