"""A training run's options and inputs, validated before TensorFlow is imported."""

import filecmp
import hashlib
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from crash_tf.core.errors import CrashTfError, UsageError, check_choice
from crash_tf.models.options import CASCADE, FREEZE_CHOICES, ModelOptions, validate_window
from crash_tf.records.manifest import Fold, Manifest, StoredClip
from crash_tf.scoring.model_directory import (
    BUNDLED_DIRECTORY,
    DEPTH_DIRECTORY,
    LITERT_FILE,
    ModelInfo,
    read_model_info,
)
from crash_tf.streams.registry import StreamSpec
from crash_tf.video.frame import Size

CHECKPOINT_VERSION = 1
RANGES = {
    **dict.fromkeys(("epochs", "steps_per_epoch", "batch_size", "patience"), (1, math.inf)),
    **dict.fromkeys(("learning_rate", "l2", "depth_loss_weight"), (0, math.inf)),
    "members": (1, 20),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True)
class TrainingOptions(ModelOptions):
    """Each field is the flag of the same name. The defaults are the paper's, where it gives one."""

    epochs: int = 15
    steps_per_epoch: int | None = None
    batch_size: int = 16
    learning_rate: float = 1e-4
    patience: int = 2
    l2: float = 0.0
    balance: bool = True
    augment: bool = True
    depth_loss_weight: float = 1.0
    mixed_precision: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        validate_window(self.window)
        for name, (minimum, maximum) in RANGES.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                raise UsageError(f"--{name}={value} is outside the range from {minimum} to {maximum}")
        check_choice("--freeze", self.freeze, FREEZE_CHOICES)


OPTION_NAMES = tuple(field.name for field in fields(TrainingOptions))
ARCHITECTURE_DEFAULTS = {
    "motion": TrainingOptions(
        window=42, epochs=5, steps_per_epoch=150, batch_size=256, learning_rate=3e-3, patience=1, l2=2e-5
    ),
    CASCADE: TrainingOptions(
        backbone="mobilenetv3_large",
        members=3,
        epochs=10,
        steps_per_epoch=240,
        batch_size=10,
        learning_rate=3e-3,
    ),
}
"""For the new models that the paper's defaults do not suit."""
CASCADE_OPTIONS = (
    *("architecture", "backbone", "members", "epochs", "steps_per_epoch", "batch_size", "learning_rate"),
    *("mixed_precision", "seed"),
)
ADAPTATION_OPTIONS = ("architecture", "backbone", "members", "seed")
"""The options that apply to a new cascade, and to one from `init_from`, whose networks stay frozen."""


@dataclass(frozen=True)
class Plan:
    records: Manifest
    options: TrainingOptions
    fold: Fold | None = None
    image_size: Size | None = None
    """None selects the size of the records, or of the initial model."""
    init_from: Path | None = None
    feature_cache: Path | None = None

    def __post_init__(self) -> None:
        if self.feature_cache and self.options.architecture == CASCADE:
            raise UsageError("--feature_cache does not apply to a cascade")
        for split in () if self.adapts_cascade else ("train", "validation"):
            self.records.require_both_classes(self.select_clips(split), split)
        if self.feature_cache and self.options.freeze != "all":
            raise UsageError("--feature_cache needs --freeze=all: a trainable backbone's features change")
        if self.trains_ensemble:
            self._validate_ensemble()
        inputs = get_record_spec(self.initial_info) if self.initial_info else None
        if inputs and inputs.has_images and self.image_size not in (None, inputs.image_size):
            raise UsageError("--image_size differs from that of the model in --init_from: omit it")

    @property
    def trains_ensemble(self) -> bool:
        """Whether members are fitted separately. A model from `init_from` is fine-tuned as one network."""
        return self.options.members > 1 and not self.init_from and self.options.architecture != CASCADE

    @property
    def adapts_cascade(self) -> bool:
        return self.options.architecture == CASCADE and self.init_from is not None

    def _validate_ensemble(self) -> None:
        if self.options.architecture != "motion":
            raise UsageError(f"--members is for the motion model, not for {self.options.architecture}")
        clips = self.select_clips("train") + self.select_clips("validation")
        group_count = len({clip.group for clip in clips if clip.positives and not clip.copy})
        if group_count < self.options.members:
            raise CrashTfError(
                f"--members={self.options.members} needs as many groups with a crash to train on, and "
                f"{self.records.folder} has {group_count}: lower --members, or prepare more groups"
            )

    @cached_property
    def initial_info(self) -> ModelInfo | None:
        return read_model_info(self.init_from) if self.init_from else None

    def select_clips(self, split: str) -> list[StoredClip]:
        return self.records.select(split, self.fold)

    def select_spec(self, streams: Sequence[str]) -> StreamSpec:
        """How to read `streams` from the records. Raises if they do not match the plan."""
        image_size = self.image_size
        if self.init_from and self.initial_info:
            require_matching_records(self.init_from, self.initial_info, self.records)
            image_size = self.initial_info.inputs.image_size
        spec = self.records.require_streams(streams, image_size)
        if cause := _describe_upscaling(spec, self.records):
            raise UsageError(
                f"the records in {self.records.folder} do not match --image_size: {cause}. "
                "Lower it, or give the same --image_size to prepare"
            )
        return spec

    def describe_training(self, option_names: Iterable[str], **outcome: Any) -> dict[str, Any]:
        """The ModelInfo fields `seen_groups`, `seen_videos` and `training`."""
        train, validation = map(self.select_clips, ("train", "validation"))
        initial = self.initial_info
        groups, videos = {c.group for c in train + validation}, {c.fingerprint for c in train + validation}
        return {
            "seen_groups": tuple(sorted(groups.union(initial.seen_groups if initial else ()))),
            "seen_videos": tuple(sorted(videos.union(initial.seen_videos if initial else ()))),
            "training": {
                **{name: getattr(self.options, name) for name in option_names},
                "fold": self.fold,
                "init_from": self.init_from.resolve().name if self.init_from else None,
                "cached_features": bool(self.feature_cache),
                "train_clips": len(train),
                "validation_clips": len(validation),
                **outcome,
            },
        }

    def format_flagfile(self, info: ModelInfo, spec: StreamSpec) -> str:
        values = {name: value for name, value in asdict(self.options).items() if name in info.training} | {
            "fold": self.fold,
            "init_from": "bundled" if self.init_from == BUNDLED_DIRECTORY else self.init_from,
            "streams": ",".join(spec.streams),
            "step_rate": spec.step_rate,
            "image_size": "x".join(map(str, spec.image_size)),
        }
        return "".join(f"--{name}={value}\n" for name, value in values.items() if value is not None)

    def get_identity(self) -> dict[str, Any]:
        """The values that a checkpoint must match to be resumed. `epochs` may change."""
        digests = [[clip.digest for clip in self.select_clips(split)] for split in ("train", "validation")]
        return {name: value for name, value in asdict(self.options).items() if name != "epochs"} | {
            "format_version": CHECKPOINT_VERSION,
            "fold": self.fold,
            "image_size": self.image_size,
            "feature_cache": bool(self.feature_cache),
            "records": hashlib.sha256(repr(digests).encode()).hexdigest(),
            "init_from": hashlib.sha256(_format_identity(self.initial_info).encode()).hexdigest(),
        }


