"""Recall by depth: needles in a haystack, all asked on its warm prefix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from lanewright.checks.probes.base import HEADROOM, GatedProbe, Sample, Shape, Trial
from lanewright.checks.probes.deep import counted_short
from lanewright.checks.probes.slips import SlipError
from lanewright.client import RefusedError
from lanewright.progress import Progress
from lanewright.servers.server import Target
from lanewright.servers.thinking import final_answer
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import RECALL_DROP, Verdict, judge
from lanewright.workloads.haystack import Haystack, Haystacks
from lanewright.workloads.material import Life
from lanewright.workloads.needles import Needle, Style, credit

NAME = "recall"
_LOWEST_USEFUL_RECALL = 0.25
_BANDS = 6
_LEAST_LOST = 2  # needles, before a band is suspected
_LONGEST_ASK = {"completion": 48, "question": 96}  # a needle's own words and its reply
_THINKING_SHARE, _THINKING_TOKENS = 8, 1024


@dataclass(frozen=True)
class RecallPlan:
    life: Life | None = None
    max_input_tokens: int | None = None
    style: Style = "completion"

    @property
    def is_deep(self) -> bool:
        return bool(self.life or self.max_input_tokens)

    def depth(self, usual: int, room: int, progress: Progress) -> int:
        """The user's material goes as deep as the lane allows."""
        if (self.max_input_tokens or 0) > room + HEADROOM:
            progress.warn(f"--max-input-tokens is past the context, so the haystack is fitted to {room:,} tokens")
        return min(room, self.max_input_tokens or (room if self.life else usual))

    def refuse_if_short(self, *contexts: int | None) -> None:
        """Before anything boots, where no tokenizer could make enough of it."""
        wanted = min(filter(None, (*contexts, self.max_input_tokens)), default=0)
        if self.life and (size := len(self.life.text.encode())) < wanted / 2:
            raise self.life.too_short(f"{size:,} bytes", wanted)


def probe(plan: RecallPlan, depth: int) -> GatedProbe:
    """No prompt, with its reply, takes more than `depth` tokens and the usual headroom."""
    stacks: Haystacks | None = None
    built: list[Haystack] = []

    async def trial(ruler: Target, _: Shape, number: int) -> Trial:
        nonlocal stacks
        stacks = stacks or Haystacks(depth - await _kept_free(ruler, plan, depth), plan.style, plan.life)
        index, round_ = divmod(number, stacks.rounds)
        while len(built) <= index:
            built.append(await stacks.build(ruler, len(built)))
        return lambda target: _ask_round(target, built[index], round_, plan.style)

    return GatedProbe(
        NAME,
        trial,
        RECALL_DROP,
        setting="recall_drop",
        losses=lambda baseline, candidate: [
            a - b for a, b in zip(baseline["scores"], candidate["scores"], strict=True)
        ],
        describe=_describe,
        too_hard=too_hard,
        worst_part=_worst_band if plan.is_deep else lambda *_: None,
        if_impossible=None if plan == RecallPlan() else "try a lower --max-input-tokens, or the other --recall-style",
    )


