"""Look at stored state without changing it: no folder is made, no store migrated, and no run closed."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.store.database import migrations

RUNS, LIVES = "lanewright.store", "lanewright.psyche"  # the packages whose migrations define each kind of store
STORE_FILE, LIFE_FILE = "runs.sqlite", "life.sqlite"

# What reading a damaged record can raise: it may hold any JSON, or none.
DAMAGE = (LanewrightError, OSError, sqlite3.Error, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


def is_there(path: Path) -> bool:
    """Raises where that cannot be told, as in a folder that may not be entered."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if is_there(folder) else []


def is_locked(path: Path, *, by_readers: bool = False) -> bool:
    try:
        with paths.locked(path, shared=not by_readers) as lock:
            return lock is None
    except FileNotFoundError:
        return False


def psyche_folders(home: Path) -> list[Path]:
    return [folder for folder in children(home / "psyches") if folder.name[0].isdecimal() and folder.is_dir()]


def why(error: BaseException) -> str:
    if isinstance(error, LanewrightError):
        return error.what
    if isinstance(error, OSError | sqlite3.Error):
        return str(getattr(error, "strerror", None) or error)
    return "it is not in the form that Lanewright wrote"  # the error's own text may quote a secret


def format_of(store: sqlite3.Connection) -> int:
    return int(store.execute("PRAGMA user_version").fetchone()[0])


def refuse_if_newer(version: int, known: int) -> None:
    if version > known:
        what = f"it has format {version}, and this Lanewright reads up to {known}"
        raise LanewrightError(what, remedy="upgrade Lanewright")


@contextmanager
def read_only(file: Path, package: str) -> Iterator[sqlite3.Connection]:
    if not file.is_file():
        raise LanewrightError("it is not a file" if is_there(file) else "it has gone")
    # Even a reader would leave a write-ahead log behind. Where there is none, the file itself is whole.
    mode = "mode=ro" if is_there(file.with_name(f"{file.name}-wal")) else "immutable=1"
    with closing(sqlite3.connect(f"{file.as_uri()}?{mode}", uri=True, timeout=5, isolation_level=None)) as store:
        store.row_factory = sqlite3.Row
        store.execute("BEGIN")  # one view for every query
        refuse_if_newer(format_of(store), len(migrations(package)))
        yield store
