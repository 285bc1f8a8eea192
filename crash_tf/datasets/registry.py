"""Reads the clips of any combination of KIND=PATH specifications."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.formatting import format_reasons
from crash_tf.datasets.a3d import read_a3d
from crash_tf.datasets.ccd import read_ccd
from crash_tf.datasets.clip import Clip, ExcludedClip, Listing
from crash_tf.datasets.dota import read_dota
from crash_tf.datasets.nexar import read_nexar
from crash_tf.datasets.paper_protocol import WINDOW_SELECTORS
from crash_tf.datasets.splits import mark_official_test_groups
from crash_tf.datasets.user_csv import read_csv
from crash_tf.datasets.vslab import read_vslab

type Readers = dict[str, Callable[[Path], Listing]]

PUBLIC_READERS: Readers = {
    "a3d": read_a3d,
    "vslab": read_vslab,
    "dota": read_dota,
    "ccd": read_ccd,
    "nexar": read_nexar,
}
MAX_LISTED_NAMES = 5


def read_datasets(
    specs: Sequence[str], fps: float | None = None, paper_protocol: bool = False, needs_labels: bool = True
) -> Listing:
    """The clips sorted by name, and the excluded ones. `fps` applies to a CSV's frame directories.

    Without `needs_labels`, a CSV may lack the start and end columns.
    """
    if fps is not None and not 0 < fps < float("inf"):
        raise UsageError(f"--fps must be positive, not {fps}")
    readers: Readers = {
        "csv": partial(read_csv, fps=fps, needs_labels=needs_labels),
        "review": _read_review,
        **PUBLIC_READERS,
    }
    clips: list[Clip] = []
    excluded: list[ExcludedClip] = []
    for spec in dict.fromkeys(specs):
        dataset_clips, excluded_clips = _read_dataset(spec, readers, paper_protocol)
        if not dataset_clips:
            raise CrashTfError(
                "\n".join([f"{spec} has no usable clip", *describe_excluded_clips(excluded_clips)[:5]])
            )
        clips += dataset_clips
        excluded += excluded_clips
    _reject_duplicates(clips)
    return sorted(_disambiguate_names(mark_official_test_groups(clips)), key=lambda clip: clip.name), excluded


def describe_excluded_clips(excluded: Sequence[ExcludedClip]) -> list[str]:
    """One line for each reason."""
    by_reason = defaultdict(list)
    for item in excluded:
        by_reason[item.reason].append(item.name)
    return format_reasons(by_reason, MAX_LISTED_NAMES)


def _read_review(directory: Path) -> Listing:
    from crash_tf.datasets.review import read_review  # It imports SciPy and the catalog.

    return read_review(directory)


def _read_dataset(spec: str, readers: Readers, paper_protocol: bool) -> Listing:
    kind, _, path_text = spec.partition("=")
    kind = kind.lower()
    if kind not in readers or not path_text:
        raise UsageError(f"--dataset {spec}: write KIND=PATH, where KIND is one of {', '.join(readers)}")
    path = Path(path_text).expanduser()
    if not path.exists():
        raise CrashTfError(f"--dataset {spec}: there is no {path}")
    clips, excluded = readers[kind](
        path.absolute().parent if kind in PUBLIC_READERS and path.is_file() else path
    )
    if paper_protocol and kind in WINDOW_SELECTORS:
        windows = [WINDOW_SELECTORS[kind](clip) for clip in clips]
        clips = [clip for clip in windows if isinstance(clip, Clip)]
        excluded += [clip for clip in windows if isinstance(clip, ExcludedClip)]
    return [replace(clip, path=clip.path.absolute()) for clip in clips], excluded


def _reject_duplicates(clips: Sequence[Clip]) -> None:
    first_clips: dict[tuple[Path, float], Clip] = {}
    for clip in clips:
        if (other := first_clips.setdefault((clip.path, clip.offset), clip)) is not clip:
            raise CrashTfError(f"{clip.origin}: {clip.path} is already labelled in {other.origin}")


def _disambiguate_names(clips: Sequence[Clip]) -> list[Clip]:
    """Two label files may each have a crash.mp4 in their directory."""
    name_counts = Counter(clip.name for clip in clips)
    return [
        replace(clip, name=clip.path.as_posix()) if name_counts[clip.name] > 1 else clip for clip in clips
    ]
