import shutil

import numpy as np
import pytest

import crash_tf
from crash_tf.core.problems import UnreadableVideo
from crash_tf.detection import worker
from tests.scenes import (
    FPS,
    generate_scene,
    get_event_starts,
    write_custom_model,
    write_loop_recording,
    write_scene,
)
from tests.videos import write_video

pytestmark = [pytest.mark.tensorflow, pytest.mark.usefixtures("decoded")]


@pytest.fixture(scope="module")
def frames():
    return generate_scene(10, crash_at=5)


@pytest.fixture(scope="module")
def as_one_file(model, frames, tmp_path_factory):
    return crash_tf.detect(write_video(tmp_path_factory.mktemp("one") / "a.mp4", frames, FPS), model=model)


@pytest.mark.parametrize(
    ("boundaries", "overlap"),
    [
        ([5], 0),
        ([5], 1),
        ([5.5], 0),
        ([5.35], 0),
        ([6], 1),
        ([6], 2),
        ([3, 8], 1),
        ([4, 5, 6], 0),
        ([2, 8], 0),
    ],
)
def test_a_recording_gives_the_event_of_the_same_footage_in_one_file(
    model, frames, as_one_file, tmp_path, boundaries, overlap
):
    files = write_loop_recording(tmp_path, frames, boundaries, overlap)
    scan = crash_tf.detect(tmp_path, model=model)
    assert [video.follows for video in scan.videos] == [None, *files[:-1]]
    assert [video.overlap for video in scan.videos[1:]] == pytest.approx([overlap] * len(boundaries))
    assert not scan.unread

    (whole,), (expected,) = as_one_file.videos, as_one_file.events
    offsets = [0, *(boundary - overlap for boundary in boundaries)]
    found = [(e, offset, v) for v, offset in zip(scan.videos, offsets, strict=True) for e in v.events]
    ((event, offset, owner),) = found
    assert (event.start + offset, event.end + offset) == pytest.approx(
        (expected.start, expected.end), abs=0.11
    )
    assert owner.overlap <= event.start < owner.duration
    for video, offset in zip(scan.videos, offsets, strict=True):
        assert len(video.times) == pytest.approx(video.duration * 10, abs=1.5)
        assert (np.diff(video.times) > 0).all()
        np.testing.assert_allclose(
            video.scores, np.interp(video.times + offset, whole.times, whole.scores), atol=0.05
        )


def test_neither_half_of_that_crash_is_an_event_alone(model, frames, tmp_path):
    assert not any(
        crash_tf.detect(path, model=model).events for path in write_loop_recording(tmp_path, frames, [5])
    )


def test_unrelated_files_and_other_cameras_are_not_linked(model, frames, tmp_path):
    write_video(tmp_path / "20240501_120000_F.mp4", frames[: 5 * FPS], FPS)
    write_video(tmp_path / "20240501_120005_R.mp4", frames[5 * FPS :], FPS)
    write_scene(tmp_path / "20240501_120005_F.mp4", crash_at=-1, seed=1)
    scan = crash_tf.detect(tmp_path, model=model)
    assert (scan.events, [video.follows for video in scan.videos]) == ([], [None] * 3)


def test_locked_copies_and_excerpts_give_no_second_event(model, frames, tmp_path):
    _, second = write_loop_recording(tmp_path / "Movie", frames, [4])
    write_video(tmp_path / "Movie/RO/20240501_120003_F.mp4", frames[3 * FPS : 7 * FPS], FPS)
    shutil.copy(second, tmp_path / "Movie/RO")
    scan = crash_tf.detect(tmp_path, model=model)
    assert [video.path for video in scan.videos if video.events] == [second]
    assert len(scan.events) == 1
    assert [bool(video.copy_of) for video in scan.videos] == ["RO" in v.path.parts for v in scan.videos]


def test_a_new_file_completes_a_crash_and_then_nothing_is_decoded_again(model, frames, tmp_path, decoded):
    first, second = write_loop_recording(tmp_path / "card", frames, [5])
    assert not crash_tf.detect(first, model=model, output_dir=tmp_path / "out").events
    for _ in range(2):
        decoded.clear()
        assert get_event_starts(
            crash_tf.detect(tmp_path / "card", model=model, output_dir=tmp_path / "out")
        ) == [(second.name, 0)]
    assert decoded == []


def test_a_boundary_that_cannot_be_read_again_is_reported(model, frames, tmp_path, monkeypatch, decoded):
    open_road_video = worker.open_road_video

    def open_once(path, *options):
        if path.name in decoded:
            raise UnreadableVideo(path, "the card is gone")
        return open_road_video(path, *options)

    monkeypatch.setattr(worker, "open_road_video", open_once)
    _, second = write_loop_recording(tmp_path, frames, [5])
    with pytest.warns(
        crash_tf.IncompleteScanWarning, match=f"{second.name}: partial: 0.0 s to 2.1 s: the boundary"
    ):
        crash_tf.detect(tmp_path, model=model)


@pytest.mark.parametrize(
    ("level", "overlap", "is_uncertain"), [(0.1, 0, False), (0.2, 0, True), (0.2, 1, False), (0.9, 0, False)]
)
def test_a_motion_model_is_carried_over_boundaries_and_only_uncertain_ones_are_decoded_again(
    frames, tmp_path, decoded, level, overlap, is_uncertain
):
    def count_to_thirty(tf, motion, state):
        return level * state / 30 + 1e-12 * tf.reduce_mean(motion), tf.minimum(state + 1, 30)

    model = write_custom_model(tmp_path / "model", "motion", 30, count_to_thirty)
    files = write_loop_recording(tmp_path / "card", frames, [3, 4 + overlap, 5 + 2 * overlap], overlap)
    scan = crash_tf.detect(tmp_path / "card", model=model)
    scores = np.concatenate([video.scores[video.times > video.overlap - 0.01] for video in scan.videos])
    np.testing.assert_allclose(scores, level * np.minimum(np.arange(101), 30) / 30, atol=1e-6)
    assert set(decoded[len(files) :]) == {file.name for file in files if is_uncertain}
