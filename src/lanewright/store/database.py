"""Open the SQLite file and bring it to the current format."""

from __future__ import annotations

import sqlite3
from importlib import resources
from pathlib import Path

from filelock import FileLock

from lanewright.errors import LanewrightError

LOCK_SECONDS = 60  # how long a write waits for another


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
    except BaseException:
        connection.close()
        raise
    return connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
