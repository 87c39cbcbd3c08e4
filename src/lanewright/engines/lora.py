"""Adapters in a running engine: how a request picks one, and whether that changes the output."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

from lanewright.client import Client, RefusedError
from lanewright.engines.distribution import TOP_TOKENS, distance
from lanewright.engines.evidence import Reading, Status
from lanewright.lane import Lane
from lanewright.models.digest import path_digest
from lanewright.progress import Progress

Fields = dict[str, Any]  # of a request
Tops = list[dict[str, float]]

IF_UNKNOWN = "the engine must give log-probabilities, and steady ones; try again while it is idle"
NO_EFFECT = 1e-4  # rounding; a few steps of training move the output a hundred times as far
_CLEAR_OF_NOISE = 3
# Each is shorter than a cache block, so no answer rests on what another adapter computed.
_OPENINGS = (
    "When the lamps were lit, she",
    '"You cannot mean it," said',
    "The answer to your question is",
    "I had not walked far before",
    "To install the package, first",
    "It was a cold morning, and the",
    "def total(prices):\n    return",
    "He looked at me for a moment,",
)


@dataclass(frozen=True)
class HotLoading:
    """How an engine takes adapters while it runs."""

    ready: Callable[[Lane, int], dict[str, Any]]  # the settings that a lane lacks for that, given an adapter's rank
    load: Callable[[Client, str, str], Awaitable[None]]
    unload: Callable[[Client, str], Awaitable[None]]


@dataclass(frozen=True)
class Lora:
    """How an engine's lane names adapters, and how a request picks one. By default there are none."""

    knob: str = "adapters"  # holds the adapters that only a request that names one gets
    named: Callable[[Any], dict[str, str]] = dict  # from that knob's value to each name's path
    value: Callable[[Mapping[str, str]], Any] = dict  # and back
    picking: Callable[[Mapping[str, Any]], dict[str, Fields]] = lambda _: {}  # from the knobs to what picks each name
    picking_none: Callable[[Mapping[str, Any]], Fields] = lambda _: {}  # what a request for the base model must say
    uncached: Fields = field(default_factory=dict)  # keeps a reply from depending on the requests before it
    deaf_routes: tuple[str, ...] = ()  # that drop those fields without a word
    hot: HotLoading | None = None

    def paths(self, knobs: Mapping[str, Any]) -> dict[str, str]:
        return self.named(knobs[self.knob]) if self.knob in knobs else {}


async def _top(client: Client, opening: str, fields: Fields) -> dict[str, float]:
    """Return the next token's distribution, or nothing if the engine gives no usable log-probabilities."""
    try:
        reply = await client.complete(opening, 1, logprobs=TOP_TOKENS, **fields)
    except RefusedError as error:
        if error.status >= 500 or error.turned_away:
            raise
        return {}
    top = reply.tokens[0].top if reply.tokens else {}
    return top if all(map(math.isfinite, top.values())) else {}


async def next_tokens(client: Client, fields: Fields) -> Tops:
    return [await _top(client, opening, fields) for opening in _OPENINGS]


def apart(first: Tops, second: Tops) -> float | None:
    pairs = [pair for pair in zip(first, second, strict=True) if all(pair)]
    return fmean(distance(*pair) for pair in pairs) if pairs else None


async def effect(client: Client, path: str, off: Fields, on: Fields, off_again: Fields, progress: Progress) -> Fields:
    """Measure how far the adapter that the engine read from `path` moves the output."""
    progress.step(f"comparing the output with and without {Path(path).name}")
    # In turn for each prompt, so that the noise of other requests falls on all three alike.
    tops = [await _top(client, opening, fields) for opening in _OPENINGS for fields in (off, on, off_again)]
    before, adapted, after = tops[0::3], tops[1::3], tops[2::3]
    digest = None
    if urlsplit(client.url).hostname == "127.0.0.1":  # a pod's path must open none of the operator's files
        with suppress(OSError):  # it is in a container, or on another host
            digest = await asyncio.to_thread(path_digest, Path(path), Progress())
    return {"digest": digest, "moved": apart(before, adapted), "base_moved": apart(before, after)}


def _status(found: Fields) -> tuple[Status, str]:
    moved, base_moved = found["moved"], found["base_moved"]
    if moved is None or base_moved is None:
        return "unknown", "the engine gave no finite log-probabilities to compare"
    account = f"the next-token distribution moves {moved:.4f} with it, and the base model's {base_moved:.4f}"
    if moved <= NO_EFFECT:
        return "inert", account
    return ("proven" if moved > _CLEAR_OF_NOISE * base_moved else "unknown"), account


def by_effect(listed: Reading, names: Sequence[str], effects: Mapping[str, Fields] | None) -> Reading:
    """Judge adapters by their effect, worst first. Being listed proves nothing: one can bind to no weights."""
    if not names:
        return listed
    if not effects or any(name not in effects for name in names):
        return listed.marked("unknown")
    order: list[Status] = ["inert", "unknown", "proven"]
    judged = sorted(((*_status(effects[name]), name) for name in names), key=lambda each: order.index(each[0]))
    lines = [f"{Path(name).name} ({effects[name]['digest'] or 'digest unknown'}): {text}" for _, text, name in judged]
    digests = tuple(effects[name]["digest"] for name in names)
    return Reading(listed.observed, (*lines, *listed.quotes), judged[0][0], digests)
