"""Store long values as chains of blocks, as a prefix cache does, so that a shared prefix is stored once."""

from __future__ import annotations

import hashlib
import sqlite3
import zlib
from collections.abc import Iterator

from lanewright.store.database import DamagedError

BLOCK_BYTES = 2048
_CHAIN = """WITH RECURSIVE chain AS (
    SELECT id, parent, zlib FROM blocks WHERE id = ?
    UNION ALL SELECT blocks.id, blocks.parent, blocks.zlib FROM blocks JOIN chain ON blocks.id = chain.parent
    WHERE blocks.id < chain.id
) SELECT zlib FROM chain ORDER BY id"""


def _digests(value: bytes) -> Iterator[bytes]:
    so_far = hashlib.sha256()
    for end in range(BLOCK_BYTES, len(value) + 1, BLOCK_BYTES):
        so_far.update(value[end - BLOCK_BYTES : end])
        yield so_far.digest()[:16]


def add(db: sqlite3.Connection, value: bytes) -> tuple[int | None, bytes, int]:
    """Store a value's whole blocks. Return the last one's id, the bytes after it, and how many bytes were added."""
    if len(value) < BLOCK_BYTES:
        return None, value, 0
    digests = list(_digests(value))
    last, shared, added = None, len(digests), 0
    while shared:
        if row := db.execute("SELECT id FROM blocks WHERE digest = ?", (digests[shared - 1],)).fetchone():
            last = row[0]
            db.execute("UPDATE blocks SET uses = uses + 1 WHERE id = ?", (last,))
            break
        shared -= 1
    for at in range(shared, len(digests)):
        packed = zlib.compress(value[at * BLOCK_BYTES : (at + 1) * BLOCK_BYTES], 1)
        last = db.execute("INSERT INTO blocks VALUES (NULL, ?, ?, 1, ?)", (last, digests[at], packed)).lastrowid
        added += len(packed)
    return last, value[len(digests) * BLOCK_BYTES :], added


def read(db: sqlite3.Connection, last: int) -> bytes:
    try:
        return b"".join(zlib.decompress(row[0]) for row in db.execute(_CHAIN, (last,)))
    except (zlib.error, TypeError) as error:
        raise DamagedError("a block is damaged") from error


def release(db: sqlite3.Connection, last: int | None) -> None:
    """Give up one use of a chain, and delete the blocks that nothing else uses."""
    while last is not None:
        row = db.execute("SELECT uses, parent FROM blocks WHERE id = ?", (last,)).fetchone()
        if row is None or row["uses"] > 1:
            db.execute("UPDATE blocks SET uses = uses - 1 WHERE id = ?", (last,))
            return
        db.execute("DELETE FROM blocks WHERE id = ?", (last,))
        last = row["parent"]
