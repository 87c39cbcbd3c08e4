"""Confidence intervals for paired differences. `risk` is the chance that one end is wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

# Shares of the largest safe bet, and the capital put on each. Bold bets settle identical sides soon; timid ones
# survive noisy sides. Any choice made before the data keeps the guarantee.
_BETS = np.array([0.97, 0.7, 0.45, 0.2, 0.07])
_CAPITAL = np.array([0.45, 0.25, 0.17, 0.08, 0.05])


@dataclass(frozen=True)
class Interval:
    """An estimate with its confidence interval."""

    estimate: float
    low: float
    high: float


def bounded_mean(values: Sequence[float], least: float, most: float, risk: float) -> Interval:
    """Return a confidence sequence by betting (Waudby-Smith and Ramdas), which holds at every sample size.

    It assumes nothing about the shape of the values, so twenty agreements in a row are not taken for certainty.
    """
    span = most - least
    scaled = np.clip((np.asarray(values, dtype=float) - least) / span, 0, 1)
    low, high = _lowest_mean(scaled, risk), 1 - _lowest_mean(1 - scaled, risk)
    return Interval(least + span * float(scaled.mean()), least + span * low, least + span * high)


def _lowest_mean(values: NDArray[np.float64], risk: float) -> float:
    """The mean below which betting on higher values would have multiplied the capital by 1 / risk."""
    refuted, plausible = 0.0, float(values.mean())
    for _ in range(20 if plausible else 0):
        mean = (refuted + plausible) / 2
        growth = np.log1p(np.outer(_BETS, values / mean - 1)).sum(axis=1)
        if np.logaddexp.reduce(growth + np.log(_CAPITAL)) >= -math.log(risk):
            refuted = mean
        else:
            plausible = mean
    return refuted


def centre(values: Sequence[float], risk: float) -> Interval:
    """Return the Hodges-Lehmann centre with Wilcoxon's exact interval, which a few stalls cannot move far."""
    data = np.asarray(values, dtype=float)
    first, second = np.triu_indices(len(data))
    averages = np.sort((data[first] + data[second]) / 2)
    spare = _signed_rank_quantile(len(data), risk)
    if spare < 0:
        return Interval(float(np.median(averages)), -math.inf, math.inf)
    return Interval(float(np.median(averages)), float(averages[spare]), float(averages[-1 - spare]))


@cache
def _signed_rank_quantile(count: int, risk: float) -> int:
    """The largest rank sum whose lower tail is at most `risk`, or -1."""
    chances = np.ones(1)
    for rank in range(1, count + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return int(np.searchsorted(np.cumsum(chances), risk, side="right")) - 1


def mean(values: Sequence[float], risk: float) -> Interval:
    """Student's interval."""
    data = np.asarray(values, dtype=float)
    count = len(data)
    reach = math.inf if count < 2 else student_quantile(count - 1, risk) * data.std(ddof=1) / math.sqrt(count)
    return Interval(float(data.mean()), float(data.mean() - reach), float(data.mean() + reach))


@cache
def student_quantile(freedom: int, risk: float) -> float:
    """With t = √freedom · tan(angle), the density is a power of the cosine. SciPy would add 150 MB for this alone."""

    def area(angle: float) -> float:
        sine, cosine = math.sin(angle), math.cos(angle)
        total = angle if freedom % 2 else sine
        for power in range(3 - freedom % 2, freedom, 2):
            total = (cosine ** (power - 1) * sine + (power - 1) * total) / power
        return total

    low, high, wanted = 0.0, math.pi / 2, (1 - 2 * risk) * area(math.pi / 2)
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if area(middle) < wanted else (low, middle)
    return math.sqrt(freedom) * math.tan(low)
