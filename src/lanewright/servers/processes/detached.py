"""Engines that outlive the process that started them, so that a supervisor can return and adopt them.

Each has a folder, which its watchdog holds locked for as long as it lives. A process id can be reused and a start time
moves with the clock, but a locked folder means that the id written in it is still that watchdog's.
"""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import shutil
import signal
import stat
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from lanewright.errors import LanewrightError
from lanewright.files import lock, try_lock, write_atomically
from lanewright.redact import MASK
from lanewright.servers.processes.base import Ending
from lanewright.servers.processes.local import Command, start_watchdog, tree_total
from lanewright.servers.processes.watchdog import STOP_COMMAND_SECONDS, living

FORMAT_VERSION = 1


class DetachedProcess:
    """A production engine, which outlives the command that started it."""

    def __init__(self, folder: Path, notes: dict[str, Any], watchdog: subprocess.Popen[bytes] | None = None) -> None:
        self.folder = folder
        self.notes = notes
        self.log = folder / "engine.log"
        self._watchdog = watchdog
        self._on_disk = json.dumps(notes)

    @classmethod
    def start(cls, command: Command, parent: Path, notes: Mapping[str, Any]) -> DetachedProcess:
        """Start an engine. Its watchdog is recorded first, so no kill can leave an engine that nobody knows of."""
        now = datetime.now(UTC)
        folder = parent / f"{now:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}"
        folder.mkdir(parents=True, mode=0o700)
        try:
            return cls._start_in(folder, now, command, notes)
        except OSError:  # such as a full disk; the watchdog has no order, and ends
            shutil.rmtree(folder, ignore_errors=True)
            raise

    @classmethod
    def _start_in(cls, folder: Path, now: datetime, command: Command, notes: Mapping[str, Any]) -> DetachedProcess:
        with lock(folder) as held, (folder / "reports").open("wb") as reports:
            watchdog = start_watchdog(reports, hold=[held])
        assert watchdog.stdin
        with watchdog.stdin:
            process = cls(folder, {"version": FORMAT_VERSION, "keeper": watchdog.pid, **notes}, watchdog)
            process.log.touch(0o600)
            stop = command.stop and command.redactor.text(command.stop)
            process.note(started=now.isoformat(timespec="seconds"), stop=stop, cwd=str(command.cwd))
            watchdog.stdin.write(json.dumps(command.order(process.log) | {"detached": True}).encode() + b"\n")
        return process

    def note(self, **fields: Any) -> None:
        """Record fields. Nothing is written if nothing changes, so that an engine can be adopted on a full disk."""
        self.notes |= fields
        if (text := json.dumps(self.notes)) != self._on_disk:
            write_atomically(self.folder / "engine.json", text)
            self._on_disk = text

    @property
    def alive(self) -> bool:
        """True until every process of the engine has ended."""
        if self._watchdog:
            return self._watchdog.poll() is None
        try:
            with try_lock(self.folder, shared=True) as held:
                return held is None
        except FileNotFoundError:
            return False

    @property
    def pid(self) -> int | None:
        """Of the engine, or of its launcher."""
        with suppress(psutil.Error, IndexError):
            return psutil.Process(self.notes["keeper"]).children()[0].pid if self.alive else None
        return None

    def memory(self) -> int:
        return int(tree_total(self.notes["keeper"], lambda process: process.memory_info().rss))

    def reports(self) -> dict[str, Any]:
        said: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            for line in (self.folder / "reports").read_text().splitlines():
                said |= json.loads(line)
        return said

    def begin_stopping(self) -> None:
        if self.alive:
            with suppress(ProcessLookupError):
                os.kill(self.notes["keeper"], signal.SIGTERM)
                os.kill(self.notes["keeper"], signal.SIGCONT)  # it may have been suspended along with its engine

    async def stop(self) -> Ending:
        """Stop the engine, and return when all its processes have ended."""
        self.begin_stopping()
        while self.alive:
            await asyncio.sleep(0.02)
        said = self.reports()
        killed = "started" in said and "exit_code" not in said  # the watchdog was
        if not self.notes.get("ended"):
            error = await asyncio.to_thread(self._run_stop_command) if killed else said.get("stop_error")
            if "session" in said:
                await asyncio.to_thread(_end_orphans, said["session"], said["pipe"])
            with suppress(OSError):
                self.note(ended=True, stop_error=error)
        return Ending(-signal.SIGKILL if killed else said.get("exit_code"), self.notes.get("stop_error"))

    def _run_stop_command(self) -> str | None:
        command = self.notes["stop"]
        if not command or MASK in command:
            return command and "it holds a secret, which was not stored"
        try:
            options: dict[str, Any] = {"cwd": self.notes["cwd"], "timeout": STOP_COMMAND_SECONDS}
            subprocess.run(command, shell=True, check=True, stdin=subprocess.DEVNULL, capture_output=True, **options)
        except (OSError, subprocess.SubprocessError) as error:
            return str(error)
        return None

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def detached_in(parent: Path) -> list[DetachedProcess]:
    """Return the engines recorded in a folder, living or not, oldest first."""
    found = []
    for file in sorted(parent.glob("*/engine.json")):
        with suppress(FileNotFoundError, ValueError):  # a power cut may leave it empty, and no process
            found.append(DetachedProcess(file.parent, json.loads(file.read_text())))
            if found[-1].notes["version"] > FORMAT_VERSION:
                raise LanewrightError(
                    "a newer Lanewright started this engine", where=str(file), remedy="upgrade Lanewright"
                )
    return found


def _end_orphans(session: int, pipe: int) -> None:
    """End the workers that an engine leaves when its watchdog is killed. The kernel ends only the engine itself.

    A session's number can be used again, so it counts only if a member still writes to the engine's own pipe.
    """
    members = _members(session)
    if not any(_writes_to(member, pipe) for member in members):
        return
    deadline = time.monotonic() + STOP_COMMAND_SECONDS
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
