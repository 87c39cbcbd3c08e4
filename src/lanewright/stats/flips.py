"""Judge paired replies that are each right or wrong, by those that changed. No I/O.

Two sound sides part by chance wherever two tokens nearly tie, and then either is as likely to be the wrong one. So
among the pairs that differ, the number that got worse is binomial with one half: McNemar's exact test.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

LOOKS = 2  # at every request, and then at those that changed, asked again. They share the risk.
SLIGHT = 0.05  # of the replies: a net loss that a trade is allowed, unless it is beyond chance
_SUSPECT = 0.07  # a second look with four losses and no gain is no pass
_ASKED_AGAIN, _MOST_REPEATS = 24, 12

Finding = Literal["no worse", "worse", "ask again", "too few"]


@dataclass(frozen=True)
class Flips:
    """Of so many pairs, how many went from right to wrong, and how many from wrong to right."""

    pairs: int = 0
    worse: int = 0
    better: int = 0

    @classmethod
    def of(cls, changes: Iterable[int]) -> Flips:
        """A change is negative where the candidate is worse."""
        signs = [*changes]
        return cls(len(signs), sum(each < 0 for each in signs), sum(each > 0 for each in signs))

    @property
    def chance_of_worse(self) -> float:
        """The chance that two equal sides show at least this many losses among as many changes."""
        return _at_least(self.worse, self.worse + self.better, 0.5)

    @property
    def chance_of_better(self) -> float:
        return Flips(self.pairs, self.better, self.worse).chance_of_worse


def _at_least(count: int, tries: int, chance: float) -> float:
    return sum(math.comb(tries, k) * chance**k * (1 - chance) ** (tries - k) for k in range(count, tries + 1))


def repeats_for(changed: int) -> int:
    """Return how often the second look asks each of so many requests."""
    return min(_MOST_REPEATS, math.ceil(_ASKED_AGAIN / max(1, changed)))


def judge_flips(first: Flips, again: Flips | None, *, is_trade: bool, risk: float) -> Finding:
    """Call an equal candidate worse with a chance of at most `risk`.

    `again` is from asking the requests that changed several more times, each with a new start. That gives a near tie a
    new toss, and leaves a real fault as it was. A trade may well lose one request for good and win another, so there it
    can clear a loss but not prove one.
    """
    if first.chance_of_worse <= risk / LOOKS:
        return "worse"
    if first.worse - first.better <= SLIGHT * first.pairs * is_trade:
        return "no worse"
    if again is None:
        return "ask again"
    if again.chance_of_worse <= risk / LOOKS and not is_trade:
        return "worse"
    return "too few" if again.chance_of_worse <= _SUSPECT or not again.pairs else "no worse"


def judge_changes(first: Flips, again: Flips | None, *, is_trade: bool, risk: float) -> Finding:
    """Judge pairs that differ with neither being wrong, which are counted as `worse`. The others are the `better`.

    Chance parts two brief texts in far under half of all new tries. So a difference is real if it recurs in more.
    """
    if first.worse <= SLIGHT * first.pairs * is_trade:
        return "no worse"
    if again is None:
        return "ask again"
    if again.pairs and again.chance_of_worse > risk / LOOKS:
        return "no worse"
    is_past_the_allowance = not is_trade or _at_least(first.worse, first.pairs, SLIGHT) <= risk / LOOKS
    return "worse" if again.pairs and is_past_the_allowance else "too few"
