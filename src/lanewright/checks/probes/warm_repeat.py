"""Warm repeat: is a prompt that was just served found in the cache?"""

from __future__ import annotations

from lanewright.checks.check import Check
from lanewright.engines.evidence import Repeat
from lanewright.servers.server import Target


async def measure(target: Target, prompt: str) -> Repeat:
    cold = await target.say(prompt, 1)
    warm = await target.say(prompt, 1)
    return Repeat(warm.prompt_tokens, warm.cached_tokens, cold.seconds, warm.seconds)


def length(block_tokens: int) -> int:
    """Long enough to fill two cache blocks, since an engine may keep the last one back."""
    return max(128, 2 * block_tokens + 32)


def judge(baseline: Repeat, candidate: Repeat, turned_off: bool) -> Check:
    name = "warm_repeat"
    if candidate.hit:
        return Check(name, "pass", candidate.quote)
    if turned_off:
        return Check(name, "skipped", "prefix caching is turned off")
    if not baseline.hit:
        return Check(name, "skipped", f"the baseline shows no cache hit either: {baseline.quote}")
    if candidate.hit is None:
        return Check(name, "inconclusive", candidate.quote, remedy="have the engine report cached tokens")
    return Check(name, "fail", f"the change loses the prefix cache: {candidate.quote}", f"baseline: {baseline.quote}")
