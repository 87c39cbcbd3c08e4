"""An append-only file of checksummed JSON records, with one writer.

Version 1 is UTF-8, with one JSON object to a line. The first names the format, `lanewright-journal` or
`lanewright-archive`:

    {"format":"lanewright-journal","version":1}
    {"crc":"4507af68","type":"canary"}
    {"crc":"c314c594","type":"begin","owner":"Ego","speaker":"Ego","system":"You are Ego.","identity":""}

Every later line starts with exactly `{"crc":"`, eight lower-case hex digits and `",`. The digits are the CRC-32 (IEEE)
of the rest of the line, without its ending, continued from the line before or from 0. A line that is changed, lost or
moved is therefore noticed, unless whole lines are cut from the end. Every field is required, and every number is whole
and not negative. The types of record are:

- canary: the file was opened for writing. It changes nothing.
- begin (owner, speaker, system, identity): a journal's first other record.
- system (system): new system text.
- epoch (number, when, turns, scale, surfaced): `turns` are [speaker, text] pairs. `scale` is real tokens to 1,000
  estimated, at most 4,000. `surfaced` lists "owner/episode" for each memory that came up.
- pin (id, text) and unpin (id).
- dream (dropped, identity, similarity, lines, spilled, extractive, attempts, tokens_before, tokens_after): the oldest
  `dropped` epochs leave, `lines` join the ledger, and then its oldest `spilled` lines leave. An attempt has
  temperature, passage, similarity and outcome. Temperatures and similarities are in thousandths.
- entry (id, text, speaker, episode, when, owner, key): one memory of an archive.

A dropped epoch becomes the episode epoch-NUMBER-DIGEST, with the entries EPISODE.1, EPISODE.2 and so on. The digest is
the first 16 hex digits of a SHA-256 over the owner, the `when`, and each speaker and text, each written as
LENGTH:BYTES. Ledger lines leave as ledger-DREAM-DIGEST, over the owner and the lines.

A writer takes the file's flock, reads it whole, then appends a canary and reads it back. A last record is torn if it
fails its checksum and has no newline or holds zero bytes. Each write first checks that the path still names the open
file, at the size that it had.
"""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import os
import re
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ._errors import InputError, JournalError, JournalWarning, StoreError

VERSION = 1
MAX_RECORD_BYTES = 16 << 20

Record = dict[str, Any]
Apply = Callable[[Record], None]

_HEADER = re.compile(rb'\{\s*"format":\s*"lanewright-(\w+)",\s*"version":\s*(\d{1,9})\b')
_MARK = b'{"crc":"'
_BODY = len(b'{"crc":"01234567",')
_MAX_NUMBER = (1 << 63) - 1
_FIRST_WRITE = 80  # a header and a canary fit in this, so a longer run of zeros was once a life
_RESTORE = "the file was left untouched; restore it from a copy, or cut it before this line"


