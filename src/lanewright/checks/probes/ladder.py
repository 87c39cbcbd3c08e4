"""Ever longer prompts, within a budget of time: is each read whole, and is a repeat found in the cache?"""

from __future__ import annotations

from dataclasses import dataclass

from lanewright.checks.check import Check
from lanewright.checks.probes import deep
from lanewright.client import Completion
from lanewright.engines.evidence import Repeat
from lanewright.engines.metrics import Metrics, read_metrics
from lanewright.progress import Progress, ticking
from lanewright.servers.server import Target

# Each is past a common default context, and the last two are past two cache blocks of a hybrid model.
RUNGS = (600, 2500, 5000, 10_000)
SECONDS = 15  # no rung is sent that is expected to take longer
_REPORT_THEM = "start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report"
_CLEARLY_FASTER, _LEAST_TIMED = 0.4, 0.05


@dataclass(frozen=True)
class Ladder:
    rungs: list[deep.Deep]
    repeat: Repeat | None  # the first that hit, or else the longest
    reports_cached_tokens: bool


def rungs_up_to(most: int) -> list[int]:
    return [*(tokens for tokens in RUNGS if tokens < most), most]


async def climb(
    target: Target, most: int, progress: Progress, seconds: float = SECONDS, *, until_a_hit: bool = False
) -> Ladder:
    rungs, repeat, reported = list[deep.Deep](), None, False
    for tokens in rungs_up_to(min(most, deep.deepest(target) or most)):
        last = rungs[-1].reply if rungs else None
        if last and _prefill(last) * (tokens / rungs[-1].tokens) ** 1.5 > seconds:
            break
        async with ticking(progress, f"a prompt of {tokens:,} tokens"):
            rungs.append(await deep.send(target, tokens))
            cold = rungs[-1].reply
            if cold and not (repeat and repeat.hit):
                repeat, reported = await _repeated(target, tokens, cold)
        if rungs[-1].outcome != "served" or (until_a_hit and repeat and repeat.hit):
            break
    return Ladder(rungs, repeat, reported)


async def _repeated(target: Target, tokens: int, cold: Completion) -> tuple[Repeat | None, bool]:
    """With whether the reply itself reported its cached tokens. If not, the engine's counters may tell."""
    names = target.engine.metrics if target.engine else None
    before = await read_metrics(target.client) if names and names.prefix_hits else Metrics()
    warm = (await deep.send(target, tokens)).reply
    if warm is None:
        return None, False
    cached = warm.cached_tokens
    if cached is None and names and before.total(names.prefix_hits) is not None:
        after = await read_metrics(target.client)
        hits, queries = (
            (after.total(name) or 0) - (before.total(name) or 0) for name in (names.prefix_hits, names.prefix_queries)
        )
        cached = int(hits) if queries <= warm.prompt_tokens else None  # or other people's requests are in the count
    return Repeat(warm.prompt_tokens or tokens, cached, _prefill(cold), _prefill(warm)), warm.cached_tokens is not None


def _prefill(reply: Completion) -> float:
    return reply.first_token_seconds or reply.seconds


def judge_cache(ladder: Ladder) -> list[Check]:
    if ladder.repeat is None:
        return [Check("prefix_cache", "inconclusive", "no long prompt was served, so none could be repeated")]
    if ladder.reports_cached_tokens:
        return [_judge_hit(ladder.repeat), Check("cached_tokens", "pass", "replies report their cached tokens")]
    unreported = Check("cached_tokens", "inconclusive", "replies do not report cached tokens", remedy=_REPORT_THEM)
    return [_judge_hit(ladder.repeat), unreported]


def _judge_hit(repeat: Repeat) -> Check:
    if repeat.hit:
        return Check("prefix_cache", "pass", repeat.quote)
    if repeat.hit is not None:
        turn_on = "turn it on: --enable-prefix-caching in vLLM, --cache-prompt in llama.cpp"
        return Check("prefix_cache", "fail", "the prefix cache is off, or never hits", repeat.quote, turn_on)
    if repeat.cold_seconds < _LEAST_TIMED:
        guess = "the replies are too quick to time"
    else:
        guess = f"by its timing it is {'on' if repeat.warm_seconds < _CLEARLY_FASTER * repeat.cold_seconds else 'off'}"
    summary = f"whether the prefix cache is on is unknown; {guess}"
    return Check("prefix_cache", "inconclusive", summary, repeat.quote, _REPORT_THEM)


def judge_truncation(rungs: list[deep.Deep], target: Target) -> Check:
    name, first, last = "truncation", rungs[0], rungs[-1]
    if last.outcome == "cut":
        remedy = "raise the server's context (in Ollama, OLLAMA_CONTEXT_LENGTH), or have it refuse what does not fit"
        return Check(name, "fail", f"long prompts are silently truncated: {last.account}", remedy=remedy)
    if last.outcome == "refused" and target.context is None and len(rungs) > 1:
        return Check(name, "pass", rungs[-2].account, last.account)
    if last.outcome != "served":
        claim = (
            f"the context is said to be {target.context:,}, but "
            if target.context and last.outcome == "refused"
            else ""
        )
        return Check(name, "fail", claim + last.account, remedy="find the real limit with `lanewright ceiling`")
    # Only a tokenizer that is known to be the engine's own shows that the count is of what was read.
    if target.engine is None and first.remembered and not last.remembered:
        summary = (
            f"the first line of {last.tokens:,} tokens is forgotten: the prompt is truncated, or the model is weak"
        )
        return Check(name, "inconclusive", summary, remedy="look for a truncation warning in the server's log")
    if last.reply and not last.reply.prompt_tokens and not last.remembered:
        return Check(name, "inconclusive", "replies have no token counts, so truncation cannot be seen")
    return Check(name, "pass", last.account)
