"""Errors whose message is meant for the user."""

from collections.abc import Collection


class CrashTfError(Exception):
    """Bad input or a missing resource. Commands print the message and exit with status 1."""


class UsageError(CrashTfError):
    """Invalid arguments. Commands print the message and exit with status 2."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raises UsageError unless `value` is None or in `choices`."""
    if value is not None and value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def get_cause(error: Exception) -> str:
    """The message of `error`, without the error number and the path that OSError and UnreadableVideo add."""
    return str(getattr(error, "strerror", None) or getattr(error, "reason", error))
