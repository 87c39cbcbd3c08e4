"""When to judge the samples, and what to conclude. Every value is a loss: higher is worse for the candidate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from lanewright.stats.intervals import Interval, bounded_mean

Verdict = Literal["pass", "fail", "inconclusive", "skipped", "measured"]
_GRAVEST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "measured")

RISK = 0.025  # at each end, over all rounds together: a 95% interval
ROUNDS = 5  # few, because twins that take turns are rebooted for each


@dataclass(frozen=True)
class Rule:
    """How many trials a check takes, and how their losses become an interval."""

    trials: tuple[int, ...]  # how many have been run at each round; the last is the budget
    sampled: Callable[[Sequence[float], float], Interval]  # from the values, and the risk over all rounds

    def interval(self, values: Sequence[float], margin: float, risk: float = RISK) -> Interval:
        return self.sampled(values, risk)


RECALL_DROP = Rule((2, 3, 5, 10, 24), lambda drops, risk: bounded_mean(drops, -1, 1, risk))


def judge(interval: Interval, margin: float) -> Verdict:
    if interval.high < margin:
        return "pass"
    return "fail" if interval.low > margin else "inconclusive"


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the gravest verdict. What was only measured is no pass."""
    seen = set(verdicts)
    return next((verdict for verdict in _GRAVEST_FIRST if verdict in seen), "pass")
