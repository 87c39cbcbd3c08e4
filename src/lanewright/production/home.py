"""Find production's folder and engines, and take the lock that lets one process at a time change them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lanewright import paths
from lanewright.files import try_lock
from lanewright.servers.processes.detached import DetachedProcess, detached_in

FOLDER = "production"


def folder() -> Path:
    """Return production's private folder. Anyone who can enter it can control production."""
    return paths.private_folder(FOLDER)


def engines() -> Path:
    return folder() / "engines"


def processes(lane: str | None = None) -> list[DetachedProcess]:
    """List the engines that have a folder, running or not, oldest first."""
    return [process for process in detached_in(engines()) if lane in (None, process.notes["lane"])]


@contextmanager
def exclusive(lock_name: str = "lock") -> Iterator[bool]:
    (file := folder() / lock_name).touch()
    with try_lock(file) as lock:
        yield lock is not None
