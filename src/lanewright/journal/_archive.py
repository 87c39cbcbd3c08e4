"""The archive: what a journal has dropped, or anything else worth finding again."""

from __future__ import annotations

import datetime
import numbers
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

from ._arguments import check_function, check_path, wrong_type
from ._errors import InputError
from ._index import Index
from ._log import Log, Record, field
from ._query import read_query, without_names
from ._ranking import rank
from ._text import MAX_TEXT_BYTES, SPACES, check_count, check_name, check_text, check_when
from ._values import Entry, Hit
from ._vectors import Embed, Vectors

_FIELDS = ("id", "text", "speaker", "episode", "when", "owner", "key")


def _episode(where: str, name: object) -> str:
    if not isinstance(name, str) and isinstance(name, numbers.Integral):
        return str(int(name))
    return check_name(where, "" if name is None else name, optional=True)


def checked_entry(given: Mapping[str, object]) -> Entry:
    id = check_name("the entry's id", given["id"])
    of = f"of entry '{id}'"
    return Entry(
        id,
        check_text(f"the text {of}", given["text"]),
        key=check_text(f"the key {of}", given["key"], optional=True),
        speaker=check_name(f"the speaker {of}", "" if given["speaker"] is None else given["speaker"], optional=True),
        episode=_episode(f"the episode {of}", given["episode"]),
        when=check_when(f"the when {of}", given["when"]),
        owner=check_name(f"the owner {of}", given["owner"], optional=True),
    )


class Archive:
    """In memory, or in the file at `path`. With `embed`, which turns texts into vectors, search is hybrid."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        read_only: bool = False,
        embed: Embed | None = None,
        embed_query: Embed | None = None,
    ) -> None:
        path = check_path(path)
        check_function("embed", embed)
        check_function("embed_query", embed_query)
        if path is None and read_only:
            raise InputError("read_only needs a path; give the archive's file")
        if embed_query and not embed:
            raise InputError("embed_query is for queries only; give embed as well")
        self._ids: set[str] = set()
        self._entries: list[Entry] = []
        self._episodes: dict[str, list[Entry]] = {}
        self._index = Index()  # filled when it is first searched, so that opening and adding stay cheap
        self._vectors = Vectors(embed, embed_query) if embed else None
        self._lock = threading.RLock()
        self._searching = threading.RLock()  # apart, so that a slow embedding holds up no dream
        self._owner = ""  # of what is added without one, in a journal's own archive
        self._log: Log | None = None
        if path is not None:
            self._load(path, read_only).start()

    def _load(self, path: Path, read_only: bool) -> Log:
        """A journal looks at what is here before the log is started."""
        self._log = Log(path, "archive", self._replay, read_only=read_only)
        return self._log

    @property
    def path(self) -> Path | None:
        return self._log.path if self._log else None

    def close(self) -> None:
        """Let another writer in. Nothing waits to be saved, and search still works."""
        with self._lock:
            if self._log:
                self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries[:])

    def episode(self, name: str | int) -> list[Entry]:
        """The entries of one episode, in order."""
        return list(self._episodes.get(_episode("the episode", name), ()))

    def add(
        self,
        id: str,
        text: str,
        *,
        speaker: str | None = None,
        episode: str | int | None = None,
        when: str | datetime.date | None = None,
        owner: str = "",
        key: str = "",
    ) -> None:
        """Add an episode's entries in the order they happened. With a path, each is on the disk when this returns."""
        given = {"speaker": speaker, "episode": episode, "when": when, "owner": owner or self._owner, "key": key}
        entry = checked_entry({"id": id, "text": text, **given})
        with self._lock:
            self._check_new(entry)
            self._keep([entry])

    def search(self, query: str, k: int = 10) -> list[Hit]:
        """At most `k` hits, best first."""
        if not isinstance(query, str):
            raise wrong_type("the query", query, "a string")
        if len(query) > MAX_TEXT_BYTES or len(query.encode(errors="replace")) > MAX_TEXT_BYTES:
            raise InputError(f"the query is longer than {MAX_TEXT_BYTES} bytes; shorten it")
        k = check_count("k", k, 0)
        with self._searching:
            # Entries are only ever appended, so those below this count can be read without the lock.
            if not ((count := len(self._entries)) and k and query.strip(SPACES)):
                return []
            index, closeness = self._indexed(count), None
            if self._vectors:
                queries = query, without_names(index, query)
                closeness = self._vectors.closeness(self._entries[:count], index.previous, queries)
            ranked = rank(index, read_query(index, query), k, closeness)
            return [Hit(**vars(self._entries[place]), score=score, relevance=share) for place, score, share in ranked]

    def _indexed(self, count: int) -> Index:
        try:
            for entry in self._entries[len(self._index.length) : count]:
                self._index.add(entry)
        except BaseException:  # an interrupt leaves half an entry in it
            self._index = Index()
            raise
        return self._index

    def _check_new(self, entry: Entry) -> None:
        if entry.id in self._ids:
            raise InputError(f"entry '{entry.id}' is in the archive already, and stays as it is; choose another id")

    def _keep(self, entries: Iterable[Entry], *, durably: bool = True) -> int:
        """Store those that are new, with one wait for the disk, and count them. A dream repeats some after a crash."""
        with self._lock:
            new = [entry for entry in entries if entry.id not in self._ids]
            if self._log and new and durably:
                self._log.commit([{"type": "entry", **vars(entry)} for entry in new], self._replay)
            else:
                for entry in new:
                    self._hold(entry)
            return len(new)

    def _replay(self, record: Record) -> None:
        if record["type"] != "entry":
            raise ValueError(f"a record of type '{record['type']}' is not expected")
        entry = checked_entry({name: field(record, name, str) for name in _FIELDS})
        self._check_new(entry)
        self._hold(entry)

    def _hold(self, entry: Entry) -> None:
        self._ids.add(entry.id)
        self._entries.append(entry)
        if entry.episode:
            self._episodes.setdefault(entry.episode, []).append(entry)
