"""Catalogs whose card is absent. Each frame of a stored clip shows its index in the original video."""

from dataclasses import replace
from pathlib import Path

import pytest

from crash_tf.catalog.entities import Incident, Media, Span, Video, View
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.datasets.clip import Clip
from crash_tf.datasets.registry import read_datasets
from crash_tf.datasets.splits import assign_splits, hold_out_validation
from tests.datasets.test_public import read_step_numbers
from tests.videos import generate_numbered_frames, write_video

FRONT, REAR = (
    Video(name, "van", Path(name), Path("/absent", name), duration=100) for name in ("front", "rear")
)


@pytest.fixture
def create_view(tmp_path):
    def create(start, video=FRONT, score=0.9):
        """The clip covers 3 s on each side, at 10 fps."""
        name = f"clips/{video.id}_{start}.mp4"
        write_video(tmp_path / name, generate_numbered_frames(70, first=10 * (start - 3)), fps=10)
        media = Media(
            (Span(video.id, start - 3, start + 4),), clips=(name,), preview=name, preview_start=start - 3
        )
        return View(video, start, start, start + 1, score, media)

    return create


@pytest.fixture
def read_verdicts(tmp_path):
    def read(*incidents):
        with Catalog(tmp_path, create=True) as catalog:
            catalog.save_scan([FRONT, REAR], {}, incidents)
        return read_datasets([f"review={tmp_path}"])

    return read


def test_verdicts_label_the_frames_of_the_cameras_that_reported(create_view, read_verdicts):
    (confirmed, front, rear), excluded = read_verdicts(
        Incident("a", "crash", (create_view(10), create_view(10, REAR, None)), verdict="confirmed"),
        Incident("b", "candidate", (create_view(30), create_view(30, REAR)), verdict="dismissed"),
        Incident("c", "crash", (create_view(50),)),
    )
    assert read_step_numbers(confirmed) == ([*range(70, 140)], [*range(100, 115)])
    assert read_step_numbers(front) == ([*range(270, 340)], [])
    assert confirmed.group != front.group == rear.group and not excluded


def test_a_dismissed_clip_excludes_nearby_crashes_and_shares_their_group(create_view, read_verdicts):
    clips, _ = read_verdicts(
        Incident("a", "crash", (create_view(10),), verdict="confirmed"),
        Incident("b", "crash", (create_view(13),), verdict="dismissed"),
        Incident("c", "crash", (create_view(16),)),
    )
    numbers, crash_numbers = read_step_numbers(clips[1])
    assert (numbers[0], numbers[-1], crash_numbers) == (120, 149, [])
    assert clips[0].group == clips[1].group


def test_verdicts_without_a_usable_clip_are_listed(create_view, read_verdicts, tmp_path):
    deleted = create_view(30)
    (tmp_path / deleted.clip).unlink()
    (manual,), excluded = read_verdicts(
        Incident("a", "manual", (create_view(10, score=None),), verdict="confirmed"),
        Incident("b", "crash", (deleted,), verdict="dismissed"),
        Incident("c", "flagged", (create_view(50, score=None),), verdict="confirmed", flag_reason="locked"),
        Incident("d", "crash", (create_view(70, score=None),), verdict="confirmed", flag_reason="locked"),
    )
    assert manual.crashes[0].start == 3
    reasons = {clip.name: clip.reason for clip in excluded}
    assert "missing" in reasons["review/b/0"] and "impact is unknown" in reasons["review/c/0"]
    assert reasons["review/d/0"] == reasons["review/c/0"]


def test_a_directory_without_verdicts_is_an_error(create_view, read_verdicts, tmp_path):
    with pytest.raises(CrashTfError, match="give the --output_dir of a scan"):
        read_datasets([f"review={tmp_path}"])
    with pytest.raises(CrashTfError, match="has no verdicts"):
        read_verdicts(Incident("a", "crash", (create_view(10),)))


@pytest.mark.parametrize("assign", [assign_splits, hold_out_validation])
@pytest.mark.parametrize("dismissal_count", [1, 2, 3, 10])
def test_dismissals_are_trained_on_whatever_other_clips_there_are(assign, dismissal_count):
    others = [Clip(f"other{index}", Path(), f"other{index}", source="csv") for index in range(9)]
    dismissals = [
        replace(others[0], name=f"{i}", group=f"{i}", source="review") for i in range(dismissal_count)
    ]
    for seed in range(20):
        splits = assign(others + dismissals, seed)
        review_splits = [splits[clip.name] for clip in dismissals]
        assert "train" in review_splits
        assert ("validation" in review_splits) == (dismissal_count > 1)
        assert assign(others, seed).items() <= splits.items()
