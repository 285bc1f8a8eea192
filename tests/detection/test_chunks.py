import numpy as np
import pytest

from crash_tf.detection import chunks
from crash_tf.detection.cache import ScoreCache
from crash_tf.detection.dispatcher import Dispatcher
from crash_tf.detection.sources import identify_source
from crash_tf.detection.worker import DecodeOptions
from crash_tf.scoring.model import Model
from crash_tf.video.truncation import UNREAD_START
from tests.video.readback import get_packet_spans, overwrite_bytes
from tests.videos import generate_driving_frames, write_video

FPS = 12


@pytest.fixture(scope="module")
def frames():
    """40 s, with a crash at the middle, where two chunks meet."""
    return [
        *generate_driving_frames(16, FPS, (72, 128), seed=1),
        *generate_driving_frames(8, FPS, (72, 128), crash_at=3.8),
        *generate_driving_frames(16, FPS, (72, 128), seed=2),
    ]


@pytest.fixture
def score(monkeypatch, decoded):
    """Returns a file's FileScores and the number of times that it was opened."""
    monkeypatch.setattr(chunks, "MIN_CHUNK_SECONDS", 15)

    def score_on_cores(path, core_count):
        monkeypatch.setenv("CRASH_TF_THREADS", str(core_count))
        decoded.clear()
        dispatcher = Dispatcher(
            Model(), DecodeOptions(None, False), ScoreCache(None, None), None, lambda *_: None, None
        )
        (scores,) = dispatcher.score_sources([identify_source(path)]).values()
        (file,) = scores.cameras
        return file, len(decoded)

    return score_on_cores


@pytest.mark.parametrize(
    ("suffix", "black_start", "open_count"),
    [("mp4", 30, 2), ("ts", 1, 2), ("mp4", 18, 3)],
    ids=["mp4", "ts", "gap at the seam"],
)
def test_a_split_file_gives_the_result_of_an_unsplit_one(
    score, frames, tmp_path, suffix, black_start, open_count
):
    frames = [f * (not black_start <= i / FPS < black_start + 4) for i, f in enumerate(frames)]
    path = write_video(tmp_path / f"a.{suffix}", frames, FPS, gop=25)
    (whole, _), (split, count) = score(path, 1), score(path, 2)
    assert count == open_count
    assert split.series.gaps == whole.series.gaps != ()
    assert split.video.duration == whole.video.duration
    np.testing.assert_allclose(split.series.rows, whole.series.rows, atol=1e-6)
    np.testing.assert_array_equal(split.first_inputs, whole.first_inputs)
    np.testing.assert_allclose(split.last_state, whole.last_state, atol=1e-6)
    np.testing.assert_allclose(split.thumbnails.activity, whole.thumbnails.activity, atol=0.01)
    assert (np.diff(split.thumbnails.times) > 0).all()


@pytest.mark.parametrize(("core_count", "expected_count"), [(2, 1), (8, 2)])
def test_large_frames_take_several_cores_for_each_chunk(
    frames, tmp_path, monkeypatch, core_count, expected_count
):
    monkeypatch.setattr(chunks, "PIXELS_PER_CORE", 72 * 128 // 4)
    path = write_video(tmp_path / "a.mp4", frames[:FPS], FPS)
    assert len(chunks.plan_chunks(path, core_count, 1.0, min_chunk_seconds=0.1)) == expected_count


def test_a_split_file_reports_its_unreadable_start(score, frames, tmp_path):
    path = write_video(tmp_path / "a.ts", frames, FPS, gop=12)
    overwrite_bytes(path, 0, get_packet_spans(path)[24][0] - 3 * 188)
    split, open_count = score(path, 2)
    assert open_count == 2
    assert [gap.problem for gap in split.series.gaps] == [UNREAD_START]
