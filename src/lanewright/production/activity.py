"""Tell whether an engine's processes are doing any work, wherever they run.

Under Docker or ssh, the processes that Lanewright started are only clients, and their CPU time says nothing. The engine
is then looked for by its command line among all the processes of its host. Where it is not found, the answer is
unknown.
"""

from __future__ import annotations

import re
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

import psutil

from lanewright.errors import LanewrightError
from lanewright.servers.devices import Device
from lanewright.servers.gpus import nvidia_smi
from lanewright.servers.launch import ssh
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.detached import DetachedProcess

_BUSY_CORES = 0.02  # answering /health takes far less, and a prefill on an overloaded machine not much more
_BUSY_CORES_AT_BOOT = 0.05  # a boot that hangs often polls
_BUSY_GPU_PERCENT = 10  # a desktop alone takes a few
_LOADING_BYTES = 4 << 20  # resident memory that grows by this much between two looks is being read from a slow disk
_CLOCK_SLACK = 3  # start times are known to the second
_SSH_SECONDS = 5
_PS = "ps -A -ww -o pid= -o ppid= -o stat= -o time= -o etime= -o rss= -o args="


class Activity(Enum):
    """What an engine did between two readings."""

    WORKING = auto()
    IDLE = auto()
    STOPPED = auto()  # one of its processes is suspended, as by SIGSTOP
    UNKNOWN = auto()


@dataclass(frozen=True)
class ProcessInfo:
    """One row of a process table, from psutil or from `ps` over ssh."""

    pid: int
    parent: int
    stopped: bool
    runnable: bool
    cpu_seconds: float
    age: float
    memory: int
    command: str


class ActivityMeter:
    """Reads one engine's use of CPU and memory. Its methods block, so call them in a thread."""

    def __init__(self, launch: Launch, process: DetachedProcess) -> None:
        self._launch, self._process = launch, process
        self._previous: dict[int, ProcessInfo] = {}
        self._previous_time = 0.0
        self._is_our_child = False

    def read(self, *, booting: bool = False) -> Activity:
        """Return what the engine has done since the last reading. The first can only be unknown or stopped."""
        found = {info.pid: info for info in self._engine_processes(booting)}
        before, now = self._previous, time.monotonic()
        elapsed, self._previous, self._previous_time = now - self._previous_time, found, now
        used = {pid: info.cpu_seconds - before[pid].cpu_seconds for pid, info in found.items() if pid in before}
        # A process that is being throttled is stopped at times too, but its CPU time moves.
        if any(info.stopped and not used.get(pid) for pid, info in found.items()):
            return Activity.STOPPED
        if not used:
            return Activity.UNKNOWN
        loaded = sum(found[pid].memory - before[pid].memory for pid in used)
        busy = sum(used.values()) > (_BUSY_CORES_AT_BOOT if booting else _BUSY_CORES) * elapsed
        waits_for_cpu = not booting and any(info.runnable for info in found.values())
        working = busy or waits_for_cpu or loaded > _LOADING_BYTES
        return Activity.WORKING if working else Activity.IDLE

    def _engine_processes(self, booting: bool) -> list[ProcessInfo]:
        lane = self._launch.lane
        if lane.twin.host:
            return self._find_in(_remote_processes(lane.twin.host))
        with suppress(psutil.Error, OSError):
            children = psutil.Process(self._process.notes["keeper"]).children(recursive=True)
            self._is_our_child = self._is_our_child or any(map(self._serves_the_port, children))
            if self._is_our_child:
                return list(_local_processes(children))
            found = self._find_in(list(_local_processes(psutil.process_iter())))
            # Until an executable listens, nothing shows that it is the engine and not a script that runs Docker.
            return found or (list(_local_processes(children)) if booting and not lane.runs_elsewhere else [])
        return []

    def _has_our_flags(self, command: str) -> bool:
        """Match a command against the engine's flags, leaving out paths, since a container has its own."""
        return all(word in command for word in self._launch.flags if "/" not in word and word.isascii())

    def _serves_the_port(self, process: psutil.Process) -> bool:
        """Return whether this is the engine itself. A tunnel listens too, and ssh even has the engine's flags."""
        with suppress(psutil.Error):
            if "ssh" in process.name() or not self._has_our_flags(" ".join(process.cmdline())):
                return False
            listening = [each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN]
            return any(each.laddr.port == self._process.notes["port"] for each in listening)
        return False

    def _find_in(self, table: Sequence[ProcessInfo]) -> list[ProcessInfo]:
        """Return the engine and its descendants, or nothing if it cannot be told from another engine."""
        notes = self._process.notes
        runs_engine = re.compile(rf"(\S*python\S* )?({self._launch.engine.program})( |$)").match
        most_age = time.time() - datetime.fromisoformat(notes["started"]).timestamp() + _CLOCK_SLACK
        alike = {
            info.pid: info
            for info in table
            if info.age <= most_age and runs_engine(info.command) and self._has_our_flags(info.command)
        }
        roots = [info for info in alike.values() if info.parent not in alike]
        if len(roots) > 1:
            on_our_port = [info for info in roots if re.search(rf"--port[ =]{notes['port']}\b", info.command)]
            oldest = max(info.age for info in roots)  # a twin or a new revision with the same flags came later
            roots = on_our_port or [info for info in roots if info.age >= oldest - 2 * _CLOCK_SLACK]
        if len(roots) != 1:
            return []
        for parent in roots:  # which grows as it is walked
            roots += [info for info in table if info.parent == parent.pid != info.pid]
        return roots


def gpus_are_idle(device: Device) -> bool:
    """Return whether all of the device's GPUs are known to be idle."""
    try:
        rows = nvidia_smi(device.host, "--query-gpu=index,utilization.gpu") if device.gpus else []
    except LanewrightError:
        return False
    percents = [row[1] for row in rows if len(row) == 2 and row[0] in device.gpus]
    return bool(percents) and all(percent.isdecimal() and int(percent) < _BUSY_GPU_PERCENT for percent in percents)


def _local_processes(processes: Iterable[psutil.Process]) -> Iterator[ProcessInfo]:
    for process in processes:
        with suppress(psutil.Error), process.oneshot():
            yield ProcessInfo(
                pid=process.pid,
                parent=process.ppid(),
                stopped=process.status() == psutil.STATUS_STOPPED,
                runnable=process.status() == psutil.STATUS_RUNNING,
                cpu_seconds=sum(process.cpu_times()[:4]),  # with the children that have ended, such as compilers
                age=time.time() - process.create_time(),
                memory=process.memory_info().rss,
                command=" ".join(process.cmdline()),
            )


def _remote_processes(host: str) -> list[ProcessInfo]:
    command = ssh.command(host, _PS)
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SSH_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return list(parse_ps(done.stdout.decode(errors="replace")))


def parse_ps(text: str) -> Iterator[ProcessInfo]:
    for line in text.splitlines():
        with suppress(ValueError):  # such as a greeting from the login shell
            pid, parent, state, cpu, age, kib, command = line.split(None, 6)
            states = state.startswith("T"), state.startswith("R")
            yield ProcessInfo(int(pid), int(parent), *states, _seconds(cpu), _seconds(age), int(kib) << 10, command)


def _seconds(duration: str) -> float:
    """Parse [[days-]hours:]minutes:seconds."""
    days, _, clock = duration.rpartition("-")
    parts = reversed(clock.split(":"))
    return int(days or 0) * 86_400 + sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600), strict=False))
