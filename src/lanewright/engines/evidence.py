"""What a running engine showed, and the readings that both engines take from it in the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lanewright.engines.log import EngineLog, LogMatch

Status = Literal["proven", "resolved", "overridden", "inert", "unknown", "unproven"]

_POOL_SHAPERS = ("max_context", "max_sequences", "max_batch_tokens", "micro_batch_tokens", "tensor_parallel")

# Any model can continue this by copying, which is what makes a drafter propose tokens.
# An n-gram draft is no longer than the passage, so the passage is longer than the usual limit of 48 tokens.
_PASSAGE = (
    "The miller kept a ledger of every sack that crossed his yard, and he read it aloud each night to a grey cat, "
    "who did not care for sums at all, but stayed because her basket stood beside the only stove in that cold house, "
    "and because supper always came afterwards. "
)
COPYING_PROMPT = 2 * _PASSAGE + _PASSAGE[: _PASSAGE.index(" night")]


@dataclass(frozen=True)
class Repeat:
    """One prompt, sent twice."""

    prompt_tokens: int
    cached_tokens: int | None
    cold_seconds: float
    warm_seconds: float

    @property
    def hit(self) -> bool | None:
        # A few cached tokens may be only a shared opening; whole cache blocks cover at least a third.
        return None if self.cached_tokens is None else self.cached_tokens >= self.prompt_tokens / 3

    @property
    def quote(self) -> str:
        cached = "an unreported number" if self.cached_tokens is None else f"{self.cached_tokens:,}"
        return (
            f"a repeated prompt had {cached} of {self.prompt_tokens:,} tokens cached "
            f"({self.cold_seconds:.2f} s cold, {self.warm_seconds:.2f} s again)"
        )


@dataclass(frozen=True)
class KvPool:
    """The KV cache."""

    tokens: int
    size: float | None  # bytes
    bits: float | None  # per value, for the type that the engine says it uses
    quote: str


@dataclass(frozen=True)
class StateSize:
    """What one recurrent layer of a hybrid model keeps for a request."""

    tokens: float  # it takes the memory of this many in one layer's KV cache
    bits: float | None  # per value, for the type that the engine says it uses
    quote: str


@dataclass(frozen=True)
class Placement:
    """Where an engine put the model's weights: on a GPU or on the CPU."""

    on_gpu: bool
    quote: str
    gpu_mib: float | None = None  # of weights, where the engine chooses how many go there
    layers: float | None = None  # the share of them that is on the GPU
    crowded: str | None = None  # the line in which the engine found too little room, and chose by itself


@dataclass(frozen=True)
class Capacity:
    """How much a running engine can hold, as far as it says."""

    context: int | None = None
    block_tokens: int = 1  # the prefix cache keeps only whole blocks
    pool: KvPool | None = None
    placement: Placement | None = None
    state: StateSize | None = None


@dataclass(frozen=True)
class Evidence:
    """All that a knob's reader can look at: the log, the engine's pages and its behaviour."""

    knobs: Mapping[str, Any]
    log: EngineLog
    facts: Mapping[str, Any] = field(default_factory=dict)  # the engine's pages and behaviour, as JSON
    capacity: Capacity = Capacity()
    repeat: Repeat | None = None
    baseline: Evidence | None = None

    def fact(self, *keys: str | int) -> Any:
        return dig(self.facts, *keys)


def dig(value: Any, *keys: str | int) -> Any:
    """Return what lies under these keys in a JSON value, or None if it has another shape."""
    for key in keys:
        try:
            value = value[key]
        except (LookupError, TypeError):
            return None
    return value


@dataclass(frozen=True)
class Reading:
    """The value that a reader found for a knob, and the lines that show it."""

    observed: Any
    quotes: tuple[str, ...]
    status: Status | None = None  # None: proven if observed is what was requested, else overridden
    digests: tuple[str | None, ...] = ()  # of the files that the engine says it read

    def marked(self, status: Status, *quotes: str) -> Reading:
        return replace(self, status=status, quotes=(*self.quotes, *quotes))


Reader = Callable[[Any, Evidence], Reading | None]


def quotes(*hits: LogMatch | None) -> tuple[str, ...]:
    return tuple(hit.quote for hit in hits if hit)


def from_hit(hit: LogMatch | None, convert: Callable[[str], Any] = int) -> Reading | None:
    return Reading(convert(hit[1]), quotes(hit)) if hit else None


def logged(pattern: str, convert: Callable[[str], Any] = int) -> Reader:
    """Return the reader of a knob whose resolved value is the first group of one log line."""
    return lambda _, evidence: from_hit(evidence.log.first(pattern), convert)


def prefix_caching(_: bool, evidence: Evidence) -> Reading | None:
    repeat = evidence.repeat
    if repeat is None:
        return None
    if repeat.hit is None or (not repeat.hit and repeat.prompt_tokens <= evidence.capacity.block_tokens):
        return Reading(None, (repeat.quote,), "unknown")
    return Reading(repeat.hit, (repeat.quote,), "inert" if evidence.knobs["prefix_caching"] > repeat.hit else None)


def drafting(requested: str, method: str | None, drafted: float, *lines: str) -> Reading:
    """Read the speculation method, which counts as on only if tokens were drafted."""
    if not drafted:
        return Reading("none", lines, None if requested == "none" else "inert")
    return Reading(method or ("unnamed" if requested == "none" else requested), lines)


def confirmed_by_pool(reading: Reading, evidence: Evidence) -> Reading:
    """Check a cache type against the KV cache's size, which must have changed with it."""
    pool = evidence.capacity.pool
    if pool is None:
        return reading.marked("unknown", "the engine did not report the size of its KV cache")
    reading = replace(reading, quotes=tuple(dict.fromkeys((*reading.quotes, pool.quote))))
    before = evidence.baseline.capacity.pool if evidence.baseline else None
    if not (before and before.bits and pool.bits) or before.bits == pool.bits:
        return reading
    ratio = before.tokens / pool.tokens * (pool.size / before.size if pool.size and before.size else 1)
    account = f"a token takes {ratio:.2f} times the baseline's KV memory"
    moved = ratio < 0.97 if pool.bits < before.bits else ratio > 1.03
    if moved:
        return replace(reading, quotes=(*reading.quotes, account))
    # With sliding windows or recurrent layers, the memory per token also depends on these.
    assert evidence.baseline
    alike = all(evidence.knobs.get(name) == evidence.baseline.knobs.get(name) for name in _POOL_SHAPERS)
    return reading.marked("inert" if alike else "unknown", account)
