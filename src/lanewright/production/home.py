"""Production's folder, and the lock that puts one process at a time in charge of it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lanewright import paths


def folder() -> Path:
    """Whoever can enter it can control production."""
    path = paths.home() / "production"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def engines() -> Path:
    return folder() / "engines"


@contextmanager
def in_charge(lock_name: str = "lock") -> Iterator[bool]:
    (file := folder() / lock_name).touch()
    with paths.locked(file) as lock:
        yield lock is not None
