"""The deepest prompt that a lane survives, and a context that keeps clear of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from lanewright.checks import long_prompt
from lanewright.checks.long_prompt import LongPrompt
from lanewright.checks.result import Result
from lanewright.compare.recorder import RecordedProgress
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.managed import EngineFailedError, ManagedServer
from lanewright.servers.single_server import SingleServer, single_server
from lanewright.stats.rules import overall

HEADROOM = 0.20
_PRECISION, _NEAR_MISS_PRECISION = 0.03, 0.10
_FIRST_TOKENS = 192
_STEP = 256  # llama.cpp rounds a context up to this
_PATIENCE, _LEAST_WAIT = 10, 60  # a kernel that is compiled for a new size can take most of a minute


def find_ceiling(lane: Lane, progress: Progress) -> dict[str, Any]:
    redactor = lane_redactor(lane)
    progress = RecordedProgress(progress, redactor)
    with single_server(lane, progress) as single:
        document: dict[str, Any] = redactor.data(asyncio.run(_find(single)) | {"warnings": progress.warnings})
        single.keep_logs = document["verdict"] != "pass"
    return document


async def _find(single: SingleServer) -> dict[str, Any]:
    lane = single.launch.lane
    async with single.booted() as twin:
        context, attempts = twin.context, await _bisect(twin)
        good, bad = _bounds(attempts)
        recommended = _recommended(context or 0, attempts)
        checks = await _confirm(twin, reached=True) if recommended == context else []
    if recommended and recommended != context:
        single.progress.note(f"confirming max_context {recommended}")
        changed = lane.model_copy(update={"knobs": lane.knobs | {"max_context": recommended}})
        try:
            async with single.booted(prepare_launch(changed, single.progress, beside=single.launch)) as twin:
                checks = await _confirm(twin, reached=False)
        except EngineFailedError as error:
            checks = [Result("boot", "fail", error.summary, error.evidence, error.remedy)]
        except LanewrightError as error:  # as when args already set the context
            checks = [Result("boot", "inconclusive", error.what, remedy=error.remedy)]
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


async def _bisect(twin: ManagedServer) -> list[LongPrompt]:
    full = long_prompt.deepest(twin.context, twin)
    if full is None:
        where = twin.launch.lane.where()
        raise LanewrightError("the engine does not show its context", where=where, remedy="set max_context")
    tried: dict[int, LongPrompt] = {}  # by the length asked for: a prompt may come out a token or two shorter
    tokens: int | None = min(_FIRST_TOKENS, full)
    while tokens:
        tried[tokens] = found = await long_prompt.attempt(twin, tokens, _deadline(list(tried.values()), tokens))
        twin.progress.note(f"{found.tokens:,} tokens: {found.outcome}")
        tokens = _next(tried, full, _is_served, _PRECISION) or _next(tried, full, _is_clean, _NEAR_MISS_PRECISION)
    return list(tried.values())


def _is_served(attempt: LongPrompt) -> bool:
    return attempt.outcome == "served"


def _is_clean(attempt: LongPrompt) -> bool:
    return _is_served(attempt) and not attempt.near_misses


def _next(
    tried: Mapping[int, LongPrompt], full: int, is_good: Callable[[LongPrompt], bool], precision: float
) -> int | None:
    """Return the depth that would narrow down where attempts stop being good, unless that is known well enough."""
    high = min((tokens for tokens, attempt in tried.items() if not is_good(attempt)), default=None)
    if high is None:
        return None if full in tried else full
    low = max((tokens for tokens in tried if tokens < high), default=0)
    return (low + high) // 2 if low and high > low * (1 + precision) else None


def _deadline(attempts: Sequence[LongPrompt], tokens: int) -> float | None:
    """Allow far more time than the deepest good attempt predicts, even if time grows with the square of the depth."""
    good = _bounds(attempts)[0]
    if not (good and good.seconds):
        return None
    return max(_LEAST_WAIT, _PATIENCE * good.seconds * (tokens / good.tokens) ** 2)


def _bounds(attempts: Sequence[LongPrompt]) -> tuple[LongPrompt | None, LongPrompt | None]:
    """Return the deepest that was served, and the shallowest that was not."""
    in_order = sorted(attempts, key=lambda attempt: attempt.tokens)
    served = [attempt for attempt in in_order if attempt.outcome == "served"]
    return served[-1] if served else None, next((each for each in in_order if each.outcome != "served"), None)


def _recommended(context: int, attempts: Sequence[LongPrompt]) -> int | None:
    """Return a context under the deepest prompt that had not even a near miss, or the lane's own if all were clean."""
    clean = list(takewhile(_is_clean, sorted(attempts, key=lambda attempt: attempt.tokens)))
    if len(clean) == len(attempts):
        return context
    safe = int(clean[-1].tokens * (1 - HEADROOM)) if clean else 0
    return safe - safe % _STEP or None


async def _confirm(twin: ManagedServer, reached: bool) -> list[Result]:
    checks = []
    if not reached:
        found = await long_prompt.attempt(twin, long_prompt.deepest(twin.context, twin) or _FIRST_TOKENS)
        evidence = found.evidence or "\n".join(f"a near miss: {miss}" for miss in found.near_misses) or None
        checks.append(Result("full_context", "pass" if _is_clean(found) else "fail", found.summary, evidence))
    try:
        await twin.start()
        async with twin.watching("an over-long prompt"):
            past = await long_prompt.overflow(twin, twin.context or 0)
            await twin.ping()
    except EngineFailedError as error:
        return [*checks, Result("overflow", "fail", error.summary, error.evidence, error.remedy)]
    return [*checks, Result("overflow", "pass" if past.outcome == "refused" else "fail", past.summary)]


def _shown(attempt: LongPrompt) -> dict[str, Any]:
    return {
        "prompt_tokens": attempt.tokens,
        "outcome": attempt.outcome,
        "summary": attempt.summary,
        "evidence": attempt.evidence,
        "remedy": attempt.remedy,
        "near_misses": attempt.near_misses,
        "latency_seconds": attempt.seconds,
    }
