"""What production needs to know of an engine: how it sleeps, and how it sizes its cache."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from lanewright.client import Client
from lanewright.errors import LanewrightError
from lanewright.models.geometry import Geometry
from lanewright.models.outline import Outline

GIB = 1 << 30


@dataclass(frozen=True)
class OwnSleep:
    """How an engine frees its device without exiting, and takes it back."""

    knob: str  # which turns it on, and whose reader tells from the log whether memory was freed
    sleep: Callable[[Client, bool], Awaitable[None]]  # true discards the weights; false moves them to the host
    wake: Callable[[Client, bool], Awaitable[None]]
    can_reload: Callable[
        [Mapping[str, Any]], bool
    ]  # whether a wake restores all the weights of a lane with these knobs


class Range(NamedTuple):
    """The least and the most that a size can be, in bytes. The most is infinite where nothing bounds it."""

    low: float
    high: float


UNBOUNDED = Range(0, inf)


@dataclass(frozen=True)
class Sizing:
    """All that an estimate of a lane's memory starts from."""

    geometry: Geometry
    weights: int
    knobs: Mapping[str, Any]
    args: Sequence[str]
    env: Mapping[str, str]
    gpus: Sequence[int]  # the total bytes of each that the lane can see
    measured_pool: int | None = None
    cpu_flags: Collection[str] = ()  # where it runs on this machine's CPU
    version: str | None = None  # of the engine
    draft: Outline | None = None
    other_files: int = 0  # the bytes of its projector and adapters


@dataclass(frozen=True)
class CacheSize:
    """The size of a KV cache, summed over the GPUs that share the model."""

    dtype: str
    token_bytes: float
    request_bytes: int  # at the full context, with windows and recurrent state
    context: int
    pool_bytes: int | None
    pool_tokens: int | None


@dataclass(frozen=True)
class Footprint:
    """The likeliest sizes, and the ranges by which a plan is judged."""

    cache: CacheSize
    resident: Sequence[int] | None = None  # on each GPU, or else on the host
    notes: Sequence[str] = ()
    resident_range: Sequence[Range] | None = None
    pool_range: Range = UNBOUNDED
    holds_a_request: bool | None = None  # None where the ranges allow either
    holds_its_sequences: bool | None = True  # where each needs a part of the pool from the start


def _unknown_footprint(*_: object) -> Footprint:
    raise LanewrightError("this engine's memory cannot be estimated", remedy="measure it with `lanewright bench`")


@dataclass(frozen=True)
class ServingTraits:
    """How an engine behaves in production: its port, its memory, its load and its sleep."""

    usual_port: int = 8000
    cache_types: tuple[str, ...] = ()  # worth comparing
    footprint: Callable[[Sizing, str | None], Footprint] = _unknown_footprint  # with that cache type, or the lane's
    proven_on_twins: tuple[str, ...] = ()  # knobs whose earlier proof stands where a boot shows nothing of them
    in_flight: tuple[str, ...] = ()  # gauges that add up to the requests which it has not finished
    own_sleep: OwnSleep | None = None
    has_props: bool = False  # it has llama.cpp's /props, a part of which the gateway shows


def padded(size: int, unit: int) -> int:
    return -(-size // unit) * unit
