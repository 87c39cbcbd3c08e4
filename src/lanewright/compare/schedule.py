"""Decide which server is up at each moment, and in what order the two sides take their trials."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from lanewright.checks.base import ScheduleKind
from lanewright.compare.cost import about
from lanewright.progress import Progress
from lanewright.servers import memory_fit
from lanewright.servers.devices import Device
from lanewright.servers.managed import ManagedServer
from lanewright.servers.server import Server
from lanewright.servers.snapshot import SnapshotServer
from lanewright.servers.url import UrlServer
from lanewright.stats.order import in_turns, interleaved, one_side_first

Job = TypeVar("Job")

_SLOW_BOOT_SECONDS = 30  # from here, a boot costs more than a few spare trials do


@dataclass(frozen=True)
class Schedule:
    """How the sides share a device. Only `switch_to` starts or stops one."""

    kind: ScheduleKind
    servers: Sequence[Server]  # the baseline first, if there is one
    slow_boots: bool = False

    async def switch_to(self, server: Server, *, whole_device: bool = False) -> None:
        """Make a server ready for requests, first stopping the other twin if they cannot both be up."""
        if self.kind == "turns" or whole_device:
            for other in self.servers:
                if other is not server and isinstance(other, ManagedServer):
                    async with other.watching():  # notices a twin that died after its last answer
                        pass
                    await other.stop()
        await server.start()

    def first(self) -> Server | None:
        """Return the server that can take a request soonest, or None if both sides are snapshots."""
        live = [server for server in self.servers if not isinstance(server, SnapshotServer)]
        # A URL's salt must get into the prompts, or its cache would hold those of an earlier run.
        return max(live, key=lambda server: (server.running, bool(server.salt)), default=None)

    def order(self, groups: Sequence[Sequence[Job]], *, timed: bool) -> list[tuple[Server, Job]]:
        """Order both sides' trials so that a drift in the machine's speed falls on both alike."""
        first, second = sorted(self.servers, key=lambda server: not server.running)
        if self.kind != "turns":
            return interleaved(groups, first, second)
        return (in_turns if timed else one_side_first)(groups, first, second)

    def neighbour(self, server: Server) -> Server | None:
        """Return the other side, if it is up and may be on the same machine."""
        others = [other for other in self.servers if other is not server and other.running]
        return next((other for other in others if _host(other) == _host(server)), None)

    @property
    def is_one_server(self) -> bool:
        """Whether both sides are the same URL and model, and so share a prefix cache."""
        addresses = {(each.client.url, each.client.model) for each in self.servers if isinstance(each, UrlServer)}
        return all(isinstance(each, UrlServer) for each in self.servers) and len(addresses) == 1


def _host(server: Server) -> str:
    if isinstance(server, UrlServer):
        return server.endpoint.host
    return ((server.launch and server.launch.lane.twin.host) or "localhost").rpartition("@")[2]


class Scheduler:
    """Starts the sides, and learns from their first boots whether two twins fit on the device together."""

    def __init__(self, servers: Sequence[Server], device: Device, progress: Progress) -> None:
        self._servers, self._device, self._progress = servers, device, progress
        twins = [server for server in servers if isinstance(server, ManagedServer)]
        self._twins = twins if len(twins) == 2 else []
        self._asked = twins[0].launch.lane.twin.schedule if self._twins else "together"
        if self._asked == "auto" and not memory_fit.can_stop_separately(twin.launch for twin in twins):
            self._asked = "turns"
        self._baseline_size: list[int] = []

    async def start_first(self, kind: ScheduleKind) -> Schedule:
        """Start the first side. Return a schedule of this kind, or `turns` if two twins may not fit together."""
        first, free_before = self._servers[0], self._device.free() if self._twins else []
        for server in self._servers:
            if server is first or isinstance(server, UrlServer):  # a bad URL should not cost a boot
                await server.start()
        if not self._twins:
            return Schedule(kind, self._servers)
        baseline, candidate = self._twins
        assert baseline.process
        self._baseline_size = memory_fit.memory_taken(self._device, free_before, baseline.launch, baseline.process)
        size = memory_fit.estimated_size(candidate.launch, baseline.launch, self._baseline_size)
        return Schedule("together" if self._fits(size, memory_fit.UNMEASURED_MARGIN) else "turns", self._servers)

    async def start_second(self, schedule: Schedule) -> Schedule:
        if self._twins and schedule.kind == "together" and not await self._starts_beside(self._twins[1]):
            schedule = Schedule("turns", self._servers)
        await schedule.switch_to(self._servers[-1])
        return schedule

    async def final(self, schedule: Schedule) -> Schedule:
        """Return the schedule for all sampling. With the candidate's size known, the baseline may fit beside it."""
        if not self._twins:
            return schedule
        baseline, candidate = self._twins
        together = schedule.kind == "together"
        if not together and candidate.running and self._fits(self._baseline_size, memory_fit.MARGIN):
            together = await self._starts_beside(baseline)
        if together:
            self._progress.note(f"both twins fit on {self._device.label}, so their samples are interleaved")
            return Schedule("together", self._servers)
        boot = fmean([*baseline.boot_seconds, *candidate.boot_seconds])
        self._progress.note(
            f"the twins take turns on {self._device.label}, rebooting between them in about {about(boot)}"
        )
        return Schedule("turns", self._servers, slow_boots=boot >= _SLOW_BOOT_SECONDS)

    def _fits(self, size: Sequence[float], margin: float) -> bool:
        return memory_fit.fits(self._device, size, margin) if self._asked == "auto" else self._asked == "together"

    async def _starts_beside(self, twin: ManagedServer) -> bool:
        """Try to boot a twin beside the other. Short of memory, an engine dies or leaves weights on the CPU."""
        if await twin.start_unless_crowded():
            return True
        self._progress.note(f"the {twin.role} ran short of memory beside the other twin; trying it alone")
        self._asked = "turns"
        return False
