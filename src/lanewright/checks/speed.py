"""Speed that is shown and not judged: after a short prompt, and for one server alone, at several prompt lengths."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from random import Random
from statistics import median
from typing import Any

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.result import Gain, Result
from lanewright.servers.profile import send_twice
from lanewright.servers.server import Server
from lanewright.stats.intervals import mean
from lanewright.stats.rules import RISK
from lanewright.stats.timing import DRIFT, ratio
from lanewright.workloads.prose import document
from lanewright.workloads.workload import Sample, TrialRequest, Workload

GAIN_TRIALS = 4
_LEAST_LENGTH_CHANGE = math.log(1.1)  # as few replies as a run has never show a smaller one
_SHALLOW_WORDS = 8
_OUTPUT_TOKENS, _FEWER_TOKENS = 17, 9  # the first comes with the prefill
_UNITS = {"first_token": "seconds", "decode_shallow": "tokens_per_second"}


class SpeedCheck(Check):
    """In a comparison it sends only the short prompt, since the turn's trials time the longer ones."""

    name, part, timed, needs = "speed", "speed", True, ("completions", "counts", "sizes")
    sends, judged = f"{GAIN_TRIALS} times, a short prompt", False

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (GAIN_TRIALS,)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        short = "".join(document(Random(f"{server.salt}shallow {trial}"), _SHALLOW_WORDS))
        if setup.schedule != "alone":
            return Workload(requests=[TrialRequest(body={"prompt": short, "max_tokens": _FEWER_TOKENS})])
        words = await server.prose(f"{server.salt}deep {trial}", setup.sizes.depth_tokens)
        text, half = "".join(words), "".join(words[: len(words) // 2])
        requests = [
            TrialRequest(body={"prompt": short, "max_tokens": _OUTPUT_TOKENS}),
            TrialRequest(body={"max_tokens": _OUTPUT_TOKENS}, prefix_letters=len(text)),
            TrialRequest(body={"max_tokens": _FEWER_TOKENS}, prefix_letters=len(half)),
        ]
        return Workload(text=text, requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        short, *longer = (body | server.exact_length for body in workload.bodies())
        await server.ping()  # wakes an engine that slept while the other side ran
        near = await server.client.generate(short, stream=True)
        point = speed_point(near.prompt_tokens, near.first_token_seconds, near.seconds_per_token)
        sample = {
            "points": [point],
            "first_token": near.first_token_seconds,
            "decode_shallow": point["decode_tokens_per_second"],
        }
        if not longer:
            return sample
        repeat = await send_twice(server, workload.text)
        far, midway = [await server.client.generate(body, stream=True) for body in longer]
        deep = speed_point(repeat.prompt_tokens, repeat.cold_seconds, far.seconds_per_token)
        return sample | {
            "empty": near.is_empty and far.is_empty,
            "points": [point, speed_point(midway.prompt_tokens, None, midway.seconds_per_token), deep],
            "prompt_tokens": repeat.prompt_tokens,
            "cached_tokens": repeat.cached_tokens,
            "cold_seconds": repeat.cold_seconds,
            "prefill": repeat.prompt_tokens / repeat.cold_seconds,
            "warm_prefill": repeat.warm_seconds,
            "decode_deep": deep["decode_tokens_per_second"],
        }

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> None:
        return None

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        if all(sample["empty"] for sample in samples):
            return [Result(self.name, "fail", "the server answers with no text")]
        prefill = median(sample["prefill"] for sample in samples)
        return [Result(self.name, "measured", f"prefill at {prefill:,.0f} tokens/s")]

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        for name, unit in _UNITS.items():
            yield from gain_of(name, unit, [[sample.get(name) for sample in pair] for pair in pairs], setup)

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        def middle(points: Sequence[Sample], name: str) -> float | None:
            values = [each[name] for each in points if each[name] is not None]
            return median(values) if values else None

        lengths = zip(*(sample["points"] for sample in samples), strict=True)
        return {"speed_by_depth": [{name: middle(points, name) for name in points[0]} for points in lengths]}


def gain_of(name: str, unit: str, pairs: Sequence[Sequence[float | None]], setup: Setup) -> Iterator[Gain]:
    """Yield the gain that these pairs show, if any. The candidate's figure is the baseline's, moved by the ratio."""
    unpaired = setup.schedule == "snapshot"
    values = [(before, after) for before, after in pairs if before and after]
    if len(values) < 2 or (unpaired and not setup.same_hardware):
        return
    befores, afters = zip(*values, strict=True)
    is_time, drift, baseline = unit == "seconds", 1 + DRIFT * unpaired, median(befores)
    better = ratio(befores, afters) if is_time else ratio(afters, befores)
    candidate = baseline / better.estimate if is_time else baseline * better.estimate
    yield Gain(name, unit, baseline, candidate, better.estimate, better.low / drift, better.high * drift)


def length_gain(name: str, lengths: Sequence[tuple[int, int]]) -> Iterator[Gain]:
    """Yield the change in the lengths of paired replies, if there are any."""
    if len(lengths) > 1 and any(map(any, lengths)):
        found = mean([math.log((old + 1) / (new + 1)) for old, new in lengths], RISK)
        reach = _LEAST_LENGTH_CHANGE * any(old != new for old, new in lengths)
        ends = min(found.low, found.estimate - reach), max(found.high, found.estimate + reach)
        before, after = (median(side) for side in zip(*lengths, strict=True))
        yield Gain(name, "tokens", before, after, *map(math.exp, (found.estimate, *ends)))


def speed_point(tokens: int, cold_seconds: float | None, seconds_per_token: float | None) -> Sample:
    decode = 1 / seconds_per_token if seconds_per_token else None
    return {"prompt_tokens": tokens, "first_token_seconds": cold_seconds, "decode_tokens_per_second": decode}
