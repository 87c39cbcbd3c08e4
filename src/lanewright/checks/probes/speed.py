"""Speed: prefill, time to first token, a warm repeat, and decode near the start and at depth. Shown, not judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import median

from lanewright.checks.probes import warm_repeat
from lanewright.checks.probes.base import Probe, Sample, Shape, Trial
from lanewright.client import Completion
from lanewright.servers.server import Target
from lanewright.stats.rules import ratio
from lanewright.workloads.prose import document

TRIALS = 4
_SHALLOW_WORDS = 8
_OUTPUT_TOKENS = 17  # the first comes with the prefill
_UNITS = {
    "prefill": "tokens_per_second",
    "first_token": "seconds",
    "warm_prefill": "seconds",
    "decode_shallow": "tokens_per_second",
    "decode_deep": "tokens_per_second",
}


@dataclass(frozen=True)
class Gain:
    name: str
    unit: str
    baseline: float
    candidate: float
    ratio: float  # above 1 where the candidate is better
    low: float
    high: float

    @classmethod
    def exact(cls, name: str, unit: str, baseline: float, candidate: float, ratio: float) -> Gain:
        return cls(name, unit, baseline, candidate, ratio, ratio, ratio)


def decode_rate(reply: Completion) -> float | None:
    return 1 / reply.seconds_per_token if reply.seconds_per_token else None


def point(depth: int, cold_seconds: float | None, reply: Completion) -> Sample:
    return {"prompt_tokens": depth, "first_token_seconds": cold_seconds, "decode_tokens_per_second": decode_rate(reply)}


def by_depth(samples: Sequence[Sample]) -> list[Sample]:
    """The median of the trials at each depth."""

    def middle(points: Sequence[Sample], name: str) -> float | None:
        values = [each[name] for each in points if each[name] is not None]
        return median(values) if values else None

    stations = zip(*(sample["points"] for sample in samples), strict=True)
    return [{name: middle(points, name) for name in points[0]} for points in stations]


async def _trial(ruler: Target, shape: Shape, number: int) -> Trial:
    words = await ruler.prose(f"{ruler.salt}deep {number}", shape.depth)
    deep, half = "".join(words), "".join(words[: len(words) // 2])
    shallow = "".join(document(Random(f"{ruler.salt}shallow {number}"), _SHALLOW_WORDS))

    async def run(target: Target) -> Sample:
        await target.client.nudge()  # wakes an engine that slept while the other side ran
        near = await target.client.complete(shallow, _OUTPUT_TOKENS, stream=True, ignore_eos=True)
        repeat = await warm_repeat.measure(target, deep)
        far = await target.client.complete(deep, _OUTPUT_TOKENS, stream=True, ignore_eos=True)
        midway = await target.client.complete(half, _OUTPUT_TOKENS // 2 + 1, stream=True, ignore_eos=True)
        return {
            "empty": near.is_empty and far.is_empty,
            "points": [
                point(near.prompt_tokens, near.first_token_seconds, near),
                point(midway.prompt_tokens, None, midway),
                point(repeat.prompt_tokens, repeat.cold_seconds, far),
            ],
            "prompt_tokens": repeat.prompt_tokens,
            "cached_tokens": repeat.cached_tokens,
            "cold_seconds": repeat.cold_seconds,
            "prefill": repeat.prompt_tokens / repeat.cold_seconds,
            "first_token": near.first_token_seconds,
            "warm_prefill": repeat.warm_seconds,
            "decode_shallow": decode_rate(near),
            "decode_deep": decode_rate(far),
        }

    return run


def gains(baseline: Sequence[Sample], candidate: Sequence[Sample]) -> list[Gain]:
    found = []
    for name, unit in _UNITS.items():
        pairs = [(a[name], b[name]) for a, b in zip(baseline, candidate, strict=True) if a[name] and b[name]]
        if len(pairs) > 1:
            before, after = zip(*pairs, strict=True)
            better = ratio(before, after) if unit == "seconds" else ratio(after, before)
            found.append(Gain(name, unit, median(before), median(after), better.estimate, better.low, better.high))
    return found


SPEED = Probe("speed", _trial, timed=True)
