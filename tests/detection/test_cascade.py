import shutil
import weakref

import numpy as np
import pytest

import crash_tf
from crash_tf.detection.live import detect_live
from crash_tf.scoring import verifier
from crash_tf.scoring.model import Model
from crash_tf.scoring.model_directory import VERIFIER_FILES
from crash_tf.scoring.pipeline import score_frames
from crash_tf.video.frame import ArrayFrame
from tests.scenes import FPS, compute_series, generate_scene, write_loop_recording
from tests.tiny_cascade import CLOSED_SCORE, OPEN_SCORE, WINDOW, write_cascade, write_network
from tests.videos import write_video

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("decoded")]


@pytest.fixture(scope="module")
def open_cascade(tmp_path_factory):
    return write_cascade(tmp_path_factory.mktemp("open"))


@pytest.fixture(scope="module")
def gated_cascade(tmp_path_factory):
    return write_cascade(tmp_path_factory.mktemp("gated"), (20, 25))


@pytest.fixture(scope="module")
def images():
    return generate_scene(8, crash_at=4)


def create_uniform_frames(levels):
    return (ArrayFrame(i / 10, np.full((18, 32, 3), level, np.uint8)) for i, level in enumerate(levels))


def compute_verified_scores(levels):
    newest = np.arange(len(levels)) // 2 * 2
    rise = (levels[newest] - levels[np.maximum(newest - 2 * (WINDOW - 1), 0)]) / 255
    return 1 / (1 + np.exp(-40 * (rise - 0.2)))


@pytest.mark.parametrize("max_pixels", [0, verifier.MAX_UNSCALED_PIXELS])
def test_the_window_has_every_second_frame_and_is_padded_with_the_first(
    open_cascade, monkeypatch, max_pixels
):
    monkeypatch.setattr(verifier, "MAX_UNSCALED_PIXELS", max_pixels)
    levels = np.random.default_rng(0).integers(60, 160, 30)
    series = compute_series(Model(open_cascade), create_uniform_frames(levels))
    np.testing.assert_allclose(series.scores, compute_verified_scores(levels), atol=1e-4)
    np.testing.assert_allclose(series.ages, OPEN_SCORE / 10, atol=1e-6)


def test_only_gated_steps_are_verified_and_no_frame_is_encoded_twice(gated_cascade, monkeypatch):
    model, encoded = Model(gated_cascade), []
    run = model.verifier.encoder.run
    monkeypatch.setattr(model.verifier.encoder, "run", lambda rgb: encoded.append(rgb.max()) or run(rgb=rgb))
    levels = np.arange(40) * 5
    expected = np.full(40, CLOSED_SCORE)
    expected[20:25] = compute_verified_scores(levels)[20:25]
    np.testing.assert_allclose(
        compute_series(model, create_uniform_frames(levels)).scores, expected, atol=1e-4
    )
    assert encoded == list(levels[10:25:2])


def test_the_buffer_is_bounded(gated_cascade):
    references = []
    frames = (references.append(weakref.ref(f)) or f for f in create_uniform_frames([100] * 100))
    counts = [sum(r() is not None for r in references) for _ in score_frames(Model(gated_cascade), frames)]
    assert max(counts) <= WINDOW + 2


@pytest.mark.parametrize(("boundaries", "overlap"), [([4], 0), ([4], 1), ([3, 4, 5], 0), ([5], 2)])
def test_a_crash_on_a_boundary_is_verified_as_in_one_file(
    open_cascade, images, tmp_path, boundaries, overlap
):
    (expected,) = crash_tf.detect(write_video(tmp_path / "a.mp4", images, FPS), model=open_cascade).events
    write_loop_recording(tmp_path / "card", images, boundaries, overlap)
    videos = crash_tf.detect(tmp_path / "card", model=open_cascade).videos
    offsets = [0, *(boundary - overlap for boundary in boundaries)]
    (event,) = [e.shift(offset) for video, offset in zip(videos, offsets, strict=True) for e in video.events]
    assert vars(event) == pytest.approx(vars(expected), abs=0.03)


@pytest.mark.parametrize(("boundary", "is_decoded_again"), [(2, True), (5, False)])
def test_a_boundary_is_decoded_again_only_if_the_gate_opens_there(
    gated_cascade, images, tmp_path, decoded, boundary, is_decoded_again
):
    write_loop_recording(tmp_path, images, [boundary], overlap=1)
    crash_tf.detect(tmp_path, model=gated_cascade)
    assert (len(decoded) > 2) == is_decoded_again


@pytest.mark.parametrize("name", VERIFIER_FILES)
def test_a_missing_or_foreign_file_is_named(open_cascade, tmp_path, name):
    directory = shutil.copytree(open_cascade, tmp_path / "model")
    shutil.copy(directory / "model.tflite", directory / name)
    for _ in range(2):
        with pytest.raises(crash_tf.CrashTfError, match=name):
            Model(directory)
        (directory / name).unlink(missing_ok=True)


def test_the_fingerprint_covers_the_second_stage(open_cascade, tmp_path):
    directory = shutil.copytree(open_cascade, tmp_path / "model")
    head = directory / VERIFIER_FILES[1]
    write_network(head, lambda features: {"embedding": -features[..., 0]}, features=(WINDOW, 1))
    assert Model(directory).fingerprint != Model(open_cascade).fingerprint


@pytest.mark.parametrize(("threshold", "crash_count"), [(0.5, 1), (0.9999, 0)])
def test_an_event_is_a_crash_or_a_candidate_in_scans_and_live(open_cascade, images, threshold, crash_count):
    scan = crash_tf.detect(images, fps=FPS, model=open_cascade, threshold=threshold)
    assert (len(scan.events), len(scan.candidates), scan.candidate_threshold) == (
        crash_count,
        1 - crash_count,
        0.2,
    )
    frames = [ArrayFrame(index / FPS, image) for index, image in enumerate(images)]
    items = detect_live(Model(open_cascade), frames, threshold, 0.2)
    (item,) = [item for item in items if not isinstance(item, crash_tf.Score)]
    assert isinstance(item, crash_tf.Event) == bool(crash_count)
    assert vars(item) == vars((scan.events + scan.candidates)[0])
