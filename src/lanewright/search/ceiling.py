"""The deepest prompt that a lane survives, and a context that keeps clear of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from lanewright.checks.check import Check
from lanewright.checks.probes import deep
from lanewright.compare import depth
from lanewright.compare.depth import Attempt
from lanewright.compare.failure import TwinError
from lanewright.compare.record import RecordedProgress
from lanewright.compare.solo import Solo, solo
from lanewright.compare.twins import Twins
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.stats.rules import overall

HEADROOM = 0.20
_PRECISION, _NEAR_MISS_PRECISION = 0.03, 0.10
_FIRST_TOKENS = 192
_STEP = 256  # llama.cpp rounds a context up to this
_PATIENCE, _LEAST_WAIT = 10, 60  # a kernel that is compiled for a new size can take most of a minute


def find_ceiling(lane: Lane, progress: Progress) -> dict[str, Any]:
    redactor = lane_redactor(lane)
    progress = RecordedProgress(progress, redactor)
    with solo(lane, progress) as held:
        try:
            document: dict[str, Any] = redactor.data(asyncio.run(_find(held)) | {"warnings": progress.kept})
        except TwinError as failure:
            check = failure.as_check()
            raise LanewrightError(check.summary, where=lane.where(), remedy=check.remedy) from None
        held.keep_logs = document["verdict"] != "pass"
    return document


async def _find(held: Solo) -> dict[str, Any]:
    lane = held.launch.lane
    async with held.twins() as twins:
        context, attempts = twins.contexts["twin"], await _bisect(twins, held.progress)
        good, bad = _bounds(attempts)
        recommended = _recommended(context or 0, attempts)
        checks = await _confirm(twins, held.progress, reached=True) if recommended == context else []
    if recommended and recommended != context:
        held.progress.note(f"confirming max_context {recommended}")
        changed = lane.model_copy(update={"knobs": lane.knobs | {"max_context": recommended}})
        try:
            async with held.twins(prepare_launch(changed, held.progress, beside=held.launch)) as twins:
                checks = await _confirm(twins, held.progress, reached=False)
        except TwinError as failure:
            checks = [Check("boot", "fail", str(failure), failure.evidence, failure.remedy)]
        except LanewrightError as error:  # as when args already set the context
            checks = [Check("boot", "inconclusive", error.what, remedy=error.remedy)]
    confirmation = overall(check.verdict for check in checks) if checks else "inconclusive"
    return {
        "verdict": "fail" if bad else confirmation,
        "lane": lane.name,
        "context_tokens": context,
        "ceiling_tokens": good.tokens if good else None,
        "failure": _shown(bad) if bad else None,
        "recommended_context_tokens": recommended,
        "confirmed": confirmation == "pass",
        "checks": [asdict(check) for check in checks],
        "attempts": [_shown(attempt) for attempt in attempts],
    }


async def _bisect(twins: Twins, progress: Progress) -> list[Attempt]:
    full = await depth.deepest(twins, "twin")
    if full is None:
        lane = twins.launches["twin"].lane
        raise LanewrightError("the engine does not show its context", where=lane.where(), remedy="set max_context")
    tried: dict[int, Attempt] = {}  # by the length asked for: a prompt may come out a token or two shorter
    tokens: int | None = min(_FIRST_TOKENS, full)
    while tokens:
        tried[tokens] = found = await depth.attempt(
            twins, "twin", tokens, progress, _deadline(list(tried.values()), tokens)
        )
        progress.note(f"{found.tokens:,} tokens: {found.outcome}")
        depth.warn_of_near_misses(found, progress)
        tokens = _next(tried, full, _is_served, _PRECISION) or _next(tried, full, _is_clean, _NEAR_MISS_PRECISION)
    return list(tried.values())


def _is_served(attempt: Attempt) -> bool:
    return attempt.outcome == "served"


def _is_clean(attempt: Attempt) -> bool:
    return _is_served(attempt) and not attempt.near_misses


def _next(tried: Mapping[int, Attempt], full: int, is_good: Callable[[Attempt], bool], precision: float) -> int | None:
    """The depth that would narrow down where attempts stop being good, unless that is known well enough."""
    high = min((tokens for tokens, attempt in tried.items() if not is_good(attempt)), default=None)
    if high is None:
        return None if full in tried else full
    low = max((tokens for tokens in tried if tokens < high), default=0)
    return (low + high) // 2 if low and high > low * (1 + precision) else None


def _deadline(attempts: Sequence[Attempt], tokens: int) -> float | None:
    """Far more than the deepest good attempt foretells, even if time grows with the square of the depth."""
    good = _bounds(attempts)[0]
    if not (good and good.reply):
        return None
    return max(_LEAST_WAIT, _PATIENCE * good.reply.seconds * (tokens / good.tokens) ** 2)


def _bounds(attempts: Sequence[Attempt]) -> tuple[Attempt | None, Attempt | None]:
    """The deepest that was served, and the shallowest that was not."""
    in_order = sorted(attempts, key=lambda attempt: attempt.tokens)
    served = [attempt for attempt in in_order if attempt.outcome == "served"]
    return served[-1] if served else None, next((each for each in in_order if each.outcome != "served"), None)


def _recommended(context: int, attempts: Sequence[Attempt]) -> int | None:
    """Under the deepest prompt that went by without even a near miss. A lane that met no trouble keeps its context."""
    clean = list(takewhile(_is_clean, sorted(attempts, key=lambda attempt: attempt.tokens)))
    if len(clean) == len(attempts):
        return context
    safe = int(clean[-1].tokens * (1 - HEADROOM)) if clean else 0
    return safe - safe % _STEP or None


async def _confirm(twins: Twins, progress: Progress, reached: bool) -> list[Check]:
    checks = []
    if not reached:
        found = await depth.attempt(twins, "twin", await depth.deepest(twins, "twin") or _FIRST_TOKENS, progress)
        evidence = found.evidence or "\n".join(f"a near miss: {miss}" for miss in found.near_misses) or None
        checks.append(Check(depth.FULL_CONTEXT, "pass" if _is_clean(found) else "fail", found.account, evidence))
    try:
        async with twins.using("twin", "an over-long prompt") as target:
            past = await deep.overflow(target, target.context or 0)
            await target.client.nudge()
    except TwinError as failure:
        return [*checks, Check("overflow", "fail", str(failure), failure.evidence, failure.remedy)]
    return [*checks, Check("overflow", "pass" if past.outcome == "refused" else "fail", past.account)]


def _shown(attempt: Attempt) -> dict[str, Any]:
    return {
        "prompt_tokens": attempt.tokens,
        "outcome": attempt.outcome,
        "summary": attempt.account,
        "evidence": attempt.evidence,
        "remedy": attempt.remedy,
        "near_misses": attempt.near_misses,
        "latency_seconds": attempt.reply.seconds if attempt.reply else None,
    }
