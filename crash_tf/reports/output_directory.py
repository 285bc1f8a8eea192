"""Writes files to the output directory without replacing any that the user created or edited."""

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from crash_tf.catalog.entities import OutputFile
from crash_tf.catalog.locking import protect_temporary_files
from crash_tf.catalog.store import Catalog
from crash_tf.core.files import write_atomically


class OutputDirectory:
    """Names are POSIX paths relative to the directory. The catalog arbitrates between concurrent scans."""

    def __init__(self, catalog: Catalog, input_paths: Collection[Path] = ()) -> None:
        self._catalog = catalog
        self._input_paths = {path.resolve() for path in input_paths}

    def is_unmodified(self, name: str) -> bool:
        """Whether the file exists as crash-tf wrote it."""
        file, path = self._catalog.get_file(name), self._catalog.directory / name
        return file is not None and path.is_file() and path.stat().st_size == file.size

    def _is_replaceable(self, name: str) -> bool:
        return (
            self.is_unmodified(name) and (self._catalog.directory / name).resolve() not in self._input_paths
        )

    def write_file[T](
        self, name: str, owner: str, write: Callable[[Path], T], recipe: str = ""
    ) -> tuple[str, T]:
        """Calls `write` with a temporary path. Returns the name, numbered if it was taken, and the result."""
        file = self._reserve_name(PurePosixPath(name), owner)
        directory = self._catalog.directory
        with protect_temporary_files(directory), write_atomically(directory / file.path) as temporary_path:
            result = write(temporary_path)
            self._catalog.save_file(replace(file, size=temporary_path.stat().st_size, recipe=recipe))
        return file.path, result

    def _reserve_name(self, name: PurePosixPath, owner: str) -> OutputFile:
        numbered = (name.with_stem(f"{name.stem}_{number}") for number in itertools.count(2))
        candidates = map(str, itertools.chain([name], numbered))
        with self._catalog.transaction():
            while True:
                candidate = next(candidates)
                file, exists = (
                    self._catalog.get_file(candidate),
                    (self._catalog.directory / candidate).exists(),
                )
                if file is None and not exists:
                    self._catalog.save_file(file := OutputFile(candidate, 0, owner))
                    return file
                if file and file.owner == owner and (not exists or self._is_replaceable(candidate)):
                    return file

    def delete_files(self, names: Iterable[str]) -> None:
        for name in filter(self._is_replaceable, names):
            (self._catalog.directory / name).unlink(missing_ok=True)
            self._catalog.delete_file(name)
