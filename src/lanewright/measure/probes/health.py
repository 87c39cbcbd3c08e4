"""Health: the reply has text and finite log-probabilities."""

from __future__ import annotations

import math

from lanewright.client import RefusedError
from lanewright.measure.check import Check
from lanewright.measure.target import Target

_PROMPT = "The river rose in the night, and by morning the"


async def fault(target: Target) -> str | None:
    try:
        reply = await target.client.complete(_PROMPT, 8, logprobs=1)
    except RefusedError as error:
        await target.client.complete(_PROMPT, 1)  # raises if the trouble is more than log-probabilities
        return f"a request for log-probabilities is refused ({error.what})"
    if not reply.text.strip():
        return "the reply has no text"
    if not reply.tokens:
        return "the reply has no log-probabilities"
    if not all(math.isfinite(token.logprob) for token in reply.tokens):
        return "the reply's log-probabilities are not finite"
    return None


def judge(baseline_fault: str | None, candidate_fault: str | None) -> Check:
    if candidate_fault is None:
        return Check("health", "pass", "the reply has text and finite log-probabilities")
    if candidate_fault == baseline_fault:
        return Check("health", "skipped", f"in the baseline too, {baseline_fault}")
    return Check("health", "fail", candidate_fault)
