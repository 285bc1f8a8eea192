"""The SQLite file of a catalog: schema, transactions, errors and JSON columns."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from crash_tf.core.errors import CrashTfError

SCHEMA_VERSION = 1
APPLICATION_ID = int.from_bytes(b"CRTF")
BUSY_TIMEOUT_SECONDS = 120

# A `data` column holds the entity as JSON. The columns beside it are for filtering and ordering.
_SCHEMA = """
CREATE TABLE videos (
    id TEXT PRIMARY KEY, vehicle TEXT NOT NULL, status TEXT NOT NULL, starts_at TEXT, ends_at TEXT,
    data TEXT NOT NULL);
CREATE INDEX videos_by_clock ON videos (vehicle, starts_at);
CREATE INDEX videos_by_status ON videos (status);
CREATE TABLE scores (
    video_id TEXT PRIMARY KEY REFERENCES videos ON DELETE CASCADE, times BLOB NOT NULL, scores BLOB NOT NULL);
CREATE TABLE incidents (
    id TEXT PRIMARY KEY, vehicle TEXT NOT NULL, kind TEXT NOT NULL, kind_rank INTEGER NOT NULL, score REAL,
    wall_clock TEXT, verdict TEXT, data TEXT NOT NULL);
CREATE INDEX incidents_by_rank ON incidents (kind_rank, score DESC, wall_clock, id);
CREATE TABLE views (
    incident_id TEXT NOT NULL REFERENCES incidents ON DELETE CASCADE, rank INTEGER NOT NULL,
    video_id TEXT NOT NULL REFERENCES videos, data TEXT NOT NULL, PRIMARY KEY (incident_id, rank));
CREATE INDEX views_by_video ON views (video_id);
CREATE TABLE telemetry (
    incident_id TEXT PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, data TEXT NOT NULL);
CREATE TABLE files (path TEXT PRIMARY KEY, size INTEGER NOT NULL, owner TEXT NOT NULL, recipe TEXT NOT NULL);
CREATE TABLE scans (id INTEGER PRIMARY KEY AUTOINCREMENT, data TEXT NOT NULL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)
"""


class CatalogError(CrashTfError):
    """The catalog could not be read or written."""


class Database:
    """Uses the rollback journal: unlike WAL it reads on a full or read-only disk, and works on a share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._translate_errors():
            self._connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, autocommit=True)
            self._connection.execute("PRAGMA foreign_keys = ON")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise CatalogError(f"cannot use the catalog {self.path}: {error}") from error

    def execute(self, statement: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(statement, parameters).fetchall()

    def query_value(self, statement: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(statement, parameters)
        return rows[0][0] if rows else None

    def upsert(self, table: str, **row: object) -> None:
        updates = ", ".join(f"{column} = excluded.{column}" for column in row)
        values = ", ".join(f":{column}" for column in row)
        self.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values}) ON CONFLICT DO UPDATE SET {updates}",
            row,
        )

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """Holds the write lock, or with `write=False` a snapshot. A nested call joins the outer one."""
        if self._connection.in_transaction:
            yield
            return
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        try:
            yield
            self.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                self.execute("ROLLBACK")

    def has_schema(self) -> bool:
        """False for an empty database. Raises CatalogError for a foreign or newer one."""
        with self.transaction(write=False):
            if not self.query_value("SELECT count(*) FROM sqlite_schema"):
                return False
            if self.query_value("PRAGMA application_id") != APPLICATION_ID:
                raise CatalogError(f"{self.path} is not a crash-tf catalog: use another output directory")
            if (version := self.query_value("PRAGMA user_version")) > SCHEMA_VERSION:
                raise CatalogError(
                    f"{self.path} has schema version {version}, and this release reads up to "
                    f"{SCHEMA_VERSION}: upgrade crash-tf"
                )
        return True

    def create_schema(self) -> None:
        for statement in _SCHEMA.split(";"):
            self.execute(statement)
        self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def encode_json(value: object) -> str:
    """ASCII, so that file names that are not valid Unicode survive."""
    return json.dumps(msgspec.to_builtins(value, enc_hook=str))


def decode_entity[T](entity_type: type[T], data: str, **fields: object) -> T:
    return msgspec.convert(json.loads(data) | fields, entity_type, dec_hook=lambda kind, value: kind(value))
