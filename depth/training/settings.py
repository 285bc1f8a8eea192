"""The settings that a run must keep in order to resume."""

from dataclasses import dataclass
from pathlib import Path

from crash_tf.core.errors import CrashTfError
from crash_tf.core.serialization import read_versioned_json, write_versioned_json
from crash_tf.video.frame import Size

FORMAT_VERSION = 1
SETTINGS_FILE = "training.json"


@dataclass(frozen=True)
class Settings:
    """Each field is named after its flag."""

    dataset: str
    """A digest of the clips' names and groups."""
    backbone: str
    image_size: Size
    batch_size: int
    steps_per_epoch: int
    max_frames_per_clip: int


def check_output_directory(directory: Path, settings: Settings) -> None:
    """Raises CrashTfError unless `directory` is absent, is empty, or holds a run with the same settings."""
    if (directory / SETTINGS_FILE).is_file():
        stored = read_versioned_json(directory / SETTINGS_FILE, Settings, [FORMAT_VERSION])
        if changed := [f"--{name}" for name, value in vars(stored).items() if value != vars(settings)[name]]:
            raise CrashTfError(
                f"{directory} holds a run with a different {' and '.join(changed)}: choose another --output"
            )
    elif directory.exists() and any(directory.iterdir()):
        raise CrashTfError(
            f"{directory} contains files that depth.train did not write: choose another --output"
        )


def write_settings(directory: Path, settings: Settings) -> None:
    write_versioned_json(directory / SETTINGS_FILE, settings, FORMAT_VERSION)
