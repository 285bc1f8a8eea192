"""A cheap fingerprint of a video's content."""

import hashlib
from pathlib import Path

from crash_tf.core.problems import UnreadableVideo
from crash_tf.video.naming import list_frame_files

SAMPLE_COUNT = 16
SAMPLE_BYTES = 1 << 16


def compute_fingerprint(path: Path | str) -> str:
    """Returns a digest that is independent of the name of the file or frame directory.

    It reads about a megabyte of a file, sampled evenly from the first byte to the last.
    """
    path = Path(path)
    digest = hashlib.sha256()
    try:
        if path.is_dir():
            files = list_frame_files(path)
            digest.update(repr([file.stat().st_size for file in files]).encode())
            for file in files[:: len(files) // SAMPLE_COUNT + 1] + files[-1:]:
                digest.update(file.read_bytes())
        else:
            size = path.stat().st_size
            digest.update(str(size).encode())
            # A pipe or a device has no size, and opening it could block.
            if size:
                with path.open("rb") as content:
                    last_offset = max(size - SAMPLE_BYTES, 0)
                    for offset in sorted(
                        {last_offset * index // (SAMPLE_COUNT - 1) for index in range(SAMPLE_COUNT)}
                    ):
                        content.seek(offset)
                        digest.update(content.read(SAMPLE_BYTES))
    except OSError as error:
        raise UnreadableVideo.from_os_error(path, error) from error
    return digest.hexdigest()[:32]
