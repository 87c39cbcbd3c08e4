"""The records in a log: a file, a compressed file, or a folder of them."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lanewright.engines.logfile import DAMAGED, as_text
from lanewright.errors import LanewrightError
from lanewright.workloads.json_stream import JsonStream

MAX_BYTES = 256 << 20
MAX_BRACKETS = 10_000_000  # each becomes an object in memory, many times the size of its text
MAX_RECORDS = 200_000
_SUFFIXES = {".json", ".jsonl", ".ndjson", ".log"}


class _Hashed(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader, update: Callable[[Any], None]) -> None:
        self._stream, self._update = stream, update

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        self._update(buffer[:size])
        return size


class Source:
    """Yields each record with its place, or a `LanewrightError` in its stead, until a limit is reached."""

    def __init__(self, path: Path) -> None:
        self._path, self._hash = path, hashlib.sha256()
        self._characters = self._brackets = 0
        self._is_damaged = False  # of the file being read
        self.limit_reached: str | None = None

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        records = (record for file in self._files() for record in self._records(file))
        for number, (where, record) in enumerate(records, 1):
            if number > MAX_RECORDS:
                self.limit_reached = f"{MAX_RECORDS:,} records"
                return
            if self.limit_reached and isinstance(record, LanewrightError):  # it was the limit that cut it
                return
            yield where, record

    def _files(self) -> Iterator[Path]:
        if not self._path.is_dir():
            yield self._path
            return
        for file in sorted(self._path.rglob("*")):
            is_hidden = any(part.startswith(".") for part in file.relative_to(self._path).parts)
            if _SUFFIXES & {suffix.lower() for suffix in file.suffixes} and file.is_file() and not is_hidden:
                if self.limit_reached:
                    return
                yield file

    def _records(self, file: Path) -> Iterator[tuple[str, Any]]:
        name = str(file)
        try:
            stream = file.open("rb")
        except OSError as error:
            yield name, LanewrightError(f"cannot read this file ({error.strerror})", remedy="check the path")
            return
        self._is_damaged = False
        with stream:
            try:
                text = as_text(_Hashed(stream, self._hash.update), errors="surrogateescape")
                yield from JsonStream(partial(self._read, text), name)
            except DAMAGED:
                self._is_damaged = True
            except LanewrightError as error:
                yield name, error
        if self._is_damaged:
            yield name, LanewrightError("this file is cut short or damaged", remedy="copy it again")

    def _read(self, text: io.TextIOWrapper, size: int) -> str:
        if self.limit_reached or self._is_damaged:
            return ""
        left = MAX_BYTES - self._characters
        chunk = self._until_damage(text, min(size, left + 1))
        self._characters += len(chunk)
        self._brackets += chunk.count("{") + chunk.count("[")
        if self._brackets > MAX_BRACKETS:
            self.limit_reached = f"{MAX_BRACKETS:,} opening brackets"
            return ""
        if len(chunk) > left:
            self.limit_reached = f"{MAX_BYTES >> 20} MiB"
        return chunk

    def _until_damage(self, text: io.TextIOWrapper, size: int) -> str:
        """Read by lines, since a read that fails returns nothing."""
        pieces: list[str] = []
        try:
            while size > 0 and (piece := text.readline(size)):
                pieces.append(piece)
                size -= len(piece)
        except (*DAMAGED, UnicodeError):
            self._is_damaged = True
        return "".join(pieces)
