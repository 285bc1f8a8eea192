"""Recognizes a memory card by the files that it keeps between scans, and finds the files that it has lost."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from crash_tf.catalog.entities import Video


def _get_root(video: Video) -> str:
    """The scanned directory, with a final separator."""
    path = str(video.absolute_path)
    return path[: len(path) - len(video.relative_path)]


def assign_card_ids(videos: Sequence[Video], stored: Mapping[str, Video]) -> list[Video]:
    """The videos of one scanned directory get the card id that one of them has in `stored`, or a new one."""
    known_ids, video_ids = defaultdict(list), defaultdict(list)
    for video in videos:
        # Unreadable files, such as empty ones, may be identical on different cards.
        if video.status != "unreadable":
            video_ids[_get_root(video)].append(video.id)
            previous = stored.get(video.id)
            if previous and previous.card_id and previous.relative_path == video.relative_path:
                known_ids[_get_root(video)].append(previous.card_id)
    card_ids = {root: min(known_ids[root] or ids) for root, ids in video_ids.items()}
    return [replace(video, card_id=card_ids.get(_get_root(video))) for video in videos]


def find_overwritten_videos(videos: Mapping[str, Video], stored: Mapping[str, Video]) -> list[Video]:
    """Returns the stored videos with unscored footage that are no longer on their card. Both are by id.

    The card must be among `videos`: another card at the same mount point says nothing about the first.
    """
    cards = {video.card_id: video for video in videos.values() if video.card_id}
    by_path = {(video.absolute_path, video.camera): video for video in videos.values() if video.fingerprint}

    def is_overwritten(video: Video) -> bool:
        present = cards.get(video.card_id or "")
        path = Path(_get_root(present), video.relative_path) if present else video.absolute_path
        if successor := by_path.get((path, video.camera)):
            # A card that had no readable file has no id, so only its vehicle identifies it.
            return bool(present) or (video.card_id is None and successor.vehicle == video.vehicle)
        try:
            path.lstat()
        except OSError as error:
            return isinstance(error, FileNotFoundError) and bool(present and present.absolute_path.exists())
        return False

    return [
        replace(video, is_overwritten=True)
        for video in stored.values()
        if video.status != "ok"
        and video.id not in videos
        and video.relative_path
        and not video.is_overwritten
        and is_overwritten(video)
    ]
