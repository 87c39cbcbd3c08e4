"""What production has run and why, what its engines weighed, and the changes that are parked."""

from __future__ import annotations

import asyncio
import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.errors import DiskFullError
from lanewright.store.database import LOCK_SECONDS, Snapshot, cannot_grow, connect, disk_full_error, loaded
from lanewright.store.runs import Record, Store, open_store

_ENTRY: Record = {"run": None, "reason": None, "changes": [], "cause": None}


@dataclass(frozen=True)
class Revision:
    number: int
    parent: int | None
    settings: Record  # as a lane file would hold them
    described: Record  # as a run describes each of its sides
    evidence: Record  # what its engine showed, and so must show again
    run: str | None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _entry(row: sqlite3.Row) -> Record:
    return {key: row[key] for key in ("at", "action", "outcome", "revision")} | loaded(row["record"])


class ProductionStore:
    def __init__(self, path: Path, runs: Store) -> None:
        self._path, self.runs = path, runs
        self._connect()

    def _connect(self) -> None:
        self._db = connect(self._path)
        self._db.execute("PRAGMA synchronous = FULL")  # a promotion must survive a power cut

    def close(self) -> None:
        self._db.close()

    def reconnect(self) -> None:
        """If it was opened on a full disk, and so only as a snapshot, try the file again."""
        if isinstance(snapshot := self._db, Snapshot):
            with suppress(sqlite3.Error):
                self._connect()
                self.runs = Store(self._db, self._path.parent)
                snapshot.close()

    def has_room(self) -> bool:
        """A write to the store does not tell, since its log may have room left on a disk that has none."""
        return not cannot_grow(self._path)

    def disk_full(self, error: BaseException) -> DiskFullError | None:
        return disk_full_error(error, self._path)

    @contextmanager
    def unless_disk_full(self) -> Iterator[None]:
        """For a write that is made again later, or that serving can do without."""
        try:
            yield
        except sqlite3.Error as error:
            if not self.disk_full(error):
                raise

    def _one(self, query: str, *values: Any) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    def revision(self, lane: str, number: int | None) -> Revision | None:
        row = self._db.execute("SELECT * FROM revisions WHERE lane = ? AND number = ?", (lane, number)).fetchone()
        return Revision(row["number"], row["parent"], **loaded(row["record"])) if row else None

    def _current_number(self, lane: str) -> int | None:
        number: int | None = self._one("SELECT revision FROM history WHERE lane = ? ORDER BY id DESC LIMIT 1", lane)
        return number

    def current(self, lane: str) -> Revision | None:
        return self.revision(lane, self._current_number(lane))

    def append(self, lane: str, action: str, outcome: str, fields: Mapping[str, Any], revision: int = 0) -> None:
        """In one statement: the last entry names the current revision, and another process may be changing it."""
        in_force = "coalesce(:revision, (SELECT revision FROM history WHERE lane = :lane ORDER BY id DESC LIMIT 1))"
        query = f"INSERT INTO history VALUES (NULL, :lane, :at, :action, :outcome, {in_force}, :record)"
        row = {"lane": lane, "at": now(), "action": action, "outcome": outcome, "revision": revision or None}
        self._db.execute(query, row | {"record": json.dumps(_ENTRY | dict(fields))})

    async def until_writable(self) -> None:
        """Comes before a write on an event loop, which SQLite's own wait for another writer would freeze."""
        self.reconnect()
        deadline = time.monotonic() + LOCK_SECONDS
        while self._is_locked() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    def _is_locked(self) -> bool:
        patience = self._one("PRAGMA busy_timeout")
        self._db.execute("PRAGMA busy_timeout = 0")
        try:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.execute("ROLLBACK")
        except sqlite3.Error as error:
            return error.sqlite_errorname.startswith("SQLITE_BUSY")
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {patience}")
        return False

    def commit(self, lane: str, file: Path, action: str, fields: Mapping[str, Any], to: Record | int) -> Revision:
        """The moment at which a lane changes: to a new revision, or to the number of an old one."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if not isinstance(to, int):
                number = (self._one("SELECT max(number) FROM revisions WHERE lane = ?", lane) or 0) + 1
                row = (lane, number, self._current_number(lane), json.dumps(to))
                self._db.execute("INSERT INTO revisions VALUES (?, ?, ?, ?)", row)
                to = number
            self.append(lane, action, "done", fields, to)
            if action in ("declare", "edit"):  # these come from the file
                self._file_holds(lane, file, to)
        revision = self.revision(lane, to)
        assert revision
        return revision

    def close_unfinished(self, lane: str) -> None:
        """For whoever holds production's lock: a change that began and has no outcome was killed before it counted."""
        swaps = ("edit", "promote", "rollback", "load", "unload")
        changes = [entry for entry in self.history(lane) if entry["action"] in swaps]
        if changes and (last := changes[-1])["outcome"] == "began":
            with self.unless_disk_full():
                self.append(lane, last["action"], "interrupted", {key: last[key] for key in _ENTRY})

    def history(self, lane: str, after: int = 0) -> list[Record]:
        """Oldest first."""
        rows = self._db.execute("SELECT * FROM history WHERE lane = ? AND id > ? ORDER BY id", (lane, after))
        return [*map(_entry, rows)]

    def latest(self, lane: str, count: int) -> list[Record]:
        """Newest first, without the entries that only say that something began."""
        query = "SELECT * FROM history WHERE lane = ? AND outcome != 'began' ORDER BY id DESC LIMIT ?"
        return [*map(_entry, self._db.execute(query, (lane, count)))]

    def _since(self, lane: str, *actions: str) -> list[Record]:
        """The entries after the last of these that was done."""
        marks = ", ".join("?" for _ in actions)
        query = f"SELECT max(id) FROM history WHERE lane = ? AND outcome = 'done' AND action IN ({marks})"
        return self.history(lane, self._one(query, lane, *actions) or 0)

    def unattended(self, lane: str, action: str) -> list[Record]:
        """Such entries since someone last changed the lane, or started it by hand."""
        entries = self._since(lane, "declare", "edit", "promote", "rollback", "start")
        return [entry for entry in entries if entry["action"] == action]

    def restarts(self, lane: str) -> int:
        return len(self.unattended(lane, "crash"))

    def stop_errors(self, lane: str) -> list[str]:
        """Since it was last started by hand. A promotion says nothing of an engine that was left running."""
        entries = self._since(lane, "start")
        return [entry["cause"] for entry in entries if (entry["action"], entry["outcome"]) == ("stop", "failed")]

    def is_stopped(self, lane: str) -> bool:
        orders = "action = 'start' OR (action = 'stop' AND outcome = 'done')"
        query = f"SELECT action FROM history WHERE lane = ? AND ({orders}) ORDER BY id DESC LIMIT 1"
        return bool(self._one(query, lane) == "stop")

    def lanes(self) -> list[str]:
        return [row["lane"] for row in self._db.execute("SELECT DISTINCT lane FROM history ORDER BY lane")]

    def file(self, lane: str) -> tuple[Path, int] | None:
        """The lane's file, and the last revision that was written to it."""
        row = self._db.execute("SELECT * FROM lane_files WHERE lane = ?", (lane,)).fetchone()
        return (Path(row["file"]), row["revision"]) if row else None

    def file_holds(self, lane: str, file: Path, revision: int) -> None:
        with self.unless_disk_full():  # the next `serve` then finds that the file is owed nothing
            self._file_holds(lane, file, revision)

    def _file_holds(self, lane: str, file: Path, revision: int) -> None:
        self._db.execute("INSERT OR REPLACE INTO lane_files VALUES (?, ?, ?)", (lane, str(file), revision))

    def residency(self, key: str) -> Record | None:
        record = self._one("SELECT record FROM residency WHERE settings = ?", key)
        return loaded(record) if record else None

    def weigh(self, key: str, record: Record) -> None:
        self._db.execute("INSERT OR REPLACE INTO residency VALUES (?, ?)", (key, json.dumps(record | {"at": now()})))

    def parked(self) -> list[Record]:
        return [loaded(row["record"]) for row in self._db.execute("SELECT record FROM parked ORDER BY rowid")]

    def park(self, entry: Record) -> None:
        query = "INSERT INTO parked VALUES (:run, :record) ON CONFLICT (run) DO UPDATE SET record = :record"
        self._db.execute(query, {"run": entry["run"], "record": json.dumps(entry)})

    def unpark(self, run: str) -> str | None:
        """Take the change off the shelf, by its first run or any retry. Gives the first run."""
        for entry in self.parked():
            if run in (entry["run"], *(retry["run"] for retry in entry["retries"])):
                self._db.execute("DELETE FROM parked WHERE run = ?", (entry["run"],))
                return str(entry["run"])
        return None


@contextmanager
def open_production(home: Path) -> Iterator[ProductionStore]:
    with open_store(home) as runs, closing(ProductionStore(home / paths.STORE_FILE, runs)) as store:
        yield store
