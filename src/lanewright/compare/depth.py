"""Send a twin one deep request, and see what became of the twin."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace

from lanewright.checks.check import Check
from lanewright.checks.inspection import LOG_DELAY
from lanewright.checks.probes import deep
from lanewright.client import Completion, StalledError
from lanewright.compare.failure import TwinError
from lanewright.compare.twins import Side, Twins
from lanewright.engines.diagnosis import scan
from lanewright.progress import Progress, ticking

FULL_CONTEXT = "full_context"
_HALVINGS = 4
# A baseline's failure excuses none that is graver.
_GRAVITY = {"served": 0, "refused": 1, "error": 1, "cut": 2, "garbled": 2, "died": 3, "hung": 3}


@dataclass(frozen=True)
class Attempt:
    tokens: int
    outcome: deep.Outcome
    account: str
    evidence: str | None = None
    remedy: str | None = None
    near_misses: tuple[str, ...] = ()
    reply: Completion | None = None


async def deepest(twins: Twins, side: Side) -> int | None:
    async with twins.using(side) as target:
        return deep.deepest(target)


async def attempt(twins: Twins, side: Side, tokens: int, progress: Progress, deadline: float | None = None) -> Attempt:
    """Raises only if the twin cannot be booted."""
    async with twins.using(side):
        twins.set_log_aside(side)
    try:
        async with twins.using(side, f"a prompt of {tokens:,} tokens") as target:
            try:
                async with ticking(progress, f"a prompt of {tokens:,} tokens on the {side}"), asyncio.timeout(deadline):
                    found = await deep.send(target, tokens)
            except TimeoutError:
                raise StalledError(f"no answer in {deadline:.0f} s") from None
            await target.client.nudge()  # it may die just after answering
            await asyncio.sleep(LOG_DELAY)
    except TwinError as failure:
        if failure.outcome == "hung" and not failure.finding.known:
            return Attempt(tokens, "hung", str(failure), remedy="if it is only slow, raise twin.request_timeout")
        return Attempt(tokens, failure.outcome, str(failure), failure.evidence, failure.remedy)
    logged = scan(twins.launches[side].engine, twins.set_log_aside(side).lines)
    near = tuple(f"{each.cause} ({each.line.quote})" for each in logged if each.memory and each.line)
    return Attempt(found.tokens, found.outcome, found.account, near_misses=near, reply=found.reply)


def warn_of_near_misses(found: Attempt, progress: Progress) -> None:
    for miss in found.near_misses:
        progress.warn(f"a near miss at {found.tokens:,} tokens: {miss}")


async def compare(twins: Twins, name: str, tokens: int | None, progress: Progress) -> tuple[Check, Attempt | None]:
    """By default at the candidate's full context. The baseline is asked only if the candidate fails."""
    tokens = tokens or await deepest(twins, "candidate")
    if tokens is None:
        return Check(name, "inconclusive", "the engine does not show its context", remedy="set max_context"), None
    found = await attempt(twins, "candidate", tokens, progress)
    warn_of_near_misses(found, progress)
    if found.outcome == "served":
        return Check(name, "pass", found.account), found
    remedy = "; ".join(filter(None, (found.remedy, "`lanewright ceiling` finds the depth that it survives")))
    check = Check(name, "fail", found.account, found.evidence, remedy)
    tokens = min(tokens, await deepest(twins, "baseline") or tokens)
    before = await attempt(twins, "baseline", tokens, progress)
    if _GRAVITY[before.outcome] < _GRAVITY[found.outcome]:
        return check, found
    progress.warn(f"the baseline fails {name} too: {before.account}")
    if before.outcome == "hung":  # to look for a depth that it serves could take many more such waits
        silent = "neither side answers" if found.outcome == "hung" else "the baseline does not answer"
        return replace(check, verdict="inconclusive", summary=f"{silent}; the candidate: {found.account}"), found
    if served := await _deepest_served(twins, tokens, progress):
        sooner = await attempt(twins, "candidate", served, progress)
        if sooner.outcome != "served":
            return replace(
                check, summary=f"it fails sooner than the baseline: {sooner.account}", evidence=sooner.evidence
            ), sooner
    both = f"; both serve {served:,} tokens" if served else ""
    return replace(
        check, verdict="skipped", summary=f"the baseline fails too{both}; the candidate: {found.account}"
    ), found


async def _deepest_served(twins: Twins, too_deep: int, progress: Progress) -> int:
    """By the baseline, roughly. 0 if it serves none of those tried."""
    served = 0
    for _ in range(_HALVINGS):
        tokens = (served + too_deep) // 2
        outcome = (await attempt(twins, "baseline", tokens, progress)).outcome
        served, too_deep = (tokens, too_deep) if outcome == "served" else (served, tokens)
    return served
