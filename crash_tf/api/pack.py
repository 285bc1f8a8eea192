"""The public function behind `crash-tf pack`."""

from pathlib import Path

from crash_tf.catalog.store import Catalog
from crash_tf.core.errors import CrashTfError, UsageError, check_choice
from crash_tf.core.files import PathLike, check_new_file
from crash_tf.package.builder import Package, write_package
from crash_tf.telemetry.units import SPEED_UNITS, SpeedUnit


def pack_incident(
    output_dir: PathLike,
    incident_id: str,
    output: PathLike,
    speed_unit: SpeedUnit | None = None,
) -> Package:
    """Writes the originals, clips and report of one incident in `output_dir` to the new zip file `output`.

    `speed_unit` defaults to the one that is stored in the catalog.
    """
    path = Path(output).expanduser()
    if path.suffix.lower() != ".zip":
        raise UsageError(f"output must end in .zip, not {path.name!r}")
    check_choice("speed_unit", speed_unit, SPEED_UNITS)
    check_new_file(path)
    with Catalog(Path(output_dir).expanduser()) as catalog:
        incident = catalog.get_incident(incident_id)
        try:
            return write_package(catalog, incident, path, speed_unit or catalog.speed_unit)
        except OSError as error:
            raise CrashTfError(f"cannot create {path}: {error.strerror}") from error
