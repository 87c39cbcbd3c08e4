"""Runs: their record, samples and logs."""

from __future__ import annotations

import gzip
import io
import json
import os
import re
import secrets
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.files import try_lock, write_atomically
from lanewright.store.cancel import cancellable
from lanewright.store.database import DamagedError, connect, disk_full_error, loaded

Record = dict[str, Any]

_STEP_FILE, _STEP_SECONDS = "step", 1
_LISTED = "json_extract(record, '$.kind') IS NOT 'trial'"  # a search's trials are listed in its own run
_DAMAGED = "restore it from a backup; or move it aside, with any -wal and -shm file, to start an empty one"
_UNWRITABLE = "check that its disk has space, and that it and its folder are writable; or set LANEWRIGHT_HOME"
_REMEDIES = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_ERROR: _DAMAGED,  # a table is missing, or a record is not JSON
    sqlite3.SQLITE_BUSY: "close the program that holds it locked, such as a database browser, and try again",
}


class Store:
    """The stored runs. A running one also has a folder for its logs, locked while any of its processes lives."""

    def __init__(self, connection: sqlite3.Connection, home: Path) -> None:
        self._db = connection
        self._live = home / "live"

    @contextmanager
    def recording(self, lane: str, record: Mapping[str, Any]) -> Iterator[Recording]:
        now = datetime.now(UTC)
        run = f"{now:%Y%m%d}-{secrets.token_hex(4)}"
        folder = self._live / run
        self._live.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700)
        with try_lock(folder) as lock:
            assert lock is not None
            row = (run, lane, _stamp(now), json.dumps(record))
            try:
                self._db.execute("INSERT INTO runs VALUES (?, ?, ?, 'running', ?)", row)
            except sqlite3.Error:
                folder.rmdir()
                raise
            state = "interrupted"
            try:
                with cancellable(folder):
                    yield Recording(self._db, run, folder, lock)
                state = "finished"
            except Exception:
                state = "error"
                raise
            finally:
                self._close(run, state)

    def close_abandoned(self) -> None:
        """Mark the runs whose process was killed, and keep their logs."""
        for row in self._db.execute("SELECT id FROM runs WHERE state = 'running'").fetchall():
            try:
                with try_lock(self._live / row["id"]) as lock:
                    if lock is not None:
                        self._close(row["id"], "interrupted")
            except FileNotFoundError:
                self._close(row["id"], "interrupted")

    def _close(self, run: str, state: str) -> None:
        folder = self._live / run
        for log in sorted(folder.glob("*.log")):
            packed = io.BytesIO()
            with log.open("rb") as source, gzip.open(packed, "wb", compresslevel=6) as sink:
                shutil.copyfileobj(source, sink)
            self._db.execute("INSERT OR REPLACE INTO logs VALUES (?, ?, ?)", (run, log.stem, packed.getvalue()))
        self._db.execute("UPDATE runs SET state = ? WHERE id = ? AND state = 'running'", (state, run))
        shutil.rmtree(folder, ignore_errors=True)

    def _select(self, clauses: str, **values: Any) -> list[Record]:
        """With the notes that Lanewright keeps for itself, whose names start with an underscore."""
        logs = "SELECT json_group_array(name) FROM logs WHERE run = id"
        return [_record(row) for row in self._db.execute(f"SELECT *, ({logs}) AS logs FROM runs {clauses}", values)]

    def _shown(self, clauses: str, **values: Any) -> list[Record]:
        return [public(run) for run in self._select(clauses, **values)]

    def recent(self, limit: int, lane: str | None = None) -> list[Record]:
        clauses = f"WHERE {_LISTED} AND (:lane IS NULL OR lane = :lane) ORDER BY rowid DESC LIMIT :limit"
        return self._shown(clauses, lane=lane and _text(lane), limit=limit)

    def recent_ids(self, limit: int) -> list[str]:
        query = f"SELECT id FROM runs WHERE {_LISTED} ORDER BY rowid DESC LIMIT ?"
        return [row["id"] for row in self._db.execute(query, (limit,))]

    def with_notes(self, run: str) -> Record | None:
        return next(iter(self._select("WHERE id = :id", id=run)), None)

    def folder(self, run: str) -> Path:
        """Return the folder that a run has while it runs."""
        return self._live / run

    def series(self, series: str) -> list[Record]:
        """Return the runs of the series with this id, oldest first."""
        return self._shown("WHERE json_extract(record, '$.series.id') = :id ORDER BY rowid", id=series)

    def noted(self, note: str, value: str, limit: int) -> list[Record]:
        """Return the runs whose note has this value, newest first, and with their notes."""
        clauses = "WHERE json_extract(record, :path) = :value ORDER BY rowid DESC LIMIT :limit"
        return self._select(clauses, path=f"$._{note}", value=value, limit=limit)

    def gates(self, adapter: str) -> list[Record]:
        """Return the runs that reached a verdict on the adapter with this digest, newest first."""
        runs = self._shown(
            "WHERE json_extract(record, '$.adapter.digest') = :digest ORDER BY rowid DESC", digest=adapter
        )
        return [run for run in runs if run["verdict"]]

    def find(self, part: str) -> Record:
        """Return the run whose id holds `part`, or the newest for `last`."""
        part = _text(part).strip().lower()
        clauses = "WHERE instr(id, :part) AND :part != '' LIMIT 2"  # an unset shell variable must not pick the only run
        found = self.recent(1) if part == "last" else self._shown(clauses, part=part)
        if len(found) != 1:
            what = "more than one run matches" if found else "no run matches"
            raise LanewrightError(f"{what} {part!r}", remedy="`lanewright runs` lists their ids")
        return found[0]

    def step(self, run: str) -> str | None:
        """Return what a running run is doing."""
        try:
            return (self._live / run / _STEP_FILE).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None

    def samples(self, run: str) -> list[Record]:
        rows = self._db.execute("SELECT * FROM samples WHERE run = ? ORDER BY rowid", (run,))
        return [
            {
                **{key: row[key] for key in ("probe", "trial", "side")},
                "at": _stamp(datetime.fromtimestamp(row["taken"], UTC)),
                "reading": loaded(row["reading"]),
            }
            for row in rows
        ]

    def log(self, run: str, name: str) -> str:
        """Return one boot's log. A bare side means its first boot, which is the one that proofs quote."""
        query = "SELECT gzip FROM logs WHERE run = :run AND name IN (:name, :name || '-1')"
        row = self._db.execute(query, {"run": run, "name": _text(name).lower()}).fetchone()
        if row is None:
            names = ", ".join(self.find(run)["logs"]) or "none"
            raise LanewrightError(f"run {run} has no log named {name!r}", remedy=f"its logs are: {names}")
        try:
            return gzip.decompress(row["gzip"]).decode(errors="replace")
        except (OSError, EOFError, TypeError, zlib.error) as error:
            raise DamagedError(f"the log {name} of run {run} is damaged") from error


