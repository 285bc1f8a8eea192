"""Short H.264 chunks of scanned footage, which a browser can play whatever the camera's codec."""

import threading
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

from crash_tf.catalog.conversion import restore_results
from crash_tf.catalog.entities import Video
from crash_tf.media.encoder import encode_preview
from crash_tf.media.remuxer import is_browser_playable, plan_remux_jobs
from crash_tf.recordings.timeline import Segment
from crash_tf.video.container import open_container

CHUNK_SECONDS = 8.0
MAX_CACHED_CHUNKS = 32


@dataclass(frozen=True)
class Chunk:
    path: Path
    start: float
    """The time of its first frame in the source. A remuxed chunk starts at the preceding key frame."""
    end: float


def read_frame_times(path: Path) -> list[float]:
    """The sorted presentation times of a clip's frames, in seconds from the first."""
    with open_container(path) as container:
        packets = container.demux(video=0)
        times = sorted(float(packet.pts * packet.time_base) for packet in packets if packet.pts is not None)
    return [round(time - times[0], 4) for time in times]


def _write_chunk(path: Path, segment: Segment) -> float:
    # Browsers stop at damage that the decoder skips.
    if segment.video.status == "ok" and not segment.video.path.is_dir():
        (job,) = plan_remux_jobs([segment])
        if job.suffix == ".mp4":
            start = job.write(path)
            if is_browser_playable(path):
                return start
    return encode_preview(path, [segment])


class ChunkCache:
    """Keeps the most recently used chunks in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._chunks: OrderedDict[tuple[object, ...], Chunk] = OrderedDict()
        self._lock = threading.Lock()

    def get_chunk(self, video: Video, source: Path, time: float) -> Chunk:
        """Returns the chunk that contains `time`. The last chunk absorbs a remainder under half a chunk."""
        last_index = max(round(video.duration / CHUNK_SECONDS) - 1, 0)
        index = min(int(time // CHUNK_SECONDS), last_index)
        end = video.duration if index == last_index else (index + 1) * CHUNK_SECONDS
        key = video.fingerprint, video.camera, index
        with self._lock:
            if key not in self._chunks:
                path = self._directory / f"{uuid.uuid4().hex}.mp4"
                result = restore_results([video], {video.id: source})[video.id]
                start = _write_chunk(path, Segment(result, index * CHUNK_SECONDS, end))
                self._chunks[key] = Chunk(path, float(start), end)
            self._chunks.move_to_end(key)
            if len(self._chunks) > MAX_CACHED_CHUNKS:
                self._chunks.popitem(last=False)[1].path.unlink()
            return self._chunks[key]
