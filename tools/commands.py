"""The crash-tf commands, run as a user would run them."""

import shlex
import subprocess
import sys

from crash_tf.core.errors import CrashTfError


def run_crash_tf(*arguments: object) -> str:
    """Runs a command and returns its output. Only evaluate's is captured: the others display progress."""
    command_line = [str(argument) for argument in arguments]
    print(f"$ crash-tf {shlex.join(command_line)}", file=sys.stderr)
    output = subprocess.PIPE if command_line[0] == "evaluate" else sys.__stderr__
    result = subprocess.run([sys.executable, "-m", "crash_tf", *command_line], stdout=output, text=True)
    if result.returncode:
        raise CrashTfError(f"{command_line[0]} ended with status {result.returncode}")
    return result.stdout
