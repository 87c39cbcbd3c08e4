"""The log's busiest stretch, sent as it arrived or faster: do its slowest requests wait much longer?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewright.checks.base import Need, Pair, Setup
from lanewright.checks.load.sweep import errors_text, has_more_errors, raise_unless_overloaded
from lanewright.checks.load.traffic import as_arrived
from lanewright.checks.replay.sending import Routed, attempt, salt
from lanewright.checks.result import Result
from lanewright.checks.timing import TimedCheck
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.spread import spread
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.turns import MOST_OUTPUT_TOKENS, MOST_TIMED_TOKENS
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_SHARE = 64  # requests in one trial of a comparison
_TAIL = 95


class ArrivalsCheck(TimedCheck):
    """A trial's time is the 95th percentile of its requests' latencies."""

    name, costly = "workload_arrivals", True
    sends = f"{_SHARE} of your requests at the times when they arrived, so some at once"
    needs: tuple[Need, ...] = ()

    def __init__(self, log: RequestLog, speedup: float) -> None:
        self._turns, self._speedup = log.busiest, speedup

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (1,) if setup.schedule == "alone" else super().trials(setup)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        """The trials of a round start at even steps through the stretch."""
        share = len(self._turns) if setup.schedule == "alone" else min(len(self._turns), _SHARE)
        steps = self.rule.trials[0]
        start = (len(self._turns) - share) * (trial % steps) // (steps - 1)
        salted, begun, requests = salt(f"{server.salt}arrivals {trial}"), set(), []
        for turn in self._turns[start : start + share]:
            # A conversation that was already going on has left its last turn in the cache.
            is_cold = turn.previous and turn.conversation not in begun
            begun.add(turn.conversation)
            notes = {
                "route": turn.route,
                "due": (turn.logged.arrived or 0) / self._speedup,
                "turn_before": turn.request(salted, most=1, earlier=True) if is_cold else None,
            }
            body = turn.request(salted, most=MOST_OUTPUT_TOKENS if turn.own_limit else MOST_TIMED_TOKENS)
            requests.append(TrialRequest(body=body, notes=notes))
        return Workload(requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        requests = workload.requests
        for notes in (each.notes for each in requests if each.notes["turn_before"]):
            await attempt(server, Routed(notes["route"], notes["turn_before"]), stream=False)
        traffic = await as_arrived(
            server.client,
            [(each.notes["due"], Routed(each.notes["route"], each.body)) for each in requests],
            lambda done: server.progress.step(f"{done} of {len(requests)} requests"),
        )
        await raise_unless_overloaded(server, traffic)
        if not (latencies := [reply.seconds for reply in traffic.served]):
            return {"fault": f"fails every request: {errors_text({'errors': traffic.errors})}", "broken": True}
        return {
            "seconds": float(np.percentile(latencies, _TAIL)),
            "spent": traffic.seconds,
            "errors": traffic.errors,
            "latencies": latencies,
            "first_tokens": [reply.first_token_seconds for reply in traffic.served],
        }

    def gross_fault(self, pair: Pair) -> str | None:
        return f"fails requests {self._pace}: {errors_text(pair.candidate)}" if has_more_errors(*pair) else None

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        return f"p{_TAIL} latency {self._pace}: {super().describe(found, margin, pairs)}"

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        if samples[0].get("errors"):
            return [Result(self.name, "fail", f"requests fail {self._pace}: {errors_text(samples[0])}")]
        return super().judge_alone(samples, setup)

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        return f"{len(self._turns)} requests {self._pace}: p{_TAIL} latency {samples[0]['seconds']:.3g} s"

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        timed = [sample for sample in samples if "fault" not in sample]
        figures = {
            "speedup": self._speedup,
            "errors": dict(sum((Counter(sample["errors"]) for sample in timed), Counter[str]())),
            "latency_seconds": spread(each for sample in timed for each in sample["latencies"]),
            "first_token_seconds": spread(each for sample in timed for each in sample["first_tokens"]),
        }
        return {self.name: figures} if timed else {}

    @property
    def _pace(self) -> str:
        return "at the recorded times" if self._speedup == 1 else f"at {self._speedup:g}× the recorded rate"
