"""End the workers that an engine leaves when its keeper is killed. The kernel ends only the engine itself."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

import psutil

from lanewright.servers.processes.watchdog import living

_PATIENCE = 120


def end_orphans(session: int, pipe: int) -> None:
    """A session's number can be used again, so it counts only if a member still writes to the engine's own pipe."""
    members = _members(session)
    if not any(_writes_to(member, pipe) for member in members):
        return
    deadline = time.monotonic() + _PATIENCE
    while members and time.monotonic() < deadline:
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        time.sleep(0.01)
        members = _members(session)


def _members(session: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == session:
                members.append(psutil.Process(pid))
    return living(members)


def _writes_to(process: psutil.Process, pipe: int) -> bool:
    for descriptor in (1, 2):
        with suppress(OSError):
            found = Path(f"/proc/{process.pid}/fd/{descriptor}").stat()
            if stat.S_ISFIFO(found.st_mode) and found.st_ino == pipe:
                return True
    return False
