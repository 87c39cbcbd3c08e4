"""Add, read and forget recorded requests, within a size and an age."""

from __future__ import annotations

import json
import random
import sqlite3
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.store.database import DamagedError, connect, disk_full_error
from lanewright.store.traffic import blocks
from lanewright.store.traffic.conversations import Conversation, endings, in_order_of_eviction

FOLDER, FILE = "traffic", "traffic.sqlite"
MAX_RECORDED_REQUESTS = 50_000  # far more than a replay uses, and few enough to look through in a moment
_REFILL_FROM = 0.85  # of the limits; making room reads every row, so it is not done for each request
_ROW_BYTES = 100  # besides its fields
_EVICTIONS_REMEMBERED = 10_000

_decode_fields = msgspec.msgpack.Decoder(list[tuple[str, int | None, bytes]]).decode


@dataclass(frozen=True)
class Bounds:
    """How much is kept, and for how long."""

    megabytes: float
    days: float


class Request(NamedTuple):
    """A request that is to be stored."""

    lane: str
    arrived: float
    route: str
    body: dict[str, Any]


class Entry(NamedTuple):
    """What is known of a stored request without reading its text."""

    id: int
    arrived: float
    route: str
    has_tools: bool
    size: int
    conversation: int


class TrafficStore:
    """The recorded requests of every lane. Several processes may use it at once."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._evicted: OrderedDict[bytes, None] = OrderedDict()  # the endings of conversations that may still go on
        db.execute("PRAGMA secure_delete = ON")  # or forgotten text would stay in the file
        db.execute("PRAGMA wal_autocheckpoint = 256")
        db.execute(f"PRAGMA journal_size_limit = {1 << 20}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """See one state of the store throughout the block, whatever is evicted meanwhile."""
        with self._db:
            self._db.execute("BEGIN")
            yield

    def add(self, requests: Iterable[Request], bounds: Bounds) -> None:
        with self._writing():
            for request in requests:
                self._add(request, request.arrived + bounds.days * 86_400)
        self._make_room(bounds.megabytes * 1e6)

    def _add(self, request: Request, expires: float) -> None:
        ending, *earlier = endings(request.lane, request.body.get("messages") or request.body.get("input")) or [b""]
        conversation = self._conversation_after(earlier)
        if conversation is None:
            self._note_evicted(ending)
            return
        fields, size, added = [], 0, 0
        for name, value in request.body.items():
            last, rest, in_blocks = blocks.add(self._db, text := msgspec.json.encode(value))
            fields.append((name, last, rest))
            size, added = size + len(name) + len(text), added + in_blocks
        packed = msgspec.msgpack.encode(fields)
        row = (request.lane, request.arrived, expires, request.route, bool(request.body.get("tools")), size)
        number = self._db.execute(
            "INSERT INTO requests VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, added + len(packed) + _ROW_BYTES, conversation, ending or None),
        ).lastrowid
        self._db.execute("INSERT INTO bodies VALUES (?, ?)", (number, packed))

    def _conversation_after(self, earlier: Sequence[bytes]) -> int | None:
        """Return the conversation that a request continues, or a new one. None stands for one that was evicted."""
        query = "SELECT conversation FROM requests WHERE ending = ? ORDER BY id DESC LIMIT 1"
        for ending in earlier:
            if row := self._db.execute(query, (ending,)).fetchone():
                return int(row[0])
            if ending in self._evicted:
                return None
        return random.getrandbits(62)

    def _note_evicted(self, ending: bytes) -> None:
        self._evicted[ending] = None
        if len(self._evicted) > _EVICTIONS_REMEMBERED:
            self._evicted.popitem(last=False)

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    @property
    def size(self) -> int:
        """The bytes in use. The file keeps its freed pages for later requests."""
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def _count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM requests").fetchone()[0])

    def _make_room(self, most_bytes: float) -> None:
        while (count := self._count()) and (fullness := max(self.size / most_bytes, count / MAX_RECORDED_REQUESTS)) > 1:
            self._evict(1 - _REFILL_FROM / fullness, by_count=count > MAX_RECORDED_REQUESTS)
        if self._pragma("page_count") * self._pragma("page_size") > 1.5 * most_bytes:  # the limit has been lowered
            self._db.execute("VACUUM")

    def _evict(self, share: float, *, by_count: bool) -> None:
        """Delete whole conversations that make up this share of the requests, or of the bytes."""
        query = """SELECT conversation, lane, route, max(has_tools), max(size), count(*), sum(added)
            FROM requests GROUP BY conversation"""
        conversations = [
            Conversation(number, (lane, route, has_tools, size.bit_length()), count if by_count else added)
            for number, lane, route, has_tools, size, count, added in self._db.execute(query)
        ]
        to_free, chosen = share * sum(each.weight for each in conversations), []
        for conversation in in_order_of_eviction(conversations):
            chosen.append(conversation.id)
            if (to_free := to_free - conversation.weight) <= 0:
                break
        for ending in self._delete("conversation IN (SELECT value FROM json_each(?))", json.dumps(chosen)):
            if ending:
                self._note_evicted(ending)

    def _delete(self, condition: str, *values: Any) -> list[bytes | None]:
        """Delete requests, and return the ending of each."""
        deleted, query = [], f"SELECT ending, fields FROM requests JOIN bodies USING (id) WHERE {condition} ORDER BY id"
        with self._writing():
            for row in self._db.execute(query, values):
                deleted.append(row["ending"])
                for _, last, _ in _fields(row["fields"]):
                    blocks.release(self._db, last)
            self._db.execute(f"DELETE FROM requests WHERE {condition}", values)
        return deleted

    def expire(self) -> None:
        now = time.time()
        if self._db.execute("SELECT 1 FROM requests WHERE expires < ?", (now,)).fetchone():
            self._delete("expires < ?", now)
            self._empty_log()

    def forget(self, lane: str | None) -> int:
        """Erase a lane's requests, or every lane's, and return how many there were."""
        count = len(self._delete("lane = coalesce(?, lane)", lane))
        self._db.execute("VACUUM")
        self._empty_log()
        return count

    def _empty_log(self) -> None:
        """The write-ahead log still holds the pages as they were."""
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def lanes(self) -> dict[str, dict[str, Any]]:
        """Count each lane's requests, conversations and stored bytes, with the times of the first and the last."""
        query = """SELECT lane, count(*) AS requests, count(DISTINCT conversation) AS conversations,
            sum(added) AS bytes, min(arrived) AS oldest, max(arrived) AS newest
            FROM requests WHERE expires >= ? GROUP BY lane ORDER BY lane"""
        return {row["lane"]: dict(row) for row in self._db.execute(query, (time.time(),))}

    def entries(self, lane: str) -> list[Entry]:
        """List a lane's requests in the order of their arrival."""
        query = f"SELECT {', '.join(Entry._fields)} FROM requests WHERE lane = ? AND expires >= ? ORDER BY arrived, id"
        return [Entry(*row) for row in self._db.execute(query, (lane, time.time()))]

    def body(self, entry: Entry) -> dict[str, Any]:
        """Read a request's body. Call this in the same `reading` block as `entries`."""
        packed = self._db.execute("SELECT fields FROM bodies WHERE id = ?", (entry.id,)).fetchone()[0]
        try:
            return {
                name: msgspec.json.decode(rest if last is None else blocks.read(self._db, last) + rest)
                for name, last, rest in _fields(packed)
            }
        except msgspec.DecodeError as error:
            raise DamagedError("a request is damaged") from error


def _fields(packed: bytes) -> list[tuple[str, int | None, bytes]]:
    try:
        return _decode_fields(packed)
    except (msgspec.DecodeError, TypeError) as error:
        raise DamagedError("a request is damaged") from error


def path() -> Path:
    return paths.home() / FOLDER / FILE


@contextmanager
def open_traffic() -> Iterator[TrafficStore]:
    """Open the store, creating it if it is missing."""
    file = paths.private_folder(FOLDER) / FILE
    try:
        if not file.exists():
            file.touch(0o600)  # SQLite gives its other files this mode too
        with closing(connect(file, "lanewright.store.traffic")) as db:
            yield TrafficStore(db)
    except sqlite3.Error as error:
        if full := disk_full_error(error, file):
            raise full from error
        remedy = f"if it is damaged, delete {file.parent} to record afresh"
        raise LanewrightError(f"cannot use the recorded traffic ({error!s:.100})", remedy=remedy) from error
