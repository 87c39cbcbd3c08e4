"""The baseline and the candidate: boot them, side by side or in turns, and stop them."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Literal

from lanewright.client import Client, GarbledError, RefusedError, RequestError, StalledError, UnreachableError
from lanewright.compare.cost import about
from lanewright.compare.failure import TwinError, error_of
from lanewright.compare.room import Room
from lanewright.engines.evidence import COPYING_PROMPT, Capacity, Evidence
from lanewright.engines.log import Log
from lanewright.progress import Progress
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.base import Ending, Process
from lanewright.servers.processes.local import OwnedProcess
from lanewright.servers.processes.ports import free_port
from lanewright.servers.server import Target

Side = Literal["baseline", "candidate", "twin", "lane"]  # the last two are alone: one is tried, and one used
SIDES: tuple[Side, Side] = ("baseline", "candidate")
# Starts an engine whose log is to be kept in this file, and gives its URL.
Runtime = Callable[[Launch, Path], Awaitable[tuple[Process, str]]]

_DYING_SECONDS = 5  # an engine answers 500, or drops the connection, a moment before it exits
_QUIET_WINDOW, _QUIET_LOOKS = 0.05, 40
_LOADING = (502, 503, 504)
_SLOW_BOOT_SECONDS = 30  # from here, a boot costs more than a few spare trials do


def other(side: Side) -> Side:
    return "candidate" if side == "baseline" else "baseline"


@dataclass
class _Twin:
    process: Process
    target: Target
    old_lines: int | None = None  # of its log, which cannot explain a later failure; None until it is ready
    capacity: Capacity = field(default_factory=Capacity)


class Twins:
    def __init__(
        self,
        launches: Mapping[Side, Launch],
        device: Device,
        folder: Path,
        hold: Sequence[int],
        progress: Progress,
        runtime: Runtime | None = None,
    ) -> None:
        self._runtime = runtime or self._start_here
        self.launches = launches
        self._settings = next(iter(launches.values())).lane.twin
        self.together = False
        self.slow_reboots = False  # fixed before the first sample
        self.engine_seconds = 0.0
        self.boot_seconds: list[float] = []
        self.contexts: dict[Side, int | None] = {}  # as inspected, which goes by more than the log
        self.device, self._folder, self._hold, self._progress = device, folder, hold, progress
        self._up: dict[Side, _Twin] = {}
        self._boots: Counter[Side] = Counter()
        self._room = Room(device, list(launches.values()), self._settings.schedule)
        self._first_boot: dict[Side, object] = {}

    @property
    def running(self) -> Side:
        """A side that can be used without a reboot."""
        return "baseline" if "baseline" in self._up else "candidate"

    def is_up(self, side: Side) -> bool:
        return side in self._up

    def log(self, side: Side) -> Log:
        return Log.read(self._up[side].process.log)

    def set_log_aside(self, side: Side) -> Log:
        """Returns what is new since the last call. Some probes provoke errors, which must not be blamed for a death."""
        twin, log = self._up[side], self.log(side)
        seen, twin.old_lines = twin.old_lines or 0, log.lines[-1].number if log.lines else 0
        return log.after(seen)

    @asynccontextmanager
    async def using(self, side: Side, during: str = "") -> AsyncIterator[Target]:
        """The side's twin, booted if need be. Any request that fails inside becomes a TwinError."""
        if side not in self._up:
            await self._make_room_and_boot(side)
        try:
            yield replace(self._up[side].target, context=self.contexts.get(side) or self._up[side].capacity.context)
        except RequestError as error:
            raise await self._failure(side, error.what, during) from error
        if not self._up[side].process.alive:
            raise await self._failure(side, "it exited", during)

    async def leave_alone(self, side: Side) -> None:
        """Give it the whole device from now on."""
        self.together = False
        await self._stop_the_other(side)

    async def _stop_the_other(self, side: Side) -> None:
        if other(side) in self._up:
            async with self.using(other(side)):  # notices a twin that died after its last answer
                pass
            await self._stop(other(side))

    async def until_quiet(self, side: Side) -> None:
        """An engine spins for up to a second after a request, which would slow a twin that shares its cores."""
        if side not in self._up or self.device.gpus:
            return
        process = self._up[side].process
        for _ in range(_QUIET_LOOKS):
            before = process.cpu_seconds()
            await asyncio.sleep(_QUIET_WINDOW)
            if process.cpu_seconds() - before < _QUIET_WINDOW / 3:
                return

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for side in self.launches:
                stack.push_async_callback(self._stop, side)

    def plan_candidate_boot(self) -> None:
        self.together = self._room.candidate_plainly_fits()

    async def plan_sampling(self) -> None:
        self.together = self.together or self._room.baseline_fits()
        if self.together and "baseline" not in self._up:
            await self._make_room_and_boot("baseline")  # which may yet find that they must take turns
        boot = fmean(self.boot_seconds)
        self.slow_reboots = not self.together and boot >= _SLOW_BOOT_SECONDS
        self._progress.note(
            f"both twins fit on {self.device.label}, so their samples are interleaved"
            if self.together
            else f"the twins take turns on {self.device.label}, rebooting between them in about {about(boot)}"
        )

    async def _make_room_and_boot(self, side: Side) -> None:
        if not self.together:
            await self._stop_the_other(side)
        if not self._up:
            await self._boot(side)
        elif not await self._boots_beside_the_other(side):
            self._progress.note(f"the {side} ran short of memory beside the {other(side)}; trying it alone")
            self._log_path(side).rename(self._folder / f"{side}-crowded.log")  # proofs quote the boot that counts
            self._boots[side] -= 1
            self._room.schedule, self.together = "turns", False
            await self._make_room_and_boot(side)
            return
        self._check_same_as_first_boot(side)

    async def _boots_beside_the_other(self, side: Side) -> bool:
        """Short of memory, an engine either dies or leaves weights on the CPU."""
        try:
            await self._boot(side)
        except TwinError as failure:
            if not failure.finding.memory:
                raise
            return False
        placement = self._up[side].capacity.placement
        if placement and placement.crowded:
            await self._stop(side)
        return side in self._up

    def _log_path(self, side: Side) -> Path:
        return self._folder / f"{side}-{self._boots[side]}.log"

    async def _start_here(self, launch: Launch, log: Path) -> tuple[Process, str]:
        port = free_port()
        return OwnedProcess(launch.command(port), log, self._hold), f"http://127.0.0.1:{port}"

    async def _boot(self, side: Side) -> None:
        launch, free_before = self.launches[side], self.device.free()
        self._boots[side] += 1
        started = time.monotonic()
        process, url = await self._runtime(launch, self._log_path(side))
        client = Client(url, api_key=launch.api_key, timeout=self._settings.request_timeout)
        twin = self._up[side] = _Twin(process, Target(client, launch.engine))
        try:
            await self._until_ready(side, time.monotonic())  # a runtime may have spent long on an image
            self.set_log_aside(side)
            # The first prefill, decode and draft each compile or load something.
            with suppress(RefusedError, GarbledError):  # the probes will judge that
                await client.complete(COPYING_PROMPT, 8, ignore_eos=True)
        except RequestError as error:
            raise await self._failure(side, error.what) from error
        finally:
            self.boot_seconds.append(time.monotonic() - started)
            self.engine_seconds += self.boot_seconds[-1] - client.busy_seconds
        twin.capacity = launch.engine.capacity(Evidence(launch.knobs, self.log(side).without(launch.engine.echo)))
        if self._boots[side] == 1:
            self._progress.note(f"the {side} answered after {time.monotonic() - started:.1f} s")
        if side == "baseline":
            self._room.weigh_baseline(free_before, process)

    def _check_same_as_first_boot(self, side: Side) -> None:
        """Proofs come from the first boot, and an engine that finds less memory later may quietly take less."""
        capacity = self._up[side].capacity
        now = capacity.context, capacity.placement and (capacity.placement.on_gpu, capacity.placement.gpu_mib)
        if self._first_boot.setdefault(side, now) != now:
            raise error_of(side)(
                f"the {side} came up with another context or placement when it was booted again",
                where=self.launches[side].lane.where("twin"),
                remedy="set twin.schedule: turns, and fix max_context and any GPU placement in the lane",
            )

    async def _until_ready(self, side: Side, started: float) -> None:
        twin = self._up[side]
        while twin.process.alive:
            waited = time.monotonic() - started
            self._progress.step(f"booting the {side}: {waited:.0f} s")
            try:
                async with asyncio.timeout(self._settings.boot_timeout - waited):
                    await asyncio.sleep(min(1, 0.02 + waited / 50))
                    await twin.target.client.find_model()
                    await twin.target.client.nudge()
                return
            except TimeoutError:
                limit = self._settings.boot_timeout
                raise await self._failure(side, f"no completion within twin.boot_timeout ({limit:g} s)") from None
            except (UnreachableError, StalledError):
                continue
            except RefusedError as error:
                if error.status not in _LOADING:
                    raise
        raise await self._failure(side, "it exited")

    async def _failure(self, side: Side, symptom: str, during: str = "") -> TwinError:
        twin, launch = self._up[side], self.launches[side]
        deadline = time.monotonic() + _DYING_SECONDS
        while twin.process.alive and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        # Read a living engine's log first, since being stopped makes it print errors of its own.
        log = Log.read(twin.process.log)
        ending = await self._stop(side)
        code = ending.exit_code if ending else None
        if code is not None:
            log = Log.read(twin.process.log)
        served = twin.old_lines is not None
        return TwinError(side, launch, log.after(twin.old_lines or 0), served, symptom, code, during)

    async def _stop(self, side: Side) -> Ending | None:
        twin = self._up.pop(side, None)
        if twin is None:
            return None
        self._progress.step(f"stopping the {side}")
        self.engine_seconds += twin.target.client.busy_seconds
        try:
            ending = twin.process.stop()
        finally:
            await twin.target.client.close()
        if ending.stop_error:
            self._progress.warn(f"the {side}'s stop command failed ({ending.stop_error}); its engine may still run")
        return ending
