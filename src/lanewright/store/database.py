"""Open the SQLite file and bring it to the current format."""

from __future__ import annotations

import json
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from lanewright.errors import DiskFullError, LanewrightError, is_out_of_space
from lanewright.files import lock

LOCK_SECONDS = 60  # how long a write waits for another
_TRIAL_BYTES = 256 << 10  # more than SQLite needs for its index of the log and a transaction
# SQLite says "full" only for some of the writes that a full disk refuses.
_WRITE_FAILURES = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


class DamagedError(sqlite3.DatabaseError):
    """A stored value is damaged. SQLite has no checksums, so it does not notice that itself."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class ReadOnlyCopy(sqlite3.Connection):
    """A read-only copy, in memory, of a store that cannot be opened because its disk is full."""


def disk_full_error(error: BaseException, path: Path) -> DiskFullError | None:
    """Return the error to show if `error` comes from a full disk. `path` is the store's file."""
    if isinstance(error, DiskFullError):
        return error
    kind = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the rest of a code is detail
    if isinstance(error, OSError) and is_out_of_space(error):
        return DiskFullError(str(error.filename or path.parent), error.strerror)
    if kind == sqlite3.SQLITE_FULL or (kind in _WRITE_FAILURES and cannot_grow(path)):
        return DiskFullError(str(path.parent))
    return None


def cannot_grow(path: Path) -> bool:
    """Return whether the disk is full, by trying a write: a quota or size limit does not show in the free space."""
    try:
        size = max((file.stat().st_size for file in (path, _log_of(path)) if file.exists()), default=0)
        with tempfile.TemporaryFile(dir=path.parent) as trial:
            trial.seek(size)
            trial.write(os.urandom(_TRIAL_BYTES))  # zeros take no room on a disk that compresses
    except OSError as error:
        return is_out_of_space(error)
    return False


def _log_of(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def loaded(text: str) -> dict[str, Any]:
    """Parse a stored JSON object."""
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise DamagedError("a record is damaged") from error


def migrations(package: str = "lanewright.store") -> list[str]:
    files = resources.files(package).joinpath("migrations").iterdir()
    return [file.read_text() for file in sorted(files, key=lambda file: file.name) if file.name.endswith(".sql")]


def connect(path: Path, package: str = "lanewright.store") -> sqlite3.Connection:
    """Open the store and apply the package's `migrations` folder. On a full disk, return a `ReadOnlyCopy`."""
    steps = migrations(package)
    try:
        return _open(path, steps)
    except sqlite3.Error as error:
        if disk_full_error(error, path):
            with suppress(sqlite3.Error, OSError):
                return _read_only_copy(path, steps)
        raise


def _read_only_copy(path: Path, steps: list[str]) -> ReadOnlyCopy:
    """Copy the store into memory, in a way that needs no room for the index of the write-ahead log."""
    has_log = _log_of(path).exists() and _log_of(path).stat().st_size
    uri = f"{path.resolve().as_uri()}?{'mode=rw' if has_log else 'immutable=1'}"
    copy = sqlite3.connect(":memory:", isolation_level=None, factory=ReadOnlyCopy)
    try:
        with closing(sqlite3.connect(uri, uri=True)) as source:
            source.execute("PRAGMA locking_mode = EXCLUSIVE")
            if format_of(source) != len(steps):
                raise sqlite3.DatabaseError("it has another format")
            source.backup(copy)
        copy.row_factory = sqlite3.Row
        copy.execute("PRAGMA query_only = ON")
        check_tables(copy, steps)
    except BaseException:
        copy.close()
        raise
    return copy


def _open(path: Path, steps: list[str]) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None)
    try:
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = NORMAL")
        if format_of(connection) < len(steps):
            with lock(path.with_suffix(".lock")):
                connection.execute("PRAGMA journal_mode = WAL")
                for done in range(format_of(connection), len(steps)):
                    connection.executescript(f"BEGIN; {steps[done]}; PRAGMA user_version = {done + 1}; COMMIT;")
        if format_of(connection) > len(steps):
            raise LanewrightError(
                f"this store has format {format_of(connection)}, and this Lanewright reads up to {len(steps)}",
                where=str(path),
                remedy="upgrade Lanewright",
            )
        check_tables(connection, steps)
    except BaseException as error:
        connection.close()
        if isinstance(error, UnicodeDecodeError):  # SQLite's complaint quotes the damaged bytes
            raise DamagedError("its schema is damaged") from error
        raise
    return connection


def check_tables(connection: sqlite3.Connection, steps: list[str]) -> None:
    """Raise unless each table is as the store's format has it. A table that the user has added does no harm."""
    expected = _tables(tuple(steps[: max(0, version := format_of(connection))]))
    for table in _tables(tuple(steps)) | expected:
        if (columns := _columns(connection, table)) != expected.get(table, []):
            what = f"table {table} is not that of format {version}" if columns else f"no such table: {table}"
            raise DamagedError(what)


@cache
def _tables(steps: tuple[str, ...]) -> dict[str, list[str]]:
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(";".join(steps))
        names = model.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: _columns(model, name) for (name,) in names}


def _columns(connection: sqlite3.Connection, table: str) -> list[str]:
    return [row[0] for row in connection.execute("SELECT name FROM pragma_table_info(?) ORDER BY cid", (table,))]


def format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
