"""Store production's revisions and history, its engines' measured memory, and the parked changes."""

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
from lanewright.store.database import LOCK_SECONDS, ReadOnlyCopy, cannot_grow, connect, disk_full_error, loaded
from lanewright.store.runs import Record, Store, open_store

_ENTRY: Record = {"run": None, "reason": None, "changes": [], "cause": None}


@dataclass(frozen=True)
class Revision:
    """One numbered version of a lane in production."""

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
    """Reads and writes production's tables in the run store."""

    def __init__(self, path: Path, runs: Store) -> None:
        self._path, self.runs = path, runs
        self._connect()

    def _connect(self) -> None:
        self._db = connect(self._path)
        self._db.execute("PRAGMA synchronous = FULL")  # a promotion must survive a power cut

    def close(self) -> None:
        self._db.close()

    def reconnect(self) -> None:
        """Try the file again, if a full disk allowed only a read-only copy before."""
        if isinstance(copy := self._db, ReadOnlyCopy):
            with suppress(sqlite3.Error):
                self._connect()
                self.runs = Store(self._db, self._path.parent)
                copy.close()

    def has_room(self) -> bool:
        """Return whether the disk has room. A write does not tell, since the store's log may have some left."""
        return not cannot_grow(self._path)

    @contextmanager
    def unless_disk_full(self) -> Iterator[None]:
        """Ignore a full disk, for a write that is made again later or that serving can do without."""
        try:
            yield
        except sqlite3.Error as error:
            if not disk_full_error(error, self._path):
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
        """Add a history entry. It is one statement, since another process may be changing the current revision."""
        in_force = "coalesce(:revision, (SELECT revision FROM history WHERE lane = :lane ORDER BY id DESC LIMIT 1))"
        query = f"INSERT INTO history VALUES (NULL, :lane, :at, :action, :outcome, {in_force}, :record)"
        row = {"lane": lane, "at": now(), "action": action, "outcome": outcome, "revision": revision or None}
        self._db.execute(query, row | {"record": json.dumps(_ENTRY | dict(fields))})

    async def record_event(self, lane: str, action: str, outcome: str, cause: str | None = None) -> bool:
        """Add an entry that changes no revision, and return whether it was written."""
        await self.until_writable()
        with suppress(sqlite3.Error):  # a full disk must not keep a lane down
            self.append(lane, action, outcome, {"cause": cause})
            return True
        return False

    async def until_writable(self) -> None:
        """Wait for other writers. Call it before a write on an event loop, which SQLite's own wait would freeze."""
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
        """Change the lane to a new revision, or to the number of an old one, in one transaction."""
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
        """Mark a change that began and has no outcome as interrupted. The caller must hold production's lock."""
        swaps = ("edit", "promote", "rollback", "load", "unload")
        changes = [entry for entry in self.history(lane) if entry["action"] in swaps]
        if changes and (last := changes[-1])["outcome"] == "began":
            with self.unless_disk_full():
                self.append(lane, last["action"], "interrupted", {key: last[key] for key in _ENTRY})

    def history(self, lane: str, after: int = 0) -> list[Record]:
        """List the lane's entries, oldest first."""
        rows = self._db.execute("SELECT * FROM history WHERE lane = ? AND id > ? ORDER BY id", (lane, after))
        return [*map(_entry, rows)]

    def latest(self, lane: str, count: int) -> list[Record]:
        """List entries newest first, without those that only say that something began."""
        query = "SELECT * FROM history WHERE lane = ? AND outcome != 'began' ORDER BY id DESC LIMIT ?"
        return [*map(_entry, self._db.execute(query, (lane, count)))]

    def last_change(self, lane: str) -> Record:
        """Return the entry that made the lane's revision the current one. The lane must have one."""
        changes = "'declare', 'edit', 'replace', 'promote', 'rollback', 'load', 'unload'"
        query = f"SELECT * FROM history WHERE lane = ? AND outcome = 'done' AND action IN ({changes}) ORDER BY id DESC"
        return _entry(self._db.execute(f"{query} LIMIT 1", (lane,)).fetchone())

    def _since(self, lane: str, *actions: str) -> list[Record]:
        """List the entries after the last of these actions that was done."""
        marks = ", ".join("?" for _ in actions)
        query = f"SELECT max(id) FROM history WHERE lane = ? AND outcome = 'done' AND action IN ({marks})"
        return self.history(lane, self._one(query, lane, *actions) or 0)

    def unattended(self, lane: str, action: str) -> list[Record]:
        """List this action's entries since someone last changed the lane or started it by hand."""
        entries = self._since(lane, "declare", "edit", "promote", "rollback", "start")
        return [entry for entry in entries if entry["action"] == action]

    def restarts(self, lane: str) -> int:
        return len(self.unattended(lane, "crash"))

    def stop_errors(self, lane: str) -> list[str]:
        """List the failed stop commands since the last `start`. A promotion does not clear them."""
        entries = self._since(lane, "start")
        return [entry["cause"] for entry in entries if (entry["action"], entry["outcome"]) == ("stop", "failed")]

    def is_stopped(self, lane: str) -> bool:
        orders = "action = 'start' OR (action = 'stop' AND outcome = 'done')"
        query = f"SELECT action FROM history WHERE lane = ? AND ({orders}) ORDER BY id DESC LIMIT 1"
        return bool(self._one(query, lane) == "stop")

    def lanes(self) -> list[str]:
        return [row["lane"] for row in self._db.execute("SELECT DISTINCT lane FROM history ORDER BY lane")]

    def file(self, lane: str) -> tuple[Path, int] | None:
        """Return the lane's file, and the last revision that was written to it."""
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

    def record_residency(self, key: str, record: Record) -> None:
        self._db.execute("INSERT OR REPLACE INTO residency VALUES (?, ?)", (key, json.dumps(record | {"at": now()})))

    def parked(self) -> list[Record]:
        return [loaded(row["record"]) for row in self._db.execute("SELECT record FROM parked ORDER BY rowid")]

    def park(self, entry: Record) -> None:
        query = "INSERT INTO parked VALUES (:run, :record) ON CONFLICT (run) DO UPDATE SET record = :record"
        self._db.execute(query, {"run": entry["run"], "record": json.dumps(entry)})

    def unpark(self, run: str) -> str | None:
        """Remove a parked change, named by its first run or any retry. Return the first run's id."""
        for entry in self.parked():
            if run in (entry["run"], *(retry["run"] for retry in entry["retries"])):
                self._db.execute("DELETE FROM parked WHERE run = ?", (entry["run"],))
                return str(entry["run"])
        return None


@contextmanager
def open_production(home: Path | None = None) -> Iterator[ProductionStore]:
    home = home or paths.home()
    with open_store(home) as runs, closing(ProductionStore(home / paths.STORE_FILE, runs)) as store:
        yield store
