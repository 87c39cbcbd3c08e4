"""Store a run's facts, its finished epochs and dreams, and the stimuli that wait."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.psyche import totals
from lanewright.psyche.cast import Cast, checked_event
from lanewright.store.database import connect, disk_full_error
from lanewright.store.runs import Record

FILE = "life.sqlite"
MAX_WAITING = 100
_COLUMNS = ("id", "kind", "life", "epoch")


class PsycheRun:
    """One run's SQLite record, open for reading and writing."""

    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self._db = connection
        self.folder = folder
        self.id = folder.name

    def facts(self) -> Record:
        return {row["name"]: json.loads(row["value"]) for row in self._db.execute("SELECT * FROM facts")}

    def fact(self, name: str) -> Any:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row["value"]) if row else None

    @cached_property
    def cast(self) -> Cast:
        return Cast(**self.fact("cast"))

    @cached_property
    def names(self) -> list[str]:
        return list(self.fact("names"))

    def lives(self, name: str | None) -> list[str]:
        """Return the life of this name, or all lives for None."""
        found = [each for each in self.names if name is None or each.casefold() == name.strip().casefold()]
        if not found:
            what = f"run {self.id} has no life named {name!r:.60}"
            raise LanewrightError(what, remedy=suggestion(str(name), self.names))
        return found

    def set(self, **facts: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        self._db.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    @contextmanager
    def transaction(self, *, writing: bool = True) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield

    def commit(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Write a checkpoint in one transaction: the events, the stimuli that they used, and the new totals."""
        with self.transaction():
            sums = self.fact("totals")
            for event in events:
                record = json.dumps({key: value for key, value in event.items() if key not in _COLUMNS})
                row = (event["kind"], event["life"], event["epoch"], record)
                self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", row)
                if stimulus := (event.get("situation") or {}).get("stimulus"):
                    self._db.execute("UPDATE stimuli SET epoch = ? WHERE id = ?", (event["epoch"], stimulus))
                totals.add(sums[event["life"]], event)
            self.set(totals=sums)

    @property
    def epochs(self) -> int:
        return int(self.fact("totals")[self.names[0]]["epochs"])

    def events(self, life: str | None = None, *, after: int = 0, limit: int = -1) -> Iterator[Record]:
        query = "SELECT * FROM events WHERE id > :after AND (:life IS NULL OR life = :life) ORDER BY id LIMIT :limit"
        return map(_event, self._db.execute(query, {"after": after, "life": life, "limit": limit}))

    def latest(self, life: str, kind: str, count: int = -1) -> list[Record]:
        """Return a life's last `count` events of one kind, oldest first."""
        query = "SELECT * FROM events WHERE life = ? AND kind = ? ORDER BY epoch DESC, id DESC LIMIT ?"
        return [*map(_event, self._db.execute(query, (life, kind, count)))][::-1]

    @property
    def last_event(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])

    def inject(self, text: str | None, preset: str | None, to: str | None, *, again: bool = True) -> list[Record]:
        """Queue a stimulus. Free text is never taken for a preset, even if it spells one's name.

        Unless `again`, a life that has yet to finish with the same words does not get them a second time.
        """
        if (text is None) == (preset is None):
            raise LanewrightError("an event is either free text or a preset", remedy="give one of the two")
        if preset is not None:
            if (preset := preset.strip().lower()) not in self.cast.presets:
                remedy = suggestion(preset, self.cast.presets)
                raise LanewrightError(f"there is no preset {preset!r:.60}", remedy=remedy)
            text = self.cast.presets[preset]
        try:
            rows = [(life, preset, checked_event(text or "")) for life in self.lives(to)]
        except ValueError as error:
            raise LanewrightError(str(error)) from None
        with self.transaction():
            before = self.waiting()
            queued = {(each["life"], each["text"]) for each in before}
            rows = [(life, preset, text) for life, preset, text in rows if again or (life, text) not in queued]
            if len(before) + len(rows) > MAX_WAITING:
                raise LanewrightError(f"{MAX_WAITING} events are waiting already", remedy="let some be lived first")
            self._db.executemany("INSERT INTO stimuli VALUES (NULL, ?, ?, ?, NULL)", rows)
            return self.waiting()[len(before) :]

    def take_stimulus(self, life: str) -> Record | None:
        """Return a life's next stimulus, and mark it as begun. It is used up only when its epoch is stored."""
        with self.transaction():
            if stimulus := next((each for each in self.waiting() if each["life"] == life), None):
                self.set(begun=self.begun | {life: stimulus["id"]})
            return stimulus

    @property
    def begun(self) -> dict[str, int]:
        """The stimulus that each life last took, since the run was last started."""
        return dict(self.fact("begun") or {})

    def drop_stimulus(self, number: int) -> None:
        """Mark a stimulus as used by epoch 0, which is never lived. Were it deleted, the next would get its id."""
        self._db.execute("UPDATE stimuli SET epoch = 0 WHERE id = ?", (number,))

    def waiting(self) -> list[Record]:
        query = "SELECT id, life, preset, text FROM stimuli WHERE epoch IS NULL ORDER BY id"
        return [dict(row) for row in self._db.execute(query)]


def _event(row: sqlite3.Row) -> Record:
    return {key: row[key] for key in _COLUMNS} | dict(json.loads(row["record"]))


@contextmanager
def open_record(folder: Path) -> Iterator[PsycheRun]:
    try:
        with closing(connect(folder / FILE, __package__)) as connection:
            connection.execute("PRAGMA synchronous = FULL")  # a journal must never be ahead of it, even in a power cut
            yield PsycheRun(connection, folder)
    except sqlite3.Error as error:
        if full := disk_full_error(error, folder / FILE):
            raise full from error
        remedy = "check that its disk has space; if the file is damaged, restore it from a copy"
        raise LanewrightError(f"cannot use this run ({error})", where=str(folder / FILE), remedy=remedy) from error
