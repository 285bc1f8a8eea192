"""Reads a `torch.save` file into NumPy arrays, without PyTorch and without running code from it.

The official checkpoints are in the format of PyTorch before 1.6, which `torch.load` only reads unsafely.
"""

import io
import pickle
import zipfile
from collections import Counter, OrderedDict
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np

LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class ForbiddenGlobalError(pickle.UnpicklingError):
    """The pickle refers to a function or class that is not part of a checkpoint."""


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
) -> np.ndarray:
    """A view of `storage`. NumPy checks that it is within bounds."""
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides])


ALLOWED_GLOBALS: dict[str, Any] = {
    "__builtin__.set": set,
    "builtins.set": set,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "yacs.config.CfgNode": OrderedDict,  # PackNet's settings.
    **{f"torch.{name}": name for name in STORAGE_DTYPES},
}


class _Unpickler(pickle.Unpickler):
    """Allocates each storage in `storages`, by key. The caller fills them from the rest of the file."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in ALLOWED_GLOBALS:
            raise ForbiddenGlobalError(f"{module}.{name}")
        return ALLOWED_GLOBALS[f"{module}.{name}"]

    def persistent_load(self, identifier: tuple[Any, ...]) -> np.ndarray:
        _, storage_type, key, _device, element_count, *_ = identifier
        return self.storages.setdefault(key, np.empty(element_count, STORAGE_DTYPES[storage_type]))


def _fill_storage(storage: np.ndarray, file: IO[bytes]) -> None:
    storage[:] = np.frombuffer(file.read(storage.nbytes), storage.dtype, storage.size)


def read_torch_file(file: IO[bytes]) -> Any:
    """Raises ForbiddenGlobalError for a file that would run code, and any exception for a corrupt one."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    return _read_zip(file, file_size) if is_zip else _read_legacy(file)


def _read_zip(file: IO[bytes], file_size: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > file_size:
            raise ValueError("torch.save does not compress")
        root = PurePosixPath(archive.namelist()[0]).parts[0]
        unpickler = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        content = unpickler.load()
        for key, storage in unpickler.storages.items():
            with archive.open(f"{root}/data/{key}") as member:
                _fill_storage(storage, member)
    return content


def _read_legacy(file: IO[bytes]) -> Any:
    """Five pickles, then for each storage its element count in 8 bytes and its elements."""
    magic_number, _version, _system = (_Unpickler(file).load() for _ in range(3))
    unpickler = _Unpickler(file)
    content, keys = unpickler.load(), _Unpickler(file).load()
    if magic_number != LEGACY_MAGIC_NUMBER or set(keys) != set(unpickler.storages):
        raise ValueError("the header or the list of storages is wrong")
    for key in keys:
        file.read(8)
        _fill_storage(unpickler.storages[key], file)
    return content
