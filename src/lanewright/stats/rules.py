"""When to look at the samples, and what to conclude. Every value is a loss: higher is worse for the candidate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import Literal

from lanewright.stats.intervals import Interval, bounded_mean, centre, mean
from lanewright.stats.order import BLOCK

Verdict = Literal["pass", "fail", "inconclusive", "skipped"]

RISK = 0.025  # at each end, over all looks together: a 95% interval
LOOKS = 5  # few, because twins that take turns are rebooted for each
_LEAST_GAIN = 0.05  # two boots of one engine can differ by this much over a few trials


@dataclass(frozen=True)
class Rule:
    trials: tuple[int, ...]  # how many have been run at each look; the last is the budget
    sampled: Callable[[Sequence[float], float], Interval]  # from the values, and the risk over all looks
    least_reach: float = 0  # as a share of the margin, for errors that more samples do not average away

    def interval(self, values: Sequence[float], margin: float, risk: float = RISK) -> Interval:
        found, reach = self.sampled(values, risk), self.least_reach * margin
        return Interval(
            found.estimate, min(found.low, max(-1, found.estimate - reach)), max(found.high, found.estimate + reach)
        )

    def cannot_narrow(self, found: Interval, margin: float) -> bool:
        """Return whether the interval is already as narrow as `least_reach` lets it get."""
        return bool(self.least_reach) and found.high - found.low <= 2 * self.least_reach * margin * (1 + 1e-9)

    def with_fewer_looks(self) -> Rule:
        """Return the rule with only its middle and last looks. Its intervals hold at any subset of the looks."""
        return replace(self, trials=(self.trials[len(self.trials) // 2], self.trials[-1]))


def _as_share(log_ratio: Interval) -> Interval:
    return Interval(math.expm1(log_ratio.estimate), math.expm1(log_ratio.low), math.expm1(log_ratio.high))


def _slowdown(log_ratios: Sequence[float], risk: float) -> Interval:
    return _as_share(centre(log_ratios, risk / LOOKS))


def _slowdown_by_boot(
    log_ratios: Sequence[float], risk: float, centre_of: Callable[[Sequence[float]], float] = median
) -> Interval:
    """Pairs from the same two boots share those boots' luck, so each such block counts as one sample."""
    blocks = [centre_of(log_ratios[start : start + BLOCK]) for start in range(0, len(log_ratios), BLOCK)]
    return _as_share(mean(blocks, risk / LOOKS))


# Eight pairs are the fewest with which a rank test can reach the risk of one look.
# Two boots of one engine differ a little in speed, and every pair comes from the same two.
SLOWDOWN = Rule((8, 14, 24, 44, 96), _slowdown, least_reach=1 / 3)
SLOWDOWN_IN_TURNS = Rule((16, 24, 48, 88, 160), _slowdown_by_boot, least_reach=1 / 3)
# A workload's parts differ, and a slow minority of them must count, which it would not by rank.
WORKLOAD_SLOWDOWN = replace(SLOWDOWN, sampled=lambda ratios, risk: _as_share(mean(ratios, risk / LOOKS)))
WORKLOAD_SLOWDOWN_IN_TURNS = replace(SLOWDOWN_IN_TURNS, sampled=partial(_slowdown_by_boot, centre_of=fmean))
RECALL_DROP = Rule((2, 3, 5, 10, 24), lambda drops, risk: bounded_mean(drops, -1, 1, risk))
DISTANCE = Rule((2, 3, 4, 7, 12), lambda distances, risk: bounded_mean(distances, 0, 1, risk))
LIKELIHOOD_DROP = Rule((8, 12, 16, 24, 32), lambda drops, risk: mean(drops, risk / LOOKS))


def judge(interval: Interval, margin: float) -> Verdict:
    if interval.high < margin:
        return "pass"
    return "fail" if interval.low > margin else "inconclusive"


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Interval:
    """For gains that are shown and not judged: the median of paired ratios, which one stall cannot carry off."""
    logs = [math.log(top / bottom) for top, bottom in zip(numerators, denominators, strict=True)]
    middle, found = median(logs), mean(logs, RISK)
    low, high = min(found.low, middle - _LEAST_GAIN), max(found.high, middle + _LEAST_GAIN)
    return Interval(math.exp(middle), math.exp(low), math.exp(high))


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    seen = set(verdicts)
    return "fail" if "fail" in seen else "inconclusive" if "inconclusive" in seen else "pass"
