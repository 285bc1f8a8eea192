"""Results go to standard output, and messages to standard error."""

import sys

from crash_tf.core.errors import CrashTfError


def print_result(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        sys.stdout = None  # Python would retry the write at exit.
        raise CrashTfError(f"cannot write to standard output: {error.strerror}") from error


def print_messages(*messages: str) -> None:
    for message in messages:
        print(f"crash-tf: {message}", file=sys.stderr)
