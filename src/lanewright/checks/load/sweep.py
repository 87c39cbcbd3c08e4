"""Sweep concurrency and arrival rate; and the burst on which the gate compares two sides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

from lanewright.checks.check import Check
from lanewright.checks.load import gauges
from lanewright.checks.load.traffic import Request, Traffic, at_concurrency, at_rate
from lanewright.checks.probes import replay, serving, slips, turn
from lanewright.checks.probes.base import GatedProbe, Sample, Shape, Trial
from lanewright.client import RefusedError, RequestError
from lanewright.progress import Progress
from lanewright.servers.server import Target
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import SLOWDOWN, SLOWDOWN_IN_TURNS
from lanewright.workloads.prose import document, heading
from lanewright.workloads.replay import Workload

NAME, ERRORS_NAME = "load", "load_errors"
_SHARES_OF_CAPACITY = (0.5, 0.9)
_LEAST_REQUESTS, _REQUESTS_PER_USER = 16, 4

Sweep = dict[str, Any]


@dataclass(frozen=True)
class LoadPlan:
    concurrency: tuple[int, ...] = (1, 2, 4, 8)
    rates: tuple[float, ...] | None = None  # by default, shares of the best throughput that concurrency reached
    requests: int | None = None  # at each level

    def with_rates_of(self, sweep: Sweep) -> LoadPlan:
        return replace(self, rates=tuple(level["rate"] for level in sweep["levels"] if level["rate"]))


async def _requests(ruler: Target, shape: Shape, workload: Workload | None, seed: str, count: int) -> list[Request]:
    """The user's own, or typical turns: a prefix that all share, then new text."""
    if workload:
        start = Random(seed).randrange(len(workload.turns))
        laps = (divmod(start + number, len(workload.turns)) for number in range(count))
        return [workload.turns[index].request(replay.salt(f"{seed} {lap}")) for lap, index in laps]
    prefix = "".join(await ruler.prose(turn.PREFIX_SEED, shape.prefix_tokens))
    _, *words = await ruler.fit(document(Random("load"), shape.new_tokens + 1), shape.new_tokens) or [""]
    random = Random(seed)
    news = ("".join([" ", *heading(random), *words]) for _ in range(count))
    return [ruler.request(prefix + new, shape.output_tokens, **ruler.exact_length) for new in news]


async def _raise_unless_overloaded(target: Target, traffic: Traffic) -> None:
    """Errors are results, unless they are those of a server that is gone, or that cannot stream at all."""
    errors = [reply for reply in traffic.replies if isinstance(reply, RequestError)]
    if len(errors) == len(traffic.replies) and not any(isinstance(error, RefusedError) for error in errors):
        raise errors[0]
    try:
        if errors:
            await target.nudge()
    except RefusedError as error:
        if error.status != 429 or not traffic.served:
            raise


async def sweep(target: Target, shape: Shape, plan: LoadPlan, workload: Workload | None, progress: Progress) -> Sweep:
    names = target.engine.metrics if target.engine else None
    levels, runs, served = [], [], []

    async def level(concurrency: int | None, rate: float | None) -> None:
        label = label_of({"concurrency": concurrency, "rate": rate})
        count = plan.requests or max(_LEAST_REQUESTS, _REQUESTS_PER_USER * (concurrency or 0))
        requests = await _requests(target, shape, workload, f"{target.salt}{label}", max(count, concurrency or 0))

        def done(so_far: int) -> None:
            if so_far % max(1, len(requests) // 100) == 0:
                progress.step(f"load, {label}: {so_far} of {len(requests)} requests")

        async with gauges.watched(target) as readings:
            send = partial(at_concurrency, concurrency=concurrency) if concurrency else partial(at_rate, rate=rate or 1)
            traffic = await send(target.client, requests, done=done)
        await _raise_unless_overloaded(target, traffic)
        preemptions = gauges.preemptions(readings, names)
        levels.append({"concurrency": concurrency, "rate": rate, **traffic.summary(), "preemptions": preemptions})
        runs.append(readings)
        served.extend(traffic.served)

    await at_concurrency(target.client, await _requests(target, shape, workload, f"{target.salt}warm-up", 1), 1)
    for concurrency in plan.concurrency:
        await level(concurrency, None)
    best = max((each["requests_per_second"] or 0 for each in levels), default=0)
    usual = [float(f"{best * share:.2g}") for share in _SHARES_OF_CAPACITY if best]
    for rate in usual if plan.rates is None else plan.rates:
        await level(None, rate)
    return {"levels": levels, "gauges": gauges.distributions(runs, served, names)}


def label_of(level: Sample) -> str:
    return f"{level['concurrency']} at once" if level["concurrency"] else f"{level['rate']:g} a second"


def errors_text(level: Sample) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in level["errors"].items())


def _failed(level: Sample) -> int:
    return int(sum(level["errors"].values()))


def _has_more_errors(before: Sample, after: Sample) -> bool:
    """Any error is too many where the baseline has none; otherwise chance is allowed a quarter more."""
    return _failed(after) > math.ceil(1.25 * _failed(before))


def judge_errors(baseline: Sweep | None, candidate: Sweep) -> Check:
    levels = candidate["levels"]
    sound = [level | {"errors": {}} for level in levels]
    for before, level in zip(baseline["levels"] if baseline else sound, levels, strict=True):
        if _has_more_errors(before, level):
            what = f"at {label_of(level)}, {_failed(level)} of {level['requests']} requests fail: {errors_text(level)}"
            return Check(ERRORS_NAME, "fail", what)
    if worst := next((level for level in levels if level["errors"]), None):
        return Check(ERRORS_NAME, "skipped", f"in the baseline too, requests fail at {label_of(worst)}")
    return Check(ERRORS_NAME, "pass", f"none of {sum(level['requests'] for level in levels)} requests fails")


def pressure_probe(plan: LoadPlan, shape: Shape) -> slips.ServingProbe:
    return serving.pressure_probe(max(2, *plan.concurrency), shape.prefix_tokens)


def burst_probe(plan: LoadPlan, workload: Workload | None) -> GatedProbe:
    """How long the last of many simultaneous requests takes, which is what a starved user waits."""
    users = max(plan.concurrency)

    async def trial(ruler: Target, shape: Shape, number: int) -> Trial:
        shape = replace(shape, prefix_tokens=shape.prefix_of(number))
        warm, *requests = await _requests(ruler, shape, workload, f"burst {number}", users + 1)

        async def run(target: Target) -> Sample:
            await at_concurrency(target.client, [{**warm, "max_tokens": 1}], 1)
            traffic = await at_concurrency(target.client, requests, users)
            await _raise_unless_overloaded(target, traffic)
            return {"seconds": traffic.seconds, "errors": traffic.errors}

        return run

    def describe(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
        return f"{users} at once: {turn.describe(found, margin, baseline, candidate)}"

    def lost(baseline: Sample, candidate: Sample) -> str | None:
        worse = _has_more_errors(baseline, candidate)
        return f"fails requests with {users} at once: {errors_text(candidate)}" if worse else None

    return GatedProbe(
        NAME,
        trial,
        SLOWDOWN,
        setting="slowdown",
        # A request that fails is quick, so only bursts that did the same work are compared.
        losses=lambda before, after: turn.slowdown(before, after) if _failed(before) == _failed(after) else [],
        describe=describe,
        timed=True,
        rule_in_turns=SLOWDOWN_IN_TURNS,
        lost=lost,
    )
