"""Does the server work at all? A completion, a chat and a longer reply must each be sound."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.pooling import pooling_fault
from lanewright.checks.result import REPAIR_BASELINE, Result
from lanewright.checks.text_faults import is_noise, repeats
from lanewright.client import RefusedError
from lanewright.completion import Completion
from lanewright.servers.server import Server
from lanewright.workloads.workload import Sample, Workload

_PROMPT, _OUTPUT_TOKENS = "The river rose in the night, and by morning the", 8
_REFUSED, _MISSING = "a request for log-probabilities is refused", "the reply has no log-probabilities"
_LIST = "".join(f"Crate {number} is on the north quay.\n" for number in range(11, 30))
_GIVEN = _LIST.index("Crate 16") + len("Crate")
_LIST_TOKENS = 40
_STUCK_LETTERS = 12  # a weak model may repeat a whole line, but only a broken engine repeats a word


async def health_fault(server: Server) -> str | None:
    """Return what is wrong with a short completion, if anything is."""
    if server.pooling:
        return await pooling_fault(server)
    try:
        reply = await server.client.complete(_PROMPT, _OUTPUT_TOKENS, logprobs=1)
    except RefusedError as error:
        if error.turned_away:
            raise
        plain = await server.client.complete(_PROMPT, _OUTPUT_TOKENS)  # raises if the trouble is a wider one
        return _text_fault(plain) or f"{_REFUSED} ({error.what})"
    if not all(math.isfinite(token.logprob) for token in reply.tokens):
        return "the reply's log-probabilities are not finite"
    return _text_fault(reply) or (None if reply.tokens else _MISSING)


def _text_fault(reply: Completion) -> str | None:
    if not reply.text.strip():
        return "the reply has no text"
    return "the reply is only punctuation, or one character repeated" if is_noise(reply.text) else None


class HealthCheck(Check):
    """A completion has words and finite log-probabilities."""

    name, blocking, needs, part = "health", True, ("completions",), None

    async def measure(self, server: Server, workload: Workload) -> Sample:
        fault = await health_fault(server)
        return {"fault": fault} if fault else {}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        before, after = pairs[0].baseline.get("fault", ""), pairs[-1].candidate.get("fault")
        if after is None:
            return Result(self.name, "pass", "the reply has text and finite log-probabilities")
        if after == before or (_REFUSED in before and _REFUSED in after):
            return Result(self.name, "skipped", f"in the baseline too, {before}")
        return Result(self.name, "fail", after)

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        """With no baseline to show that log-probabilities are on offer, their absence is no fault."""
        if (fault := samples[0].get("fault", "")).startswith((_REFUSED, _MISSING)):
            return [Result(self.name, "skipped", fault)]
        return super().judge_alone(samples, setup)

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        if fault := pairs[0].baseline.get("fault"):
            yield f"the baseline is not sound: {fault}"


class StillHealthyCheck(HealthCheck):
    """The candidate is as healthy at the end of a run as it was at the start. Only a new fault is reported."""

    costly, lazy_baseline, worth_a_boot, sends = True, True, False, ""

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (1,) if setup.schedule == "alone" else (2,)

    def is_faulty(self, sample: Sample) -> bool:
        return False  # the baseline's first sample stands

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        return [result for result in super().judge_alone(samples, setup) if result.verdict == "fail"]


class ChatCheck(Check):
    """A chat is answered. Plain completions never meet the chat template."""

    name = "chat"

    async def measure(self, server: Server, workload: Workload) -> Sample:
        try:
            reply = await server.client.chat([{"role": "user", "content": "Name one kind of boat."}], 16)
        except RefusedError as error:
            if error.turned_away:
                raise
            # A base model has no chat template, which is no fault of its engine.
            return {"fault": error.what, "not_offered": error.status < 500 or "template" in error.body.lower()}
        if not reply.text.strip():
            return {"fault": "a chat reply has no text"}
        if is_noise(reply.text):
            return {"fault": f"a chat reply is noise: {reply.text!r}"}
        return {"reply": reply.text, "prompt_tokens": reply.prompt_tokens}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        [(baseline, candidate)] = pairs
        if "fault" not in candidate:
            return Result(self.name, "pass", f"a chat request is answered: {candidate['reply']!r}")
        if "fault" not in baseline:
            return Result(self.name, "fail", candidate["fault"])
        if candidate.get("not_offered"):
            return Result(self.name, "skipped", f"the baseline cannot chat either: {baseline['fault']}")
        return Result(self.name, "inconclusive", f"neither side can chat: {candidate['fault']}", remedy=REPAIR_BASELINE)

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        before, after = (sample.get("prompt_tokens") for sample in pairs[0])
        if before and after and before != after:
            yield (
                f"a chat is now worded differently ({before} → {after} tokens), "
                "and only a grossly wrong template would fail a check; read some replies"
            )


class GenerationCheck(Check):
    """A reply stays right after its first token.

    The quality checks read one token at a time, so they cannot see a draft, a decode graph or a recurrent state go
    wrong. A counted list has one right continuation, and makes a drafter's guesses be accepted and rejected in turn.
    """

    name, needs = "generation", ("completions",)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        reply = (await server.client.complete(_LIST[:_GIVEN], _LIST_TOKENS, **server.exact_length)).text
        is_right = "\n" in reply.strip() and _LIST[_GIVEN:].strip().startswith(reply.strip())
        return {"reply": reply, "right": is_right}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        [(baseline, candidate)] = pairs
        reply, quoted = candidate["reply"], repr(candidate["reply"][:200])
        if candidate["right"]:
            return Result(self.name, "pass", f"a counted list is continued for {_LIST_TOKENS} tokens without a mistake")
        if not baseline:
            return Result(self.name, "fail", "it garbles a counted list", quoted)
        if baseline["right"]:
            return Result(self.name, "fail", "it garbles a counted list that the baseline continues", quoted)
        if is_noise(reply) or repeats(reply, _STUCK_LETTERS):
            summary = "it continues a counted list with noise, and the baseline cannot continue one either"
            return Result(self.name, "inconclusive", summary, quoted, REPAIR_BASELINE)
        return Result(self.name, "skipped", "the baseline cannot continue a counted list either")
