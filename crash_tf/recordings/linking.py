"""Relates the files of a scan by content and time: successors, copies, proxies and simultaneous views."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from crash_tf.recordings.continuity import find_predecessors
from crash_tf.recordings.copies import SharedFootage
from crash_tf.recordings.overlaps import find_overlaps
from crash_tf.recordings.thumbnails import FileSummary
from crash_tf.recordings.views import find_views


@dataclass(frozen=True)
class Alignment:
    """Another file, in which this file's time `t` is `t + offset`."""

    path: Path
    camera: int
    offset: float


@dataclass(frozen=True)
class Link:
    follows: Path | None = None
    """The previous file of the same recording."""
    overlap: float = 0.0
    """The seconds at the start that repeat the end of that file."""
    copy_of: Path | None = None
    """Set if all of the footage is in `originals`. A copy belongs to no recording."""
    is_proxy: bool = False
    """Whether the file is a copy at a lower resolution."""
    originals: tuple[Alignment, ...] = ()
    """Files of preferred recordings that hold some or all of the same footage. The relation is acyclic."""
    views: tuple[Alignment, ...] = ()
    """Other cameras of the same vehicle that recorded at the same time."""


def link_files(summaries: Sequence[FileSummary]) -> list[Link]:
    """Returns one link for each summary, in time that is nearly linear in their number."""
    files = [summary for summary in summaries if len(summary.thumbnails.times)]
    shared = SharedFootage(files, find_overlaps(files))
    predecessors = find_predecessors(files, shared)
    ranks = _rank_recordings(shared, predecessors)
    view_offsets: dict[int, dict[int, float]] = defaultdict(dict)
    for (other, index), offset in find_views(files).items():
        view_offsets[index][other] = offset

    def create_alignments(offsets: dict[int, float]) -> tuple[Alignment, ...]:
        return tuple(
            Alignment(files[i].path, files[i].camera, round(offset, 3)) for i, offset in offsets.items()
        )

    links = {}
    for index, file in enumerate(files):
        overlapping = shared.get_overlapping(index)
        originals = {i: overlapping[i] for i in overlapping if ranks[i] < ranks[index]}
        originals = dict(sorted(originals.items(), key=lambda item: (ranks[item[0]], -item[1])))
        source = files[next(iter(originals))] if index in shared.copies and originals else None
        previous, overlap = predecessors.get(index, (None, 0.0))
        views = {
            other: offset
            for other, offset in sorted(view_offsets[index].items())
            if ranks[other] != ranks[index]
            and other not in overlapping
            and index not in shared.get_overlapping(other)
        }
        links[file.path, file.camera] = Link(
            follows=None if previous is None else files[previous].path,
            overlap=overlap,
            copy_of=source.path if source else None,
            is_proxy=bool(source and source.thumbnails.frame_size.prod() > file.thumbnails.frame_size.prod()),
            originals=create_alignments(originals),
            views=create_alignments(views),
        )
    return [links.get((summary.path, summary.camera), Link()) for summary in summaries]


def _rank_recordings(shared: SharedFootage, predecessors: dict[int, tuple[int, float]]) -> dict[int, int]:
    """Gives each file the rank of the most preferred file in its recording. Copies rank last."""
    adjacent = defaultdict(list)
    for index, (previous, _) in predecessors.items():
        adjacent[index].append(previous)
        adjacent[previous].append(index)
    ranks: dict[int, int] = {}
    for rank, root in enumerate(sorted(shared.preference, key=shared.copies.__contains__)):
        pending = [root]
        for index in pending:
            if index not in ranks:
                ranks[index] = rank
                pending += adjacent[index]
    return ranks
