"""The manifest of a records directory. It is written last, so a directory that has one is complete."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from crash_tf.core.errors import CrashTfError, UsageError, check_choice
from crash_tf.core.problems import Gap
from crash_tf.core.serialization import JsonObject, read_versioned_json, write_versioned_json
from crash_tf.datasets.clip import Crash, ExcludedClip
from crash_tf.datasets.splits import SPLITS
from crash_tf.streams.registry import STREAMS, StreamSpec
from crash_tf.video.frame import Size

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"

FOLDS = 5

Fold = int | str
"""The number of the fold that is tested on, or "all" to test on none."""
FOLD_CHOICES: tuple[Fold, ...] = (*range(FOLDS), "all")


@dataclass(frozen=True)
class StoredClip:
    """A clip, or a variant of it. Each has its own TFRecord file."""

    name: str
    group: str
    source: str
    fingerprint: str
    """Of the video that it comes from."""
    copy: int
    """0 is the original."""
    crashes: tuple[Crash, ...]
    duration: float
    frame_rate: float
    step_rate: float
    steps: int
    positives: int
    """How many of its steps are in a crash."""
    file: str
    size: int
    digest: str
    """Of the file's contents, for cache keys."""
    split: str = "train"
    fold: int = 0
    validates: tuple[Fold, ...] = ()
    """The choices of fold under which it is in the validation split."""

    def __post_init__(self) -> None:
        are_counts_valid = 0 <= self.positives <= self.steps and self.steps > 0 and self.step_rate > 0
        if not (are_counts_valid and self.split in SPLITS and self.fold in range(FOLDS)):
            raise ValueError(f"impossible values for {self.name}")
        if Path(self.file).name != self.file:
            raise ValueError(f"{self.file} is outside the records directory")

    def get_split(self, fold: Fold | None = None) -> str:
        if fold is None:
            return self.split
        return "test" if fold == self.fold else "validation" if fold in self.validates else "train"


@dataclass(frozen=True)
class Manifest:
    folder: Path
    spec: StreamSpec
    clips: tuple[StoredClip, ...]
    seed: int = 0
    dropped: tuple[ExcludedClip, ...] = ()
    damage: dict[str, tuple[Gap, ...]] = field(default_factory=dict)
    """By name, the intervals of stored clips that could not be decoded or scored."""

    def select(self, split: str, fold: Fold | None = None) -> list[StoredClip]:
        """One part of the 80/10/10 split, or of a fold. Variants are used only for training."""
        check_choice("split", split, SPLITS)
        if fold is not None and fold not in FOLD_CHOICES:
            raise UsageError(f"the fold must be from 0 to {FOLDS - 1}, or all, not {fold!r}")
        return [
            clip
            for clip in self.clips
            if clip.get_split(fold) == split and (split == "train" or not clip.copy)
        ]

    def require_streams(self, streams: Sequence[str], image_size: Size | None = None) -> StreamSpec:
        """The spec of these streams, read at this size. If one is not stored, says how to store it."""
        for stream in streams:
            if stream not in self.spec.streams:
                flag = (
                    "--depth_model DIR"
                    if STREAMS[stream].needs_depth_model
                    else f"--streams {','.join(streams)}"
                )
                raise CrashTfError(
                    f"the records in {self.folder} have no {stream} stream. Make some that do: "
                    f"crash-tf prepare --dataset KIND=PATH --records DIR {flag}"
                )
        return replace(self.spec, streams=tuple(streams), image_size=image_size or self.spec.image_size)

    def require_both_classes(self, clips: Sequence[StoredClip], split: str) -> None:
        if missing := describe_missing_class(clips):
            raise CrashTfError(
                f"the {split} split of {self.folder} has {missing}. "
                "Prepare more groups of clips, with crashes and without"
            )


def describe_missing_class(clips: Sequence[StoredClip]) -> str | None:
    """Describes the class that `clips` lack, if any."""
    positives = sum(clip.positives for clip in clips)
    if not clips:
        return "no clips"
    if not positives:
        return "only one class: no step is in a crash"
    return "only one class: every step is in a crash" if positives == sum(c.steps for c in clips) else None


def _get_shapes(spec: StreamSpec) -> dict[str, list[int]]:
    return {stream: list(spec.get_shape(stream)) for stream in spec.streams}


def write_manifest(manifest: Manifest) -> None:
    damage = {name: [gap.to_json() for gap in gaps] for name, gaps in manifest.damage.items()}
    stored = {"shapes": _get_shapes(manifest.spec), **vars(manifest), "damage": damage}
    write_versioned_json(stored.pop("folder") / MANIFEST_FILE, stored, FORMAT_VERSION)


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST_FILE
    if not path.is_file():
        cause = f"it has no {MANIFEST_FILE}" if directory.exists() else "it does not exist"
        raise CrashTfError(
            f"{directory} is not a complete directory of records: {cause}. Run crash-tf prepare"
        )
    status = path.stat()
    return _parse_manifest(directory, (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=2)
def _parse_manifest(directory: Path, _file_identity: tuple[int, ...]) -> Manifest:
    """Cached, because it is called once per clip."""
    path = directory / MANIFEST_FILE

    def migrate(stored: JsonObject) -> JsonObject:
        if stored["shapes"] != _get_shapes(msgspec.convert(stored["spec"], StreamSpec)):
            raise ValueError("it has the streams of another version of crash-tf")
        damage = {name: [*map(Gap.from_json, gaps)] for name, gaps in dict(stored["damage"]).items()}
        return {**stored, "folder": directory, "damage": damage}

    try:
        return read_versioned_json(path, Manifest, [FORMAT_VERSION], migrate)
    except CrashTfError as error:
        raise CrashTfError(f"{error}. Run prepare again") from error
