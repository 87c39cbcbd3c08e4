"""Engines that outlive the process that started them, so that a supervisor can return and adopt them.

Each has a folder, which its keeper holds locked for as long as it lives. A process id can be reused and a start time
moves with the clock, but a locked folder means that the id written in it is still that keeper's.
"""

from __future__ import annotations

import asyncio
import fcntl
import json
import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from lanewright.errors import LanewrightError
from lanewright.files import try_lock, write_atomically
from lanewright.redact import MASK
from lanewright.servers.processes.base import Ending
from lanewright.servers.processes.local import KEEPER, Command, tree_total
from lanewright.servers.processes.orphans import end_orphans
from lanewright.servers.processes.watchdog import STOP_COMMAND_SECONDS

FORMAT_VERSION = 1


class DetachedProcess:
    def __init__(self, folder: Path, notes: dict[str, Any], keeper: subprocess.Popen[bytes] | None = None) -> None:
        self.folder = folder
        self.notes = notes
        self.log = folder / "engine.log"
        self._keeper = keeper
        self._on_disk = json.dumps(notes)

    @classmethod
    def start(cls, command: Command, parent: Path, notes: Mapping[str, Any]) -> DetachedProcess:
        """The keeper gets its order only once it is on record, so no kill can leave an engine that nobody knows of."""
        now = datetime.now(UTC)
        folder = parent / f"{now:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}"
        folder.mkdir(parents=True, mode=0o700)
        try:
            return cls._start_in(folder, now, command, notes)
        except OSError:  # such as a full disk; the keeper has no order, and ends
            shutil.rmtree(folder, ignore_errors=True)
            raise

    @classmethod
    def _start_in(cls, folder: Path, now: datetime, command: Command, notes: Mapping[str, Any]) -> DetachedProcess:
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with (folder / "reports").open("wb") as reports:
                streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": reports, "stderr": subprocess.DEVNULL}
                keeper = subprocess.Popen(KEEPER, pass_fds=[lock], start_new_session=True, **streams)
        finally:
            os.close(lock)
        assert keeper.stdin
        with keeper.stdin:
            process = cls(folder, {"version": FORMAT_VERSION, "keeper": keeper.pid, **notes}, keeper)
            process.log.touch(0o600)
            stop = command.stop and command.redactor.text(command.stop)
            process.note(started=now.isoformat(timespec="seconds"), stop=stop, cwd=str(command.cwd))
            keeper.stdin.write(json.dumps(command.order(process.log) | {"detached": True}).encode() + b"\n")
        return process

    def note(self, **fields: Any) -> None:
        """Writes nothing if nothing changes, so that an engine can be adopted on a full disk."""
        self.notes |= fields
        if (text := json.dumps(self.notes)) != self._on_disk:
            write_atomically(self.folder / "engine.json", text)
            self._on_disk = text

    @property
    def alive(self) -> bool:
        """True until every process of the engine has ended."""
        if self._keeper:
            return self._keeper.poll() is None
        try:
            with try_lock(self.folder, shared=True) as lock:
                return lock is None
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
        """Returns when every process of the engine has ended."""
        self.begin_stopping()
        while self.alive:
            await asyncio.sleep(0.02)
        said = self.reports()
        killed = "started" in said and "exit_code" not in said  # the keeper was
        if not self.notes.get("ended"):
            error = await asyncio.to_thread(self._run_stop_command) if killed else said.get("stop_error")
            if "session" in said:
                await asyncio.to_thread(end_orphans, said["session"], said["pipe"])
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
    """Living or not, oldest first."""
    found = []
    for file in sorted(parent.glob("*/engine.json")):
        with suppress(FileNotFoundError, ValueError):  # a power cut may leave it empty, and no process
            found.append(DetachedProcess(file.parent, json.loads(file.read_text())))
            if found[-1].notes["version"] > FORMAT_VERSION:
                raise LanewrightError(
                    "a newer Lanewright started this engine", where=str(file), remedy="upgrade Lanewright"
                )
    return found
