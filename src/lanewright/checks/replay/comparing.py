"""Set the two sides' replies beside each other, and sum them up for the run. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from lanewright.checks.base import Pair, Setup
from lanewright.checks.replay.outcomes import Change, Said, change_of, expected_change, outcome_text
from lanewright.checks.result import Differing, Label, Replay, Replies, Score
from lanewright.completion import whole_text
from lanewright.stats.flips import LOOKS, Flips
from lanewright.stats.spread import spread
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.turns import LoggedTurn
from lanewright.workloads.workload import Sample

_MOST_DIFFERING, _SHOWN_LETTERS, _ASKED_LETTERS, _COMPARED_WORDS = 10, 2000, 500, 200


@dataclass(frozen=True)
class Compared:
    """One turn's two outcomes."""

    at: int
    turn: LoggedTurn
    before: Sample
    after: Sample
    said: tuple[Said, Said]
    change: Change

    @property
    def expected_change(self) -> Change:
        return expected_change(self.before, self.after)

    @property
    def sign(self) -> int:
        return self.expected_change.sign or self.change.sign

    @property
    def has_other_calls(self) -> bool:
        return not self.said[0].has_same_calls(self.said[1])

    @property
    def has_plainly_other_calls(self) -> bool:
        return not self.sign and self.turn.expected is None and self.said[0].has_plainly_other_calls(self.said[1])

    @property
    def is_same(self) -> bool:
        return not (self.sign or self.has_other_calls) and self.said[0].content == self.said[1].content


def is_trade(setup: Setup) -> bool:
    return bool(setup.trades) or not setup.same_model


def is_one_model(setup: Setup) -> bool:
    """Return whether both sides run the same weights, or two quantisations of them."""
    return setup.same_model or setup.baseline.is_variant_of(setup.candidate)


def compared(log: RequestLog, pairs: Sequence[Pair], setup: Setup) -> list[Compared]:
    found = []
    for old, new in pairs:
        for before, after, *said in zip(old["replies"], new["replies"], old["_said"], new["_said"], strict=True):
            change = change_of(before, after, one_model=is_one_model(setup), is_trade=is_trade(setup))
            found.append(Compared(after["turn"], log.turns[after["turn"]], before, after, (said[0], said[1]), change))
    return found


def with_calls(turns: Sequence[Compared]) -> list[Compared]:
    return [each for each in turns if any(side.calls for side in each.said)]


def score_of(scored: Sequence[Compared], setup: Setup) -> Score:
    flips, risk = Flips.of(each.expected_change.sign for each in scored), setup.plan.risk / LOOKS
    label: Label = (
        "worse" if flips.chance_of_worse <= risk else "better" if flips.chance_of_better <= risk else "unknown"
    )
    before = sum(each.before.get("as_expected", False) for each in scored)
    label = label if flips.worse or flips.better else "same"
    return Score(len(scored), before, before + flips.better - flips.worse, label)


def replay_of(turns: Sequence[Compared], setup: Setup) -> Replay:
    served = [each for each in turns if "refused" not in each.before]
    flips, calling = Flips.of(each.change.sign for each in served), with_calls(served)
    scored = [each for each in served if each.turn.expected is not None]
    differing = sorted((each for each in served if not each.is_same), key=_nearness)
    return Replay(
        replies=len(served),
        same=len(served) - len(differing),
        worse=flips.worse,
        better=flips.better,
        with_calls=len(calling),
        same_calls=sum(not each.has_other_calls for each in calling),
        expected=score_of(scored, setup) if scored else None,
        differing=tuple(_differing(each, setup.plan.keep_replies) for each in differing[:_MOST_DIFFERING]),
    )


def _nearness(each: Compared) -> tuple[bool, int, bool, float]:
    """Order the losses first, then the gains, then other calls, then the texts with the fewest words in common."""
    before, after = (side.shown.split()[:_COMPARED_WORDS] for side in each.said)
    return not each.sign, each.sign, not each.has_other_calls, SequenceMatcher(None, before, after).ratio()


def _differing(each: Compared, with_text: bool) -> Differing:
    change = (
        "worse" if each.sign < 0 else "better" if each.sign else "other calls" if each.has_other_calls else "other text"
    )
    text = None
    if with_text:
        asked = each.turn.question()
        asked = "…" * (len(asked) > _ASKED_LETTERS) + asked[-_ASKED_LETTERS:]
        replies = (side.shown[:_SHOWN_LETTERS] + "…" * (len(side.shown) > _SHOWN_LETTERS) for side in each.said)
        text = Replies(*map(whole_text, (asked, *replies)))
    return Differing(
        each.turn.where, each.turn.route, change, outcome_text(each.before), outcome_text(each.after), text
    )


def tally(samples: Sequence[Sample]) -> dict[str, Any]:
    """Sum up one side's first reply to each turn."""
    outcomes = [outcome for sample in samples if "again" not in sample for outcome in sample["replies"]]
    read = [each for each in outcomes if "finish" in each]
    counted = [each for each in read if each["cached_tokens"] is not None]
    prompt_tokens = sum(each["prompt_tokens"] for each in counted)
    return {
        "requests": len(outcomes),
        "refused": sum("refused" in each for each in outcomes),
        "faults": dict(Counter(each["wrong"] for each in outcomes if each.get("wrong"))),
        "finish_reasons": dict(Counter(each["finish"] for each in read)),
        "with_calls": sum(bool(each["calls"]) for each in read),
        "output_tokens": spread(each["output_tokens"] or None for each in read),
        "cached_share": sum(each["cached_tokens"] for each in counted) / prompt_tokens if prompt_tokens else None,
    }
