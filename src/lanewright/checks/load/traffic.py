"""Send requests at a concurrency or an arrival rate, and sum up what came back."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Any

from lanewright.checks.replay.sending import Routed
from lanewright.client import Client, GarbledError, RefusedError, RequestError, StalledError
from lanewright.completion import Completion
from lanewright.stats.spread import spread

Request = Mapping[str, Any] | Routed
Reply = Completion | RequestError


@dataclass(frozen=True)
class Traffic:
    """The replies and errors of a batch of requests, and how long they took."""

    replies: list[Reply]
    seconds: float

    @property
    def served(self) -> list[Completion]:
        return [reply for reply in self.replies if isinstance(reply, Completion) and not reply.is_empty]

    @property
    def errors(self) -> dict[str, int]:
        return dict(Counter(filter(None, map(_error_kind, self.replies))))

    def summary(self) -> dict[str, Any]:
        served = self.served
        return {
            "requests": len(self.replies),
            "errors": self.errors,
            "wall_seconds": self.seconds,
            "requests_per_second": len(served) / self.seconds or None,
            "output_tokens_per_second": sum(reply.output_tokens for reply in served) / self.seconds or None,
            "latency_seconds": spread(reply.seconds for reply in served),
            "first_token_seconds": spread(reply.first_token_seconds for reply in served),
            "inter_token_seconds": spread(b - a for reply in served for a, b in pairwise(reply.arrivals)),
            "per_token_seconds": spread(reply.seconds_per_token for reply in served),
        }


def _error_kind(reply: Reply) -> str | None:
    if isinstance(reply, Completion):
        return "empty" if reply.is_empty else None
    if isinstance(reply, RefusedError):
        return f"status {reply.status}"
    return "stalled" if isinstance(reply, StalledError) else "garbled" if isinstance(reply, GarbledError) else "broken"


async def _send(client: Client, request: Request, replies: list[Reply], done: Callable[[int], None]) -> None:
    try:
        sent = request.send(client, True) if isinstance(request, Routed) else client.generate(request, stream=True)
        replies.append(await sent)
    except RequestError as error:
        replies.append(error)
    done(len(replies))


async def at_concurrency(
    client: Client, requests: Sequence[Request], concurrency: int, done: Callable[[int], None] = lambda _: None
) -> Traffic:
    """Send the requests as `concurrency` users would, each as soon as that user's last has ended."""
    waiting, replies, started = iter(requests), list[Reply](), time.perf_counter()

    async def user() -> None:
        for request in waiting:
            await _send(client, request, replies, done)
            if isinstance(replies[-1], StalledError):  # or each of the rest could wait out the deadline too
                return

    async with asyncio.TaskGroup() as group:
        for _ in range(concurrency):
            group.create_task(user())
    return Traffic(replies, time.perf_counter() - started)


async def at_rate(
    client: Client, requests: Sequence[Request], rate: float, done: Callable[[int], None] = lambda _: None
) -> Traffic:
    """Requests arrive at random, whether or not the earlier ones have ended, so a slow server cannot slow them.

    The gaps are exponential, and scaled so that even a few requests come at just this rate.
    """
    random, replies, started = Random(f"arrivals {rate}"), list[Reply](), time.perf_counter()
    gaps = [random.expovariate(1) for _ in requests]
    due, scale = started, len(requests) / rate / sum(gaps)
    async with asyncio.TaskGroup() as group:
        for request, gap in zip(requests, gaps, strict=True):
            await asyncio.sleep(due - time.perf_counter())
            group.create_task(_send(client, request, replies, done))
            due += gap * scale
    return Traffic(replies, time.perf_counter() - started)


async def as_arrived(
    client: Client, requests: Sequence[tuple[float, Request]], done: Callable[[int], None] = lambda _: None
) -> Traffic:
    """Send each request at its own time, in seconds. Once all are answered, the wait for the next is left out.

    That changes no queue, and lets a day's log take only as long as the server was busy.
    """
    replies, started, running = list[Reply](), time.perf_counter(), set[asyncio.Task[None]]()
    offset = 0.0  # from the log's clock to this one
    async with asyncio.TaskGroup() as group:
        for due, request in requests:
            if running:
                _, running = await asyncio.wait(running, timeout=max(0, due + offset - time.perf_counter()))
            if not running:
                offset = time.perf_counter() - due
            running.add(group.create_task(_send(client, request, replies, done)))
    return Traffic(replies, time.perf_counter() - started)
