"""The flags of train. prepare accepts them too, so that one flagfile serves both."""

from typing import Any

from absl import flags

from crash_tf.models.options import ARCHITECTURE_NAMES, BACKBONES, FREEZE_CHOICES, find_plugins
from crash_tf.records.manifest import FOLD_CHOICES
from crash_tf.training.plan import OPTION_NAMES, TrainingOptions

_DEFAULT = TrainingOptions()

flags.DEFINE_enum(
    "architecture",
    None,
    list(dict.fromkeys([*ARCHITECTURE_NAMES, *find_plugins()])),
    "The default is lstm, or motion for records without images. A new motion model has its own defaults, "
    "which docs/training.md lists.",
)
flags.DEFINE_string("backbone", _DEFAULT.backbone, f"{', '.join(BACKBONES)}, hf://timm/NAME, or a directory.")
flags.DEFINE_integer("window", _DEFAULT.window, "The number of steps that a score depends on.")
flags.DEFINE_enum("freeze", _DEFAULT.freeze, FREEZE_CHOICES, "The backbone layers to freeze; first is half.")
INIT_FROM = flags.DEFINE_string(
    "init_from",
    None,
    "A trained model to start from: its directory, or 'bundled'. It sets the architecture, the window and "
    "the streams, with their rate and size. Give it to both prepare and train.",
)
flags.DEFINE_integer("epochs", _DEFAULT.epochs, "The number of epochs.")
flags.DEFINE_integer("steps_per_epoch", None, "Batches an epoch. The default gives one window a stored step.")
flags.DEFINE_integer("batch_size", _DEFAULT.batch_size, "Windows a batch, over all devices.")
flags.DEFINE_float("learning_rate", _DEFAULT.learning_rate, "Adam's initial learning rate.")
flags.DEFINE_integer(
    "patience",
    _DEFAULT.patience,
    "Epochs without a lower validation loss before the learning rate is divided by 10.",
)
flags.DEFINE_float("l2", _DEFAULT.l2, "The weight of the kernels' squared norm in the loss.")
flags.DEFINE_integer(
    "members", _DEFAULT.members, "Average this many motion models, each validated on other groups."
)
flags.DEFINE_boolean("balance", _DEFAULT.balance, "Train on equally many positive and negative windows.")
flags.DEFINE_boolean("augment", _DEFAULT.augment, "Vary brightness and contrast, flip and warp each window.")
flags.DEFINE_float(
    "depth_loss_weight", _DEFAULT.depth_loss_weight, "The weight of auxiliary_depth's depth loss."
)
flags.DEFINE_boolean("mixed_precision", False, "Run the backbone in 16 bits. Exports stay in float32.")
FEATURE_CACHE = flags.DEFINE_string(
    "feature_cache",
    None,
    "With --freeze=all: a directory for the backbone's features, computed once a frame.",
)
FOLD = flags.DEFINE_enum(
    "fold",
    None,
    [str(choice) for choice in FOLD_CHOICES],
    "Hold out this fold instead of the test split; with all, hold out only the validation clips.",
)


def get_explicit_options() -> dict[str, Any]:
    """The training options that the command line or a flagfile sets."""
    return {name: flags.FLAGS[name].value for name in OPTION_NAMES if flags.FLAGS[name].present}
