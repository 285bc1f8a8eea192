"""A zip file that records the SHA-256 of its members."""

import filecmp
import hashlib
from itertools import count
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from crash_tf.core.formatting import replace_reserved_characters

CHECKSUM_FILE = "SHA256SUMS"
CHUNK_BYTES = 1 << 20
_FILE_MODE = 0o100644 << 16


def sanitize_name(name: str) -> str:
    """Returns one path component that is valid on every file system and needs no escape in SHA256SUMS."""
    return replace_reserved_characters(name).rstrip(". ") or "_"


class Archive:
    """Members are stored without compression, which does not shrink video."""

    def __init__(self, zip_file: ZipFile) -> None:
        self._zip_file = zip_file
        self._sources: dict[str, Path] = {}
        """By case-folded member name, because the recipient's file system may ignore case."""
        self.hashes: dict[str, str] = {}

    def add_file(self, name: str, path: Path) -> None:
        info = ZipInfo.from_file(path, name, strict_timestamps=False)
        info.external_attr = _FILE_MODE
        digest = hashlib.sha256()
        with path.open("rb") as source, self._zip_file.open(info, "w") as member:
            while chunk := source.read(CHUNK_BYTES):
                digest.update(chunk)
                member.write(chunk)
        self._sources[name.casefold()], self.hashes[name] = path, digest.hexdigest()

    def add_file_group(self, directory: str, files: dict[str, Path]) -> None:
        """Keeps `files` together: in `directory`, or in a numbered subdirectory if a name is taken there."""
        for number in count(1):
            prefix = directory if number == 1 else f"{directory}/{number}"
            members = {f"{prefix}/{name}": path for name, path in files.items()}
            taken = {
                name: self._sources[name.casefold()] for name in members if name.casefold() in self._sources
            }
            if all(filecmp.cmp(members[name], path, shallow=False) for name, path in taken.items()):
                break
        for name, path in members.items():
            if name not in taken:
                self.add_file(name, path)

    def format_checksums(self) -> str:
        return "".join(f"{digest}  {name}\n" for name, digest in self.hashes.items())
