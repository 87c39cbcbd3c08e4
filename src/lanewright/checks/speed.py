"""Speed at several prompt lengths: prefill, time to first token, a warm repeat, and decode. Shown, not judged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from random import Random
from statistics import median
from typing import Any

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.result import Gain, Result
from lanewright.servers.profile import send_twice
from lanewright.servers.server import Server
from lanewright.stats.rules import (
    DRIFT,
    ratio,
)
from lanewright.workloads.prose import document
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_TRIALS = 4
_SHALLOW_WORDS = 8
_OUTPUT_TOKENS = 17  # the first comes with the prefill
_UNITS = {
    "prefill": "tokens_per_second",
    "first_token": "seconds",
    "warm_prefill": "seconds",
    "decode_shallow": "tokens_per_second",
    "decode_deep": "tokens_per_second",
}


class SpeedCheck(Check):
    """Measures what a change buys."""

    name, timed, needs = "speed", True, ("completions", "counts", "sizes")
    sends, judged = f"{_TRIALS} times, a long prompt and five requests around it", False

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (_TRIALS,)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        words = await server.prose(f"{server.salt}deep {trial}", setup.sizes.depth_tokens)
        short = "".join(document(Random(f"{server.salt}shallow {trial}"), _SHALLOW_WORDS))
        text, half = "".join(words), "".join(words[: len(words) // 2])
        requests = [
            TrialRequest(body={"prompt": short, "max_tokens": _OUTPUT_TOKENS}),
            TrialRequest(body={"max_tokens": _OUTPUT_TOKENS}, prefix_letters=len(text)),
            TrialRequest(body={"max_tokens": _OUTPUT_TOKENS // 2 + 1}, prefix_letters=len(half)),
        ]
        return Workload(text=text, requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        short, whole, half = (body | server.exact_length for body in workload.bodies())
        await server.ping()  # wakes an engine that slept while the other side ran
        near = await server.client.generate(short, stream=True)
        repeat = await send_twice(server, workload.text)
        far = await server.client.generate(whole, stream=True)
        midway = await server.client.generate(half, stream=True)
        points = [
            speed_point(near.prompt_tokens, near.first_token_seconds, near.seconds_per_token),
            speed_point(midway.prompt_tokens, None, midway.seconds_per_token),
            speed_point(repeat.prompt_tokens, repeat.cold_seconds, far.seconds_per_token),
        ]
        return {
            "empty": near.is_empty and far.is_empty,
            "points": points,
            "prompt_tokens": repeat.prompt_tokens,
            "cached_tokens": repeat.cached_tokens,
            "cold_seconds": repeat.cold_seconds,
            "prefill": repeat.prompt_tokens / repeat.cold_seconds,
            "first_token": near.first_token_seconds,
            "warm_prefill": repeat.warm_seconds,
            "decode_shallow": points[0]["decode_tokens_per_second"],
            "decode_deep": points[-1]["decode_tokens_per_second"],
        }

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> None:
        return None

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        if all(sample["empty"] for sample in samples):
            return [Result(self.name, "fail", "the server answers with no text")]
        prefill = median(sample["prefill"] for sample in samples)
        return [Result(self.name, "measured", f"prefill at {prefill:,.0f} tokens/s")]

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        unpaired = setup.schedule == "snapshot"
        if unpaired and not setup.same_hardware:
            return
        drift = 1 + DRIFT * unpaired
        for name, unit in _UNITS.items():
            values = [(a[name], b[name]) for a, b in pairs if a[name] and b[name]]
            if len(values) > 1:
                before, after = zip(*values, strict=True)
                better = ratio(before, after) if unit == "seconds" else ratio(after, before)
                low, high = better.low / drift, better.high * drift
                yield Gain(name, unit, median(before), median(after), better.estimate, low, high)

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        def middle(points: Sequence[Sample], name: str) -> float | None:
            values = [each[name] for each in points if each[name] is not None]
            return median(values) if values else None

        lengths = zip(*(sample["points"] for sample in samples), strict=True)
        return {"speed_by_depth": [{name: middle(points, name) for name in points[0]} for points in lengths]}


def speed_point(tokens: int, cold_seconds: float | None, seconds_per_token: float | None) -> Sample:
    decode = 1 / seconds_per_token if seconds_per_token else None
    return {"prompt_tokens": tokens, "first_token_seconds": cold_seconds, "decode_tokens_per_second": decode}
