"""The flags for the records' location and contents."""

from pathlib import Path

from absl import flags

from crash_tf.api.arguments import parse_image_size
from crash_tf.api.prepare import DEFAULT_STREAMS, create_stream_spec
from crash_tf.core.errors import UsageError
from crash_tf.datasets.splits import DEFAULT_SEED
from crash_tf.streams import registry
from crash_tf.streams.depth import resolve_depth_model_directory
from crash_tf.streams.registry import StreamSpec
from crash_tf.video.frame import Size

RECORDS = flags.DEFINE_string(
    "records", None, "The directory of records that prepare writes and train reads."
)
STREAMS = flags.DEFINE_list(
    "streams", ",".join(DEFAULT_STREAMS), f"The streams to store: any of {', '.join(registry.STREAMS)}."
)
STEP_RATE = flags.DEFINE_float("step_rate", StreamSpec.step_rate, "The steps a second that prepare stores.")
IMAGE_SIZE = flags.DEFINE_string(
    "image_size",
    None,
    "HEIGHTxWIDTH of the frames. By default prepare stores 224x224 and train keeps that size.",
)
COPIES = flags.DEFINE_integer("copies", 0, "Augmented variants of each clip to store, for training only.")
DEPTH_MODEL = flags.DEFINE_string(
    "depth_model", None, "A depth model's directory or `bundled`, with which prepare stores depth maps."
)
SEED = flags.DEFINE_integer("seed", DEFAULT_SEED, "Seeds the split, the variants and training.", 0, 2**31 - 1)
OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace the existing records or model.")


def get_records_directory() -> Path:
    if not RECORDS.value:
        raise UsageError("--records DIR is required")
    return Path(RECORDS.value).expanduser()


def get_depth_model_directory() -> Path | None:
    return resolve_depth_model_directory(DEPTH_MODEL.value) if DEPTH_MODEL.value else None


def get_image_size() -> Size | None:
    return None if IMAGE_SIZE.value is None else parse_image_size(IMAGE_SIZE.value)


def get_stream_spec() -> StreamSpec:
    return create_stream_spec(STREAMS.value, STEP_RATE.value, get_image_size(), bool(DEPTH_MODEL.value))
