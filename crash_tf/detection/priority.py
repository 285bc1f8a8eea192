"""The order in which a scan scores its files. The result does not depend on it."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from statistics import median, median_low

from crash_tf.detection.sources import Source
from crash_tf.video.mp4 import FileBytes, is_mp4, iterate_boxes
from crash_tf.video.naming import parse_filename

SHORT_FILE_FRACTION = 0.9
"""Loop recording writes files of nearly equal size, except at the end of a recording."""
PAUSE_FACTOR = 1.5
"""A recording ends where the next file starts this many times later than is usual."""
MAX_BOX_COUNT = 16


def find_recording_ends(sources: Sequence[Source]) -> list[Source]:
    """Returns the likely last files of recordings: those cut off by a power loss first, then the latest.

    `sources` is in recording order.
    """
    series: dict[object, list[Source]] = defaultdict(list)
    for source in sources:
        name = parse_filename(source.path)
        series[source.path.parent, name.series, name.mode].append(source)
    cut_off = {source for source in sources if is_cut_off(source.path)}
    ends = set(cut_off)
    for members in series.values():
        short_size = SHORT_FILE_FRACTION * median(source.size for source in members)
        ends |= {members[-1], *(source for source in members if source.size < short_size)}
        times = [(time, source) for source in members if (time := parse_filename(source.path).time)]
        intervals = [(later - time, source) for (time, source), (later, _) in pairwise(times)]
        if intervals:
            usual = median_low(interval for interval, _ in intervals)
            ends.update(source for interval, source in intervals if interval > PAUSE_FACTOR * usual)
    return sorted((source for source in reversed(sources) if source in ends), key=lambda s: s not in cut_off)


def is_cut_off(path: Path) -> bool:
    """Whether it is an MP4 or MOV file that the camera did not close."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                data = FileBytes(file)
                boxes = list(islice(iterate_boxes(data), MAX_BOX_COUNT)) if is_mp4(data[:8]) else []
                return bool(boxes) and (boxes[-1].end > len(data) or all(b.kind != b"moov" for b in boxes))
    return False


def order_sources(sources: Sequence[Source], ends: Sequence[Source]) -> list[Source]:
    """Returns the files locked for an impact, those locked by the driver, `ends`, and then the rest.

    Of the locked files the latest is first, and of the rest the largest, so that cores finish together.
    """
    ranks = {source: rank for rank, source in enumerate(ends)}

    def get_sort_key(item: tuple[int, Source]) -> tuple[int, int]:
        index, source = item
        if (name := parse_filename(source.path)).is_locked:
            return int(name.mode != "impact"), -index
        return (2, ranks[source]) if source in ranks else (3, -source.size)

    return [source for _, source in sorted(enumerate(sources), key=get_sort_key)]
