"""The user's own requests on both sides: are they as fast, and do they get the same answers?"""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import Any

from lanewright.checks.base import Need, Pair, Setup
from lanewright.checks.differences import Reading
from lanewright.checks.quality import QualityCheck
from lanewright.checks.readings import read_reply
from lanewright.checks.result import ALLOW_LOGPROBS, Result
from lanewright.checks.sampled import PairedCheck
from lanewright.checks.timing import TimedCheck, time_text
from lanewright.client import RefusedError
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.spread import spread
from lanewright.stats.timing import WORKLOAD_SLOWDOWN, WORKLOAD_SLOWDOWN_IN_TURNS
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_LEAST_SHARE = 4  # turns in one trial, so that the trials are alike


class ReplayCheck(PairedCheck):
    """Sends each trial's share of the user's requests. The first round covers them all."""

    costly, sends = True, "some of your requests"
    needs: tuple[Need, ...] = ()

    def __init__(self, log: RequestLog, share: int) -> None:
        self._log, self._share = log, share

    async def send(self, server: Server, request: TrialRequest) -> Sample:
        raise NotImplementedError

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        """Lay out the next requests. Each lap has a new salt, so the cache holds only what it would in use."""
        requests = []
        for position in range(trial * self._share, (trial + 1) * self._share):
            lap, index = divmod(position, len(self._log.turns))
            turn, salted = self._log.turns[index], salt(f"{server.salt}{self.timed} {lap}") if self.timed or lap else ""
            before = turn.request(salted, earlier=True) if turn.previous else None
            requests.append(TrialRequest(body=turn.request(salted), notes={"turn": index, "turn_before": before}))
        return Workload(requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        replies = []
        for number, request in enumerate(workload.requests, 1):
            server.progress.step(f"request {number} of {len(workload.requests)}")
            try:
                reply = await self.send(server, request)
            except RefusedError as error:
                await server.check_alive_after(error)
                reply = {"refused": error.status}  # the message may quote the user's text
            replies.append({"turn": request.notes["turn"], **reply})
        return {"_tops": [reply.pop("tops", []) for reply in replies], "replies": replies}

    def gross_fault(self, pair: Pair) -> str | None:
        for before, after in zip(pair.baseline["replies"], pair.candidate["replies"], strict=True):
            where = self._log.turns[after["turn"]].where
            if "refused" in before:
                continue
            if "refused" in after:
                return f"answers {after['refused']} to {where}, which the baseline serves"
            if after.get("empty") and not before["empty"]:
                return f"gives an empty reply to {where}"
            if before.get("finite") and not after["finite"]:
                return f"gives log-probabilities that are not finite for {where}"
        return None


class ReplayFidelityCheck(ReplayCheck, QualityCheck):
    """The replies start with the same distributions."""

    name, control_of, rounds, needs_same_model = "workload_fidelity", "fidelity", (2, 3, 4, 7, 12), True

    def __init__(self, log: RequestLog) -> None:
        ReplayCheck.__init__(self, log, max(math.ceil(len(log.turns) / self.rounds[0]), _LEAST_SHARE))
        QualityCheck.__init__(self)

    async def send(self, server: Server, request: TrialRequest) -> Sample:
        tops = (await read_reply(server, request.body))["tops"]
        finite = all(math.isfinite(chance) for top in tops for chance in top.values())
        return {"positions": sum(map(bool, tops)), "finite": finite, "tops": tops if finite else []}

    def readings(self, sample: Sample) -> list[Reading]:
        return [{"tops": tops} for tops in sample["_tops"]]

    def too_hard(self, samples: Sequence[Sample]) -> str | None:
        served = [reply for sample in samples for reply in sample["replies"] if "refused" not in reply]
        return "gives no log-probabilities" if served and not any(reply["positions"] for reply in served) else None

    def remedy_if_impossible(self, setup: Setup) -> str:
        return ALLOW_LOGPROBS


class ReplaySpeedCheck(ReplayCheck, TimedCheck):
    """The requests are not much slower."""

    name, part, needs = "workload_speed", "speed", ("counts",)
    rule, rule_in_turns = WORKLOAD_SLOWDOWN, WORKLOAD_SLOWDOWN_IN_TURNS

    def __init__(self, log: RequestLog) -> None:
        count = len(log.turns)
        super().__init__(log, max(math.ceil(count / self.rule.trials[0]), min(count, _LEAST_SHARE)))

    async def send(self, server: Server, request: TrialRequest) -> Sample:
        if before := request.notes["turn_before"]:  # in use, it has left its prefix in the cache
            await server.client.generate(before | {"max_tokens": 1})
        reply = await server.client.generate(request.body, stream=True)
        return {
            "seconds": reply.seconds,
            "first_token_seconds": reply.first_token_seconds,
            "per_token_seconds": reply.seconds_per_token,
            "prompt_tokens": reply.prompt_tokens,
            "cached_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
            # A call that was cut off by the length limit leaves nothing to show.
            "empty": reply.is_empty and not ("tools" in request.body and reply.finish_reason == "length"),
        }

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
        ReplayCheck.__init__(self, log, len(log.turns))

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (1,)

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        turns = self._log.turns
        faults = [
            f"{turn.where} gets {reply.get('refused', 'an empty reply')}"
            for turn, reply in zip(turns, samples[0]["replies"], strict=True)
            if reply.get("refused") or reply["empty"]
        ]
        summary = f"{len(turns) - len(faults)} of {len(turns)} requests are answered"
        return [Result(self.name, "fail" if faults else "measured", summary, "\n".join(faults[:10]) or None)]

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        served = [reply for reply in samples[0]["replies"] if "refused" not in reply]
        names = {"latency_seconds": "seconds"} | {name: name for name in ("first_token_seconds", "per_token_seconds")}
        return {name: spread(reply[key] for reply in served) for name, key in names.items()}


def salt(seed: str) -> str:
    return f"[{Random(seed).randrange(10**6):06}] "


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
