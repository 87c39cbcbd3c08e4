"""Recall by depth: needles in a haystack, all asked on its warm prefix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean, median
from typing import Any

from lanewright.checks.base import Pair, Setup, first_fault
from lanewright.checks.deep_prompt import DeepPrompt, fault_of_crash, style_of, was_asked_for, why_too_deep
from lanewright.checks.long_prompt import counted_short
from lanewright.checks.result import Result
from lanewright.checks.sampled import SampledCheck
from lanewright.checks.serving import CheckFailedError
from lanewright.client import RefusedError
from lanewright.servers import thinking
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import RECALL_DROP, Verdict, judge
from lanewright.workloads.haystack import ROUND
from lanewright.workloads.needles import Needle, credit
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_LOWEST_USEFUL_RECALL = 0.25
_BANDS = 6
_LEAST_LOST = 2  # needles, before a band is suspected
_TRIALS_ALONE = 4


class RecallCheck(SampledCheck):
    """Facts in a long prompt are recalled as often. No prompt, with its reply, takes more than the recall depth."""

    name, rule, setting, needs = "recall", RECALL_DROP, "recall_drop", ("sizes",)
    sends, reusable = f"about {ROUND} short questions on one long prompt", True
    part, costly = "quality", True

    def __init__(self, deep: DeepPrompt | None = None) -> None:
        self._deep = deep or DeepPrompt()

    def skip_reason(self, setup: Setup) -> str | None:
        return why_too_deep(setup)

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (_TRIALS_ALONE,) if setup.schedule == "alone" else super().trials(setup)

    def scouts(self, setup: Setup) -> bool:
        return not self.remedy_if_impossible(setup)  # whoever asked for recall wants both sides' figures

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        (haystack, round_), style = await self._deep.haystack(server, setup, trial), style_of(setup)
        requests = [
            TrialRequest(
                body={"prompt": needle.ask, "max_tokens": needle.reply_tokens(style)},
                prefix_letters=len(haystack.text),
                notes={"needle": asdict(needle), "style": style, "tokens_back": tokens_back},
            )
            for needle, tokens_back in haystack.rounds[round_]
        ]
        return Workload(text=haystack.text, requests=requests, sizes={"tokens": haystack.tokens})

    async def measure(self, server: Server, workload: Workload) -> Sample:
        try:
            scores = [await _believed_score(server, workload, request) for request in workload.requests]
        except RefusedError as error:
            await server.check_alive_after(error)
            # Only the status, since the message may quote the user's text.
            asked = f"a {workload.requests[0].notes['style']} on {workload.sizes['tokens']:,} tokens"
            return {"fault": f"answers {error.status} to {asked}", "broken": error.status >= 500}
        except CheckFailedError as failure:
            return {"fault": f"truncates: {failure.what}", "broken": True}
        notes = [request.notes for request in workload.requests]
        depths, kinds = [each["tokens_back"] for each in notes], [each["needle"]["kind"] for each in notes]
        return {"depths": depths, "kinds": kinds, "scores": scores}

    def sample_of_crash(self, error: EngineFailedError) -> Sample:
        return fault_of_crash(error)

    def losses(self, pair: Pair) -> list[float]:
        return [a - b for a, b in zip(pair.baseline["scores"], pair.candidate["scores"], strict=True)]

    def too_hard(self, samples: Sequence[Sample]) -> str | None:
        scores = _all(samples, "scores")
        is_useful = fmean(scores) >= _LOWEST_USEFUL_RECALL
        return None if is_useful else f"recalls only {_tally(samples)} of {len(scores)} needles"

    def worst_part(self, pairs: Sequence[Pair], setup: Setup) -> tuple[Verdict, str] | None:
        """Forgetting the deepest tenth costs only ten points over all, so a band that looks lost is judged alone."""
        margin, drops = self.margin(setup), [drop for pair in pairs for drop in self.losses(pair)]
        bands = _bands([pair.baseline for pair in pairs], drops)
        (start, end), worst = max(bands.items(), key=lambda band: fmean(band[1]))
        if fmean(worst) <= margin or sum(worst) < _LEAST_LOST:
            return None
        verdict = judge(self.rule.interval(worst, margin, setup.plan.risk / _BANDS), margin)
        if verdict != "fail" and not was_asked_for(setup.plan):  # one band of six often looks lost by chance
            return None
        return (
            verdict,
            f"{100 * fmean(worst):.0f} points lower on {len(worst)} needles {start:,} to {end:,} tokens back",
        )

    def remedy_if_impossible(self, setup: Setup) -> str | None:
        is_wanted = was_asked_for(setup.plan) or setup.plan.recall_style != "completion"
        return "try a lower --max-input-tokens, or the other --recall-style" if is_wanted else None

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        baseline, candidate = zip(*pairs, strict=True)
        return (
            f"{_tally(baseline)} → {_tally(candidate)} of {_reach(baseline)}, {0 - 100 * found.estimate:+.1f} points "
            f"[{-100 * found.high:+.1f}, {-100 * found.low:+.1f}]; margin -{100 * margin:g}"
        )

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        return f"{_tally(samples)} of {_reach(samples)}"

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        if not first_fault(samples) and (reason := self.too_hard(samples)):
            remedy = (
                "try a lower --max-input-tokens or the other --recall-style, to tell the lane's fault from the model's"
            )
            return [Result(self.name, "inconclusive", f"the server {reason}", remedy=remedy)]
        return super().judge_alone(samples, setup)

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        scores = _all(samples, "scores")
        kinds: dict[str, list[float]] = {}
        for kind, score in zip(_all(samples, "kinds"), scores, strict=True):
            kinds.setdefault(kind, []).append(score)
        by_depth = [
            {"from_tokens": start, "to_tokens": end, "needles": len(band), "recall": fmean(band)}
            for (start, end), band in _bands(samples, scores).items()
        ]
        by_kind = [{"kind": kind, "needles": len(each), "recall": fmean(each)} for kind, each in sorted(kinds.items())]
        return {"recall_by_depth": by_depth, "recall_by_kind": by_kind} if scores else {}


async def _believed_score(server: Server, workload: Workload, request: TrialRequest) -> float:
    """A near tie can fall either way with the batch or the cache, so a soft result is asked again."""
    tries = [await _score(server, workload, request)]
    while tries[0] < 1 and len(tries) < 3 and tries[1:] != tries[:1]:
        tries.append(await _score(server, workload, request))
    return round(median(tries), 3)


async def _score(server: Server, workload: Workload, request: TrialRequest) -> float:
    body, style = workload.body(request), request.notes["style"]
    ask = server.answer if style == "question" else server.client.complete
    try:
        reply = await ask(body["prompt"], body["max_tokens"])
    except RefusedError as error:
        if error.unparsed:  # a wrong answer, and no fault of the engine's
            return 0
        raise
    if cut := counted_short(server, workload.sizes["tokens"], reply):
        raise CheckFailedError(cut)
    return credit(Needle(**request.notes["needle"]), thinking.final_answer(reply), style)


def _all(samples: Sequence[Sample], field: str) -> list[Any]:
    return [value for sample in samples for value in sample.get(field, ())]


def _tally(samples: Sequence[Sample]) -> str:
    return f"{round(sum(_all(samples, 'scores')), 1):g}"


def _reach(samples: Sequence[Sample]) -> str:
    depths = _all(samples, "depths")
    return f"{len(depths)} needles up to {max(depths):,} tokens back"


def _bands(samples: Sequence[Sample], values: Sequence[float]) -> dict[tuple[int, int], list[float]]:
    """Group a value for each needle into bands of depth of equal width."""
    depths = _all(samples, "depths")
    width = -(-max(depths, default=0) // _BANDS)
    bands: dict[tuple[int, int], list[float]] = {}
    for depth, value in sorted(zip(depths, values, strict=True)):
        start = (depth - 1) // width * width
        bands.setdefault((start, start + width), []).append(value)
    return bands
