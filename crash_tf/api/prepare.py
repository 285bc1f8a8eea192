"""crash_tf.prepare: labelled clips to training records."""

from collections.abc import Sequence
from pathlib import Path

from crash_tf.api.arguments import Datasets, list_clips, resolve_model, validate_image_size
from crash_tf.core.errors import UsageError
from crash_tf.core.files import PathLike
from crash_tf.datasets.splits import DEFAULT_SEED
from crash_tf.records.manifest import Manifest
from crash_tf.records.prepare import check_destination, prepare_records
from crash_tf.scoring.model_directory import DEPTH_DIRECTORY, read_model_info
from crash_tf.streams.depth import resolve_depth_model_directory
from crash_tf.streams.registry import STREAMS, StreamSpec
from crash_tf.training.plan import get_record_spec
from crash_tf.video.frame import Size

DEFAULT_STREAMS = ("rgb", "motion")


def create_stream_spec(
    streams: Sequence[str], step_rate: float, image_size: Size | None, has_depth_model: bool
) -> StreamSpec:
    """With `has_depth_model`, the streams that need a depth model are added."""
    names = {name.strip().lower() for name in (streams.split(",") if isinstance(streams, str) else streams)}
    if not names or not names <= STREAMS.keys():
        raise UsageError(f"--streams takes any of {', '.join(STREAMS)}, not {','.join(sorted(names))!r}")
    if not 0 < step_rate <= 240:
        raise UsageError(f"--step_rate must be above 0 and at most 240, not {step_rate:g}")
    selected = (
        n for n, stream in STREAMS.items() if n in names or (has_depth_model and stream.needs_depth_model)
    )
    return StreamSpec(
        tuple(selected), float(step_rate), validate_image_size(image_size) or StreamSpec.image_size
    )


def prepare(
    datasets: Datasets,
    records: PathLike,
    *,
    streams: Sequence[str] = DEFAULT_STREAMS,
    step_rate: float = StreamSpec.step_rate,
    image_size: Size | None = None,
    init_from: PathLike | None = None,
    depth_model: PathLike | None = None,
    copies: int = 0,
    seed: int = DEFAULT_SEED,
    fps: float | None = None,
    paper_protocol: bool = False,
    ray_address: str | None = None,
    overwrite: bool = False,
) -> Manifest:
    """Writes the clips of `datasets`, such as "csv=clips.csv", to the directory `records`.

    Each keyword is the flag of the same name. `init_from` replaces `streams`, `step_rate` and `image_size`
    with a model's. The result's `dropped` and `damage` list the footage that was not stored.
    """
    directory = Path(records).expanduser()
    depth_directory = resolve_depth_model_directory(depth_model) if depth_model else None
    if init_from:
        inputs = get_record_spec(read_model_info(model := resolve_model(init_from)))
        streams, step_rate, image_size = inputs.streams, inputs.step_rate, inputs.image_size
        if depth_directory is None and inputs.needs_depth_model:
            depth_directory = model / DEPTH_DIRECTORY
    spec = create_stream_spec(streams, step_rate, image_size, depth_directory is not None)
    if copies < 0:
        raise UsageError(f"--copies must be at least 0, not {copies}")
    check_destination(directory, overwrite)
    clips, excluded = list_clips(datasets, fps, paper_protocol)
    return prepare_records(
        clips,
        directory,
        spec,
        dropped=excluded,
        copies=copies,
        seed=seed,
        depth_model=depth_directory,
        ray_address=ray_address,
        overwrite=overwrite,
    )
