"""Runs one command: parses its flags, and turns errors into messages and exit statuses."""

import importlib
import io
import os
import sys
import textwrap
from collections.abc import Callable, Container, Sequence
from itertools import takewhile

from absl import flags

from crash_tf.cli.output import print_messages
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.version import __version__

COMMANDS = {
    "detect": "find the crashes in videos, directories or a live stream",
    "review": "review the incidents in the browser",
    "demo": "generate a dashcam card and scan it",
    "pack": "write one incident as a package for an insurer or the police",
    "clip": "cut an interval out of a recording, without re-encoding",
    "incidents": "list the incidents in an output directory",
    "verdict": "confirm or dismiss an incident",
    "telemetry": "print the GPS and accelerometer data of a video",
    "depth": "estimate the depth of an image or a video",
    "prepare": "turn labelled clips into training records",
    "train": "train a model on records, and export it",
    "evaluate": "measure a model on records or on labelled videos",
    "export": "write a trained model as a SavedModel and a LiteRT file",
}
TRAIN_EXTRA_MODULES = {"tensorflow", "keras", "keras_hub", "tensorboard"}
HELP_FLAGS = {"-h", "--help"}

type Command = Callable[[list[str]], int | None]
"""Takes the positional arguments, reads its own flags and returns the exit status."""


def _normalize_flag(argument: str) -> str:
    """Maps --output-dir to --output_dir, and --no-fast to --nofast."""
    name, separator, value = argument.removeprefix("--").partition("=")
    name = name.replace("-", "_")
    if argument.startswith("--") and name in flags.FLAGS:
        return f"--{name}{separator}{value}"
    if argument.startswith("--no") and (negated := name[2:].removeprefix("_")) in flags.FLAGS:
        return f"--no{negated}{separator}{value}"
    return argument


def _parse_flags(arguments: Sequence[str]) -> list[str]:
    """Returns the positional arguments. Flagfiles are read first, so the command line overrides them."""
    flagfiles: list[str] = []
    others: list[str] = []
    remaining = iter(arguments)
    for argument in takewhile(lambda argument: argument != "--", remaining):
        if argument in ("--flagfile", "-flagfile"):
            flagfiles.append(f"--flagfile={next(remaining, '')}")
        else:
            (flagfiles if argument.startswith(("--flagfile=", "-flagfile=")) else others).append(argument)
    expanded = flags.FLAGS.read_flags_from_files(flagfiles) + others
    return flags.FLAGS(["crash-tf", *map(_normalize_flag, expanded)])[1:] + list(remaining)


def _format_help(usage: str, ignored_flags: Container[str]) -> str:
    lines = [usage.strip(), "", "Flags (--flagfile=FILE reads them from a file):"]
    indent = " " * 6
    wrapper = textwrap.TextWrapper(80, indent, indent, break_long_words=False, break_on_hyphens=False)
    for module, module_flags in flags.FLAGS.flags_by_module_dict().items():
        if module.startswith(("crash_tf.", "depth.", "tools.", sys.argv[0])):
            for flag in (flag for flag in module_flags if flag.name not in ignored_flags):
                default = "" if flag.default in (None, [], "") else f" (default: {flag.default_unparsed})"
                lines += [f"  --{flag.name}", wrapper.fill(f"{flag.help}{default}")]
    return "\n".join(lines)


def run_command(
    command: Command, usage: str, arguments: Sequence[str] | None = None, ignored_flags: Container[str] = ()
) -> int:
    """Parses the flags, runs the command and returns its exit status. --help omits `ignored_flags`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows encodes redirected output in the locale's code page by default.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        if HELP_FLAGS.intersection(arguments):
            print(_format_help(usage, ignored_flags), flush=True)
            return 0
        return command(_parse_flags(arguments)) or 0
    except (flags.Error, UsageError) as error:
        return _report_error(f"{error}\nSee --help.", 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (CrashTfError, OSError) as error:
        return _report_error(str(error), 1)
    except ModuleNotFoundError as error:
        if error.name not in TRAIN_EXTRA_MODULES:
            raise
        return _report_error('this needs the train extra: run  pip install ".[train]"  in the checkout', 1)
    except KeyboardInterrupt:
        return _report_error("interrupted", 130)


def _report_error(message: str, exit_status: int) -> int:
    print_messages(message)
    return exit_status


def main() -> int:
    name, *arguments = sys.argv[1:] or [""]
    if name == "help":
        name, arguments = next(iter(arguments), "--help"), ["--help"]
    if name in COMMANDS:
        module = importlib.import_module(f"crash_tf.cli.{name}")
        return run_command(module.run, module.__doc__ or "", arguments, getattr(module, "IGNORED_FLAGS", ()))
    if name == "--version":
        print(__version__)
        return 0
    descriptions = "\n".join(f"  {command:11}{text}" for command, text in COMMANDS.items())
    usage = f"usage: crash-tf COMMAND [--help]\n\n{descriptions}"
    if name in (*HELP_FLAGS, "help"):
        print(usage)
        return 0
    return _report_error(f"unknown command {name!r}\n{usage}" if name else f"no command given\n{usage}", 2)
