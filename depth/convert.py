"""usage: python -m depth.convert --network monodepth2|packnet --checkpoint PATH_OR_NAME --output DIR

Turns an official PyTorch checkpoint into a converted depth model: a SavedModel and a LiteRT file.
"""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from absl import flags

from crash_tf.cli.main import run_command
from crash_tf.core.errors import CrashTfError, UsageError
from crash_tf.core.files import write_directory_atomically
from crash_tf.core.litert import suppress_stderr
from crash_tf.streams.depth import INFO_FILE, LITERT_FILE, SAVED_MODEL_DIRECTORY
from depth.official import (
    BASE_URLS,
    MONODEPTH2_TERMS,
    OFFICIAL_CHECKPOINTS,
    download_checkpoint,
    find_official_checkpoint,
)

NETWORK = flags.DEFINE_enum("network", None, list(BASE_URLS), "The checkpoint's network.")
CHECKPOINT = flags.DEFINE_string(
    "checkpoint",
    None,
    "Monodepth2's zip or its directory, PackNet's .ckpt file, or a name to download: "
    + ", ".join(official.name for official in OFFICIAL_CHECKPOINTS),
)
OUTPUT = flags.DEFINE_string("output", None, "The directory to write.")
OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace a converted depth model in that directory.")
ACCEPT_LICENCE = flags.DEFINE_bool("accept_licence", False, "Agree to Monodepth2's terms, to download it.")
MIRROR = flags.DEFINE_string("mirror", None, "Download from under this address, not from the authors'.")


def _check_output(output: Path) -> None:
    names = {path.name for path in output.iterdir()} if output.exists() else set()
    if names and not {INFO_FILE} <= names <= {INFO_FILE, LITERT_FILE, SAVED_MODEL_DIRECTORY}:
        raise CrashTfError(
            f"{output} contains files other than those of a converted depth model: choose another --output"
        )
    if names and not OVERWRITE.value:
        raise CrashTfError(f"{output} already holds a converted depth model: --overwrite replaces it")


def _download_official(network: str, name: str, directory: Path) -> Path:
    official = find_official_checkpoint(network, name)
    if network == "monodepth2":
        print(MONODEPTH2_TERMS, file=sys.stderr, flush=True)
        if not ACCEPT_LICENCE.value:
            raise UsageError("nothing was downloaded. If you agree to these terms, add --accept_licence")
    if official.md5 is None:
        print(
            f"{official.file} has no published checksum: its length and tensors are checked", file=sys.stderr
        )
    return download_checkpoint(official, directory, MIRROR.value or BASE_URLS[network])


def _convert_checkpoint(network: str, path: Path, output: Path) -> None:
    # On a GPU, reduced-precision convolutions would fail the check against LiteRT.
    os.environ.update(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")
    from depth.checkpoints import read_checkpoint

    checkpoint = read_checkpoint(network, path)
    with suppress_stderr():
        from depth.export import export_depth_model
        from depth.weights import load_network

        model = load_network(checkpoint)
    del checkpoint
    with write_directory_atomically(output) as temporary_path:
        export_depth_model(model, path.resolve().name if path.is_dir() else path.stem, temporary_path)
    print(f"Wrote {output}: {network} at height {model.input_shape[1]} and width {model.input_shape[2]}")


def run(arguments: list[str]) -> None:
    if arguments or not (NETWORK.value and CHECKPOINT.value and OUTPUT.value):
        raise UsageError("give --network, --checkpoint and --output, and no other arguments")
    if not all(map(importlib.util.find_spec, ("tensorflow", "keras"))):
        raise CrashTfError('this needs the train extra: run  pip install ".[train]"  in the checkout')
    path, output = Path(CHECKPOINT.value).expanduser(), Path(OUTPUT.value).expanduser()
    _check_output(output)
    with tempfile.TemporaryDirectory() as downloads:
        if not path.exists():
            path = _download_official(NETWORK.value, CHECKPOINT.value, Path(downloads))
        _convert_checkpoint(NETWORK.value, path, output)


if __name__ == "__main__":
    sys.exit(run_command(run, __doc__))
