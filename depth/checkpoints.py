"""Reads the official PyTorch checkpoints into arrays, without running code from them."""

import io
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from crash_tf.core.errors import CrashTfError
from crash_tf.video.frame import Size
from depth.torch_file import ForbiddenGlobalError, read_torch_file

VALID_SIDE_LENGTHS = range(64, 2048 + 1, 32)
"""Both networks have a total stride of 32."""
MONODEPTH2_FILES = ("encoder.pth", "depth.pth")
MAX_ZIP_MEMBER_BYTES = 256 * 2**20
"""The official ones are under 50 MB."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    network: str
    size: Size
    tensors: dict[str, np.ndarray]
    """Those of the depth network, under PyTorch's names and in its layout."""


def read_checkpoint(network: str, path: Path) -> Checkpoint:
    size, entries = {"monodepth2": _read_monodepth2, "packnet": _read_packnet}[network](path)
    if not (
        isinstance(size, tuple | list)
        and [type(side) is int and side in VALID_SIDE_LENGTHS for side in size] == [True] * 2
    ):
        raise CrashTfError(
            f"{path} gives the height and width {size}: each must be a multiple of {VALID_SIDE_LENGTHS.step}"
            f" from {VALID_SIDE_LENGTHS[0]} to {VALID_SIDE_LENGTHS[-1]}"
        )
    tensors = {name: value for name, value in entries.items() if isinstance(value, np.ndarray)}
    return Checkpoint(path, network, (size[0], size[1]), tensors)


def _load_torch_file(source: Path | io.BytesIO, name: str) -> dict[str, Any]:
    with source.open("rb") if isinstance(source, Path) else source as file:
        try:
            content = read_torch_file(file)
        except ForbiddenGlobalError as error:
            raise CrashTfError(f"{name} is refused: loading it would run code ({error})") from error
        except Exception as error:  # A corrupt pickle can raise any exception.
            raise CrashTfError(f"{name} is truncated, damaged or not a PyTorch checkpoint") from error
    if not (isinstance(content, dict) and all(isinstance(key, str) for key in content)):
        raise CrashTfError(f"{name} holds no named tensors")
    return content


def _read_zip_member(path: Path, name: str) -> io.BytesIO:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if PurePosixPath(member.filename).name == name]
            if len(members) != 1:
                raise CrashTfError(f"{path} is not one Monodepth2 checkpoint: it holds {len(members)} {name}")
            if members[0].file_size > MAX_ZIP_MEMBER_BYTES:
                raise CrashTfError(f"{name} in {path} is larger than {MAX_ZIP_MEMBER_BYTES >> 20} MiB")
            return io.BytesIO(archive.read(members[0]))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise CrashTfError(f"{path} is not a complete Monodepth2 zip, nor its directory: {error}") from error


def _read_monodepth2(path: Path) -> tuple[Any, dict[str, Any]]:
    entries: dict[str, Any] = {}
    for name in MONODEPTH2_FILES:
        if path.is_dir() and not (path / name).is_file():
            raise CrashTfError(f"{path} is not a Monodepth2 checkpoint: it has no {name}")
        entries |= _load_torch_file(
            path / name if path.is_dir() else _read_zip_member(path, name), f"{name} in {path}"
        )
    unused = re.compile(r"encoder\.fc\.(weight|bias)|.*\.num_batches_tracked")
    size = entries.get("height"), entries.get("width")
    return size, {name: value for name, value in entries.items() if not unused.fullmatch(name)}


def _read_packnet(path: Path) -> tuple[Any, dict[str, Any]]:
    if path.is_dir():
        raise CrashTfError(f"{path} is a directory, and a PackNet checkpoint is one .ckpt file")
    content = _load_torch_file(path, str(path))

    def get_entry(dotted_name: str) -> Any:
        value = content
        for key in dotted_name.split("."):
            if not (isinstance(value, dict) and key in value):
                raise CrashTfError(f"{path} is not a PackNet checkpoint: it has no {dotted_name}")
            value = value[key]
        return value

    kind = get_entry("config.model.depth_net.name"), get_entry("config.model.depth_net.version")
    if kind != ("PackNet01", "1A"):
        raise CrashTfError(
            f"{path} holds {kind[0]} version {kind[1]}, and only PackNet01 version 1A is ported"
        )
    if not isinstance(state := get_entry("state_dict"), dict):
        raise CrashTfError(f"{path} holds no named tensors")
    entries: dict[str, Any] = {}
    for stored_name, value in state.items():
        name = str(stored_name).removeprefix("model.depth_net.")
        # Training with dropout puts each shortcut's convolution one level deeper.
        plain_name = re.sub(r"^(conv\d\.\d\.conv3)\.0\.", r"\1.", name)
        if not name.startswith("model.pose_net."):
            entries[name if f"model.depth_net.{plain_name}" in state else plain_name] = value
    return get_entry("config.datasets.augmentation.image_shape"), entries
