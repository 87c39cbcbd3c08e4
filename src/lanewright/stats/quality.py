"""Same, different or worse: intervals over passages of text, and the two rules that judge them. No I/O.

Neighbouring positions are not independent, so a passage counts as one sample however many positions it has.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewright.stats.intervals import Interval, mean
from lanewright.stats.rules import Verdict, judge

CONTROL_REACH = 2  # a change may move a model this many times as far as merely reordering its sums does

Weighted = tuple[float, float]  # a passage's mean, and how many positions it stands for


def signed_mean(passages: Sequence[Weighted], risk: float) -> Interval:
    """Return the mean over all positions, with Student's interval for a ratio of two sums."""
    positions = sum(weight for _, weight in passages)
    overall = sum(value * weight for value, weight in passages) / positions
    return mean([overall + (value - overall) * weight * len(passages) / positions for value, weight in passages], risk)


def positive_mean(passages: Sequence[Weighted], risk: float) -> Interval:
    """Take the interval on a log scale. A few passages carry much of a divergence, so it must reach further up."""
    found = signed_mean(passages, risk)
    if len(passages) < 2:
        return Interval(found.estimate, 0, math.inf)
    if found.estimate <= 0:
        return Interval(0, 0, 0)
    factor = math.exp(min((found.high - found.estimate) / found.estimate, 100))
    return Interval(found.estimate, found.estimate / factor, found.estimate * factor)


def share(passages: Sequence[Weighted], risk: float) -> Interval:
    """Return a share of the positions. Agreement at every one of a few is not taken for certainty."""
    found, positions = signed_mean(passages, risk), sum(weight for _, weight in passages)
    unseen = 1 - risk ** (1 / positions)
    low, high = min(found.low, found.estimate - unseen), max(found.high, found.estimate + unseen)
    return Interval(found.estimate, max(0.0, low), min(1.0, high))


def reach(margin: float, control: Interval | None) -> float:
    """Return the KL divergence up to which two sides count as the same."""
    return max(margin, CONTROL_REACH * control.estimate) if control else margin


def judge_same(kl: Interval, loss: Interval | None, margin: float, control: Interval | None) -> Verdict:
    """Judge a change that should not alter the output. No control excuses one that is worse by over the margin."""
    return "fail" if loss and loss.low > margin else judge(kl, reach(margin, control))


def judge_price(kl: Interval | None, loss: Interval | None, budget: float) -> tuple[Verdict, Interval]:
    """Judge a trade by its price in nats a token. Return the verdict, and the interval that gave it.

    On text that the baseline itself would write, the expected loss is the KL divergence, which takes far fewer
    positions to pin down. So it settles the price wherever the signed loss points the same way.
    """
    if loss is None:
        assert kl
        return judge(kl, budget), kl
    verdict = judge(loss, budget)
    if verdict == "inconclusive" and kl:
        if kl.high < budget and loss.estimate < budget:
            return "pass", kl
        if kl.low > budget and loss.estimate > budget and loss.low > 0:
            return "fail", kl
    return verdict, loss
