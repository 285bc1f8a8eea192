import numpy as np
import pytest

from crash_tf.datasets.clip import Crash
from crash_tf.records.disturbances import add_disturbances
from crash_tf.records.impacts import add_synthetic_impact
from crash_tf.records.variants import create_variant
from crash_tf.records.virtual_camera import AugmentedFrame, VirtualCamera
from crash_tf.video.frame import ArrayFrame

IMAGE = np.random.default_rng(0).integers(256, size=(18, 32, 3), dtype=np.uint8)


def create_frames(seconds, fps=30):
    return [ArrayFrame(n / fps, IMAGE) for n in range(round(seconds * fps))]


def create_plain_frames(seconds):
    return [AugmentedFrame(frame.time, frame, VirtualCamera()) for frame in create_frames(seconds)]


@pytest.mark.parametrize("seed", range(30))
def test_a_variant_keeps_its_crash_on_the_same_frames(seed):
    frames, (crash,) = create_variant(
        create_frames(8), (Crash(4.01, 5.51, "ego"),), np.random.default_rng(seed)
    )
    frames = list(frames)
    assert frames[0].time == 0
    assert (np.diff([frame.time for frame in frames]) > 0).all()
    source_times = [frame.source.time for frame in frames if crash.start <= frame.time < crash.end]
    # A freeze or a stutter may repeat an earlier frame.
    assert 3.5 < source_times[0] < 4.31
    assert 5.0 < source_times[-1] < 5.51


@pytest.mark.parametrize("seconds", [1 / 30, 0.5, 12])
def test_every_variant_has_frames_that_render(seconds):
    for seed in range(40):
        frames = list(
            create_variant(create_frames(seconds, 30 if seconds < 1 else 5), (), np.random.default_rng(seed))[
                0
            ]
        )
        assert frames
        for frame in frames[::4]:
            assert (frame.rgb((9, 16)).shape, frame.grey((9, 16)).dtype) == ((9, 16, 3), np.uint8)


def test_a_seed_always_gives_the_same_variant():
    def render_variant(seed):
        return [
            frame.grey((9, 16)).tobytes()
            for frame in create_variant(create_frames(4), (), np.random.default_rng(seed))[0]
        ]

    assert render_variant(1) == render_variant(1) != render_variant(2)


@pytest.mark.parametrize("seed", range(5))
def test_disturbances_begin_after_a_crash_and_not_during_it(seed):
    frames = create_plain_frames(10)
    disturbed = list(add_disturbances(frames, (Crash(0.5, 6.0),), np.random.default_rng(seed)))
    is_changed = [
        output.camera != original.camera or output.source is not original.source
        for output, original in zip(disturbed, frames, strict=True)
    ]
    assert not any(is_changed[:180])
    assert any(is_changed[180:])


@pytest.mark.parametrize("seed", range(5))
def test_a_synthetic_impact_moves_the_camera_and_slows_the_scene_from_its_label(seed):
    frames, crash = add_synthetic_impact(create_plain_frames(10), np.random.default_rng(seed))
    frames = list(frames)
    assert all((frame.camera != VirtualCamera()) == (frame.time > crash.start) for frame in frames)
    assert frames[-1].time == pytest.approx(crash.start + 3, abs=0.04)
    assert crash.start < frames[-1].source.time < frames[-1].time - 0.5
