"""Load: a sweep of concurrency and arrival rate, a timed burst, and priority."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from random import Random
from typing import Any

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.load import gauges
from lanewright.checks.load.traffic import Request, Traffic, at_concurrency, at_rate
from lanewright.checks.plan import LoadPlan
from lanewright.checks.replay.sending import Routed, salt
from lanewright.checks.result import Result
from lanewright.checks.timing import TimedCheck
from lanewright.checks.turn import PREFIX_SEED
from lanewright.client import RefusedError, RequestError
from lanewright.engines.priority_probe import probe_priority
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.workloads.prose import document, heading
from lanewright.workloads.turns import length_field
from lanewright.workloads.workload import Sample, Sizes, TrialRequest, Workload

_SHARES_OF_CAPACITY = (0.5, 0.9)
_LEAST_REQUESTS, _REQUESTS_PER_USER = 16, 4
_MOST_SLOTS = 32


class SweepCheck(Check):
    """No more requests fail under load. The rates that the first side is swept at are the second's too."""

    name, needs, sends = "load_errors", ("sizes",), "many requests at once"
    timed, costly, part = True, True, "speed"

    def __init__(self, plan: LoadPlan) -> None:
        self._plan, self._rates = plan, plan.rates

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        """Lay out one request to warm up with, and then those of each level."""
        rates = _SHARES_OF_CAPACITY if self._rates is None else self._rates
        counts = [1, *map(self._count, self._plan.concurrency), *(self._count(0) for _ in rates)]
        return await _turns(server, setup, setup.sizes, f"{server.salt}sweep", counts)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        server.progress.note(f"sweeping the load on the {server.role}")
        bodies, levels, readings, served = _bodies(server, workload), [], [], []

        async def run_level(concurrency: int | None, rate: float | None) -> None:
            level = {"concurrency": concurrency, "rate": rate}
            requests = list(islice(bodies, self._count(concurrency or 0)))

            def done(so_far: int) -> None:
                if so_far % max(1, len(requests) // 100) == 0:
                    server.progress.step(f"load, {label_of(level)}: {so_far} of {len(requests)} requests")

            send = partial(at_concurrency, concurrency=concurrency) if concurrency else partial(at_rate, rate=rate or 1)
            async with gauges.watched(server) as seen:
                traffic = await send(server.client, requests, done=done)
            await raise_unless_overloaded(server, traffic)
            levels.append(level | traffic.summary() | {"preemptions": gauges.preemptions(seen, server.engine.metrics)})
            readings.append(seen)
            served.extend(traffic.served)

        await at_concurrency(server.client, [next(bodies)], 1)
        for concurrency in self._plan.concurrency:
            await run_level(concurrency, None)
        if self._rates is None:
            best = max((level["requests_per_second"] or 0 for level in levels), default=0)
            self._rates = tuple(float(f"{best * share:.2g}") for share in _SHARES_OF_CAPACITY if best)
        for rate in self._rates:
            await run_level(None, rate)
        return {"levels": levels, "gauges": gauges.distributions(readings, served, server.engine.metrics)}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        levels = pairs[0].candidate["levels"]
        expected: list[Sample] = pairs[0].baseline.get("levels") or [{"errors": {}}] * len(levels)
        for before, level in zip(expected, levels, strict=True):
            if has_more_errors(before, level):
                what = f"{_failed(level)} of {level['requests']} requests fail: {errors_text(level)}"
                return Result(self.name, "fail", f"at {label_of(level)}, {what}")
        if worst := next((level for level in levels if level["errors"]), None):
            return Result(self.name, "skipped", f"in the baseline too, requests fail at {label_of(worst)}")
        return Result(self.name, "pass", f"none of {sum(level['requests'] for level in levels)} requests fails")

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {"load": samples[0]}

    def _count(self, concurrency: int) -> int:
        return max(concurrency, self._plan.requests or max(_LEAST_REQUESTS, _REQUESTS_PER_USER * concurrency))


class BurstCheck(TimedCheck):
    """The last of many simultaneous requests, which is what a starved user waits for, is not much slower."""

    name, needs, sends, costly = "load", ("sizes",), "a burst of requests", True

    def __init__(self, plan: LoadPlan) -> None:
        self._users = max(plan.concurrency)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        sizes = replace(setup.sizes, prefix_tokens=setup.sizes.prefix_of(trial))
        return await _turns(server, setup, sizes, f"{server.salt}burst {trial}", [self._users + 1])

    async def measure(self, server: Server, workload: Workload) -> Sample:
        warm_up, *requests = _bodies(server, workload)
        await at_concurrency(server.client, [_one_token(warm_up)], 1)
        traffic = await at_concurrency(server.client, requests, self._users)
        await raise_unless_overloaded(server, traffic)
        replies = [
            {"first_token_seconds": each.first_token_seconds, "per_token_seconds": each.seconds_per_token}
            for each in traffic.served
        ]
        return {"seconds": traffic.seconds, "errors": traffic.errors, "replies": replies}

    def losses(self, pair: Pair) -> list[float]:
        # A request that fails is quick, so only bursts that did the same work are compared.
        return super().losses(pair) if _failed(pair.baseline) == _failed(pair.candidate) else []

    def gross_fault(self, pair: Pair) -> str | None:
        worse = has_more_errors(*pair)
        return f"fails requests with {self._users} at once: {errors_text(pair.candidate)}" if worse else None

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        return f"{self._users} at once: {super().describe(found, margin, pairs)}"


class PriorityCheck(Check):
    """An urgent request overtakes a queue."""

    name, needs = "priority", ("completions",)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        slots = (
            max(setup.plan.load.concurrency) if setup.plan.load else (setup.candidate.knobs or {}).get("max_sequences")
        )
        return Workload(sizes={"slots": slots if isinstance(slots, int) else _MOST_SLOTS})

    async def measure(self, server: Server, workload: Workload) -> Sample:
        tried = await probe_priority(server.client, workload.sizes["slots"], server.context)
        return {"works": tried.works, "summary": tried.quote}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        works, summary = pairs[0].candidate["works"], pairs[0].candidate["summary"]
        if works is None:
            remedy = "give at least the number of requests that the server runs at once, with --concurrency"
            return Result(self.name, "inconclusive", summary, remedy=remedy)
        remedy = "vLLM needs scheduling_policy: priority; llama.cpp has no priorities"
        return Result(self.name, "pass", summary) if works else Result(self.name, "fail", summary, remedy=remedy)


async def _turns(server: Server, setup: Setup, sizes: Sizes, seed: str, counts: Sequence[int]) -> Workload:
    """Lay out groups of requests: the user's own, or typical turns with a prefix that all share and then new text."""
    random, requests = Random(seed), []
    if log := setup.plan.workload:
        for group, count in enumerate(counts):
            start = random.randrange(len(log.turns))
            laps = (divmod(start + number, len(log.turns)) for number in range(count))
            for lap, at in laps:
                body = log.turns[at].request(salt(f"{seed} {group} {lap}"))
                requests.append(TrialRequest(body=body, notes={"route": log.turns[at].route}))
        return Workload(requests=requests)
    prefix = "".join(await server.prose(PREFIX_SEED, sizes.prefix_tokens))
    _, *words = await server.fit(document(Random("load"), sizes.new_tokens + 1), sizes.new_tokens) or [""]
    for _ in range(sum(counts)):
        body = {"prompt": "".join([" ", *heading(random), *words]), "max_tokens": sizes.output_tokens}
        requests.append(TrialRequest(body=body, prefix_letters=len(prefix)))
    return Workload(text=prefix, requests=requests)


def _bodies(server: Server, workload: Workload) -> Iterator[Request]:
    """Yield the requests, with built-in ones on whichever route the server has."""
    for request in workload.requests:
        body = workload.body(request)
        if route := request.notes.get("route"):
            yield Routed(route, body)
        else:
            yield server.request(body["prompt"], body["max_tokens"], **server.exact_length)


def _one_token(request: Request) -> Request:
    if isinstance(request, Routed):
        return Routed(request.path, request.body | {length_field(request.path): 1})
    return {**request, "max_tokens": 1}


async def raise_unless_overloaded(server: Server, traffic: Traffic) -> None:
    """Raise if the server is gone, or cannot stream at all. Other errors are results."""
    errors = [reply for reply in traffic.replies if isinstance(reply, RequestError)]
    if len(errors) == len(traffic.replies) and not any(isinstance(error, RefusedError) for error in errors):
        raise errors[0]
    try:
        if errors:
            await server.ping()
    except RefusedError as error:
        if error.status != 429 or not traffic.served:
            raise


def label_of(level: Sample) -> str:
    return f"{level['concurrency']} at once" if level["concurrency"] else f"{level['rate']:g} a second"


def errors_text(level: Sample) -> str:
    return ", ".join(f"{count} {kind}" for kind, count in level["errors"].items())


def _failed(level: Sample) -> int:
    return int(sum(level["errors"].values()))


def has_more_errors(before: Sample, after: Sample) -> bool:
    """Any error is too many where the baseline has none; otherwise chance is allowed a quarter more."""
    return _failed(after) > math.ceil(1.25 * _failed(before))
