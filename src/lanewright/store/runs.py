"""Runs: their record, samples and logs."""

from __future__ import annotations

import gzip
import io
import json
import re
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.store.database import connect

Record = dict[str, Any]

_STEP_FILE, _STEP_SECONDS = "step", 1


class Store:
    """A running run also has a folder for its engines' logs, locked for as long as any of its processes lives."""

    def __init__(self, connection: sqlite3.Connection, home: Path) -> None:
        self._db = connection
        self._live = home / "live"

    @contextmanager
    def recording(self, lane: str, record: Mapping[str, Any]) -> Iterator[Recording]:
        now = datetime.now(UTC)
        run = f"{now:%Y%m%d}-{secrets.token_hex(4)}"
        folder = self._live / run
        folder.mkdir(parents=True, mode=0o700)
        with paths.locked(folder) as lock:
            assert lock is not None
            self._db.execute(
                "INSERT INTO runs VALUES (?, ?, ?, 'running', ?)",
                (run, lane, now.isoformat(timespec="milliseconds"), json.dumps(record)),
            )
            state = "interrupted"
            try:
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
                with paths.locked(self._live / row["id"]) as lock:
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

    def recent(self, limit: int, lane: str | None = None) -> list[Record]:
        query = "SELECT * FROM runs WHERE :lane IS NULL OR lane = :lane ORDER BY started DESC LIMIT :limit"
        return [_record(row) for row in self._db.execute(query, {"lane": lane, "limit": limit})]

    def series(self, key: str, chosen: str | None = None) -> list[Record]:
        """The runs of a series with this key, oldest first: of the one whose id is `chosen`, or else of the newest."""
        query = "SELECT * FROM runs WHERE json_extract(record, '$.series.key') = ? ORDER BY rowid"
        runs = [_record(row) for row in self._db.execute(query, (key,))]
        return [run for run in runs if run["series"]["id"] == (chosen or runs[-1]["series"]["id"])]

    def gates(self, adapter: str) -> list[Record]:
        """The runs that reached a verdict on the adapter with this digest, newest first."""
        query = "SELECT * FROM runs WHERE json_extract(record, '$.adapter.digest') = ? ORDER BY rowid DESC"
        return [run for row in self._db.execute(query, (adapter,)) if (run := _record(row))["verdict"]]

    def find(self, part: str) -> Record:
        """The run whose id holds `part`, or the newest for `last`."""
        query = "SELECT * FROM runs WHERE instr(id, ?) LIMIT 2"
        part = part.encode(errors="replace").decode()  # an argument may hold bytes that are no text
        found = self.recent(1) if part == "last" else [_record(row) for row in self._db.execute(query, (part,))]
        if len(found) != 1:
            what = "more than one run matches" if found else "no run matches"
            raise LanewrightError(f"{what} {part!r}", remedy="`lanewright runs` lists their ids")
        logs = self._db.execute("SELECT name FROM logs WHERE run = ? ORDER BY length(name), name", (found[0]["id"],))
        return found[0] | {"logs": [row["name"] for row in logs]}

    def step(self, run: str) -> str | None:
        """What a running run is doing."""
        try:
            return (self._live / run / _STEP_FILE).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None

    def samples(self, run: str) -> list[Record]:
        rows = self._db.execute("SELECT * FROM samples WHERE run = ? ORDER BY rowid", (run,))
        return [
            {key: row[key] for key in ("probe", "trial", "side", "taken")} | {"reading": json.loads(row["reading"])}
            for row in rows
        ]

    def log(self, run: str, name: str) -> str:
        """One boot's log. A bare side means its first boot, which is the one that proofs quote."""
        query = "SELECT gzip FROM logs WHERE run = :run AND name IN (:name, :name || '-1')"
        row = self._db.execute(query, {"run": run, "name": name}).fetchone()
        if row is None:
            names = ", ".join(self.find(run)["logs"]) or "none"
            raise LanewrightError(f"run {run} has no log named {name!r}", remedy=f"its logs are: {names}")
        return gzip.decompress(row["gzip"]).decode(errors="replace")


class Recording:
    """Writes through at once, so that a killed run keeps what it measured."""

    def __init__(self, connection: sqlite3.Connection, run: str, folder: Path, lock: int) -> None:
        self._db = connection
        self.id = run
        self.folder = folder
        self.lock = lock
        self._said = (0.0, "")

    def say(self, step: str) -> None:
        """For whoever watches. A count that moves is written only now and then, since engines are being timed."""
        now, subject = time.monotonic(), re.sub(r"\d", "", step)
        if subject != self._said[1] or now - self._said[0] > _STEP_SECONDS:
            self._said = now, subject
            with suppress(OSError, UnicodeError):
                paths.write_whole(self.folder / _STEP_FILE, step)

    def update(self, fields: Mapping[str, Any]) -> None:
        row = self._db.execute("SELECT record FROM runs WHERE id = ?", (self.id,)).fetchone()
        record = json.dumps(json.loads(row["record"]) | dict(fields), allow_nan=False)
        self._db.execute("UPDATE runs SET record = ? WHERE id = ?", (record, self.id))

    def add_sample(self, probe: str, trial: int, side: str, reading: Mapping[str, Any]) -> None:
        row = (self.id, probe, trial, side, time.time(), json.dumps(reading, allow_nan=False))
        self._db.execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?)", row)


@contextmanager
def open_store(home: Path) -> Iterator[Store]:
    path = home / "runs.sqlite"
    try:
        home.mkdir(parents=True, exist_ok=True)
        with closing(connect(path)) as connection:
            store = Store(connection, home)
            store.close_abandoned()
            yield store
    except sqlite3.Error as error:
        damaged = getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        remedy = "move that file aside" if damaged else "check that its disk has space and its folder is writable"
        raise LanewrightError(
            f"cannot use the run store ({error})", where=str(path), remedy=f"{remedy}, or set LANEWRIGHT_HOME"
        ) from error


def _record(row: sqlite3.Row) -> Record:
    return {key: row[key] for key in ("id", "lane", "started", "state")} | dict(json.loads(row["record"]))
