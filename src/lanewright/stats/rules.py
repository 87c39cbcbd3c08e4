"""When to judge the samples, and what to conclude. Every value is a loss: higher is worse for the candidate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import Literal

from lanewright.stats.intervals import Interval, bounded_mean, centre, mean
from lanewright.stats.order import BLOCK

Verdict = Literal["pass", "fail", "inconclusive", "skipped", "measured"]
_GRAVEST_FIRST: tuple[Verdict, ...] = ("fail", "inconclusive", "measured")

RISK = 0.025  # at each end, over all rounds together: a 95% interval
ROUNDS = 5  # few, because twins that take turns are rebooted for each
DRIFT = 0.2  # how much a machine's speed is allowed to differ from one occasion to another
_LEAST_GAIN = 0.05  # two boots of one engine can differ by this much over a few trials


@dataclass(frozen=True)
class Rule:
    """How many trials a check takes, and how their losses become an interval."""

    trials: tuple[int, ...]  # how many have been run at each round; the last is the budget
    sampled: Callable[[Sequence[float], float], Interval]  # from the values, and the risk over all rounds
    least_reach: float = 0  # as a share of the margin, for errors that more samples do not average away

    def interval(self, values: Sequence[float], margin: float, risk: float = RISK) -> Interval:
        found, reach = self.sampled(values, risk), self.least_reach * margin
        return Interval(
            found.estimate, min(found.low, max(-1, found.estimate - reach)), max(found.high, found.estimate + reach)
        )

    def cannot_narrow(self, found: Interval, margin: float) -> bool:
        """Return whether the interval is already as narrow as `least_reach` lets it get."""
        return bool(self.least_reach) and found.high - found.low <= 2 * self.least_reach * margin * (1 + 1e-9)

    def with_fewer_rounds(self) -> Rule:
        """Return the rule with only its middle and last rounds. Its intervals hold at any subset of the rounds."""
        return replace(self, trials=(self.trials[len(self.trials) // 2], self.trials[-1]))


def _as_share(log_ratio: Interval) -> Interval:
    return Interval(math.expm1(log_ratio.estimate), math.expm1(log_ratio.low), math.expm1(log_ratio.high))


def _slowdown(log_ratios: Sequence[float], risk: float) -> Interval:
    return _as_share(centre(log_ratios, risk / ROUNDS))


def _slowdown_by_boot(
    log_ratios: Sequence[float], risk: float, centre_of: Callable[[Sequence[float]], float] = median
) -> Interval:
    """Pairs from the same two boots share those boots' luck, so each such block counts as one sample."""
    blocks = [centre_of(log_ratios[start : start + BLOCK]) for start in range(0, len(log_ratios), BLOCK)]
    return _as_share(mean(blocks, risk / ROUNDS))


# Eight pairs are the fewest with which a rank test can reach the risk of one round.
# Two boots of one engine differ a little in speed, and every pair comes from the same two.
SLOWDOWN = Rule((8, 14, 24, 44, 96), _slowdown, least_reach=1 / 3)
SLOWDOWN_IN_TURNS = Rule((16, 24, 48, 88, 160), _slowdown_by_boot, least_reach=1 / 3)
# A workload's parts differ, and a slow minority of them must count, which it would not by rank.
WORKLOAD_SLOWDOWN = replace(SLOWDOWN, sampled=lambda ratios, risk: _as_share(mean(ratios, risk / ROUNDS)))
WORKLOAD_SLOWDOWN_IN_TURNS = replace(SLOWDOWN_IN_TURNS, sampled=partial(_slowdown_by_boot, centre_of=fmean))
RECALL_DROP = Rule((2, 3, 5, 10, 24), lambda drops, risk: bounded_mean(drops, -1, 1, risk))


def judge(interval: Interval, margin: float) -> Verdict:
    if interval.high < margin:
        return "pass"
    return "fail" if interval.low > margin else "inconclusive"


def with_drift(slowdown: Interval) -> Interval:
    """Widen a slowdown whose two sides were timed on different occasions."""
    return Interval(slowdown.estimate, (1 + slowdown.low) / (1 + DRIFT) - 1, (1 + slowdown.high) * (1 + DRIFT) - 1)


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Interval:
    """Return the median of paired ratios, which one stall cannot carry off. It is shown and not judged."""
    logs = [math.log(top / bottom) for top, bottom in zip(numerators, denominators, strict=True)]
    middle, found = median(logs), mean(logs, RISK)
    low, high = min(found.low, middle - _LEAST_GAIN), max(found.high, middle + _LEAST_GAIN)
    return Interval(math.exp(middle), math.exp(low), math.exp(high))


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the gravest verdict. What was only measured is no pass."""
    seen = set(verdicts)
    return next((verdict for verdict in _GRAVEST_FIRST if verdict in seen), "pass")
