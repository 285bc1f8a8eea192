"""The flags that name labelled footage, shared by prepare, train and evaluate."""

from absl import flags

from crash_tf.api.arguments import list_clips
from crash_tf.datasets.clip import Listing

DATASET = flags.DEFINE_multi_string(
    "dataset", [], "Labelled footage as KIND=PATH; KIND is csv, review, a3d, vslab, dota, ccd or nexar"
)
FPS = flags.DEFINE_float("fps", None, "The frame rate of the frame directories that a CSV names.")
PAPER_PROTOCOL = flags.DEFINE_bool(
    "paper_protocol",
    False,
    "Sample as the paper does: 60 frames of each long A3D clip, and VSLab's negatives at 15 fps.",
)


def read_flagged_datasets() -> Listing:
    return list_clips(DATASET.value, FPS.value, PAPER_PROTOCOL.value)
