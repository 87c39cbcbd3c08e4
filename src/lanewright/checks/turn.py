"""The typical turn: new tokens on a warm prefix, then a reply. This is the speed that is judged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from statistics import median
from typing import Any

from lanewright.checks.base import Need, Pair, Setup, first_fault
from lanewright.checks.sampled import SampledCheck
from lanewright.client import RefusedError
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import (
    SLOWDOWN,
    SLOWDOWN_IN_TURNS,
)
from lanewright.stats.spread import spread
from lanewright.workloads.prose import document
from lanewright.workloads.workload import Sample, TrialRequest, Workload

PREFIX_SEED = "turn prefix"


class TurnCheck(SampledCheck):
    """A turn of a conversation is not much slower."""

    name, rule, rule_in_turns, setting = "typical_turn", SLOWDOWN, SLOWDOWN_IN_TURNS, "slowdown"
    sends, timed = "one turn of a conversation", True
    needs: tuple[Need, ...] = ("completions", "counts", "sizes")

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        sizes = setup.sizes
        prefix = await server.prose(PREFIX_SEED, sizes.prefix_of(trial))
        first, *rest = document(Random(f"{server.salt}turn {trial}"), sizes.new_tokens + 1)
        whole = await server.fit([*prefix, f" {first}", *rest], await server.count("".join(prefix)) + sizes.new_tokens)
        warm_up = TrialRequest(body={"prompt": "".join(prefix) or "Hello there", "max_tokens": 1})
        return Workload(
            requests=[warm_up, TrialRequest(body={"prompt": "".join(whole), "max_tokens": sizes.output_tokens})]
        )

    async def measure(self, server: Server, workload: Workload) -> Sample:
        warm_up, turn = workload.bodies()
        await server.client.generate(warm_up)
        try:  # without ignore_eos a side could win by saying less
            reply = await server.client.generate(turn | server.exact_length, stream=True)
        except RefusedError as error:
            if not error.unparsed:
                raise
            return {"fault": "answers a turn with bytes that are no text", "broken": True}
        if reply.is_empty:
            return {"fault": "answers a turn with no text", "broken": True}
        # A server of an unknown kind cannot be told to ignore the end of its text, so its time is extrapolated.
        missing = turn["max_tokens"] - reply.output_tokens
        if missing > 0 and not (server.is_generic and reply.seconds_per_token):
            return {"fault": f"stops after {reply.output_tokens} of the {turn['max_tokens']} tokens asked for"}
        return {
            "seconds": reply.seconds + max(0, missing) * (reply.seconds_per_token or 0),
            "first_token_seconds": reply.first_token_seconds,
            "prompt_tokens": reply.prompt_tokens,
            "cached_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
        }

    def losses(self, pair: Pair) -> list[float]:
        return [math.log(pair.candidate["seconds"] / pair.baseline["seconds"])]

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        before, after = (median(sample["seconds"] for sample in side) for side in zip(*pairs, strict=True))
        return (
            f"median {before:.2f} s → {after:.2f} s; pair by pair {found.estimate:+.1%} "
            f"[{found.low:+.1%}, {found.high:+.1%}]; margin {margin:+.0%}, {len(pairs)} pairs"
        )

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        sizes, seconds = setup.sizes, median(sample["seconds"] for sample in samples)
        turn = f"{sizes.new_tokens} tokens on a warm {sizes.prefix_tokens:,}, and {sizes.output_tokens} out"
        return f"{turn}: {seconds:.2f} s"

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {} if first_fault(samples) else {"latency_seconds": spread(sample["seconds"] for sample in samples)}
