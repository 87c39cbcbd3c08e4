"""Lanes that take turns on a device. A lane with no group is a group of one."""

from __future__ import annotations

import asyncio
import time

from lanewright.production.gateway.state import State
from lanewright.production.served import Served
from lanewright.production.turns import next_move
from lanewright.progress import Progress

_TICK = 0.05


class Group:
    def __init__(self) -> None:
        self.lanes: list[Served] = []
        self.turn = asyncio.Lock()  # held by whatever starts, stops, wakes or swaps one of its engines

    @property
    def cut(self) -> int:
        return sum(lane.cut for lane in self.lanes)

    def awake(self) -> list[Served]:
        return [lane for lane in self.lanes if lane.route.state == State.READY]

    async def clear_for(self, wanted: Served, progress: Progress) -> None:
        await self._bury(progress)
        for lane in self.awake():
            if lane is not wanted:
                await lane.sleep(progress)

    async def _yield_device(self, lane: Served, log: Progress) -> None:
        """No request is held or cut for the sake of those who have stopped waiting."""
        await lane.sleep(log, unless=lambda: not any(other.route.waiting for other in self.lanes if other is not lane))

    async def _bury(self, progress: Progress) -> None:
        for lane in self.lanes:
            await lane.bury(progress)

    async def run(self, log: Progress) -> None:
        while True:
            async with self.turn:
                try:
                    await self._bury(log)
                    if move := next_move([lane.claim for lane in self.lanes], time.monotonic()):
                        lane = self.lanes[move[1]]
                        await (self._yield_device(lane, log) if move[0] == "sleep" else lane.wake(log))
                except OSError as error:  # such as a full disk, which must not end the lanes that are serving
                    log.warn(f"{self.lanes[0].name}: {error}")
                    await asyncio.sleep(1)
            await asyncio.sleep(_TICK)
