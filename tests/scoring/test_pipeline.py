"""detect, live input, evaluate and prepare agree, because they share one pipeline."""

import numpy as np
import pytest

import crash_tf
from crash_tf.core.problems import Gap, ProblemKind
from crash_tf.datasets.registry import read_datasets
from crash_tf.detection.live import detect_live
from crash_tf.evaluation.matching import sum_negative_seconds
from crash_tf.evaluation.runner import evaluate_videos
from crash_tf.records.prepare import prepare_records
from crash_tf.records.shards import read_steps
from crash_tf.scoring.events import Event, find_events
from crash_tf.scoring.model import Model
from crash_tf.streams.registry import STREAMS, StreamDefinition, StreamSpec
from crash_tf.video.reader import open_video
from tests.videos import generate_driving_frames, write_video

FPS = 10
pytestmark = pytest.mark.filterwarnings("ignore::crash_tf.IncompleteScanWarning")


@pytest.fixture(scope="module")
def frames():
    return generate_driving_frames(7, FPS, crash_at=4)


@pytest.fixture(scope="module")
def video(frames, tmp_path_factory):
    """A crash at 4 s, and black frames from 7 s to 11 s."""
    path = tmp_path_factory.mktemp("clips") / "a.mp4"
    return write_video(path, [*frames, *[0 * frames[0]] * 4 * FPS, *frames[: 2 * FPS]], FPS)


def read_as_negative_clips(*paths):
    labels = paths[0].with_name("labels.csv")
    labels.write_text("path,start,end\n" + "".join(f"{path},,\n" for path in paths))
    return read_datasets([f"csv={labels}"])


def test_evaluate_and_detect_give_the_same_scores_events_and_gaps(video):
    (detected,) = crash_tf.detect(video).videos
    (clip,) = evaluate_videos([Model().directory], read_as_negative_clips(video), "all", 0).scored
    assert [gap.problem.kind for gap in detected.gaps] == [ProblemKind.BLACK]
    assert clip.series.gaps == detected.gaps
    assert tuple(find_events(clip.series, clip.threshold)) == detected.events != ()
    np.testing.assert_array_equal(clip.series.scores, detected.scores)
    assert sum_negative_seconds(clip) == pytest.approx(13 - 4, abs=0.25)


def test_live_input_gives_the_scores_and_the_gaps_of_the_file(video):
    scan = crash_tf.detect(video)
    with open_video(video) as opened:
        items = list(detect_live(Model(), opened.frames(), scan.threshold))
    gaps, (expected,) = [item for item in items if isinstance(item, Gap)], scan.videos[0].gaps
    assert (gaps[0].start, gaps[-1].end) == (expected.start, expected.end)
    assert [item.start for item in items if isinstance(item, Event)] == [e.start for e in scan.events]
    assert [item.score for item in items if isinstance(item, crash_tf.Score)] == list(scan.videos[0].scores)


def test_prepare_stores_no_step_of_a_gap_and_excludes_a_black_clip(video, frames, tmp_path):
    black = write_video(tmp_path / "black.mp4", [0 * frames[0]] * 4 * FPS, FPS)
    clips, _ = read_as_negative_clips(video, black)
    manifest = prepare_records(clips, tmp_path / "records", StreamSpec(("motion",)), copies=1)
    (gap,), (excluded,) = crash_tf.detect(video).videos[0].gaps, manifest.dropped
    assert (list(manifest.damage.values()), "black" in excluded.reason) == ([(gap,)], True)
    times = [step.time for step in read_steps(manifest.folder, manifest.clips[0], ["motion"])]
    assert times == [index / 10 for index in range(130) if not gap.start <= index / 10 < gap.end]


def test_a_new_stream_needs_only_a_registry_entry(video, tmp_path, monkeypatch):
    stream = StreamDefinition(lambda _: (1, 2), lambda *_: lambda frame: frame.grey((1, 2)))
    monkeypatch.setitem(STREAMS, "brightness", stream)
    clips, _ = read_as_negative_clips(video)
    manifest = prepare_records(clips, tmp_path / "records", StreamSpec(("brightness",)))
    step = next(read_steps(manifest.folder, manifest.clips[0], ["brightness"]))
    with open_video(video) as opened:
        np.testing.assert_array_equal(step.inputs["brightness"], next(opened.frames()).grey((1, 2)))