def _line(record: Record, previous: int) -> tuple[bytes, int]:
    text = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    body = text[1:].replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").encode()
    if _BODY + len(body) > MAX_RECORD_BYTES:
        raise InputError(f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB; split it")
    checksum = zlib.crc32(body, previous)
    return b'%s%08x",%s\n' % (_MARK, checksum, body), checksum


def _sync(descriptor: int) -> None:
    import fcntl

    if full := getattr(fcntl, "F_FULLFSYNC", None):  # on macOS, fsync stops at the drive's cache
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, full)
    os.fsync(descriptor)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folders(folder: Path) -> None:
    if not folder.exists():
        _make_folders(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(folder.parent)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Log:
    """Opening locks the file and replays it. Nothing is written before `start`."""

    def __init__(self, path: Path, kind: str, apply: Apply, *, read_only: bool) -> None:
        self.path = path
        self._place = path.absolute()  # the working directory may change
        self._kind = kind
        self._header = b'{"format":"lanewright-%s","version":%d}\n' % (kind.encode(), VERSION)
        self._read_only = read_only
        self._size = 0  # of the sound part
        self._checksum = 0
        self._missing = self._header  # what the file needs before its next record
        self._torn = b""
        self._process = os.getpid()
        try:
            self._file = self._open()
            try:
                self._replay(apply)
            except BaseException:
                self.close()
                raise
        except OSError as error:
            raise self._failed("open", error) from error
        if read_only:
            self.close()

    def _open(self) -> io.FileIO:
        if self.path.exists() and not self.path.is_file():
            raise StoreError(f"{self.path}: not a regular file; give the path of one")
        if self._read_only:
            return io.FileIO(self.path)
        import fcntl  # not at the top, so that memory without a path works on Windows too

        _make_folders(self.path.parent)
        file = io.FileIO(self.path, "a+", opener=_private)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            file.close()
            if isinstance(error, BlockingIOError):
                raise StoreError(f"{self.path}: another writer has it open; close that one, or only read") from None
            raise
        return file

    def _replay(self, apply: Apply) -> None:
        with open(self._file.fileno(), "rb", closefd=False) as file:
            file.seek(0)
            headed = False
            for number, raw in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 8), b""), 1):
                where = f"{self.path}:{number}"
                line = (raw.removeprefix(codecs.BOM_UTF8) if number == 1 else raw).strip(b" \t\r\n")
                ended = raw.endswith(b"\n")
                if len(raw) >= MAX_RECORD_BYTES + 8:
                    raise StoreError(f"{where}: the line is longer than {MAX_RECORD_BYTES >> 20} MiB; {_RESTORE}")
                if not line:
                    self._size += len(raw) if ended else 0
                    continue
                if not headed:
                    if not ended and len(raw) <= _FIRST_WRITE and self._header[:-2].startswith(line.rstrip(b"\0")):
                        self._torn = raw
                        return
                    self._check_header(where, line)
                    headed = True
                elif self._is_sound(line):
                    self._read(where, line, apply)
                elif _MARK not in line[1:] and (not ended or (b"\0" in line and not file.read(1))):
                    self._torn = raw
                    return
                else:
                    raise StoreError(f"{where}: the record is damaged or was edited, or follows a gap; {_RESTORE}")
                self._size += len(raw)
                self._missing = b"" if ended else b"\n"
                if not ended:  # a reader must not take the rest of this line, written since, for a new one
                    return

    def _check_header(self, where: str, line: bytes) -> None:
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise StoreError(f"{where}: the file was saved as UTF-16; save it as UTF-8")
        match = _HEADER.match(line)
        if not match or match[1].decode() != self._kind:
            raise StoreError(
                f"{where}: not a Lanewright {self._kind}, or its first line was edited; "
                "the file was left untouched; check the path"
            )
        if int(match[2]) > VERSION:
            raise StoreError(
                f"{where}: format version {int(match[2])} is newer than {VERSION}, which this library reads; "
                "the file was left untouched; upgrade the library"
            )
        if line != self._header[:-1]:
            raise StoreError(f"{where}: the header is damaged or was edited; the file was left untouched; restore it")

    def _is_sound(self, line: bytes) -> bool:
        checksum = zlib.crc32(line[_BODY:], self._checksum)
        if line[:_BODY] != b'%s%08x",' % (_MARK, checksum):
            return False
        self._checksum = checksum
        return True

    @staticmethod
    def _read(where: str, line: bytes, apply: Apply) -> None:
        try:
            record = json.loads(line.decode())
            if record["type"] != "canary":
                apply(record)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise StoreError(f"{where}: the record makes no sense here ({error!s:.200}); {_RESTORE}") from error

    def start(self) -> None:
        """Set a torn record aside, and prove that what is written can be read back."""
        if self._read_only:
            return
        try:
            if self._torn:
                self._set_torn_aside()
            self._write_canary()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise self._failed("write", error) from error
            raise

    def _set_torn_aside(self) -> None:
        aside = f"{self.path}.torn"
        with open(aside, "ab", opener=_private) as file:
            file.write(self._torn.rstrip(b"\n") + b"\n")
            file.flush()
            _sync(file.fileno())
        message = f"{self.path}: its end was torn; those {len(self._torn)} bytes are now in {aside}"
        warnings.warn(JournalWarning(message), stacklevel=4)

    def _write_canary(self) -> None:
        start = self._size
        if os.fstat(self._file.fileno()).st_size > start:
            self._file.truncate(start)
        written = self._append([{"type": "canary"}])
        _sync_folder(self.path.parent)
        with self.path.open("rb") as again:
            again.seek(start)
            if again.read(len(written) + 1) != written:
                raise StoreError(f"{self.path}: the canary record did not read back; use another disk")

    def check_writable(self) -> None:
        if self._file.closed:
            raise StoreError(f"{self.path}: {'read-only' if self._read_only else 'closed'}; open it again to write")
        if os.getpid() != self._process:  # a forked child shares the lock
            raise StoreError(f"{self.path}: another writer opened it, before a fork; write from that process only")
        self._check_unchanged(self._size)

    def _check_unchanged(self, size: int | None = None) -> None:
        """The lock keeps out other writers of this library, but not an editor or a restored copy."""
        try:
            found = self._place.stat()
            same = os.path.samestat(found, os.fstat(self._file.fileno())) and size in (None, found.st_size)
        except FileNotFoundError:
            same = False
        except OSError as error:
            raise self._failed("write", error) from error
        if not same:
            raise StoreError(f"{self.path}: the file was changed, deleted or replaced while open; open it again")

    def commit(self, records: Sequence[Record], apply: Apply) -> None:
        """Put the records on the disk, then apply them. On an error the file is as it was."""
        try:
            self._append(records)
            for record in records:
                apply(record)
        except JournalError:
            raise
        except BaseException:  # an interrupt between the two would leave memory behind the file
            self.close()
            raise

    def _append(self, records: Sequence[Record]) -> bytes:
        self.check_writable()
        lines, checksum = [self._missing], self._checksum
        for record in records:
            line, checksum = _line(record, checksum)
            lines.append(line)
        data = b"".join(lines)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]
            _sync(self._file.fileno())
            self._check_unchanged()
        except BaseException as error:
            try:
                self._file.truncate(self._size)
            except OSError:
                self.close()  # a record after half a record would read as damage
            if isinstance(error, OSError):
                raise self._failed("write", error) from error
            raise
        self._size, self._checksum, self._missing = self._size + len(data), checksum, b""
        return data

    def _failed(self, verb: str, error: OSError) -> StoreError:
        return StoreError(
            f"{self.path}: cannot {verb} ({error.strerror}); check the path, its permissions and the disk"
        )

    def close(self) -> None:
        self._file.close()


def field(record: Record, name: str, kind: type) -> Any:
    """A field of a record that some other program may have written."""
    value = record.get(name) if isinstance(record, dict) else None
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value <= _MAX_NUMBER):
        raise ValueError(f"'{name}' is missing or of the wrong type")
    return value