async def _kept_free(ruler: Target, plan: RecallPlan, depth: int) -> int:
    if plan.style == "completion":
        return _LONGEST_ASK[plan.style] if plan.is_deep else 0
    try:
        template = (await ruler.client.chat([{"role": "user", "content": "Hello"}], 1)).prompt_tokens
    except RefusedError:  # the trial will say so
        template = 0
    return min(depth // 2, template + _LONGEST_ASK[plan.style] + min(_THINKING_TOKENS, depth // _THINKING_SHARE))


async def _ask_round(target: Target, haystack: Haystack, round_: int, style: Style) -> Sample:
    async def score(needle: Needle) -> float:
        prompt, length = haystack.text + needle.ask, needle.reply_tokens(style)
        try:
            reply = await (target.answer if style == "question" else target.client.complete)(prompt, length)
        except RefusedError as error:
            if error.unparsed:  # a wrong answer, and no fault of the engine's
                return 0
            raise
        if cut := counted_short(target, haystack.tokens, reply):
            raise SlipError(cut)
        return credit(needle, final_answer(reply), style)

    placed, scores, repeated = haystack.rounds[round_], [], 0
    try:
        for needle, _ in placed:
            tries = [await score(needle)]
            # A near tie can fall either way with the batch or the cache, so a soft result is asked again.
            while tries[0] < 1 and len(tries) < 3 and tries[1:] != tries[:1]:
                tries.append(await score(needle))
            scores.append(round(median(tries), 3))
            repeated += len(tries) > 1
    except RefusedError as error:
        await target.check_alive_after(error)
        # Only the status, since the message may quote the user's text.
        return {
            "fault": f"answers {error.status} to a {style} on {haystack.tokens:,} tokens",
            "broken": error.status >= 500,
        }
    except SlipError as slip:
        return {"fault": f"truncates: {slip.what}", "broken": True}
    kinds, depths = [needle.kind for needle, _ in placed], [depth for _, depth in placed]
    return {"depths": depths, "kinds": kinds, "scores": scores, "repeated": repeated}


def _all(samples: Sequence[Sample], field: str) -> list[Any]:
    return [value for sample in samples for value in sample.get(field, ())]


def tally(samples: Sequence[Sample]) -> str:
    return f"{round(sum(_all(samples, 'scores')), 1):g}"


def reach(samples: Sequence[Sample]) -> str:
    depths = _all(samples, "depths")
    return f"{len(depths)} needles up to {max(depths):,} tokens back"


def too_hard(samples: Sequence[Sample]) -> str | None:
    scores = _all(samples, "scores")
    return f"recalls only {tally(samples)} of {len(scores)} needles" if fmean(scores) < _LOWEST_USEFUL_RECALL else None


def _bands(samples: Sequence[Sample], values: Sequence[float]) -> dict[tuple[int, int], list[float]]:
    """A value for each needle, in bands of depth of equal width, less any that no needle fell in."""
    depths = _all(samples, "depths")
    width = -(-max(depths, default=0) // _BANDS)
    bands: dict[tuple[int, int], list[float]] = {}
    for depth, value in sorted(zip(depths, values, strict=True)):
        start = (depth - 1) // width * width
        bands.setdefault((start, start + width), []).append(value)
    return bands


def by_depth(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    return [
        {"from_tokens": start, "to_tokens": end, "needles": len(scores), "recall": fmean(scores)}
        for (start, end), scores in _bands(samples, _all(samples, "scores")).items()
    ]


def _worst_band(
    baseline: Sequence[Sample], candidate: Sequence[Sample], margin: float, risk: float
) -> tuple[Verdict, str] | None:
    """Forgetting the deepest tenth costs only ten points over all. A band that looks lost must be cleared or failed."""
    drops = [a - b for a, b in zip(_all(baseline, "scores"), _all(candidate, "scores"), strict=True)]
    (start, end), worst = max(_bands(baseline, drops).items(), key=lambda band: fmean(band[1]))
    if fmean(worst) <= margin or sum(worst) < _LEAST_LOST:
        return None
    verdict = judge(RECALL_DROP.interval(worst, margin, risk / _BANDS), margin)
    return verdict, f"{100 * fmean(worst):.0f} points lower on {len(worst)} needles {start:,} to {end:,} tokens back"


def by_kind(samples: Sequence[Sample]) -> list[dict[str, Any]]:
    groups: dict[str, list[float]] = {}
    for kind, score in zip(_all(samples, "kinds"), _all(samples, "scores"), strict=True):
        groups.setdefault(kind, []).append(score)
    return [{"kind": kind, "needles": len(scores), "recall": fmean(scores)} for kind, scores in sorted(groups.items())]


def _describe(found: Interval, margin: float, baseline: Sequence[Sample], candidate: Sequence[Sample]) -> str:
    return (
        f"{tally(baseline)} → {tally(candidate)} of {reach(baseline)}, {0 - 100 * found.estimate:+.1f} points "
        f"[{-100 * found.high:+.1f}, {-100 * found.low:+.1f}]; margin -{100 * margin:g}"
    )
