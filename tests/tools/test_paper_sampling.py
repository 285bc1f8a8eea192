from collections import Counter
from pathlib import Path

from crash_tf.datasets.clip import Clip
from tests.videos import generate_panning_frames, write_video
from tools.paper_sampling import sample_clips


def test_the_sample_keeps_every_group_and_depends_only_on_the_seed():
    clips = [Clip(f"{size}-{n}", Path(), str(size)) for size in (1, 3, 20) for n in range(size)]
    sample = sample_clips(clips, 2, None, 0)
    assert Counter(clip.group for clip in sample) == {"1": 1, "3": 2, "20": 2}
    assert set(sample_clips(clips[::-1], 2, None, 0)) == set(sample) != set(sample_clips(clips, 2, None, 1))
    assert set(sample) < set(sample_clips(clips, 3, None, 0))
    assert sample_clips(clips, None, None, 0) == clips


def test_long_clips_are_omitted_and_unreadable_ones_are_kept(tmp_path):
    for name, frame_count in (("short", 5), ("long", 30)):
        write_video(tmp_path / f"{name}.mp4", generate_panning_frames([0] * frame_count, 0), fps=10)
    clips = [Clip(name, tmp_path / f"{name}.mp4", "group") for name in ("short", "long", "missing")]
    clips.append(Clip("interval", tmp_path / "long.mp4", "group", duration=1))
    assert [clip.name for clip in sample_clips(clips, 3, 2, 0)] == ["short", "missing", "interval"]
