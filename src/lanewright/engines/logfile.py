"""Read a log as people capture it, a line at a time, in memory that does not grow with it."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from lanewright import files
from lanewright.engines.log import LONGEST_LINE
from lanewright.errors import LanewrightError

MAX_LINE_BYTES = 1 << 30
MAX_EXPANSION = 200
DAMAGED = (EOFError, OSError, zlib.error, lzma.LZMAError)  # what reading an archive may raise

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)?"
_STAMP = rf"(?:\w{{2,5}}\.? [ \d]\d \d\d:[\d:.]+|\w{{3}} {_TIME} [A-Z]{{3,5}}|{_TIME})"
_WRAPPERS = re.compile(
    rf"(?:(?:{_STAMP}|\[ *[\d.]+\]|\d{{10}}\.\d+) (?:\S* )?[^\s\[]+\[\d+\]: ?)?"  # journald, syslog
    r"(?:(?:\[[\w.-]+\]|(?:\d+\|)?[\w.@-]+) +\|(?: |$))?"  # compose, podman-compose, swarm and pm2
    r"(?:\[pod/[^\]]+\] )?"  # kubectl --prefix
    rf"(?:(?:{_STAMP}|\[{_TIME}\]) (?:std(?:out|err) [FP] )?)?"  # --timestamps, ts, and a container runtime's files
    r"(?:\[ ?\d{4,5}\] )?"  # llama.cpp's router puts each model's port before its lines
)
# What logrotate compresses with.
_ARCHIVES: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_HOLE = re.compile(rb"\A\0{4,}")  # what logrotate's copytruncate leaves


class _Counted(io.RawIOBase):
    def __init__(self, stream: Any, packed: _Counted | None = None) -> None:
        self._stream, self._packed, self.count = stream, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto1(buffer)  # one read, so that all before any damage is returned
        self.count += size
        if self._packed and self.count > max(4 << 20, MAX_EXPANSION * self._packed.count):
            what = f"this archive expands more than {MAX_EXPANSION} times"
            raise LanewrightError(what, remedy="unpack it, or pipe it through `zcat`")
        return size


def read_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """Yield a log's lines, plain or compressed. A line past the limit is cut, and still counts as one."""
    try:
        text = as_text(stream)
        while line := text.readline(LONGEST_LINE):
            yield line.removeprefix("\ufeff")
            skipped = 0
            while line and not line.endswith("\n"):
                skipped += len(line := text.readline(1 << 20))
                if skipped > MAX_LINE_BYTES:
                    raise LanewrightError(f"a line is longer than {MAX_LINE_BYTES >> 30} GiB", remedy="check the file")
    except DAMAGED as error:
        raise LanewrightError("this file is cut short or damaged", where=name, remedy="copy it again") from error
    except LanewrightError as error:
        raise error.at(name) from None


def as_text(stream: BinaryIO | io.RawIOBase, errors: str = "replace") -> io.TextIOWrapper:
    """Open a log, plain or compressed, in the encoding that its start shows."""
    buffered: io.BufferedReader[Any] = io.BufferedReader(stream)
    for magic, unpacked in _ARCHIVES.items():
        if buffered.peek(8).startswith(magic):
            packed = _Counted(buffered)
            buffered = io.BufferedReader(_Counted(unpacked(packed), packed))
    start = buffered.peek(4096)[:4096]
    if start.startswith(_ZSTANDARD):
        raise LanewrightError("this is a Zstandard archive", remedy="pipe it through `zstdcat`")
    if (encoding := _encoding_of(start)) is None:
        raise LanewrightError("this is not a text log", remedy="export it as text, as `docker logs` or `journalctl` do")
    # Where there are newlines, a lone carriage return belongs to a progress bar, and ends no line.
    newline = None if b"\r" in start and b"\n" not in start else "\n"
    return io.TextIOWrapper(buffered, encoding, errors=errors, newline=newline)


def _encoding_of(start: bytes) -> str | None:
    """Return the codec of a log that starts with these bytes, or None if it is not text."""
    encoding = files.encoding_of(_HOLE.sub(b"", start[: len(start) // 2 * 2]))
    # Engines write UTF-8, so what looks like a code page is a stray byte, or a character that the sample cut in two.
    return encoding and (encoding.replace("_", "-") if encoding.startswith("utf") else "utf-8")


def unwrapped(text: str) -> str:
    """Return the engine's own line, without what Docker, compose, journald or kubectl put around it."""
    if text.startswith("{"):
        try:
            record = json.loads(text)
            inner = record.get("log", record.get("MESSAGE"))
            # journald writes a message that holds colour codes as a list of bytes.
            inner = bytes(inner).decode(errors="replace") if isinstance(inner, list) else inner
        except (ValueError, TypeError, RecursionError):
            inner = None
        if isinstance(inner, str):
            return inner.rstrip("\r\n")
    match = _WRAPPERS.match(text)
    return text[match.end() :] if match else text
