"""Decide which server is up at each moment, what it may be asked, and in what order the two sides take their trials."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from lanewright.checks.base import Check, ScheduleKind, Setup
from lanewright.checks.result import UNKNOWN
from lanewright.compare.cost import about
from lanewright.progress import Progress
from lanewright.servers import memory_fit
from lanewright.servers.devices import Device
from lanewright.servers.managed import ManagedServer
from lanewright.servers.server import BASELINE, Server
from lanewright.servers.snapshot import SnapshotServer
from lanewright.servers.url import UrlServer
from lanewright.stats.order import interleaved, one_side_first

Job = TypeVar("Job")

_UNLIMITED = 1 << 30


class Schedule:
    """How the sides share a device. Its kind is settled by the time that the candidate has booted."""

    def __init__(self, servers: Sequence[Server], device: Device, progress: Progress) -> None:
        self.servers = servers  # the baseline first, if there is one
        self.snapshots = {each.role: each.snapshot for each in servers if isinstance(each, SnapshotServer)}
        self.twins = [each for each in servers if isinstance(each, ManagedServer)]
        self.kind: ScheduleKind = "snapshot" if self.snapshots else "together"
        if len(servers) == 1:
            self.kind = "recording" if servers[0].role == BASELINE else "alone"
        self.turn = servers[0]  # when twins take turns, the one that may be asked
        self._turns = Counter([self.turn.role])
        self._device, self._progress = device, progress

    async def start_first(self) -> None:
        """Start the first side, and learn from its size whether two twins have to take turns."""
        free_before = self._device.free() if len(self.twins) == 2 else []
        for server in self.servers:
            if server is self.servers[0] or isinstance(server, UrlServer):  # a bad URL should not cost a boot
                await server.start()
        if len(self.twins) == 2 and not self._should_fit(free_before):
            self.kind = "turns"

    async def start_beside(self) -> None:
        """Boot a second twin that should fit. Short of memory, an engine dies or leaves weights on the CPU."""
        if len(self.twins) < 2:
            return
        if self.kind == "together" and not await self.twins[1].start_unless_crowded():
            self._progress.note("the candidate ran short of memory beside the other twin, so it will be tried alone")
            self.kind = "turns"
        label, boot = self._device.label, about(self.twins[0].boot_seconds[0])
        self._progress.note(
            f"the twins take turns on {label}, rebooting between them in about {boot}"
            if self.kind == "turns"
            else f"both twins fit on {label}, so their samples are interleaved"
        )

    async def switch_to(self, server: Server, *, whole_device: bool = False) -> None:
        """Make a server ready for requests, first stopping the other twin if they cannot both be up."""
        if self.kind == "turns" or whole_device:
            for other in self.twins:
                if other is not server:
                    await _stop(other)
        await server.start()

    async def give_turn(self, server: Server) -> None:
        """Let a twin be asked next. It boots when it is first needed, and afresh if the last turn was its own too."""
        if server is self.turn:
            await _stop(server)
        self.turn = server
        self._turns[server.role] += 1

    @property
    def is_first_turn(self) -> bool:
        return self.kind == "turns" and self._turns[self.turn.role] == 1

    def may_ask(self, server: Server) -> bool:
        return self.kind != "turns" or server is self.turn

    def first(self) -> Server | None:
        """Return the server that can take a request soonest, or None if both sides are snapshots."""
        live = [server for server in self.servers if server.role not in self.snapshots and self.may_ask(server)]
        # A URL's salt must get into the prompts, or its cache would hold those of an earlier run.
        return max(live, key=lambda server: (server.running, bool(server.salt)), default=None)

    def order(
        self, checks: Sequence[Check], groups: Sequence[Sequence[Job]], crowded: bool
    ) -> list[tuple[Server, Job]]:
        """Order both sides' trials. Interleaved, drift falls on both alike, and a stop at any moment leaves pairs."""
        baseline, candidate = self.servers
        if any(check.lazy_baseline for check in checks):
            return one_side_first(groups, candidate, baseline)
        first, second = sorted(self.servers, key=lambda server: not server.running)
        has_series = any(len(group) > 1 for group in groups)
        costs_boots = crowded and any(check.whole_device for check in checks)
        return (interleaved if has_series and not costs_boots else one_side_first)(groups, first, second)

    def neighbour(self, server: Server) -> Server | None:
        """Return the other side, if it is up and may be on the same machine."""
        others = [other for other in self.servers if other is not server and other.running]
        return next((other for other in others if _host(other) == _host(server)), None)

    @property
    def is_one_server(self) -> bool:
        """Whether both sides are the same URL and model, and so share a prefix cache."""
        addresses = {(each.client.url, each.client.model) for each in self.servers if isinstance(each, UrlServer)}
        return all(isinstance(each, UrlServer) for each in self.servers) and len(addresses) == 1

    def why_skipped(self, check: Check, server: Server, setup: Setup) -> str | None:
        if "completions" in check.needs and setup.chat_only:
            return f"{UNKNOWN}this needs /v1/completions, which a side refuses"
        if check.stress and isinstance(server, UrlServer) and not setup.plan.stress:
            return f"{UNKNOWN}this could crash or slow a running server, so it takes --stress"
        return check.skip_reason(setup)

    def most_trials(self, check: Check) -> int:
        """Return how many of a check's trials the sides' snapshots allow. Two must have sent the same requests."""
        recorded = [
            snapshot.trials.get(check.name, [])
            for role, snapshot in self.snapshots.items()
            if not (role == BASELINE and check.lazy_baseline)
        ]
        if len(recorded) == 2 and check.reusable:
            differing = (at for at, (a, b) in enumerate(zip(*recorded, strict=False)) if a.workload != b.workload)
            return next(differing, min(map(len, recorded)))
        return min(map(len, recorded), default=_UNLIMITED)

    def _should_fit(self, free_before: Sequence[int]) -> bool:
        baseline, candidate = self.twins
        if (asked := baseline.launch.lane.twin.schedule) != "auto":
            return asked == "together"
        if not memory_fit.can_stop_separately(twin.launch for twin in self.twins):
            return False
        assert baseline.process
        taken = memory_fit.memory_taken(self._device, free_before, baseline.launch, baseline.process)
        size = memory_fit.estimated_size(candidate.launch, baseline.launch, taken)
        return memory_fit.fits(self._device, size, memory_fit.UNMEASURED_MARGIN)


async def _stop(server: Server) -> None:
    async with server.watching():  # notices a twin that died after its last answer
        pass
    await server.stop()


def _host(server: Server) -> str:
    if isinstance(server, UrlServer):
        return server.endpoint.host
    return ((server.launch and server.launch.lane.twin.host) or "localhost").rpartition("@")[2]
