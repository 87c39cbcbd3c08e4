"""Is a long prompt served whole: at the run's usual length, and at the full context?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from lanewright.checks.base import Check, Need, Pair, Setup
from lanewright.checks.deep_prompt import DeepPrompt, why_too_deep
from lanewright.checks.long_prompt import attempt, deepest
from lanewright.checks.result import Result
from lanewright.checks.speed import speed_point
from lanewright.servers.server import BASELINE, Server
from lanewright.workloads.workload import Sample, Workload

_HALVINGS = 4
# A baseline's failure excuses none that is graver.
_GRAVITY = {"served": 0, "refused": 1, "error": 1, "cut": 2, "garbled": 2, "died": 3, "hung": 3}
_FIND_CEILING = "`lanewright ceiling` finds the depth that it survives"


class TruncationCheck(Check):
    """A prompt as long as those of the quality checks is read whole."""

    name, sends, lazy_baseline = "truncation", "one long prompt", True
    needs: tuple[Need, ...] = ("sizes",)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        return Workload(sizes={"tokens": setup.sizes.depth_tokens})

    async def measure(self, server: Server, workload: Workload) -> Sample:
        tokens = workload.sizes["tokens"]
        if server.role != BASELINE:
            return asdict(await attempt(server, tokens, start=workload.text))
        tokens = min(tokens, deepest(server.context, server) or tokens)
        found = await attempt(server, tokens, start=workload.text)
        # After a hang, to look for a length that it serves could take many more such waits.
        served = 0 if found.outcome in ("served", "hung") else await _longest_served(server, tokens)
        return asdict(found) | {"longest_served": served}

    def is_faulty(self, sample: Sample) -> bool:
        return bool(sample["outcome"] != "served")

    def follow_up(self, pairs: Sequence[Pair]) -> Workload | None:
        """If both sides fail, try the candidate on the longest prompt that the baseline serves."""
        served = _baseline_fails_too(pairs[0]) and pairs[0].baseline["longest_served"]
        return Workload(sizes={"tokens": served}) if served else None

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        (baseline, candidate), shorter = pairs[0], pairs[-1].candidate
        summary = candidate["summary"]
        if not self.is_faulty(candidate):
            return Result(self.name, "pass", summary)
        remedy = "; ".join(filter(None, (candidate["remedy"], _FIND_CEILING)))
        failed = Result(self.name, "fail", summary, candidate["evidence"], remedy)
        if not _baseline_fails_too(pairs[0]):
            return failed
        if baseline["outcome"] == "hung":
            silent = "neither side answers" if candidate["outcome"] == "hung" else "the baseline does not answer"
            return replace(failed, verdict="inconclusive", summary=f"{silent}; the candidate: {summary}")
        if len(pairs) > 1 and self.is_faulty(shorter):
            sooner = f"it fails sooner than the baseline: {shorter['summary']}"
            return replace(failed, summary=sooner, evidence=shorter["evidence"])
        both = f"; both serve {baseline['longest_served']:,} tokens" if len(pairs) > 1 else ""
        return replace(failed, verdict="skipped", summary=f"the baseline fails too{both}; the candidate: {summary}")

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        if _baseline_fails_too(pairs[0]):
            yield f"the baseline fails {self.name} too: {pairs[0].baseline['summary']}"


class FullContextCheck(TruncationCheck):
    """The candidate survives a prompt that fills its context."""

    name, sends = "full_context", "one prompt that fills the context"
    stress = costly = whole_device = True

    def __init__(self, deep: DeepPrompt) -> None:
        self._deep = deep

    def skip_reason(self, setup: Setup) -> str | None:
        return "--quick: no request was sent at the full context" if setup.plan.quick else None

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (1 if setup.candidate.capacity.context else 0,)

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        server.progress.note(
            "sending one request at the full context" + "; --quick skips this" * (setup.schedule != "alone")
        )
        tokens = deepest(setup.candidate.capacity.context, setup.candidate) or 0
        # A URL's cache may still hold the deep prompt from an earlier run, which would spare it the very thing tried.
        is_shared = not (setup.schedule == "alone" or server.salt or why_too_deep(setup))
        return Workload(text=await self._deep.opening(server, setup) if is_shared else "", sizes={"tokens": tokens})

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        if not pairs:
            remedy = "set max_context, or for a URL give --max-context"
            return Result(self.name, "inconclusive", "the server does not show its context", remedy=remedy)
        return super().judge(pairs, setup)

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        points = [
            speed_point(sample["tokens"], sample["first_token_seconds"], sample["seconds_per_token"])
            for sample in samples[:1]
            if not self.is_faulty(sample)
        ]
        return {"speed_by_depth": points} if points else {}


def _baseline_fails_too(pair: Pair) -> bool:
    if not pair.baseline or pair.candidate["outcome"] == "served":
        return False
    return _GRAVITY[pair.baseline["outcome"]] >= _GRAVITY[pair.candidate["outcome"]]


async def _longest_served(server: Server, too_long: int) -> int:
    """Find roughly the longest prompt that it serves, or 0 if it serves none of those tried."""
    served = 0
    for _ in range(_HALVINGS):
        tokens = (served + too_long) // 2
        outcome = (await attempt(server, tokens)).outcome
        served, too_long = (tokens, too_long) if outcome == "served" else (served, tokens)
    return served
