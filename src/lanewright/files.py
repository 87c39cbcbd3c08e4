"""Decode text, write files atomically, and lock them."""

from __future__ import annotations

import fcntl
import math
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# What editors and shells save, by rank. A wider list would let a short file be taken for Chinese or Cyrillic.
_ENCODINGS = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1, "latin_1": 2, "utf_16_le": 3, "utf_16_be": 3}
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_MOST_CHAOS = 0.2  # the library's own limit


def _best_match(raw: bytes) -> CharsetMatch | None:
    from charset_normalizer import from_bytes  # slow to import

    # With the library's own threshold, valid UTF-8 that is full of symbols would lose to a guess.
    matches = from_bytes(raw, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    return min(filter(_is_text, matches), key=lambda match: (_ENCODINGS[match.encoding], match.chaos), default=None)


def _is_text(match: CharsetMatch) -> bool:
    start = str(match)[:4096]
    if match.encoding in ("utf_16_le", "utf_16_be") and not start[0].isascii():  # almost any bytes would pass for CJK
        return False
    return len(_CONTROL.findall(start)) <= len(start) / 20


def encoding_of(raw: bytes) -> str | None:
    """Return the codec of these bytes, which keeps any byte order mark as U+FEFF, or None if they are not text."""
    if (match := _best_match(raw)) and match.encoding in ("utf_16", "utf_32"):
        return match.encoding + ("_le" if raw[0] == 0xFF else "_be")
    return match.encoding if match else None


def decode(raw: bytes) -> str | None:
    """Return a file's text without its byte order mark, or None if the bytes are not text in a known encoding."""
    match = _best_match(raw)
    if match is None or match.encoding.startswith("utf"):
        return None if match is None else str(match)
    # Read as Windows-1252, another code page is noise, and so is UTF-8 that has a stray byte.
    utf8 = raw.decode(errors="replace")
    is_damaged_utf8 = 2 * utf8.count("\ufffd") <= len(utf8) - len(utf8.encode("ascii", errors="ignore"))
    return None if is_damaged_utf8 or match.chaos > _MOST_CHAOS else str(match)


def unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    """Write so that a reader, or a crash, never meets half a file."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def try_lock(path: Path, *, shared: bool = False) -> Iterator[int | None]:
    """Lock an existing file or folder. Yield the descriptor that holds the lock, or None if someone else holds it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor if _took(descriptor, shared) else None
    finally:
        os.close(descriptor)


@contextmanager
def lock(path: Path, *, shared: bool = False, on_wait: Callable[[], object] = lambda: None) -> Iterator[int]:
    """Lock a folder or a file, which is created if it is missing. `on_wait` is called if someone else holds it."""
    descriptor = os.open(path, os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT), 0o666)
    try:
        if not _took(descriptor, shared):
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def _took(descriptor: int, shared: bool) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
