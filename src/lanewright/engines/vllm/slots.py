"""How many requests vLLM runs at once, found by offering it one more than it should take."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from lanewright.client import Client, RefusedError
from lanewright.completion import Completion
from lanewright.engines.metrics import read_metrics

RUNNING, WAITING = "vllm:num_requests_running", "vllm:num_requests_waiting"
_GENERATED = "vllm:generation_tokens_total"
_LONGEST_REPLY, _PROMPT_ROOM = 256, 32
_PROMPTS_IN_A_LIST = 512  # the engine takes up to 1,024
_SETTLED_STEPS = 8  # with no new request admitted in this many steps, none is about to be
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class SlotCount:
    """How many of the requests that were offered ran at once."""

    offered: int
    running: int  # the most at once, on any one data-parallel engine
    settled: bool  # it went on generating at that number while others waited

    @property
    def quote(self) -> str:
        rest = " and the rest waited" if self.settled else ""
        return f"of {self.offered} requests at once, {RUNNING} reached {self.running}{rest}"


async def count_slots(client: Client, expected: int, context: int | None) -> SlotCount | None:
    """Return None if the engine has no gauges, has other work that they would count, or refuses the request."""
    idle = await read_metrics(client)
    engines = len(idle.values(RUNNING))
    if not engines or idle.total(RUNNING) or idle.total(WAITING):
        return None
    offered = (expected + 1) * engines
    length = min(_LONGEST_REPLY, (context or _LONGEST_REPLY) - _PROMPT_ROOM)
    # Each prompt of a list is scheduled as a request of its own, so a few connections are enough.
    lists = [["1, 2,"] * min(_PROMPTS_IN_A_LIST, offered - start) for start in range(0, offered, _PROMPTS_IN_A_LIST)]
    requests = [{"prompt": prompts, "max_tokens": length, "ignore_eos": True} for prompts in lists]
    load = [asyncio.create_task(client.generate(request, stream=True)) for request in requests]
    try:
        slots = await _watch(client, load, offered, expected)
    finally:
        for task in load:
            task.cancel()
        outcomes = await asyncio.gather(*load, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, RefusedError) and outcome.status < 500:
            return None
        if isinstance(outcome, Exception):
            raise outcome
    await client.ping()  # it is answered once the engine has dropped the cancelled ones
    return slots


async def _watch(client: Client, load: list[asyncio.Task[Completion]], offered: int, expected: int) -> SlotCount:
    most, generated_by_then = 0, 0.0
    while not any(task.done() for task in load) and most <= expected:
        metrics = await read_metrics(client)
        running, generated = int(max(metrics.values(RUNNING), default=0)), metrics.total(_GENERATED) or 0
        queued = metrics.total(WAITING)
        if running > most:
            most, generated_by_then = running, generated
        elif running == most > 0 and queued and generated - generated_by_then >= _SETTLED_STEPS * most:
            return SlotCount(offered, most, settled=True)
        await asyncio.sleep(_POLL_SECONDS)
    return SlotCount(offered, most, settled=False)
