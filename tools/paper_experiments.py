"""Converts flagfiles and their overrides to experiments, and pairs each depth model with an RGB baseline."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from absl import flags
from absl.testing import flagsaver

from crash_tf.api.arguments import resolve_model
from crash_tf.cli import dataset_flags, record_flags, training_flags
from crash_tf.core.errors import UsageError
from crash_tf.scoring.model_directory import DEPTH_DIRECTORY, LITERT_FILE, read_model_info
from crash_tf.streams.depth import read_depth_info
from crash_tf.streams.registry import StreamSpec
from crash_tf.training.plan import TrainingOptions, get_record_spec
from crash_tf.video.fingerprint import compute_fingerprint

DEPTH_ARCHITECTURES = ("four_channel", "two_stream", "auxiliary_depth")
UNCACHEABLE_ARCHITECTURES = ("four_channel", "auxiliary_depth", "motion", "cascade")


@dataclass(frozen=True)
class RecordOptions:
    spec: StreamSpec
    copies: int
    seed: int
    depth_model: Path | None

    def get_identity(self) -> tuple[object, ...]:
        """Identifies the depth model by content, so that moving it does not invalidate the records."""
        depth = None
        if self.depth_model:
            depth = read_depth_info(self.depth_model), compute_fingerprint(self.depth_model / LITERT_FILE)
        return self.spec, self.copies, self.seed, depth


@dataclass(frozen=True)
class Experiment:
    name: str
    records: RecordOptions
    image_size: tuple[int, int]
    """The model's input size, which may be smaller than that of the records."""
    options: dict[str, Any]
    """The fields of TrainingOptions that the flags set."""
    init_from: Path | None
    feature_cache: Path | None

    @property
    def architecture(self) -> str | None:
        return self.options.get("architecture")

    def get_identity(self) -> tuple[object, ...]:
        """Everything that affects the trained weights, except the records and the fold."""
        initial_info = read_model_info(self.init_from) if self.init_from else None
        return sorted(self.options.items()), self.image_size, initial_info, bool(self.feature_cache)


def compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


def get_explicit_flags() -> dict[str, list[str]]:
    """The flags of prepare and train that are set, as arguments, by name."""
    modules = (dataset_flags, record_flags, training_flags)
    defined = (flag for module in modules for flag in flags.FLAGS.get_flags_for_module(module))
    return {flag.name: flag.serialize().split("\n") for flag in defined if flag.present}


def plan_experiments(flagfiles: Sequence[Path], overrides: Sequence[str]) -> list[Experiment]:
    """Experiments that differ only in image size share records, of the largest size."""
    if len({path.stem for path in flagfiles}) < len(flagfiles):
        raise UsageError("the flagfiles need different names, which name the tables' rows")
    experiments = [_read_experiment(path, overrides) for path in flagfiles]

    def resize_records(records: RecordOptions, size: tuple[int, int]) -> RecordOptions:
        return replace(records, spec=replace(records.spec, image_size=size))

    def share_records(experiment: Experiment) -> Experiment:
        heights, widths = zip(
            *(
                other.image_size
                for other in experiments
                if resize_records(other.records, experiment.image_size) == experiment.records
            ),
            strict=True,
        )
        return replace(experiment, records=resize_records(experiment.records, (max(heights), max(widths))))

    return list(map(share_records, experiments))


def _read_experiment(flagfile: Path, overrides: Sequence[str]) -> Experiment:
    with flagsaver.flagsaver():
        flags.FLAGS.unparse_flags()
        flags.FLAGS(["", f"--flagfile={flagfile}"])
        if shared := sorted(get_explicit_flags().keys() & {"dataset", "fps", "paper_protocol", "fold"}):
            raise UsageError(
                f"{flagfile} sets --{shared[0]}, which applies to all rows: move it to the command"
            )
        flags.FLAGS(["", *overrides])
        options, spec = training_flags.get_explicit_options(), record_flags.get_stream_spec()
        depth_model, copies = record_flags.get_depth_model_directory(), record_flags.COPIES.value
        seed, cache, initial = flags.FLAGS.seed, flags.FLAGS.feature_cache, flags.FLAGS.init_from
    if init_from := resolve_model(initial) if initial else None:
        spec = get_record_spec(read_model_info(init_from))
        depth_model = depth_model or (init_from / DEPTH_DIRECTORY if spec.needs_depth_model else None)
    can_cache = (
        options.get("freeze") == "all" and options.get("architecture") not in UNCACHEABLE_ARCHITECTURES
    )
    return Experiment(
        name=flagfile.stem,
        records=RecordOptions(spec, copies, seed, depth_model),
        image_size=spec.image_size,
        options=options,
        init_from=init_from,
        feature_cache=Path(cache).expanduser().resolve() if cache and can_cache else None,
    )


def find_baseline(experiment: Experiment, experiments: Sequence[Experiment]) -> Experiment | None:
    """The RGB LSTM with the same records, input size and training options as a depth model."""

    def get_conditions(item: Experiment) -> tuple[object, ...]:
        options = replace(TrainingOptions(**item.options), architecture="lstm", depth_loss_weight=0.0)
        return item.records, item.image_size, options, item.init_from, item.feature_cache

    candidates = (item for item in experiments if item.architecture == "lstm")
    return next((item for item in candidates if get_conditions(item) == get_conditions(experiment)), None)
