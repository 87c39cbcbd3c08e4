"""Same, different or worse: intervals over passages of text, and the two rules that judge them. No I/O.

Neighbouring positions are not independent, so a passage counts as one sample however many positions it has.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewright.stats.intervals import Interval, mean, student_quantile
from lanewright.stats.rules import ROUNDS, Verdict, judge

CONTROL_REACH = 2  # a change may move a model this many times as far as merely reordering its sums does
_LEAST_SPREAD = 1  # the passages' deviation as a share of their mean; real ones have about two thirds

Weighted = tuple[float, float]  # a passage's mean, and how many positions it stands for


def risk_of_a_round(risk: float, is_trade: bool) -> float:
    """Share a run's risk between its rounds, and a trade's also between the two measures by which it can pass."""
    return risk / ROUNDS / (2 if is_trade else 1)


def signed_mean(passages: Sequence[Weighted], risk: float) -> Interval:
    """Return the mean over all positions, with Student's interval for a ratio of two sums."""
    positions = sum(weight for _, weight in passages)
    overall = sum(value * weight for value, weight in passages) / positions
    return mean([overall + (value - overall) * weight * len(passages) / positions for value, weight in passages], risk)


def positive_mean(passages: Sequence[Weighted], risk: float) -> Interval:
    """Take the interval on a log scale. A few passages carry much of a divergence, so it must reach further up.

    A sample that has missed those few looks both low and steady, so the upper end assumes a least spread.
    """
    found = signed_mean(passages, risk)
    if len(passages) < 2:
        return Interval(found.estimate, 0, math.inf)
    if found.estimate <= 0:
        return Interval(0, 0, 0)
    seen = (found.high - found.estimate) / found.estimate
    least = _LEAST_SPREAD * student_quantile(len(passages) - 1, risk) / math.sqrt(len(passages))
    down, up = (math.exp(min(reach, 100)) for reach in (seen, max(seen, least)))
    return Interval(found.estimate, found.estimate / down, found.estimate * up)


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
    positions to pin down. So it settles the price wherever the signed loss points the same way. Two models can be far
    apart and equally good, so a failure also needs that loss to be shown at half the budget or more.
    """
    if loss is None:
        assert kl
        return judge(kl, budget), kl
    verdict = judge(loss, budget)
    if verdict == "inconclusive" and kl:
        if kl.high < budget and loss.estimate < budget:
            return "pass", kl
        if kl.low > budget and loss.estimate > budget and loss.low > budget / 2:
            return "fail", kl
    return verdict, loss
