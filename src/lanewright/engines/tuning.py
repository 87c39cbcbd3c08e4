"""What `tune` may vary in an engine. Each engine's own `tuning.py` derives its axes from a `Situation`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from lanewright.engines.serving_traits import GIB
from lanewright.models.geometry import Geometry

GoalName = Literal["latency", "throughput", "context"]

ALL_LAYERS = 999
_KEPT_FREE = 3 * GIB // 2  # on each GPU, for the driver and the compute buffers
_UNKNOWN_CONTEXT = 4096


@dataclass(frozen=True)
class Axis:
    """The values of one knob that are worth a boot. Under a flag's name, True adds the flag and False removes it."""

    name: str
    values: Sequence[Any]  # numbers in ascending order, and cache types from the widest down
    default: Any = None  # what the engine does unasked; what its log shows outranks this
    usual: Any = None  # most often the best for this goal, so that all of these are tried together first
    needs: Mapping[str, Any] = field(default_factory=dict)  # values of other knobs that it cannot do without
    ordered: bool = True  # if so, the search steps along the values, and stops where they stop helping


@dataclass(frozen=True)
class Situation:
    """The goal, the lane, the model and the hardware."""

    goal: GoalName
    users: int = 1
    knobs: Mapping[str, Any] = field(default_factory=dict)  # as the lane sets them, or else as its engine showed them
    args: Sequence[str] = ()
    geometry: Geometry | None = None
    weights: int = 0  # bytes
    gpus: Sequence[int] = ()  # the bytes of each
    shares_device: bool = False
    cores: int | None = None  # physical ones that the engine may use; None on another host
    hardware_threads: int | None = None

    @property
    def context(self) -> int:
        return int(self.knobs.get("max_context") or (self.geometry and self.geometry.context) or _UNKNOWN_CONTEXT)

    @property
    def share_that_fits(self) -> float:
        """The share of the weights that the GPUs should hold beside a 16-bit cache for each slot."""
        if not (self.geometry and self.weights):
            return 1
        slots = self.knobs.get("max_sequences")
        per_slot = sum(
            2 * each.per_token * min(each.window or self.context, self.context) for each in self.geometry.layers
        )
        room = sum(self.gpus) - _KEPT_FREE * len(self.gpus) - per_slot * (slots if isinstance(slots, int) else 1)
        return min(1, max(0, room / self.weights))

    def at_most(self, name: str, value: int, default: int) -> Axis:
        """Return an axis that lowers a size to save memory, unless it is that low already."""
        own = self.knobs.get(name, default)
        return Axis(name, [value] if own > value else [], default, usual=value)


def doublings(least: int, most: int) -> list[int]:
    return [least << step for step in range(max(1, (most // least).bit_length()))]


def switch(name: str, *, default: bool | None = None, usual: bool = True) -> Axis:
    return Axis(name, (False, True), default, usual, ordered=False)


def threads(situation: Situation) -> Iterable[Axis]:
    """Decoding is bound by memory, so fewer threads than cores can be faster, and more are seldom so."""
    if cores := situation.cores:
        counts = {max(1, cores // 2), max(1, cores * 3 // 4), cores, situation.hardware_threads or cores}
        yield Axis("threads", sorted(counts), usual=cores)


def slots(situation: Situation, default: int) -> Iterable[Axis]:
    """Slots are only ever added: with fewer, production would queue requests that the trials never sent."""
    own = situation.knobs.get("max_sequences")
    own = own if isinstance(own, int) else default
    if situation.goal == "throughput" and own < situation.users:
        counts = {count for count in (*doublings(2, situation.users), situation.users) if count > own}
        yield Axis("max_sequences", sorted(counts), default, usual=situation.users)


def speculation(situation: Situation, lengths: Sequence[int], default_length: int) -> Iterable[Axis]:
    """N-gram lookup needs no second model. A lane that has a drafter of its own keeps that method as a choice."""
    own = situation.knobs.get("speculation", "none")
    yield Axis("speculation", ("none", "ngram"), "none", ordered=False)
    if own in ("none", "ngram"):
        yield Axis("speculative_tokens", lengths, default_length, needs={"speculation": "ngram"})
    else:
        yield Axis("speculative_tokens", (2, 3, 5, 8), needs={"speculation": own})


def gpu_layers(situation: Situation) -> Iterable[Axis]:
    """Offer every layer if the model should fit, and otherwise counts around the number that should."""
    if situation.gpus and (share := situation.share_that_fits) == 1:
        yield Axis("gpu_layers", [ALL_LAYERS], usual=ALL_LAYERS)
    elif situation.gpus and situation.geometry:
        likely, counts = layers_around(share, situation.geometry.depth)
        yield Axis("gpu_layers", counts, usual=likely)


def layers_around(share: float, depth: int) -> tuple[int, list[int]]:
    """Return that share of a model's layers, and the counts a few steps to either side of it."""
    likely, step = int(share * depth), max(1, depth // 16)
    return likely, sorted({min(depth, max(0, likely + step * steps)) for steps in range(-3, 4)})


def memory_share(situation: Situation, shares: Sequence[float], default: float) -> Iterable[Axis]:
    """A larger pool holds more or longer requests. On a shared device, the rest is not the lane's to take."""
    if situation.gpus and situation.goal != "latency" and not situation.shares_device:
        larger = [share for share in shares if share > situation.knobs.get("memory_utilization", default)]
        yield Axis("memory_utilization", larger, default, usual=shares[-1] if situation.goal == "context" else None)
