"""Intervals for a slowdown, from the logarithms of paired ratios of times.

Pairs show how much one request differs from the next. They cannot show how much one boot differs from another, since
they all come from the same few boots. So every interval is widened by an allowance for that.

The interval is Wilcoxon's, around the Hodges-Lehmann centre, so that a rare stall does not decide it. When twins take
turns, each pair of boots gets one vote. Times from a snapshot are not pairs at all, so their interval is widened
further for the drift of the machine.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median

from lanewright.stats.intervals import Interval, centre, mean
from lanewright.stats.rules import RISK, Rule

BOOT_DEVIATION = 0.03  # the standard deviation allowed for the difference between two boots of one engine
DRIFT = 0.2  # how much a machine's speed may differ from the occasion of a snapshot

# Each round's samples include the last's, so five rounds err about three times as often as one (Pocock's boundary).
_RISK_SHARES = 3
# For twins that take turns. benchmarks/gate_simulation.py shows the error rates that these give.
# As a machine drifts, a boot's pairs all share an error, which is taken to be this share of their scatter. It is more
# at the lower end, since an equal candidate should fail less often than one at the margin passes.
_WANDER_BELOW, _WANDER_ABOVE = 1.5, 0.85
_DISAGREEMENT = 1.3  # times the distance from the estimate to what either pair of boots shows
_ONE_PAIR_OF_BOOTS = 2  # how much wider the interval is while nothing shows how boots differ
_ENDLESS = 20  # two or three wild pairs can give a reach whose exponential is no number
_GAIN_RISK = RISK / 10  # a run shows several gains, and none should be called better by chance


def scatter(values: Sequence[float]) -> float:
    """Return a standard deviation that stalls do not inflate."""
    middle = median(values)
    return 1.4826 * median(abs(value - middle) for value in values)


def _boot_reach(margin: float, risk: float) -> float:
    """Whoever sets a tight margin vouches for steady boots; with the whole allowance, nothing could pass."""
    return NormalDist().inv_cdf(1 - risk) * min(BOOT_DEVIATION, math.log1p(margin) / 4)


def _as_share(estimate: float, below: float, above: float) -> Interval:
    high = math.inf if above > _ENDLESS else math.expm1(estimate + above)
    return Interval(math.expm1(estimate), math.expm1(estimate - below), high)


@dataclass(frozen=True)
class SpeedRule(Rule):
    """For two sides that stay up, so that each pair is timed within a moment."""

    def interval(self, values: Sequence[float], margin: float, risk: float = RISK) -> Interval:
        found, boots = self.sampled(values, risk / _RISK_SHARES), _boot_reach(margin, risk)
        below, above = found.estimate - found.low, found.high - found.estimate
        return _as_share(found.estimate, math.hypot(below, boots), math.hypot(above, boots))

    def is_too_close(self, found: Interval, margin: float, risk: float = RISK) -> bool:
        """Return whether the slowdown is so near the margin that the allowance for boots would span it anyway."""
        distance, noise = _distance_and_noise(found, margin, risk)
        return distance + noise / 2 < _boot_reach(margin, risk)

    def is_too_noisy(self, found: Interval, pairs: int, margin: float, risk: float = RISK) -> bool:
        """Return whether the whole budget could not pass an equal candidate, and is unlikely to settle this one."""
        distance, noise = _distance_and_noise(found, margin, risk)
        last_reach = math.hypot(noise * math.sqrt(pairs / self.trials[-1]), _boot_reach(margin, risk))
        return last_reach > math.log1p(margin) and distance < 2 * last_reach


def _distance_and_noise(found: Interval, margin: float, risk: float) -> tuple[float, float]:
    """Return how far the estimate is from the margin, and how far sampling alone makes the interval reach."""
    reach = math.log((1 + found.high) / (1 + found.low)) / 2 if found.low > -1 else math.inf
    noise = math.sqrt(max(0, reach**2 - _boot_reach(margin, risk) ** 2))
    return abs(math.log1p(found.estimate) - math.log1p(margin)), noise


@dataclass(frozen=True)
class SpeedRuleInTurns(SpeedRule):
    """For twins that take turns. The first round comes from each side's first boot, and the rest from its second."""

    def interval(self, values: Sequence[float], margin: float, risk: float = RISK) -> Interval:
        return self.by_boot(values, [trial < self.trials[0] for trial in range(len(values))], margin, risk)

    def by_boot(
        self,
        values: Sequence[float],
        boots: Sequence[Hashable],
        margin: float,
        risk: float = RISK,
        steadiest: float = math.inf,
    ) -> Interval:
        """Give each pair of boots one vote.

        Drift shows in everything that was timed. So where other measures of the same trials scatter less than these
        values do, the `steadiest` of them bounds it.
        """
        groups = _grouped(values, boots)
        levels = [self.sampled(group, risk).estimate for group in groups]
        estimate, normal = fmean(levels), NormalDist().inv_cdf(1 - risk)
        if min(map(len, groups)) < 2:
            return _as_share(estimate, math.inf, math.inf)
        noise, boot = min(steadiest, scatter_within(values, boots)), _boot_reach(margin, risk)
        own = math.hypot(*(self._sampling_reach(group, risk) for group in groups)) / len(groups)
        shown = _DISAGREEMENT * max(abs(level - estimate) for level in levels)

        def reach(wander: float) -> float:
            allowed = math.hypot(boot, normal * wander * noise) / math.sqrt(len(groups))
            return math.hypot(own, max(allowed, shown)) * (_ONE_PAIR_OF_BOOTS if len(groups) == 1 else 1)

        return _as_share(estimate, reach(_WANDER_BELOW), reach(_WANDER_ABOVE))

    def _sampling_reach(self, group: Sequence[float], risk: float) -> float:
        found = self.sampled(group, risk)
        if not math.isfinite(found.high):  # too few for ranks
            found = mean(group, risk)
        return min(found.high - found.estimate, found.estimate - found.low)  # a stall stretches only one end

    def is_too_close(self, found: Interval, margin: float, risk: float = RISK) -> bool:
        return False  # the few trials that are left cost no boot

    def is_too_noisy(self, found: Interval, pairs: int, margin: float, risk: float = RISK) -> bool:
        return False


