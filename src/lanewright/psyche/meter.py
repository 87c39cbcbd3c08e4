"""Measure what each request cost and how full the KV cache is, and warn when the cache is not being used."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

from lanewright.client import RequestError
from lanewright.completion import Completion
from lanewright.engines.metrics import read_metrics
from lanewright.psyche.home import Home
from lanewright.store.runs import Record

UNKNOWN_CACHE = (
    "the server does not say how many tokens were cached, so the warm share is unknown; "
    "start vLLM with --enable-prompt-tokens-details, or use a recent llama.cpp"
)
_PARTLY_UNKNOWN = "some replies do not say how many tokens were cached; the warm share is of those that do"
_COLD = (
    "prompts that extend earlier ones are not found in the lane's cache; "
    "turn prefix_caching on, and give it {minds} slots (max_sequences) or a larger cache"
)
_COLD_REQUESTS = 4  # in a row
_COLD_SHARE = 0.2
_SMALLEST_JUDGED = 600  # a shorter prompt may not fill one of vLLM's blocks
_GAUGE_SECONDS = 0.25


class RequestMeter:
    """Turns each reply into a row of telemetry."""

    def __init__(self, home: Home, minds: int, warn: Callable[[str, str], None]) -> None:
        self._home, self._minds, self._warn = home, minds, warn
        self.kv_source: str | None = None  # "engine", "counted", or None for unknown
        self._readings: dict[tuple[str, str], list[float]] = {}  # during each mind's request
        self._held: dict[tuple[str, str], int] = {}
        self._known: set[bool] = set()
        self._cold = 0

    async def find_gauge(self) -> None:
        if await self._read() is not None:
            self.kv_source = "engine"
        elif self._home.pool_tokens:
            self.kv_source = "counted"

    async def _read(self) -> float | None:
        if (gauged := self._home.gauged) and not gauged.is_generic:
            with suppress(RequestError):  # the requests' own errors will tell
                return max((await read_metrics(gauged.client)).values(*gauged.engine.metrics.kv_usage), default=None)
        return None

    async def watch(self) -> None:
        """Poll the KV gauge while requests run, because vLLM counts only the blocks of running requests."""
        while self.kv_source == "engine":
            asking = list(self._readings.values())
            if asking and (usage := await self._read()) is not None:
                for readings in asking:
                    readings.append(usage)
            await asyncio.sleep(_GAUGE_SECONDS)

    def begin(self, life: str, voice: str) -> None:
        self._readings[life, voice] = []

    def dreamt(self, life: str, voice: str) -> None:
        """Note that a mind has dreamt, so its next prompt is expected to miss the cache."""
        self._held[life, voice] = 0

    def row(self, life: str, voice: str, purpose: str, reply: Completion) -> Record:
        counted = reply.prompt_tokens > 0
        cached = reply.cached_tokens if counted else None
        self._known.add(cached is not None)
        if False in self._known:
            self._warn("cached", _PARTLY_UNKNOWN if True in self._known else UNKNOWN_CACHE)
        if cached is not None and (before := self._held.get((life, voice), 0)) >= _SMALLEST_JUDGED:
            self._cold = self._cold + 1 if cached < _COLD_SHARE * before else 0
            if self._cold >= _COLD_REQUESTS:
                self._warn("cold", _COLD.format(minds=self._minds))
        self._held[life, voice] = reply.prompt_tokens + reply.output_tokens
        usage = max(self._readings.pop((life, voice)), default=None)
        if self.kv_source == "counted" and self._home.pool_tokens:
            usage = min(1, sum(self._held.values()) / self._home.pool_tokens)
        first = reply.first_token_seconds
        return {
            "voice": voice,
            "purpose": purpose,
            "prompt_tokens": reply.prompt_tokens if counted else None,
            "cached_tokens": cached,
            "output_tokens": reply.output_tokens if counted else None,
            "request_seconds": round(reply.seconds, 3),
            "first_token_seconds": first and round(first, 3),
            "kv_usage": usage and round(usage, 5),
        }
