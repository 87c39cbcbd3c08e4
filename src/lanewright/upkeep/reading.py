"""Read stored state without changing it, and collect what is wrong: no folder is made, and no store is migrated."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from lanewright.engines.base import Severity
from lanewright.errors import LanewrightError
from lanewright.files import try_lock
from lanewright.redact import Redactor
from lanewright.store.database import check_tables, format_of, migrations
from lanewright.store.runs import Record

RUNS, LIVES = "lanewright.store", "lanewright.psyche"  # the packages whose migrations define each kind of store
LIFE_FILE = "life.sqlite"
_LOCK_SECONDS = 5

# What reading a damaged record can raise: it may hold any JSON, or none.
DAMAGE = (LanewrightError, OSError, sqlite3.Error, ValueError, LookupError, TypeError, AttributeError, RuntimeError)
_ORDER = ("error", "warning", "info")


def exists(path: Path) -> bool:
    """Return whether the path exists. Raise if that cannot be told, as in a folder that may not be entered."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if exists(folder) else []


def is_locked(path: Path, *, by_readers: bool = False) -> bool:
    try:
        with try_lock(path, shared=not by_readers) as lock:
            return lock is None
    except FileNotFoundError:
        return False


def psyche_folders(home: Path) -> list[Path]:
    return [folder for folder in children(home / "psyches") if folder.name[0].isdecimal() and folder.is_dir()]


def error_text(error: BaseException) -> str:
    if isinstance(error, LanewrightError):
        return error.what
    if isinstance(error, OSError | sqlite3.Error):
        return str(getattr(error, "strerror", None) or error)
    return "it is not in the form that Lanewright wrote"  # the error's own text may quote a secret


def refuse_if_newer(version: int, known: int) -> None:
    if version > known:
        what = f"it has format {version}, and this Lanewright reads up to {known}"
        raise LanewrightError(what, remedy="upgrade Lanewright")


@contextmanager
def read_only(file: Path, package: str) -> Iterator[sqlite3.Connection]:
    if not file.is_file():
        raise LanewrightError("it is not a file" if exists(file) else "it has gone")
    # Even a reader would leave a write-ahead log behind. Where there is none, the file itself is whole.
    real = file.resolve()  # SQLite keeps its logs beside what a link leads to
    logged = any(exists(real.with_name(f"{real.name}{end}")) for end in ("-wal", "-journal"))
    uri = f"{real.as_uri()}?{'mode=ro' if logged else 'immutable=1'}"
    with closing(sqlite3.connect(uri, uri=True, timeout=_LOCK_SECONDS, isolation_level=None)) as store:
        store.row_factory = sqlite3.Row
        store.execute("BEGIN")  # one view for every query
        try:
            version = format_of(store)
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            remedy = "close the program that holds it, such as a database browser"
            raise LanewrightError("it is locked", remedy=remedy) from error
        refuse_if_newer(version, len(steps := migrations(package)))
        check_tables(store, steps)
        yield store


def listed_in(index: Path) -> list[Path]:
    """Return the files that a hub name last led to."""
    try:
        if isinstance(names := json.loads(index.read_bytes()), list):
            return [Path(name) for name in names]
    except (ValueError, TypeError):
        pass
    raise LanewrightError(f"the index {index} is damaged", remedy="delete it; the hub is then asked again")


class Findings:
    """The problems that `doctor` found, in the form that `explain` and `audit` use."""

    def __init__(self) -> None:
        self._found: list[Record] = []

    def add(self, severity: Severity, cause: str, remedy: str) -> None:
        if (finding := {"severity": severity, "cause": cause, "remedy": remedy}) not in self._found:
            self._found.append(finding)

    @contextmanager
    def checking(self, what: object, remedy: str, severity: Severity = "error") -> Iterator[None]:
        """Turn any error in the block into a finding."""
        try:
            yield
        except DAMAGE as error:
            own = error if isinstance(error, LanewrightError) else LanewrightError(error_text(error))
            self.add(severity, f"{own.where or what}: {own.what}", own.remedy or remedy)

    def mask(self, redactor: Redactor) -> None:
        self._found = redactor.data(self._found)

    def worst_first(self) -> list[Record]:
        return sorted(self._found, key=lambda finding: _ORDER.index(finding["severity"]))
