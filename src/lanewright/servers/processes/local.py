"""Run engines and other commands as processes of this machine, each owned by a watchdog."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import psutil

from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.processes.base import Ending

_TAIL_BYTES = 400


@dataclass(frozen=True)
class Command:
    """A program for a watchdog to run, and how to stop it."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: Path = Path()
    redactor: Redactor = field(default_factory=lambda: Redactor(()))
    stop: str | None = None
    stop_after_exit: bool = True  # a launcher that has ended may have left its engine running
    repeat_stop: bool = False  # until it exits: `docker run` may still be making the container that is to be stopped
    stdin: str | None = None  # the pipe then stays open, and closing it asks the command to end
    container: Sequence[str] = ()  # the Docker client and the name of a container on this machine, if it runs one

    def order(self, log: Path) -> dict[str, Any]:
        """Return the command as a watchdog reads it."""
        as_json = {"argv": list(self.argv), "env": dict(self.env), "cwd": str(self.cwd), "log": str(log)}
        as_they_are = {name: getattr(self, name) for name in ("stop", "stop_after_exit", "repeat_stop", "stdin")}
        return as_json | as_they_are | {"secrets": self.redactor.secrets}


def tree_total(parent: int, amount: Callable[[psutil.Process], float]) -> float:
    try:
        return sum(map(amount, psutil.Process(parent).children(recursive=True)))
    except psutil.Error:
        return 0


def container_parent(container: Sequence[str]) -> int | None:
    """Return the process that a running container's processes descend from. Under Docker Desktop there is none."""
    *program, name = container
    inspect = [*program, "container", "inspect", "--format", "{{.Id}} {{.State.Pid}}", name]
    with suppress(OSError, ValueError, subprocess.SubprocessError, psutil.Error):
        said = subprocess.run(inspect, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=30).stdout
        container_id, pid = said.split()
        if container_id in Path(f"/proc/{pid}/cgroup").read_text():
            return psutil.Process(int(pid)).ppid()
    return None


def start_watchdog(reports: int | IO[bytes], hold: Sequence[int]) -> subprocess.Popen[bytes]:
    """Start a watchdog. `hold` are descriptors, such as locks, that must stay open until it has cleaned up."""
    argv = (sys.executable, "-P", "-m", "lanewright.servers.processes.watchdog")
    return subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=reports, stderr=subprocess.DEVNULL, pass_fds=hold, start_new_session=True
    )


class _Watchdog:
    def __init__(self, order: Mapping[str, Any], hold: Sequence[int]) -> None:
        self.process = start_watchdog(subprocess.PIPE, hold)
        assert self.process.stdin and self.process.stdout
        self.pipe, self._reports = self.process.stdin, self.process.stdout
        self.said: dict[str, Any] = {}
        self.pipe.write(json.dumps(order).encode() + b"\n")
        self.pipe.flush()

    def first_error(self) -> str | None:
        error: str | None = json.loads(self._reports.readline() or '{"error": "its watchdog ended early"}').get("error")
        return error

    def release(self) -> dict[str, Any]:
        """Have it clean up, wait for that, and return all that it reported."""
        self.pipe.close()
        if not self._reports.closed:
            with self._reports:
                for line in self._reports:
                    self.said |= json.loads(line)
        self.process.wait()
        return self.said


class OwnedProcess:
    """An engine that cannot outlive this process."""

    def __init__(self, command: Command, log: Path, hold: Sequence[int] = ()) -> None:
        self.log, self._container = log, command.container
        log.touch()
        self._watchdog = _Watchdog(command.order(log), hold)
        if error := self._watchdog.first_error():
            self._watchdog.release()
            raise LanewrightError(error, remedy="check the lane's build section")

    @property
    def alive(self) -> bool:
        return self._watchdog.process.poll() is None

    @cached_property
    def _parent(self) -> int:
        """The parent of the engine's processes. A container's are not the watchdog's, and exist once it answers."""
        return (container_parent(self._container) if self._container else None) or self._watchdog.process.pid

    def memory(self) -> int:
        """Return the resident bytes of the whole tree."""
        return int(tree_total(self._parent, lambda process: process.memory_info().rss))

    def cpu_seconds(self) -> float:
        return tree_total(self._parent, lambda process: sum(process.cpu_times()[:2]))

    def stop(self) -> Ending:
        """Stop the engine, and return when all its processes have ended."""
        said = self._watchdog.release()
        if problem := said.pop("log_error", None):
            raise LanewrightError(
                f"cannot write the engine's log ({problem})",
                where=str(self.log),
                remedy="free some disk space, or set LANEWRIGHT_HOME",
            )
        return Ending(said.get("exit_code"), said.get("stop_error"))


@dataclass(frozen=True)
class CommandOutput:
    """What a command printed, and how it ended."""

    exit_code: int | None  # None if it ran out of time
    text: str

    @property
    def last_line(self) -> str:
        lines = [line.strip() for line in re.split(r"[\r\n]", self.text)]
        return next((line[:300] for line in reversed(lines) if line and "--help" not in line), "")


def run_setup_command(command: Command, progress: Progress, doing: str, seconds: float) -> CommandOutput:
    """Run a command to its end under a watchdog, and show its latest output as progress."""
    with tempfile.TemporaryDirectory() as folder:
        process, started = OwnedProcess(command, Path(folder) / "output"), time.monotonic()
        try:
            while process.alive and (waited := time.monotonic() - started) < seconds:
                progress.step(f"{doing}: {waited:.0f} s{_latest(process.log) if waited > 5 else ''}")
                time.sleep(min(1, 0.02 + waited / 20))
        finally:
            ending = process.stop()
        return CommandOutput(ending.exit_code, process.log.read_text(encoding="utf-8"))


def _latest(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        line = CommandOutput(None, stream.read().decode(errors="replace")).last_line
    return f" ({line[:80]})" if line else ""


@contextmanager
def production_window(
    lane: Lane, env: Mapping[str, str], redactor: Redactor, hold: Sequence[int], progress: Progress
) -> Iterator[tuple[int, ...]]:
    """Stop production, and start it again afterwards.

    Yields what each twin's watchdog must hold. It includes the window's own pipe, so that after a SIGKILL production
    starts only once the last twin has left the device.
    """
    production = lane.twin.production
    if production is None:
        yield tuple(hold)
        return
    progress.note("stopping production")
    order = production.model_dump() | {"cwd": str(lane.folder), "env": dict(env), "secrets": redactor.secrets}
    watchdog = _Watchdog(order, hold)
    try:
        if error := watchdog.first_error():
            raise LanewrightError(
                f"the command that stops production failed ({error})",
                where=lane.where("twin", "production", "stop"),
                remedy="mend it; the start command was run, and no twin was booted",
            )
        yield (*hold, watchdog.pipe.fileno())
    finally:
        progress.note("starting production again")
        if error := watchdog.release().get("start_error", "its watchdog was killed"):
            raise LanewrightError(
                f"PRODUCTION MAY BE DOWN: the command that starts it failed ({error})",
                where=lane.where("twin", "production", "start"),
                remedy="start it by hand; `lanewright runs last` shows what the canary found",
            )