def _grouped(values: Sequence[float], boots: Sequence[Hashable]) -> list[list[float]]:
    return [[value for value, its in zip(values, boots, strict=True) if its == boot] for boot in dict.fromkeys(boots)]


def scatter_within(values: Sequence[float], boots: Sequence[Hashable]) -> float:
    return math.sqrt(fmean(scatter(group) ** 2 for group in _grouped(values, boots)))


_TRIALS, _TRIALS_IN_TURNS = (8, 14, 24, 44, 96), (8, 16, 20, 26, 32)
SLOWDOWN = SpeedRule(_TRIALS, centre)
SLOWDOWN_IN_TURNS = SpeedRuleInTurns(_TRIALS_IN_TURNS, centre)
# A workload's parts differ, and a slow minority of them must count, which it would not by rank.
WORKLOAD_SLOWDOWN = SpeedRule(_TRIALS, mean)
WORKLOAD_SLOWDOWN_IN_TURNS = SpeedRuleInTurns(_TRIALS_IN_TURNS, mean)


def with_drift(slowdown: Interval) -> Interval:
    """Widen a slowdown whose two sides were timed on different occasions."""
    return Interval(slowdown.estimate, (1 + slowdown.low) / (1 + DRIFT) - 1, (1 + slowdown.high) * (1 + DRIFT) - 1)


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Interval:
    """Return the median of a few paired ratios, which one stall cannot carry off. It is shown and not judged."""
    logs = [math.log(top / bottom) for top, bottom in zip(numerators, denominators, strict=True)]
    middle, found = median(logs), mean(logs, _GAIN_RISK)
    boots = _boot_reach(math.inf, _GAIN_RISK)
    reaches = middle - found.low, found.high - middle
    below, above = (min(_ENDLESS, math.hypot(max(0, reach), boots)) for reach in reaches)
    return Interval(math.exp(middle), math.exp(middle - below), math.exp(middle + above))
