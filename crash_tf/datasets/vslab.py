"""VSLab (DAD): clips of 100 frames, in directories named after their class."""

from dataclasses import replace
from pathlib import Path

from crash_tf.core.problems import UnreadableVideo
from crash_tf.datasets.clip import Clip, Crash, ExcludedClip, Listing
from crash_tf.datasets.layout import list_videos, require_match
from crash_tf.video.reader import open_video

SPLIT_BY_NAME = {"training": "train", "testing": "test"}
CRASH_FRAMES = (90, 100)
"""The authors' convention; no clip has a time of its own."""


def read_vslab(root: Path) -> Listing:
    videos = require_match(root, "t*ing/*tive", "VSLab").parents[1]
    clips, excluded = [], []
    for split_name, split in SPLIT_BY_NAME.items():
        for kind in ("positive", "negative"):
            for video in list_videos(videos / split_name / kind):
                name = f"vslab/{split_name}/{kind}/{video.stem}"
                group = f"{split_name}_{video.stem}" + ("_negative" if kind == "negative" else "")
                clip = Clip(
                    name, video, group, split=split, has_estimated_ends=True, source="vslab", origin=name
                )
                try:
                    clips.append(
                        replace(clip, crashes=(_create_crash(video),)) if kind == "positive" else clip
                    )
                except UnreadableVideo as error:
                    excluded.append(ExcludedClip(name, str(error), unreadable=True))
    return clips, excluded


def _create_crash(path: Path) -> Crash:
    with open_video(path) as video:
        if not (rate := video.frame_rate_hint):
            raise UnreadableVideo(path, "it does not give its frame rate")
    return Crash(CRASH_FRAMES[0] / rate, CRASH_FRAMES[1] / rate, exact=False)
