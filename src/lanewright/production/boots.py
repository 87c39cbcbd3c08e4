"""Queue the engines that boot on one device, and notice a boot that has stalled or hung."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from lanewright.production.activity import Activity, ActivityMeter
from lanewright.production.instance import EngineError, Instance
from lanewright.servers.devices import Device

# Seconds without a log line, CPU time or growing memory. After the first, other lanes boot beside it, which costs
# little if that was hasty. After the second, it is ended if it is in anyone's way.
STALLED_SECONDS, HUNG_SECONDS = 15.0, 30.0
_UNSEEN_STALLED_SECONDS, _UNSEEN_HUNG_SECONDS = 30, 300  # where its processes cannot be seen, and only its log tells
# A boot that spins, or logs the same attempt for ever, is told by its length.
_TIMES_USUAL, _LEAST_OVERDUE_SECONDS, _FIRST_BOOT_OVERDUE_SECONDS = 3, 45, 300
_LOOKS = 5  # in STALLED_SECONDS
_TICK = 0.02


class BootAbandonedError(EngineError):
    """A boot was ended from outside."""

    def __init__(self, what: str, *, hung: bool) -> None:
        super().__init__(what)
        self.hung = hung


@dataclass(eq=False)
class Boot:
    """One attempt to bring up an engine, until it is fit to serve."""

    device: Device
    usual_seconds: float | None  # that the same engine took the last time
    patience: int  # a multiple, so that a boot which was only slow gets more time at its next attempt
    stalled: str | None = None  # how
    hung: bool = False
    alone: bool = True  # no other engine booted on its device meanwhile
    _started: float = 0
    _deadline: asyncio.Timeout | None = None
    _abandoned: BootAbandonedError | None = None
    _watcher: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run a block that `abandon` can interrupt. The block then raises `BootAbandonedError`."""
        try:
            async with asyncio.timeout(None) as self._deadline:
                yield
        except TimeoutError:
            if self._abandoned:
                raise self._abandoned from None
            raise
        finally:
            self._deadline = None
            if self._watcher:
                self._watcher.cancel()

    def abandon(self, why: str) -> None:
        if self._deadline and not self._abandoned:
            how = f" ({self.stalled})" if self.stalled else ""
            self._abandoned = BootAbandonedError(f"its boot was ended{how}, because {why}", hung=self.hung)
            self._deadline.reschedule(0)

    def watch(self, instance: Instance) -> None:
        self._started = time.monotonic()
        self._watcher = asyncio.create_task(self._watch(instance))

    @property
    def seconds(self) -> float | None:
        """The time for which its engine has been running, if it has been started."""
        return time.monotonic() - self._started if self._started else None

    async def _watch(self, instance: Instance) -> None:
        meter, log_size, moved = ActivityMeter(instance.launch, instance.process), 0, time.monotonic()
        usual = self.usual_seconds
        overdue = max(_LEAST_OVERDUE_SECONDS, _TIMES_USUAL * usual) if usual else _FIRST_BOOT_OVERDUE_SECONDS
        while True:
            await asyncio.sleep(STALLED_SECONDS / _LOOKS)
            activity, size_before = await asyncio.to_thread(meter.read, booting=True), log_size
            with suppress(OSError):
                log_size = instance.process.log.stat().st_size
            now = time.monotonic()
            if activity is Activity.WORKING or log_size != size_before:
                moved = now
            quiet, taken, seen = now - moved, now - self._started, activity is not Activity.UNKNOWN
            if quiet >= (STALLED_SECONDS if seen else _UNSEEN_STALLED_SECONDS):
                self.stalled = f"the engine has shown no progress for {quiet:.0f} s"
            else:
                self.stalled = f"the engine is not ready after {taken:.0f} s" if taken >= overdue else None
            quiet_too_long = quiet >= (HUNG_SECONDS if seen else _UNSEEN_HUNG_SECONDS) * self.patience
            self.hung = quiet_too_long or bool(usual and taken >= overdue * self.patience)


class BootQueue:
    """Lets one engine boot at a time on a device, since each sizes itself by the free memory and is measured by it."""

    def __init__(self) -> None:
        self._boots: list[Boot] = []

    @asynccontextmanager
    async def turn(self, boot: Boot) -> AsyncIterator[None]:
        """Wait until each earlier boot on the same device has finished or stalled."""
        earlier = [other for other in self._boots if _share_memory(other.device, boot.device)]
        self._boots.append(boot)
        try:
            while any(other in self._boots and not other.stalled for other in earlier):
                await asyncio.sleep(_TICK)
            for other in earlier:
                if other in self._boots:
                    other.alone = boot.alone = False
            yield
        finally:
            self._boots.remove(boot)


def _share_memory(first: Device, second: Device) -> bool:
    """Return whether two devices may overlap. One that could not be read may be any GPU of its host."""
    on_other_gpus = first.gpus and second.gpus and set(first.gpus).isdisjoint(second.gpus)
    return first.host == second.host and not on_other_gpus