class Recording:
    """A run in progress. It writes through at once, so that a killed run keeps what it measured."""

    def __init__(self, connection: sqlite3.Connection, run: str, folder: Path, lock: int) -> None:
        self._db = connection
        self.id = run
        self.folder = folder
        self.lock = lock
        self._said = (0.0, "")

    def say(self, step: str) -> None:
        """Publish the current step. A moving count is written only now and then, since engines are being timed."""
        now, subject = time.monotonic(), re.sub(r"\d", "", step)
        if subject != self._said[1] or now - self._said[0] > _STEP_SECONDS:
            self._said = now, subject
            with suppress(OSError, UnicodeError):
                write_atomically(self.folder / _STEP_FILE, step)

    def update(self, fields: Mapping[str, Any]) -> None:
        row = self._db.execute("SELECT record FROM runs WHERE id = ?", (self.id,)).fetchone()
        record = json.dumps(loaded(row["record"]) | dict(fields), allow_nan=False)
        self._db.execute("UPDATE runs SET record = ? WHERE id = ?", (record, self.id))

    def add_sample(self, probe: str, trial: int, side: str, reading: Mapping[str, Any]) -> None:
        row = (self.id, probe, trial, side, time.time(), json.dumps(reading, allow_nan=False))
        self._db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?, ?, ?, ?, ?)", row)


@contextmanager
def open_store(home: Path) -> Iterator[Store]:
    path = home / paths.STORE_FILE
    try:
        paths.make_private_home(home)
        with suppress(OSError):  # SQLite gives its other files this mode too, and says why if it cannot open this one
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        with closing(connect(path)) as connection:
            store = Store(connection, home)
            try:
                store.close_abandoned()
            except sqlite3.Error as error:
                if not disk_full_error(error, path):  # a command that only reads must still work
                    raise
            yield store
    except sqlite3.Error as error:
        if full := disk_full_error(error, path):
            raise full from error
        kind = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the rest of a code is detail
        remedy = _DAMAGED if "decode to UTF-8" in str(error) else _REMEDIES.get(kind, _UNWRITABLE)
        raise LanewrightError(f"cannot use the run store ({error!s:.100})", where=str(path), remedy=remedy) from error


def public(fields: Mapping[str, Any]) -> Record:
    return {name: value for name, value in fields.items() if not name.startswith("_")}


def _text(argument: str) -> str:
    """An argument may hold bytes that are no text."""
    return argument.encode(errors="replace").decode()


def _stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")


def _record(row: sqlite3.Row) -> Record:
    logs = sorted(json.loads(row["logs"]), key=lambda name: (len(name), name))
    columns = {key: row[key] for key in ("id", "lane", "started", "state")}
    return columns | loaded(row["record"]) | {"logs": logs}
