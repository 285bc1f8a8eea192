import shutil

import numpy as np
import pytest

from crash_tf.video import shortcuts
from crash_tf.video.reader import open_video
from tests.video.readback import get_packet_spans, overwrite_bytes
from tests.videos import write_video


@pytest.fixture(autouse=True)
def accept_small_frames(monkeypatch):
    monkeypatch.setattr(shortcuts, "MIN_FAST_HEIGHT", 72)


def read_images(path, fast):
    with open_video(path, fast=fast, threads=1) as video:
        return {frame.time: frame.grey(frame.size).tobytes() for frame in video.frames()}, video.gaps


@pytest.mark.parametrize(
    ("name", "encoding", "is_exact"),
    [
        ("a.mp4", {"gop": 40}, False),
        ("a.ts", {}, False),
        ("a.mp4", {"gop": 41}, True),
        ("a.mp4", {"options": {"crf": "45"}}, True),
    ],
)
def test_the_default_skips_the_loop_filter_only_at_low_drift(tmp_path, road, name, encoding, is_exact):
    path = write_video(tmp_path / name, road[:45], **encoding)
    (exact, _), (default, gaps) = read_images(path, False), read_images(path, None)
    assert (list(default), gaps) == (list(exact), [])
    assert (default == exact) == is_exact


def test_the_default_uses_no_hardware_decoder_and_skips_no_frame(tmp_path, road, monkeypatch):
    monkeypatch.setattr("crash_tf.video.container.find_hardware_decoder", pytest.fail)
    assert len(read_images(write_video(tmp_path / "a.mp4", road[:12], fps=60), None)[0]) == 12


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.ts", "libx265")])
def test_the_default_reports_the_same_damage(tmp_path, road, name, codec):
    intact = write_video(tmp_path / name, road[:24], codec=codec, gop=8)
    assert read_images(intact, None) != read_images(intact, False)
    rng, spans, gap_count = np.random.default_rng(0), get_packet_spans(intact), 0
    for _ in range(10):
        position, size = spans[rng.integers(1, len(spans))]
        start = position + rng.integers(size)
        path = overwrite_bytes(
            shutil.copy(intact, tmp_path / f"damaged_{name}"), start, start + 20, noise=True
        )
        (exact, exact_gaps), (default, default_gaps) = read_images(path, False), read_images(path, None)
        assert (list(default), default_gaps) == (list(exact), exact_gaps)
        gap_count += bool(exact_gaps)
    assert gap_count >= 2
