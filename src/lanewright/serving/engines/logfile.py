"""Read a log as people capture it, a line at a time, in memory that does not grow with it."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from lanewright.errors import LanewrightError
from lanewright.serving.engines.log import LONGEST_LINE

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:?\d\d)?"
_STAMP = rf"(?:\w{{3}} [ \d]\d \d\d:[\d:.]+|\w{{3}} {_TIME} [A-Z]{{3,5}}|{_TIME})"
_WRAPPERS = re.compile(
    rf"(?:(?:{_STAMP}|\[ *[\d.]+\]|\d{{10}}\.\d+) \S+ [^\s\[]+\[\d+\]: ?)?"  # journald and syslog
    r"(?:(?:\[[\w.-]+\]|(?:\d+\|)?[\w.@-]+) +\|(?: |$))?"  # compose, podman-compose, swarm and pm2
    r"(?:\[pod/[^\]]+\] )?"  # kubectl --prefix
    rf"(?:(?:{_STAMP}|\[{_TIME}\]) (?:std(?:out|err) [FP] )?)?"  # --timestamps, ts, and a container runtime's files
    r"(?:\[ ?\d{4,5}\] )?"  # llama.cpp's router puts each model's port before its lines
)
# What logrotate compresses with.
_ARCHIVES: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_NOT_TEXT = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")


def read_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """Plain or compressed, UTF-8 or UTF-16. A line past the limit is cut, and still counts as one."""
    try:
        buffered: io.BufferedReader[Any] = io.BufferedReader(stream)
        for magic, unpacked in _ARCHIVES.items():
            if buffered.peek(8).startswith(magic):
                buffered = io.BufferedReader(unpacked(buffered))
        start = buffered.peek(4096)[:4096]
        if start.startswith(_ZSTANDARD):
            raise LanewrightError("this is a Zstandard archive", where=name, remedy="pipe it through `zstdcat`")
        # Where there are newlines, a lone carriage return belongs to a progress bar, and ends no line.
        newline = None if b"\r" in start and b"\n" not in start else "\n"
        encoding = encoding_of(start)
        if encoding is None:
            remedy = "export it as text, as `docker logs` or `journalctl` do"
            raise LanewrightError("this is not a text log", where=name, remedy=remedy)
        text = io.TextIOWrapper(buffered, encoding, errors="replace", newline=newline)
        while line := text.readline(LONGEST_LINE):
            yield line
            while line and not line.endswith("\n"):
                line = text.readline(1 << 20)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise LanewrightError("this file is cut short or damaged", where=name, remedy="copy it again") from error


def encoding_of(start: bytes) -> str | None:
    """From a file's first bytes. None if it is not text."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # what PowerShell's > writes
        return "utf-16"
    if len(start) > 8 and all(start[::2]) and not any(start[1::2]):
        return "utf-16-le"
    start = start.lstrip(b"\0")  # logrotate's copytruncate leaves a hole
    return None if len(_NOT_TEXT.findall(start)) > len(start) / 20 else "utf-8-sig"


def unwrapped(text: str) -> str:
    """The engine's own line, without what Docker, compose, journald or kubectl put around it."""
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
