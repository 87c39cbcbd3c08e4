"""Open the SQLite file and bring it to the current format."""

from __future__ import annotations

import json
import sqlite3
from contextlib import closing
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from filelock import FileLock

from lanewright.errors import LanewrightError

LOCK_SECONDS = 60  # how long a write waits for another


class DamagedError(sqlite3.DatabaseError):
    """SQLite has no checksums, so it does not notice damage inside a value."""

    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def loaded(text: str) -> dict[str, Any]:
    """A stored JSON object."""
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise DamagedError("a record is damaged") from error


def migrations(package: str = "lanewright.store") -> list[str]:
    files = resources.files(package).joinpath("migrations").iterdir()
    return [file.read_text() for file in sorted(files, key=lambda file: file.name) if file.name.endswith(".sql")]


def connect(path: Path, package: str = "lanewright.store") -> sqlite3.Connection:
    """The package's `migrations` folder defines the format."""
    steps = migrations(package)
    connection = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None)
    try:
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = NORMAL")
        if _version(connection) < len(steps):
            with FileLock(path.with_suffix(".lock")):
                connection.execute("PRAGMA journal_mode = WAL")
                for done in range(_version(connection), len(steps)):
                    connection.executescript(f"BEGIN; {steps[done]}; PRAGMA user_version = {done + 1}; COMMIT;")
        if _version(connection) > len(steps):
            raise LanewrightError(
                f"this store has format {_version(connection)}, and this Lanewright reads up to {len(steps)}",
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
    expected = _tables(tuple(steps[: max(0, version := _version(connection))]))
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


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
