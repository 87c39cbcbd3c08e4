"""The engine's own gauges, read all through a run. One window can look like anything, so each is a distribution."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from typing import Any

from lanewright.client import RequestError
from lanewright.completion import Completion
from lanewright.engines.metrics import MetricNames, Metrics, read_metrics
from lanewright.servers.server import Server
from lanewright.stats.spread import spread
from lanewright.tasks import in_background

_WINDOW_SECONDS = 0.5

HOW_TO_KNOW = {
    "prefix_hit_rate": "the server reports no cached tokens; vLLM does with --enable-prompt-tokens-details",
    "kv_usage": "the server has no such metric; vLLM has, and llama.cpp's current builds have not",
    "draft_acceptance": "nothing was drafted, or the server does not count it",
    "draft_acceptance_by_position": "nothing was drafted, or the server has no metric for each position",
}


@asynccontextmanager
async def watched(server: Server) -> AsyncIterator[list[Metrics]]:
    """Readings from just before the work to just after it."""
    readings: list[Metrics] = []

    async def read() -> None:
        with suppress(RequestError):  # the traffic's own errors will tell
            readings.append(await read_metrics(server.client))

    async def watch() -> None:
        while True:
            await asyncio.sleep(_WINDOW_SECONDS)
            await read()

    if server.is_generic:
        yield readings
        return
    await read()
    with in_background(watch()):
        yield readings
    await read()


def _growth(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None or after < before else after - before


def preemptions(readings: Sequence[Metrics], names: MetricNames | None) -> float | None:
    if not (names and readings):
        return None
    return _growth(readings[0].total(names.preemptions), readings[-1].total(names.preemptions))


def _shares(windows: Sequence[tuple[Metrics, Metrics]], part: str | None, whole: str | None) -> Iterator[float]:
    for before, after in windows:
        some, everything = (_growth(before.total(name), after.total(name)) for name in (part, whole))
        if some is not None and everything:
            yield some / everything


def distributions(
    runs: Sequence[Sequence[Metrics]], replies: Sequence[Completion], names: MetricNames | None
) -> dict[str, Any]:
    """Summarise each gauge: over requests where replies report it, otherwise over time. None is unknown."""
    hits = [
        reply.cached_tokens / reply.prompt_tokens
        for reply in replies
        if reply.cached_tokens is not None and reply.prompt_tokens
    ]
    drafting = [reply.timings for reply in replies if reply.timings.get("draft_n")]
    accepted = [timings.get("draft_n_accepted", 0) / timings["draft_n"] for timings in drafting]
    usage: list[float] = []
    positions: dict[str, list[float]] = {}
    if names:
        windows = [window for readings in runs for window in pairwise(readings)]
        hits = hits or list(_shares(windows, names.prefix_hits, names.prefix_queries))
        accepted = accepted or list(_shares(windows, names.accepted_tokens, names.drafted_tokens))
        # The first and the last reading of each run are of an idle engine.
        usage = [max(values) for run in runs for each in run[1:-1] if (values := each.values(*names.kv_usage))]
        for before, after in windows:
            if drafts := _growth(before.total(names.drafts), after.total(names.drafts)):
                earlier = before.by_label(names.accepted_by_position, "position")
                for position, count in after.by_label(names.accepted_by_position, "position").items():
                    positions.setdefault(position, []).append((count - earlier.get(position, 0)) / drafts)
    in_order = sorted(positions, key=lambda position: (len(position), position))
    return {
        "prefix_hit_rate": spread(hits),
        "kv_usage": spread(usage),
        "draft_acceptance": spread(accepted),
        "draft_acceptance_by_position": [spread(positions[position]) for position in in_order] or None,
    }
