"""For one server: ever longer prompts, within a budget of time. Is each read whole, and is a repeat cached?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from lanewright.checks.base import Check, Setup
from lanewright.checks.long_prompt import LongPrompt, deepest, send
from lanewright.checks.result import Result
from lanewright.engines.evidence import Repeat
from lanewright.engines.metrics import Metrics, read_metrics
from lanewright.engines.openai import OPENAI
from lanewright.engines.registry import ENGINES
from lanewright.progress import ticking
from lanewright.servers.profile import Profile
from lanewright.servers.server import Server
from lanewright.workloads.workload import Sample, Workload

# Each is past a common default context, and the last two are past two cache blocks of a hybrid model.
RUNGS = (600, 2500, 5000, 10_000)
SECONDS = 15  # no rung is sent that is expected to take longer
_REPORT_THEM = "start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report"
_CLEARLY_FASTER, _LEAST_TIMED = 0.4, 0.05


class LadderCheck(Check):
    """Climbs to `most_tokens`, and reports on the cache, on truncation, or on both."""

    name = "ladder"

    def __init__(self, most_tokens: int | None, *, cache: bool = True, truncation: bool = True) -> None:
        self._most_tokens, self._cache, self._truncation = most_tokens, cache, truncation

    async def measure(self, server: Server, workload: Workload) -> Sample:
        most = self._most_tokens or server.context or RUNGS[-1]
        # Someone who asks about truncation alone is prepared to wait.
        seconds = SECONDS if self._cache else server.client.timeout
        rungs, repeat, reported = list[LongPrompt](), None, False
        for tokens in rungs_up_to(min(most, deepest(server.context, server) or most)):
            if rungs and expected_seconds(rungs[-1], tokens) > seconds:
                break
            async with ticking(server.progress, f"a prompt of {tokens:,} tokens"):
                rungs.append(cold := await send(server, tokens))
                if cold.seconds and not (repeat and repeat.hit):
                    repeat, reported = await _repeated(server, tokens, cold)
            if cold.outcome != "served" or (repeat and repeat.hit and not self._truncation):
                break
        return {"rungs": [*map(asdict, rungs)], "repeat": repeat and asdict(repeat), "reports_cached_tokens": reported}

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        [sample] = samples
        results = _judge_cache(sample) if self._cache else []
        if self._truncation:
            results.append(_judge_truncation([LongPrompt(**rung) for rung in sample["rungs"]], setup.candidate))
        return in_own_settings(results, setup.candidate)

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {"repeat": samples[0]["repeat"]} if self._cache else {}


def in_own_settings(results: Sequence[Result], server: Profile) -> list[Result]:
    """Give the engine's own remedy for a line, where it has one."""
    own = ENGINES.get(server.engine, OPENAI).remedies
    return [replace(each, remedy=own[each.name]) if each.remedy and each.name in own else each for each in results]


def expected_seconds(shorter: LongPrompt, tokens: int) -> float:
    return float(_prefill(shorter) * (tokens / shorter.tokens) ** 1.5)


def rungs_up_to(most: int) -> list[int]:
    return [*(tokens for tokens in RUNGS if tokens < most), most]


async def _repeated(server: Server, tokens: int, cold: LongPrompt) -> tuple[Repeat | None, bool]:
    """Send a prompt again. Also return whether the reply reported its cached tokens; if not, counters may tell."""
    names = server.engine.metrics
    before = await read_metrics(server.client) if names.prefix_hits else Metrics()
    warm = await send(server, tokens)
    if warm.seconds is None:
        return None, False
    cached = warm.cached_tokens
    if cached is None and before.total(names.prefix_hits) is not None:
        after = await read_metrics(server.client)
        hits, queries = (
            (after.total(name) or 0) - (before.total(name) or 0) for name in (names.prefix_hits, names.prefix_queries)
        )
        cached = int(hits) if queries <= warm.counted_tokens else None  # or other people's requests are in the count
    return Repeat(warm.counted_tokens or tokens, cached, _prefill(cold), _prefill(warm)), warm.cached_tokens is not None


def _prefill(prompt: LongPrompt) -> float:
    return prompt.first_token_seconds or prompt.seconds or 0


def _judge_cache(sample: Sample) -> list[Result]:
    if sample["repeat"] is None:
        return [Result("prefix_cache", "inconclusive", "no long prompt was served, so none could be repeated")]
    hit = _judge_hit(Repeat(**sample["repeat"]))
    if sample["reports_cached_tokens"]:
        return [hit, Result("cached_tokens", "pass", "replies report their cached tokens")]
    return [hit, Result("cached_tokens", "inconclusive", "replies do not report cached tokens", remedy=_REPORT_THEM)]


def _judge_hit(repeat: Repeat) -> Result:
    if repeat.hit:
        return Result("prefix_cache", "pass", repeat.quote)
    if repeat.hit is not None:
        turn_on = "turn it on: --enable-prefix-caching in vLLM, --cache-prompt in llama.cpp"
        return Result("prefix_cache", "fail", "the prefix cache is off, or never hits", repeat.quote, turn_on)
    if repeat.cold_seconds < _LEAST_TIMED:
        guess = "the replies are too quick to time"
    else:
        guess = f"by its timing it is {'on' if repeat.warm_seconds < _CLEARLY_FASTER * repeat.cold_seconds else 'off'}"
    summary = f"whether the prefix cache is on is unknown; {guess}"
    return Result("prefix_cache", "inconclusive", summary, repeat.quote, _REPORT_THEM)


def _judge_truncation(rungs: list[LongPrompt], server: Profile) -> Result:
    name, first, last = "truncation", rungs[0], rungs[-1]
    if last.outcome == "cut":
        remedy = "raise the server's context (in Ollama, OLLAMA_CONTEXT_LENGTH), or have it refuse what does not fit"
        return Result(name, "fail", f"long prompts are silently truncated: {last.summary}", remedy=remedy)
    if last.outcome == "refused" and server.capacity.context is None and len(rungs) > 1:
        return Result(name, "pass", rungs[-2].summary, last.summary)
    if last.outcome != "served":
        claim = (
            f"the context is said to be {server.capacity.context:,}, but "
            if server.capacity.context and last.outcome == "refused"
            else ""
        )
        return Result(name, "fail", claim + last.summary, remedy="find the real limit with `lanewright ceiling`")
    # Only a tokenizer that is known to be the engine's own shows that the count is of what was read.
    if server.is_generic and first.remembered and not last.remembered:
        summary = (
            f"the first line of {last.tokens:,} tokens is forgotten: the prompt is truncated, or the model is weak"
        )
        return Result(name, "inconclusive", summary, remedy="look for a truncation warning in the server's log")
    if not last.counted_tokens and not last.remembered:
        return Result(name, "inconclusive", "replies have no token counts, so truncation cannot be seen")
    return Result(name, "pass", last.summary)
