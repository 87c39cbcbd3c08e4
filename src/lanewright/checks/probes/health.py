"""Health: the reply has words and finite log-probabilities."""

from __future__ import annotations

import math

from lanewright.checks.check import Check
from lanewright.checks.probes.soundness import is_noise
from lanewright.client import Completion, RefusedError
from lanewright.servers.server import Target

_PROMPT, _OUTPUT_TOKENS = "The river rose in the night, and by morning the", 8
_REFUSED, _MISSING = "a request for log-probabilities is refused", "the reply has no log-probabilities"


async def fault(target: Target) -> str | None:
    try:
        reply = await target.client.complete(_PROMPT, _OUTPUT_TOKENS, logprobs=1)
    except RefusedError as error:
        plain = await target.client.complete(_PROMPT, _OUTPUT_TOKENS)  # raises if the trouble is a wider one
        return _text_fault(plain) or f"{_REFUSED} ({error.what})"
    if not all(math.isfinite(token.logprob) for token in reply.tokens):
        return "the reply's log-probabilities are not finite"
    return _text_fault(reply) or (None if reply.tokens else _MISSING)


def _text_fault(reply: Completion) -> str | None:
    if not reply.text.strip():
        return "the reply has no text"
    return "the reply is only punctuation, or one character repeated" if is_noise(reply.text) else None


def judge(baseline_fault: str | None, candidate_fault: str | None) -> Check:
    if candidate_fault is None:
        return Check("health", "pass", "the reply has text and finite log-probabilities")
    if candidate_fault == baseline_fault or all(_REFUSED in (each or "") for each in (baseline_fault, candidate_fault)):
        return Check("health", "skipped", f"in the baseline too, {baseline_fault}")
    return Check("health", "fail", candidate_fault)


def judge_alone(found: str | None) -> Check:
    """With no baseline to show that log-probabilities are on offer, their absence is no fault."""
    return Check("health", "skipped", found) if found and found.startswith((_REFUSED, _MISSING)) else judge(None, found)
