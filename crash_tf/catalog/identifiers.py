"""Ids derived from content, so that they depend on neither paths nor settings."""

import hashlib
import itertools
import re
from collections.abc import Container

from crash_tf.catalog.entities import Video


def _create_id(key: str, length: int, taken_ids: Container[str]) -> str:
    """Hexadecimal, and never a number to a spreadsheet, as 12345678 and 12e45678 are."""
    digests = (
        hashlib.sha256(f"{key}/{attempt}".encode(errors="surrogatepass")).hexdigest()[:length]
        for attempt in itertools.count()
    )
    return next(digest for digest in digests if digest not in taken_ids and re.search("[a-df]", digest))


def create_video_id(content_key: str, camera: int, taken_ids: Container[str]) -> str:
    return _create_id(f"{content_key}/{camera}", 16, taken_ids)


def create_incident_id(video: Video, peak: float, taken_ids: Container[str]) -> str:
    """Uses the time of the highest score, which unlike an event's start is the same at any threshold."""
    return _create_id(f"{video.fingerprint or video.path.name}/{video.camera}/{peak:.1f}", 8, taken_ids)
