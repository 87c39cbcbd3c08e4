"""Share one device between the lanes of a group, one awake at a time. A lane with no group is a group of one.

A lane that wakes serves all who waited for it, and keeps the device for its `min_awake`, so lanes do not thrash. The
device then goes to the lane with the oldest request, so none starves.
"""

from __future__ import annotations

import asyncio
import math
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Literal

from lanewright.production.gateway.state import LaneState
from lanewright.production.instance import as_disk_full
from lanewright.production.served import ServedLane
from lanewright.progress import Progress
from lanewright.tasks import in_background

_TICK = 0.05


@dataclass(frozen=True)
class LaneDemand:
    """One lane's state and deadlines, from which its group's next move is chosen."""

    state: LaneState
    waiting_since: float | None = None  # of its oldest request
    not_before: float = 0  # when an awake lane may be made to sleep, or one that died may be tried again
    idle_at: float = math.inf


def next_move(demands: Sequence[LaneDemand], now: float) -> tuple[Literal["sleep", "wake"], int] | None:
    """Choose which lane to put to sleep or to wake, by its index. Return None if nothing is due."""
    able = [(at, lane) for at, lane in enumerate(demands) if lane.state in (LaneState.ASLEEP, LaneState.RESTARTING)]
    able = [(at, lane) for at, lane in able if lane.not_before <= now]
    asked = sorted((lane.waiting_since, at) for at, lane in able if lane.waiting_since is not None)
    for at, lane in enumerate(demands):
        if lane.state == LaneState.READY:
            return ("sleep", at) if (asked and lane.not_before <= now) or lane.idle_at <= now else None
    chosen = [at for _, at in asked] + [at for at, lane in able if lane.state == LaneState.RESTARTING]
    return ("wake", chosen[0]) if chosen else None


def _demand_of(lane: ServedLane) -> LaneDemand:
    # A failed lane is a restarting one with a longer pause.
    state = LaneState.RESTARTING if lane.route.state == LaneState.FAILED else lane.route.state
    return LaneDemand(state, next(iter(lane.route.waiting.values()), None), lane.not_before, lane.idle_at)


def _hangs(lane: ServedLane) -> bool:
    return bool(lane.booting and lane.booting.hung)


class Group:
    """Lanes that share a device. Hold `lock` while starting, stopping, waking or swapping any of their engines."""

    def __init__(self) -> None:
        self.lanes: list[ServedLane] = []
        self.lock = asyncio.Lock()

    @property
    def cut(self) -> int:
        return sum(lane.cut for lane in self.lanes)

    def awake(self) -> list[ServedLane]:
        return [lane for lane in self.lanes if lane.route.state == LaneState.READY]

    @contextmanager
    def abandoning_boots(self, why: str, of: Callable[[ServedLane], bool] = _hangs) -> Iterator[None]:
        """While the block runs, end the boot of each lane for which `of` holds."""

        async def keep_looking() -> None:
            while True:
                for lane in self.lanes:
                    if lane.booting and of(lane):
                        lane.booting.abandon(why)
                await asyncio.sleep(_TICK)

        with in_background(keep_looking()):
            yield

    @asynccontextmanager
    async def locked(self, why: str, abandon: Callable[[ServedLane], bool] = _hangs) -> AsyncIterator[None]:
        """Hold `lock`, ending any boot that hangs in the way. `why` is given as that boot's cause."""
        with self.abandoning_boots(why, abandon):
            await self.lock.acquire()
        try:
            yield
        finally:
            self.lock.release()

    def _others_wait(self, lane: ServedLane) -> bool:
        return any(other.route.waiting for other in self.lanes if other is not lane)

    async def clear_for(self, wanted: ServedLane, progress: Progress) -> None:
        await self._reap(progress)
        for lane in self.awake():
            if lane is not wanted:
                await lane.sleep(progress)

    async def _reap(self, progress: Progress) -> None:
        for lane in self.lanes:
            await lane.reap(progress)

    async def run(self, log: Progress) -> None:
        why = "another lane of its group has requests"
        with self.abandoning_boots(why, lambda lane: _hangs(lane) and self._others_wait(lane)):
            while True:
                async with self.lock:
                    try:
                        await self._move(log)
                    except (OSError, sqlite3.Error) as error:  # such as a full disk, which must not end other lanes
                        log.warn(f"{self.lanes[0].name}: {as_disk_full(error) or error}")
                        await asyncio.sleep(1)
                await asyncio.sleep(_TICK)

    async def _move(self, log: Progress) -> None:
        await self._reap(log)
        if self.awake():
            for lane in self.lanes:
                lane.queue_requests_if_retry_due()
        if move := next_move([_demand_of(lane) for lane in self.lanes], time.monotonic()):
            lane = self.lanes[move[1]]
            if move[0] == "wake":
                await lane.wake(log)
            elif lane.store.has_room():
                # No request is held or cut for the sake of clients that have stopped waiting.
                await lane.sleep(log, unless=lambda: not self._others_wait(lane))
            else:  # no engine could start in its place
                await asyncio.sleep(1)
