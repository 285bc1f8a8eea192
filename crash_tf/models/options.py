"""The options that select a model. Imports no TensorFlow."""

from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points

from crash_tf.core.errors import UsageError

CASCADE = "cascade"
"""The two-stage architecture. It has its own training procedure, so it is not in ARCHITECTURES."""
ARCHITECTURE_NAMES = ("lstm", "frames", "four_channel", "two_stream", "auxiliary_depth", "motion", CASCADE)
ENTRY_POINT_GROUP = "crash_tf.architectures"
FREEZE_CHOICES = ("none", "first", "all")
MAX_WINDOW = 60

BACKBONES = {
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "efficientnet_b0": "hf://timm/efficientnet_b0.ra_in1k",
    "efficientnet_b4": "hf://timm/efficientnet_b4.ra2_in1k",
    "mobilenetv3_large": "hf://timm/mobilenetv3_large_100.ra_in1k",
}


@dataclass(frozen=True)
class ModelOptions:
    architecture: str = "lstm"
    backbone: str = "resnet50"
    """A key of BACKBONES, an hf:// URL or a local directory."""
    window: int = 4
    """The number of steps that a score depends on."""
    freeze: str = "none"
    members: int = 1
    """The size of the ensemble on the motion stream."""


def find_plugins() -> dict[str, EntryPoint]:
    """The architectures that installed packages declare, by name. None is imported."""
    return {entry_point.name: entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


def validate_window(window: int | None) -> None:
    if window is not None and not 1 <= window <= MAX_WINDOW:
        raise UsageError(f"--window={window} is outside the range from 1 to {MAX_WINDOW}")
