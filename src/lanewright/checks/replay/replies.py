"""Each of the user's turns gets a whole reply from both sides. Did more go from right to wrong than the other way?"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.replay import comparing
from lanewright.checks.replay.comparing import Compared, compared
from lanewright.checks.replay.judging import CALLS, EXPECTED, REPLIES, Line, lines_of, places_text
from lanewright.checks.replay.outcomes import Said, outcome_of, outcome_text
from lanewright.checks.replay.sending import Routed, attempt, salt
from lanewright.checks.result import Gain, Result
from lanewright.checks.speed import length_gain
from lanewright.completion import Completion
from lanewright.servers.server import Server
from lanewright.stats.flips import Finding, repeats_for
from lanewright.stats.rules import Verdict
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.turns import MOST_OUTPUT_TOKENS, MOST_TIMED_TOKENS
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_SHARE = 8  # turns in one trial
_MOST_TURNS_AGAIN = 64
_MOST_LINES = 5
_LEAST_CACHED = 0.1  # of the baseline's prompt tokens, for a fall to be worth a warning
_VERDICTS: dict[Finding, Verdict] = {"no worse": "pass", "worse": "fail"}
_READ_THEM = "to read the replies, run it again with --keep-replies"
_MORE_REQUESTS = "give more requests, since so few cannot tell this from chance"


class ReplayRepliesCheck(Check):
    """The first round sends every turn as its client did. The second sends those that changed again, if it must."""

    name, part = REPLIES, "quality"
    sends = "each of your requests once, and those whose replies change a few more times"

    def __init__(self, log: RequestLog) -> None:
        self._log, self._judged = log, log.judged
        self._first_round = math.ceil(len(self._judged) / _SHARE)
        self._in_doubt: list[int] = []  # the turns that a second look is for

    @property
    def names(self) -> tuple[str, ...]:
        has_tools = any(turn.logged.body.get("tools") for turn in self._log.turns)
        has_expected = any(turn.expected is not None for turn in self._log.turns)
        return (REPLIES, *[CALLS] * has_tools, *[EXPECTED] * has_expected)

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return self._first_round, self._first_round + 1

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        if trial < self._first_round:
            places = self._judged[trial * _SHARE : (trial + 1) * _SHARE]
            return Workload(requests=[TrialRequest(body={}, notes={"turn": at, "salt": ""}) for at in places])
        places = self._in_doubt[:_MOST_TURNS_AGAIN]
        repeats = range(repeats_for(len(places)))
        notes = [{"turn": at, "salt": salt(f"again {repeat}")} for repeat in repeats for at in places]
        return Workload(requests=[TrialRequest(body={}, notes=each) for each in notes], sizes={"again": 1})

    async def measure(self, server: Server, workload: Workload) -> Sample:
        outcomes, said = [], []
        for request in workload.requests:
            at, turn = request.notes["turn"], self._log.turns[request.notes["turn"]]
            # vLLM refuses a limit that the context has no room for, and this one is not the client's.
            for most in (MOST_OUTPUT_TOKENS, MOST_TIMED_TOKENS)[: 1 if turn.own_limit else 2]:
                body = turn.request(request.notes["salt"], most=most)
                reply = await attempt(server, Routed(turn.route, body), turn.streams)
                if reply != {"refused": 400}:
                    break
            outcomes.append({"turn": at} | (outcome_of(turn, reply) if isinstance(reply, Completion) else reply))
            said.append(Said.of(reply) if isinstance(reply, Completion) else Said())
        return {"replies": outcomes, "_said": said, **workload.sizes}

    def results(self, pairs: Sequence[Pair], setup: Setup) -> list[Result]:
        first, again = self._compared(pairs, setup), None
        if len(pairs) > self._first_round:
            again = compared(self._log, pairs[self._first_round :], setup)
        served = [each for each in first if "refused" not in each.before]
        if not any("finish" in each.before for each in served):
            faults = ", ".join(sorted({outcome_text(each.before) for each in first}))
            remedy = "check that the lane serves their routes, and has the context for them"
            return [Result(REPLIES, "inconclusive", f"the baseline answers no request: {faults}", None, remedy)]
        if refused := [each for each in served if "refused" in each.after]:
            one, *more = (f"answers {each.after['refused']} to {each.turn.where}" for each in refused)
            return [Result(REPLIES, "fail", f"the candidate {one}, which the baseline serves", _some(more))]
        lines = lines_of(served, again, setup)
        self._in_doubt = [*dict.fromkeys(at for line in lines.values() for at in line.in_doubt)]
        return [_result(name, line, setup) for name, line in lines.items()]

    def _compared(self, pairs: Sequence[Pair], setup: Setup) -> list[Compared]:
        return compared(self._log, pairs[: self._first_round], setup)

    def run_fields(self, pairs: Sequence[Pair], setup: Setup) -> dict[str, Any]:
        return {"replay": comparing.replay_of(self._compared(pairs, setup), setup)}

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        refused = [each for each in self._compared(pairs, setup) if "refused" in each.before]
        for status in sorted({each.before["refused"] for each in refused}):
            places = places_text([each.turn.where for each in refused if each.before["refused"] == status])
            yield f"skipped {places}: the baseline answers {status}"
        before, after = (comparing.tally(side)["cached_share"] for side in zip(*pairs, strict=True))
        if before and after is not None and before > _LEAST_CACHED and after < before / 2:
            yield f"the cache serves {after:.0%} of your prompts' tokens, and in the baseline {before:.0%}"

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        sides = ((each.before, each.after) for each in self._compared(pairs, setup))
        lengths = [(old["output_tokens"], new["output_tokens"]) for old, new in sides if "finish" in old.keys() & new]
        return length_gain("workload_length", lengths)

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {REPLIES: comparing.tally(samples)}


def _result(name: str, line: Line, setup: Setup) -> Result:
    """One that is to be asked again has no remedy, and so gets another round."""
    verdict = _VERDICTS.get(line.finding, "inconclusive") if line.finding else "skipped"
    remedies: dict[Finding | None, str | None] = {"too few": _MORE_REQUESTS}
    remedies["worse"] = None if setup.plan.keep_replies else _READ_THEM
    evidence = None if verdict == "pass" else _some(line.losses)
    return Result(name, verdict, line.summary, evidence, remedies.get(line.finding), samples=line.samples)


def _some(lines: Sequence[str]) -> str | None:
    more = [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "\n".join([*lines[:_MOST_LINES], *more]) or None