def _format_identity(info: ModelInfo | None) -> str:
    """Checkpoints store a hash of this text, so its format must not change."""
    if info is None:
        return "None"
    spec = info.inputs
    return (
        f"ModelInfo(architecture={info.architecture!r}, inputs=StreamSpec(streams={spec.streams}, "
        f"step_rate={spec.step_rate}, image_size={spec.image_size}), window={info.window}, "
        f"thresholds={info.thresholds}, seen_groups={info.seen_groups}, seen_videos={info.seen_videos}, "
        f"training={info.training})"
    )


def resolve_options(overrides: dict[str, Any], records: Manifest, init_from: Path | None) -> TrainingOptions:
    """Combines `overrides`, the options inherited from the model in `init_from`, and the defaults."""
    if unknown := overrides.keys() - OPTION_NAMES:
        raise UsageError(f"unknown option {min(unknown)!r}: the options are {', '.join(OPTION_NAMES)}")
    if init_from is None:
        name = overrides.get("architecture", "lstm" if records.spec.has_images else "motion")
        if name == CASCADE and (unused := overrides.keys() - CASCADE_OPTIONS):
            raise UsageError(f"--{min(unused)} does not apply to a cascade: omit it")
        return replace(
            ARCHITECTURE_DEFAULTS.get(name, TrainingOptions()), **overrides | {"architecture": name}
        )
    info = read_model_info(init_from)
    inherited = {name: value for name, value in info.training.items() if name in ("backbone", "members")}
    inherited |= {"architecture": info.architecture, "window": info.window}
    for name, value in inherited.items():
        if overrides.get(name, value) != value:
            raise UsageError(f"--{name}={overrides[name]}, but the model in {init_from} has {value}: omit it")
    return TrainingOptions(**overrides | inherited)


def get_record_spec(info: ModelInfo) -> StreamSpec:
    """What records must have for this model. A cascade's second stage reads frames as the rgb stream."""
    if info.verifier:
        return replace(
            info.inputs, streams=("rgb", *info.inputs.streams), image_size=info.verifier.image_size
        )
    return info.inputs


def _describe_upscaling(spec: StreamSpec, records: Manifest) -> str | None:
    """Names both sizes if reading `records` with `spec` would enlarge the images."""
    if spec.has_images and any(map(operator.gt, spec.image_size, records.spec.image_size)):
        return "their images are {}x{}, smaller than {}x{}".format(*records.spec.image_size, *spec.image_size)
    return None


def require_matching_records(model_directory: Path, info: ModelInfo, records: Manifest) -> None:
    """Another step rate, smaller images or another depth model would silently give wrong scores."""
    spec, depth_file = get_record_spec(info), Path(DEPTH_DIRECTORY, LITERT_FILE)
    if not set(spec.streams) <= set(records.spec.streams):
        cause = f"they have {','.join(records.spec.streams)} and it takes {','.join(spec.streams)}"
    elif records.spec.step_rate != spec.step_rate:
        cause = f"they have {records.spec.step_rate:g} steps a second and it takes {spec.step_rate:g}"
    elif spec.needs_depth_model and not filecmp.cmp(
        records.folder / depth_file, model_directory / depth_file, False
    ):
        cause = "their depth maps come from another depth model"
    elif not (cause := _describe_upscaling(spec, records) or ""):
        return
    raise CrashTfError(
        f"the records in {records.folder} do not match the model in {model_directory}: {cause}. Create "
        f"matching ones: crash-tf prepare --dataset KIND=PATH --records DIR --init_from {model_directory}"
    )
