"""The public function behind `crash-tf telemetry`."""

from pathlib import Path

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import PathLike
from crash_tf.core.formatting import escape_unprintable
from crash_tf.telemetry import reader
from crash_tf.telemetry.series import Telemetry
from crash_tf.video.container import open_container


def read_telemetry(path: PathLike) -> Telemetry:
    """Returns the GPS and accelerometer data of one video file, including that of its side files.

    The result is false if the video has none. Raises `CrashTfError` if nothing could be read because `path`
    is not a video or its telemetry is corrupt.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        raise CrashTfError(
            escape_unprintable(f"{path}: is a directory; telemetry is read from one video file")
        )
    telemetry = reader.read_telemetry(path)
    if not telemetry:
        if telemetry.problem:
            raise CrashTfError(escape_unprintable(f"{path}: {telemetry.problem}"))
        open_container(path).close()  # Raises the reason why `path` is not a video.
    return telemetry
