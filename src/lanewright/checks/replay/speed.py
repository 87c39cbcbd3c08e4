"""The user's requests, one at a time: are they as fast?"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from lanewright.checks.base import Need, Pair, Setup
from lanewright.checks.replay.sending import Routed, attempt, salt
from lanewright.checks.result import Result
from lanewright.checks.timing import TimedCheck, time_text
from lanewright.completion import Completion
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.spread import spread
from lanewright.stats.timing import WORKLOAD_SLOWDOWN, WORKLOAD_SLOWDOWN_IN_TURNS
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_LEAST_SHARE = 4  # turns in one trial, so that the trials are alike
_TIMES = {"latency_seconds": "seconds"} | {name: name for name in ("first_token_seconds", "per_token_seconds")}


class ReplaySpeedCheck(TimedCheck):
    """Each trial times its share of the turns. The first round covers them all."""

    name, costly, sends = "workload_speed", True, "some of your requests"
    needs: tuple[Need, ...] = ("counts",)
    rule, rule_in_turns = WORKLOAD_SLOWDOWN, WORKLOAD_SLOWDOWN_IN_TURNS

    def __init__(self, log: RequestLog) -> None:
        self._log, count = log, len(log.turns)
        self._share = max(math.ceil(count / self.rule.trials[0]), min(count, _LEAST_SHARE))

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        """Lay out the next requests. Each lap has a new salt, so the cache holds only what it would in use."""
        requests = []
        for position in range(trial * self._share, (trial + 1) * self._share):
            lap, at = divmod(position, len(self._log.turns))
            turn, salted = self._log.turns[at], salt(f"{server.salt}timed {lap}")
            before = turn.request(salted, most=1, earlier=True) if turn.previous else None
            requests.append(TrialRequest(body=turn.request(salted), notes={"turn": at, "turn_before": before}))
        return Workload(requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        replies = []
        for number, request in enumerate(workload.requests, 1):
            server.progress.step(f"request {number} of {len(workload.requests)}")
            at, route = request.notes["turn"], self._log.turns[request.notes["turn"]].route
            if before := request.notes["turn_before"]:  # in use, it has left its prefix in the cache
                await attempt(server, Routed(route, before), stream=False)
            reply = await attempt(server, Routed(route, request.body), stream=True)
            replies.append({"turn": at} | (_timed(reply, request.body) if isinstance(reply, Completion) else reply))
        return {"replies": replies}

    def gross_fault(self, pair: Pair) -> str | None:
        for before, after in zip(pair.baseline["replies"], pair.candidate["replies"], strict=True):
            where = self._log.turns[after["turn"]].where
            if "seconds" in before and "refused" in after:
                return f"answers {after['refused']} to {where}, which the baseline serves"
            if "seconds" in before and after.get("empty") and not before["empty"]:
                return f"gives an empty reply to {where}"
        return None

    def losses(self, pair: Pair) -> list[float]:
        times = _equal_work(pair)
        return [math.log(sum(after for _, after in times) / sum(before for before, _ in times))] if times else []

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        times = [each for pair in pairs for each in _equal_work(pair)]
        before = fmean(before for before, _ in times)
        refused = {reply["turn"] for pair in pairs for reply in pair.baseline["replies"] if "refused" in reply}
        return (
            f"mean {before:.3g} s → {before * (1 + found.estimate):.3g} s a request; {time_text(found)}; "
            f"margin {margin:+.0%}, {len(times)} requests"
        ) + (f"; {len(refused)} that the baseline refuses are left out" if refused else "")

    def seconds_spent(self, pairs: Sequence[Pair]) -> float:
        return float(sum(reply.get("seconds", 0) for pair in pairs for side in pair for reply in side["replies"]))


class ReplayOnceCheck(ReplaySpeedCheck):
    """For one server: each request is sent once, and must be answered."""

    name = "workload"

    def __init__(self, log: RequestLog) -> None:
        self._log, self._share = log, len(log.turns)

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (1,)

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        turns = self._log.turns
        faults = [
            f"{turn.where} gets {reply.get('refused', 'an empty reply' if 'empty' in reply else 'a garbled reply')}"
            for turn, reply in zip(turns, samples[0]["replies"], strict=True)
            if reply.get("empty", True)
        ]
        summary = f"{len(turns) - len(faults)} of {len(turns)} requests are answered"
        return [Result(self.name, "fail" if faults else "measured", summary, "\n".join(faults[:10]) or None)]

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        served = [reply for reply in samples[0]["replies"] if "seconds" in reply]
        return {name: spread(reply[key] for reply in served) for name, key in _TIMES.items()}


def _timed(reply: Completion, body: dict[str, Any]) -> Sample:
    return {
        "seconds": reply.seconds,
        "first_token_seconds": reply.first_token_seconds,
        "per_token_seconds": reply.seconds_per_token,
        "prompt_tokens": reply.prompt_tokens,
        "cached_tokens": reply.cached_tokens,
        "output_tokens": reply.output_tokens,
        # A call that was cut off by the length limit leaves nothing to show.
        "empty": reply.is_empty and not ("tools" in body and reply.finish_reason == "length"),
    }


def _equal_work(pair: Pair) -> list[tuple[float, ...]]:
    """Return each side's time for as many tokens as the shorter reply has, so that neither wins by saying less."""

    def seconds(reply: Sample, tokens: int) -> float:
        return float(reply["seconds"] - (reply["per_token_seconds"] or 0) * (reply["output_tokens"] - tokens))

    times = []
    for replies in zip(pair.baseline["replies"], pair.candidate["replies"], strict=True):
        if all("seconds" in reply for reply in replies):
            tokens = max(1, min(reply["output_tokens"] for reply in replies))
            times.append(tuple(seconds(reply, tokens) for reply in replies))
    return times
