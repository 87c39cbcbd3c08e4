"""Where state and downloads live."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from lanewright.errors import LanewrightError


def home() -> Path:
    chosen = os.environ.get("LANEWRIGHT_HOME")
    try:
        return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("lanewright")
    except RuntimeError:
        what = f"{chosen or '~'} starts with a home folder that does not exist"
        raise LanewrightError(what, where="LANEWRIGHT_HOME", remedy="set it to a whole path") from None


def cache() -> Path:
    return platformdirs.user_cache_path("lanewright").absolute()


def require_space(folder: Path, size: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise LanewrightError(
            f"the disk is too full for {purpose}: {folder} has {free / 1e6:,.0f} MB free and needs {size / 1e6:,.0f}",
            remedy="free some space, or move that folder with LANEWRIGHT_HOME (runs) or XDG_CACHE_HOME (downloads)",
        )


def write_whole(path: Path, text: str) -> None:
    """Write so that a reader, or a crash, never meets half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[int | None]:
    """The descriptor that holds the lock on a file or folder, or None if someone else holds it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield descriptor
    finally:
        os.close(descriptor)
