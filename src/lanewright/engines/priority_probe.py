"""Priority by behaviour: does an urgent request overtake a queue?

Long requests take every slot, four short ones queue behind them, and the urgent one comes last. Then a single slot is
freed, so the queue drains one request at a time and the order of finishing is the scheduler's own.
"""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from lanewright.client import Client, RefusedError
from lanewright.completion import Completion

QUEUED = 4
_ARRIVAL_SECONDS = 0.5  # for a request to pass through the API server into the scheduler
_SETTLED_PIECES = 24  # once a running request has said this much more, no other is about to start
_LONGEST_HOLD = 4096
_PROMPT_ROOM = 32


@dataclass(frozen=True)
class PriorityResult:
    """How far an urgent request overtook a queue."""

    slots: int
    passed: int | None  # how many of the queue the urgent request overtook; None if there was no queue
    refusal: str | None = None

    @property
    def works(self) -> bool | None:
        if self.refusal:
            return False
        # One may have slipped into the slot, and one may have reached the scheduler late.
        return None if self.passed in (None, QUEUED // 2) else (self.passed or 0) > QUEUED // 2

    @property
    def quote(self) -> str:
        if self.refusal:
            return f"a request with a priority is refused ({self.refusal})"
        if self.passed is None:
            return f"{self.slots} long requests did not make the next ones wait"
        return (
            f"with all {self.slots} slots taken, an urgent request overtook {self.passed} of {QUEUED} queued before it"
        )


async def probe_priority(client: Client, most_slots: int, context: int | None) -> PriorityResult:
    length = min(_LONGEST_HOLD, (context or 1024) - _PROMPT_ROOM)
    tasks: list[asyncio.Task[float]] = []

    async def finish(request: dict[str, Any], into: Completion | None) -> float:
        await client.generate({"prompt": "Count on: 1, 2,", "ignore_eos": True, **request}, stream=True, into=into)
        return time.monotonic()

    def send(into: Completion | None = None, **request: Any) -> asyncio.Task[float]:
        tasks.append(asyncio.create_task(finish(request, into)))
        return tasks[-1]

    try:
        replies = [Completion() for _ in range(most_slots)]
        holders = [send(reply, max_tokens=length) for reply in replies]
        await _until_settled(holders, replies)
        running = [task for task, reply in zip(holders, replies, strict=True) if reply.arrivals]
        for task in set(holders) - set(running):
            task.cancel()
        queue = [send(max_tokens=4) for _ in range(QUEUED)]
        await asyncio.sleep(_ARRIVAL_SECONDS)
        urgent = send(max_tokens=4, priority=-1)
        await asyncio.sleep(_ARRIVAL_SECONDS)
        if not running or any(task.done() for task in (*running, *queue)):
            await asyncio.gather(*queue)  # raises, if that is why they ended
            return PriorityResult(len(running), None)
        running[0].cancel()
        try:
            served = await urgent
        except RefusedError as error:
            if error.status >= 500 or error.turned_away:
                raise
            return PriorityResult(len(running), 0, error.what)
        ends = await asyncio.gather(*queue)
        more_slots_came_free = any(task.done() for task in running[1:])
        return PriorityResult(len(running), None if more_slots_came_free else sum(end > served for end in ends))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _until_settled(holders: list[asyncio.Task[float]], replies: list[Completion]) -> None:
    started, said_by_then = 0, 0
    while not any(task.done() for task in holders):
        now, said = sum(bool(reply.arrivals) for reply in replies), max(len(reply.arrivals) for reply in replies)
        if now > started:
            started, said_by_then = now, said
        if now == len(replies) or said - said_by_then >= _SETTLED_PIECES:
            return
        await asyncio.sleep(0.01)
    for task in holders:
        if task.done():
            task.result()
