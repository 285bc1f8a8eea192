"""Dataclasses as JSON files with a format version.

The standard `json` module does the encoding, because `msgspec.json` writes infinity as null and rejects file
names that are not UTF-8.
"""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import msgspec

from crash_tf.core.errors import CrashTfError
from crash_tf.core.files import write_text

type JsonObject = dict[str, Any]


def write_versioned_json(path: Path, value: object, version: int) -> None:
    fields = msgspec.to_builtins(value, enc_hook=lambda scalar: scalar.item())  # NumPy scalars.
    write_text(path, json.dumps({"format_version": version, **fields}, indent=1))


def read_versioned_json[T](
    path: Path,
    value_type: type[T],
    versions: Collection[int],
    migrate: Callable[[JsonObject], JsonObject] = dict,
) -> T:
    """Validates the file against `value_type`, after `migrate` has adapted its fields to that type."""
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format_version"] not in versions:
            raise CrashTfError(f"{path} has format version {stored['format_version']}: upgrade crash-tf")
        return msgspec.convert(migrate(stored), value_type)
    except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise CrashTfError(f"{path} is damaged: {error!r}") from error
