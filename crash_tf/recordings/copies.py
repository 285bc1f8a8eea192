"""Decides which of the files that share footage are the originals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from crash_tf.recordings.overlaps import MIN_OVERLAP_SECONDS, Overlap
from crash_tf.recordings.thumbnails import FileSummary

COVERAGE_TOLERANCE = 0.25
"""Seconds of a copy that may lie outside its originals, as encoders round the ends differently."""
BUCKET_SECONDS = 60


def get_quality_rank(file: FileSummary) -> tuple[int, bool, bool]:
    """Sorts high resolutions before low ones, then loop recordings before locked files and proxies."""
    return -int(file.thumbnails.frame_size.prod()), file.name.is_proxy, file.name.is_locked


class SharedFootage:
    """Aligns the files that overlap, directly or through other files, on a common time axis."""

    def __init__(self, files: Sequence[FileSummary], overlaps: Iterable[Overlap]) -> None:
        self._files = files
        self._edges: dict[int, list[tuple[int, float]]] = defaultdict(list)
        self._partial_edges: dict[int, list[tuple[int, float]]] = defaultdict(list)
        for overlap in overlaps:
            edges = self._edges if overlap.is_complete else self._partial_edges
            edges[overlap.first].append((overlap.second, overlap.offset))
            edges[overlap.second].append((overlap.first, -overlap.offset))
        self._positions: dict[int, tuple[int, float]] = {}
        """Each file's axis, and its start time on that axis."""
        for index in range(len(files)):
            self._align_component(index)
        self._buckets: dict[tuple[int, int], set[int]] = defaultdict(set)
        self.preference = sorted(
            range(len(files)), key=lambda i: (get_quality_rank(files[i]), -files[i].duration)
        )
        self.copies: set[int] = set()
        """The files whose whole footage is in other files of at least their quality rank."""
        self._select_originals()

    def get_overlapping(self, index: int) -> dict[int, float]:
        """Maps each original that shares footage with a file to that file's start time in the original."""
        partial = {other: -offset for other, offset in self._partial_edges[index] if other not in self.copies}
        return partial | self._get_aligned(index)

    def _align_component(self, root: int) -> None:
        pending = [(root, 0.0)]
        for index, start in pending:
            if index not in self._positions:
                self._positions[index] = root, start
                pending += [(other, start + offset) for other, offset in self._edges[index]]

    def _select_originals(self) -> None:
        for index in self.preference:
            if self._is_covered(index):
                self.copies.add(index)
            else:
                for key in self._get_bucket_keys(index):
                    self._buckets[key].add(index)
        # A long excerpt may be covered by several shorter files, which were added after it.
        for index in reversed(self.preference):
            if index not in self.copies and self._is_covered(index):
                self.copies.add(index)
                for key in self._get_bucket_keys(index):
                    self._buckets[key].remove(index)

    def _get_bucket_keys(self, index: int) -> Iterator[tuple[int, int]]:
        axis, start = self._positions[index]
        if self._edges[index]:
            end = start + self._files[index].duration
            yield from (
                (axis, key) for key in range(int(start // BUCKET_SECONDS), int(end // BUCKET_SECONDS) + 1)
            )

    def _get_aligned(self, index: int) -> dict[int, float]:
        start, duration = self._positions[index][1], self._files[index].duration
        others = {other for key in self._get_bucket_keys(index) for other in self._buckets[key]} - {index}
        offsets = {other: start - self._positions[other][1] for other in sorted(others)}
        return {
            other: offset
            for other, offset in offsets.items()
            if min(offset + duration, self._files[other].duration) - max(offset, 0)
            > min(MIN_OVERLAP_SECONDS, duration / 2)
        }

    def _is_covered(self, index: int) -> bool:
        file, covered_until = self._files[index], 0.0
        for other, offset in sorted(self._get_aligned(index).items(), key=lambda item: -item[1]):
            original = self._files[other]
            if (
                get_quality_rank(original) <= get_quality_rank(file)
                and -offset <= covered_until + COVERAGE_TOLERANCE
            ):
                covered_until = max(covered_until, original.decoded_duration - offset)
        return covered_until > max(file.decoded_duration - COVERAGE_TOLERANCE, 0)
