"""The typical turn: new tokens on a warm prefix, then a reply. This is the speed that the gate judges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from statistics import median

from lanewright.checks.probes.base import GatedProbe, Sample, Shape, Trial
from lanewright.client import RefusedError
from lanewright.servers.server import Target
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import SLOWDOWN, SLOWDOWN_IN_TURNS
from lanewright.workloads.prose import document

PREFIX_SEED = "turn prefix"


async def _trial(ruler: Target, shape: Shape, number: int) -> Trial:
    prefix = await ruler.prose(PREFIX_SEED, shape.prefix_of(number))
    first, *rest = document(Random(f"{ruler.salt}turn {number}"), shape.new_tokens + 1)
    whole = await ruler.fit([*prefix, f" {first}", *rest], await ruler.count("".join(prefix)) + shape.new_tokens)

    async def run(target: Target) -> Sample:
        await target.client.complete("".join(prefix) or "Hello there", 1)
        try:  # without ignore_eos a side could win by saying less
            reply = await target.client.complete("".join(whole), shape.output_tokens, stream=True, ignore_eos=True)
        except RefusedError as error:
            if not error.unparsed:
                raise
            return {"fault": "answers a turn with bytes that are no text", "broken": True}
        if reply.is_empty:
            return {"fault": "answers a turn with no text", "broken": True}
        if reply.output_tokens < shape.output_tokens:
            return {"fault": f"stops after {reply.output_tokens} of the {shape.output_tokens} tokens asked for"}
        return {
            "seconds": reply.seconds,
            "first_token_seconds": reply.first_token_seconds,
            "prompt_tokens": reply.prompt_tokens,
            "cached_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
        }

    return run


def slowdown(baseline: Sample, candidate: Sample) -> list[float]:
    return [math.log(candidate["seconds"] / baseline["seconds"])]


def describe(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
    before, after = (median(sample["seconds"] for sample in side) for side in (baseline, candidate))
    return (
        f"median {before:.2f} s → {after:.2f} s; pair by pair {found.estimate:+.1%} "
        f"[{found.low:+.1%}, {found.high:+.1%}]; margin {margin:+.0%}, {len(baseline)} pairs"
    )


TURN = GatedProbe(
    "typical_turn",
    _trial,
    SLOWDOWN,
    setting="slowdown",
    losses=slowdown,
    describe=describe,
    timed=True,
    rule_in_turns=SLOWDOWN_IN_TURNS,
)
