"""The phone clip, the e-mail clip and the stills of one camera."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from crash_tf.catalog.conversion import restore_results
from crash_tf.catalog.entities import View
from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError
from crash_tf.media.encoder import encode_segments
from crash_tf.media.images import POSTER_SIDE, fit_size, read_frames_at
from crash_tf.recordings.timeline import LinkedVideo, Segment, get_span
from crash_tf.video.reader import open_video

PHONE_SIDE, EMAIL_SIDE = 1920, 1280
EMAIL_BYTES = 14_000_000
"""For all cameras together. It is still under 20 MB after the Base64 encoding of an attachment."""
EMAIL_PADDING = 20.0
"""The limit, in seconds before and after the incident, that keeps the bit rate usable."""


@dataclass(frozen=True)
class PhoneClip:
    path: Path
    start: float
    """The time of its first frame, in seconds from the start of the incident."""
    end: float

    def write_email_clip(self, path: Path, incident_duration: float, max_bytes: int) -> None:
        segments = self._select_interval(-EMAIL_PADDING, incident_duration + EMAIL_PADDING)
        encode_segments(path, segments, EMAIL_SIDE, max_bytes)

    def read_stills(self, offsets: list[float]) -> dict[float, np.ndarray]:
        """Returns an RGB image for each offset from the start of the incident, clamped to the clip."""
        offsets = sorted({round(min(max(offset, self.start), self.end), 1) + 0.0 for offset in offsets})
        frames = read_frames_at(self._select_interval(offsets[0] - 0.1, offsets[-1] + 0.1), offsets)
        return {
            t: frame.rgb(fit_size(frame.size, POSTER_SIDE)) for t, frame in zip(offsets, frames, strict=True)
        }

    def _select_interval(self, start: float, end: float) -> list[Segment]:
        start, end = max(start, self.start) - self.start, min(end, self.end) - self.start
        return [Segment(LinkedVideo(self.path), start, end, self.start)]


def write_phone_clip(catalog: Catalog, view: View, path: Path) -> PhoneClip:
    segments = _find_segments(catalog, view)
    start = encode_segments(path, segments, PHONE_SIDE)
    return PhoneClip(path, start - view.start, get_span(segments)[1] - view.start)


def _find_segments(catalog: Catalog, view: View) -> list[Segment]:
    """Uses the original files if all of them exist, and otherwise the stored clip or preview."""
    media = view.media
    videos = [catalog.get_video(span.video_id) for span in media.spans]
    sources = {video.id: path for video in videos if (path := catalog.find_source(video))}
    results = restore_results(videos, sources)
    segments = [
        Segment(results[s.video_id], s.start, s.end, s.offset) for s in media.spans if s.video_id in results
    ]
    if segments and len(segments) == len(media.spans):
        return segments
    whole_clip = media.clips[0] if len(media.clips) == 1 else None
    for name, start in ((whole_clip, media.clip_start), (media.preview, media.preview_start)):
        if name and start is not None and (stored := catalog.directory / name).is_file():
            with open_video(stored) as video:
                return [Segment(LinkedVideo(stored), 0.0, video.duration_hint or 0.0, start)]
    if not segments:
        raise CrashTfError("the original and the stored preview no longer exist")
    return segments
