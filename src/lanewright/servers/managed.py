"""A server that Lanewright starts and stops: a process, a container or a pod."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from lanewright.client import GarbledError, RefusedError, RequestError, StalledError
from lanewright.engines.evidence import COPYING_PROMPT, Capacity
from lanewright.engines.exit_causes import NO_DOCKER
from lanewright.engines.log import EngineLog
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers.boot import Diagnosis, stop_and_diagnose, wait_until_ready
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.base import Process
from lanewright.servers.processes.local import OwnedProcess
from lanewright.servers.processes.ports import free_port
from lanewright.servers.server import BASELINE, Server, ServerError, wait_for_idle_cpu

# Starts an engine whose log is to be kept in this file, and returns it with its URL.
Runtime = Callable[[Launch, Path], Awaitable[tuple[Process, str]]]

_DOCKER_FAILED = 125
_CLIENT_FAILURES = {
    _DOCKER_FAILED: "container",
    255: "ssh connection",
}  # exit codes that docker and ssh keep for themselves


class EngineFailedError(ServerError):
    """A managed engine died or stopped answering. It has been stopped."""

    def __init__(self, server: ManagedServer, diagnosis: Diagnosis, *, served: bool, stalled: bool) -> None:
        finding = diagnosis.finding
        self.summary, self.finding, self.served = diagnosis.summary, finding, served
        self.evidence = finding.line.quote if finding.line else None
        self.outcome: Literal["died", "hung", "error"] = "hung" if stalled else "error"
        if diagnosis.exit_code is not None:
            self.outcome = "died"
        lead = "the baseline does not work, so there is nothing to compare with: " if server.role == BASELINE else ""
        what = server.launch.redactor.text(lead + self.summary + (f" ({self.evidence})" if self.evidence else ""))
        remedy = finding.remedy if finding.known else f"read the log {server.where_to_read_log}"
        super().__init__(server.role, what, where=server.launch.lane.where(), remedy=remedy)


class ManagedServer(Server):
    """A twin of a lane. Nothing boots until `start` is called, and each boot has a log file of its own."""

    launch: Launch

    def __init__(
        self,
        launch: Launch,
        role: str,
        lease: DeviceLease,
        log_folder: Path,
        progress: Progress,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(engine=launch.engine, launch=launch, read_log=self._read_log, role=role, progress=progress)
        self.where_to_read_log = f"in {log_folder}"
        self.capacity = Capacity()  # as the log of its last boot shows it
        self.boot_seconds: list[float] = []
        self.process: Process | None = None
        self._lease, self._log_folder, self._runtime = lease, log_folder, runtime or self._start_here
        self._boots = 0
        self._old_lines: int | None = None  # of its log, which cannot explain a later failure; None until it is ready
        self._first_boot: object = None

    @property
    def running(self) -> bool:
        return self.process is not None

    async def start(self) -> None:
        if not self.running:
            await self._boot()
            self._check_same_as_first_boot()

    async def start_unless_crowded(self) -> bool:
        """Boot it, unless it runs short of memory. Such a boot does not count, since proofs quote the first."""
        try:
            await self._boot()
        except EngineFailedError as error:
            if not error.finding.memory:
                raise
        if self.running and not (self.capacity.placement and self.capacity.placement.crowded):
            self._check_same_as_first_boot()
            return True
        await self.stop()
        self._log_path.rename(self._log_folder / f"{self.role}-crowded.log")
        self._boots -= 1
        return False

    async def stop(self) -> None:
        await self._stop()

    async def read_context(self) -> Capacity:
        """Ask the engine for its context, which its log alone may not show."""
        async with self.watching():
            facts = await self.engine.gather(self.client, {}, (), self.progress)
        capacity = self.engine.read(self.launch.knobs, self.read_log(), facts).capacity
        self.context = capacity.context
        return capacity

    @asynccontextmanager
    async def watching(self, during: str = "") -> AsyncIterator[None]:
        try:
            yield
        except RequestError as error:
            raise await self._failure(error.what, during, stalled=isinstance(error, StalledError)) from error
        if self.process and not self.process.alive:
            raise await self._failure("it exited", during)

    async def wait_until_idle(self) -> None:
        if self.process and not self._lease.device.gpus:
            await wait_for_idle_cpu(self.process.cpu_seconds)

    def new_log_lines(self) -> EngineLog:
        log = self.read_log()
        seen, self._old_lines = self._old_lines or 0, log.lines[-1].number if log.lines else 0
        return log.after(seen)

    def hardware(self) -> str | None:
        return self._lease.device.hardware()

    def _read_log(self) -> EngineLog:
        return EngineLog.read(self.process.log) if self.process else EngineLog()

    @property
    def _log_path(self) -> Path:
        return self._log_folder / f"{self.role}-{self._boots}.log"

    async def _start_here(self, launch: Launch, log: Path) -> tuple[Process, str]:
        port = free_port()
        try:
            return OwnedProcess(launch.command(port), log, self._lease.held), f"http://127.0.0.1:{port}"
        except LanewrightError as error:
            raise ServerError(self.role, error.what, where=error.where, remedy=error.remedy) from None

    async def _boot(self) -> None:
        async def ask() -> None:
            await self.client.find_model()
            await (self.find_work(self.client.ping) if self._boots == 1 else self.ping())

        self._boots, self._old_lines, self.kept_replies = self._boots + 1, None, {}
        started = time.monotonic()
        self.process, url = await self._runtime(self.launch, self._log_path)
        timeout = self.launch.lane.twin.request_timeout
        self.client = self.engine.client(url, api_key=self.launch.api_key, timeout=timeout)
        try:
            if symptom := await wait_until_ready(self.process, self.launch, ask, f"the {self.role}", self.progress):
                raise await self._failure(symptom)
            self.new_log_lines()
            async with self.watching():
                # The first prefill, decode and draft each compile or load something. Checks will judge a refusal.
                with suppress(RefusedError, GarbledError):
                    await (self.ping() if self.pooling else self.client.complete(COPYING_PROMPT, 8, ignore_eos=True))
                    if self._boots == 1 and self.is_generic and not self.pooling:
                        await self.calibrate(await self.ping())
        finally:
            self.boot_seconds.append(time.monotonic() - started)
            self.engine_seconds += self.boot_seconds[-1] - self.client.busy_seconds
        self.capacity = self.engine.read(self.launch.knobs, self.read_log()).capacity
        if self._boots == 1:
            self.progress.note(f"the {self.role} answered after {self.boot_seconds[-1]:.1f} s")

    def _check_same_as_first_boot(self) -> None:
        """Proofs come from the first boot, and an engine that finds less memory later may silently take less."""
        placement = self.capacity.placement
        now = self.capacity.context, placement and (placement.on_gpu, placement.gpu_mib)
        self._first_boot = self._first_boot or now
        if self._first_boot != now:
            raise ServerError(
                self.role,
                f"the {self.role} came up with another context or placement when it was booted again",
                where=self.launch.lane.where("twin"),
                remedy="set twin.schedule: turns, and fix max_context and any GPU placement in the lane",
            )

    async def _stop(self) -> int | None:
        """Stop it, and return its exit code if it had already ended."""
        process, self.process = self.process, None
        if process is None:
            return None
        self.progress.step(f"stopping the {self.role}")
        self.engine_seconds += self.client.busy_seconds
        try:
            ending = process.stop()
        finally:
            await self.client.close()
        if ending.stop_error:
            self.progress.warn(f"the {self.role}'s stop command failed ({ending.stop_error}); its engine may still run")
        return ending.exit_code

    async def _failure(self, symptom: str, during: str = "", *, stalled: bool = False) -> ServerError:
        assert self.process
        served = self._old_lines is not None
        diagnosis = await stop_and_diagnose(self.process, self.launch, self._stop, symptom, self._old_lines, during)
        return self._launch_error(diagnosis, served) or EngineFailedError(
            self, diagnosis, served=served, stalled=stalled
        )

    def _launch_error(self, diagnosis: Diagnosis, served: bool) -> ServerError | None:
        """Return an error if Docker, ssh or the launcher failed, which says nothing about the engine."""
        lane, finding, exit_code = self.launch.lane, diagnosis.finding, diagnosis.exit_code
        quoted = f" ({finding.line.quote})" if finding.line else ""
        unexplained = lane.runs_elsewhere and not finding.known
        if finding.cause == NO_DOCKER.cause:
            what, remedy = f"{finding.cause}{quoted}", finding.remedy
        elif unexplained and lane.build.launcher and exit_code == 0 and not served:
            what = f"the {self.role}'s launcher returned before its engine answered"
            remedy = "keep the engine in the foreground (no `docker run -d`), so that its log can be read"
        elif exit_code in _CLIENT_FAILURES and (unexplained or (lane.runs_elsewhere and exit_code == _DOCKER_FAILED)):
            way = "launcher" if lane.build.launcher else _CLIENT_FAILURES[exit_code]
            what = f"the {self.role}'s {way} failed with exit code {exit_code}{quoted}"
            remedy = finding.remedy if finding.known else "mend it, and check that it left no engine running"
        else:
            return None
        where = lane.where("build", "launcher", "start")  # or the build section, where there is no launcher
        return ServerError(self.role, self.launch.redactor.text(what), where=where, remedy=remedy)
