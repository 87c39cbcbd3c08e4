"""Decode text, write files atomically, and lock them."""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# What editors and shells save. A wider list would let a short file be taken for Chinese or Cyrillic.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode(raw: bytes) -> str | None:
    """Return a file's text without its byte order mark, or None if the bytes are not text."""
    from charset_normalizer import from_bytes  # slow to import

    match = from_bytes(raw, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return None if match is None else str(match)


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
