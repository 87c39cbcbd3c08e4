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
        changed = self.worse + self.better
        return float(sum(math.comb(changed, count) for count in range(self.worse, changed + 1)) / 2**changed)

    @property
    def chance_of_better(self) -> float:
        return Flips(self.pairs, self.better, self.worse).chance_of_worse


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
