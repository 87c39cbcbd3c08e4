"""Lanes that take turns on a device. A lane with no group is a group of one."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from lanewright.production.gateway.state import State
from lanewright.production.instance import as_disk_full
from lanewright.production.served import Served
from lanewright.production.turns import next_move
from lanewright.progress import Progress

_TICK = 0.05


def _hangs(lane: Served) -> bool:
    return bool(lane.booting and lane.booting.hung)


class Group:
    def __init__(self) -> None:
        self.lanes: list[Served] = []
        self.turn = asyncio.Lock()  # held by whatever starts, stops, wakes or swaps one of its engines

    @property
    def cut(self) -> int:
        return sum(lane.cut for lane in self.lanes)

    def awake(self) -> list[Served]:
        return [lane for lane in self.lanes if lane.route.state == State.READY]

    @contextmanager
    def abandoning_boots(self, why: str, of: Callable[[Served], bool] = _hangs) -> Iterator[None]:
        """While the block runs, end the boot of each lane for which `of` holds."""

        async def keep_looking() -> None:
            while True:
                for lane in self.lanes:
                    if lane.booting and of(lane):
                        lane.booting.abandon(why)
                await asyncio.sleep(_TICK)

        looking = asyncio.create_task(keep_looking())
        try:
            yield
        finally:
            looking.cancel()

    @asynccontextmanager
    async def take_turn(self, why: str, abandon: Callable[[Served], bool] = _hangs) -> AsyncIterator[None]:
        """Hold `turn`, without waiting for a boot that hangs."""
        with self.abandoning_boots(why, abandon):
            await self.turn.acquire()
        try:
            yield
        finally:
            self.turn.release()

    def _others_wait(self, lane: Served) -> bool:
        return any(other.route.waiting for other in self.lanes if other is not lane)

    async def clear_for(self, wanted: Served, progress: Progress) -> None:
        await self._bury(progress)
        for lane in self.awake():
            if lane is not wanted:
                await lane.sleep(progress)

    async def _yield_device(self, lane: Served, log: Progress) -> None:
        """No request is held or cut for the sake of those who have stopped waiting."""
        await lane.sleep(log, unless=lambda: not self._others_wait(lane))

    async def _bury(self, progress: Progress) -> None:
        for lane in self.lanes:
            await lane.bury(progress)

    async def run(self, log: Progress) -> None:
        why = "another lane of its group has requests"
        with self.abandoning_boots(why, lambda lane: _hangs(lane) and self._others_wait(lane)):
            while True:
                async with self.turn:
                    try:
                        await self._move(log)
                    except (OSError, sqlite3.Error) as error:  # such as a full disk, which must not end other lanes
                        log.warn(f"{self.lanes[0].name}: {as_disk_full(error) or error}")
                        await asyncio.sleep(1)
                await asyncio.sleep(_TICK)

    async def _move(self, log: Progress) -> None:
        await self._bury(log)
        if self.awake():
            for lane in self.lanes:
                lane.queue_requests_if_retry_due()
        if move := next_move([lane.claim for lane in self.lanes], time.monotonic()):
            lane = self.lanes[move[1]]
            if move[0] == "wake":
                await lane.wake(log)
            elif lane.store.has_room():
                await self._yield_device(lane, log)
            else:  # no engine could start in its place
                await asyncio.sleep(1)
