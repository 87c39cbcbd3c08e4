"""Checks that judge a time against `gate.slowdown`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import median

from lanewright.checks.base import Pair, Setup
from lanewright.checks.plan import Part
from lanewright.checks.result import UNKNOWN, Result, ends_of
from lanewright.checks.sampled import UNPAIRED, SampledCheck
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import Verdict, judge
from lanewright.stats.timing import (
    DRIFT,
    SLOWDOWN,
    SLOWDOWN_IN_TURNS,
    SpeedRule,
    SpeedRuleInTurns,
    scatter_within,
    with_drift,
)

# Nobody feels a difference between times shorter than this, and the operating system's own delays would decide it.
LEAST_SECONDS = 0.02
_MOST_SECONDS = 120  # of timed requests, after which no further round is begun unless the user has set a limit
_SNAPSHOT_ROUNDS = 3  # more samples cannot average away the drift between two occasions
_WHEN_QUIET = "run it again when the machine is quiet"


@dataclass(frozen=True)
class Finding:
    """A slowdown as it stood at the round that settled it, or at the last."""

    verdict: Verdict
    lead: str  # opens the summary
    slowdown: Interval
    pairs: Sequence[Pair]


class TimedCheck(SampledCheck):
    """By default, the time is each sample's `seconds`."""

    timed, setting = True, "slowdown"
    part: Part | None = "speed"
    rule: SpeedRule = SLOWDOWN
    rule_in_turns: SpeedRuleInTurns = SLOWDOWN_IN_TURNS
    field = "seconds"

    def losses(self, pair: Pair) -> list[float]:
        if not all(self.field in sample for sample in pair):
            return []
        before, after = (max(LEAST_SECONDS, sample[self.field]) for sample in pair)
        return [math.log(after / before)]

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        before, after = self.times(found, pairs)
        slower = f", {found.estimate:.0%} slower" if found.estimate >= 0.005 and not self.is_too_quick(pairs) else ""
        return f"{before:.3g} s → {after:.3g} s{slower}; {self.change(found, margin, pairs)}"

    def times(self, found: Interval, pairs: Sequence[Pair]) -> tuple[float, float]:
        """Return the baseline's median, and that moved by the estimate. Two medians could contradict the pairs."""
        before, after = (median(sample[self.field] for sample in side) for side in zip(*pairs, strict=True))
        return before, after if self.is_too_quick(pairs) else before * (1 + found.estimate)

    def is_too_quick(self, pairs: Sequence[Pair]) -> bool:
        sides = ([sample[self.field] for sample in side if self.field in sample] for side in zip(*pairs, strict=True))
        return any(median(times) < LEAST_SECONDS for times in sides if times)

    def change(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        floor = f"counting any time as at least {LEAST_SECONDS * 1000:g} ms, " * self.is_too_quick(pairs)
        return f"{floor}{time_text(found)}; margin {margin:+.0%}, {len(pairs)} pairs"

    def rule_for(self, setup: Setup) -> SpeedRule:
        return self.rule_in_turns if setup.schedule == "turns" else self.rule

    def trials(self, setup: Setup) -> tuple[int, ...]:
        trials = super().trials(setup)
        return trials[:_SNAPSHOT_ROUNDS] if setup.schedule in ("snapshot", "recording") else trials

    def cannot_narrow(self, result: Result, setup: Setup) -> bool:
        if setup.schedule == "snapshot" or result.estimate is None or result.low is None or result.high is None:
            return False
        found = Interval(result.estimate, result.low, result.high)
        return self.rule_for(setup).is_too_close(found, self.margin(setup), setup.plan.risk)

    def finding(self, pairs: Sequence[Pair], setup: Setup) -> Finding | None:
        """Return None if no pair has both times. A round's verdict stands, though other measures go on."""
        pairs = [pair for pair in pairs if self.losses(pair)]
        if not pairs:
            return None
        # In turns the later rounds are cheap, and each makes better use of the boots.
        earlier = [count for count in self.trials(setup) if count < len(pairs) and setup.schedule != "turns"]
        settled = (self._look(pairs[:count], setup) for count in earlier)
        return next((each for each in settled if each.verdict != "inconclusive"), None) or self._look(pairs, setup)

    def judge_sound(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        found, margin = self.finding(pairs, setup), self.margin(setup)
        if not found:
            return Result(self.name, "inconclusive", UNPAIRED)
        slowdown = found.slowdown
        summary = found.lead + self.describe(slowdown, margin, found.pairs)
        remedy = self._remedy_if_futile(found, pairs, setup) if found.verdict == "inconclusive" else None
        judged = {**ends_of(slowdown), "margin": margin, "samples": len(found.pairs)}
        return Result(self.name, found.verdict, summary, remedy=remedy, **judged)

    def seconds_spent(self, pairs: Sequence[Pair]) -> float:
        return sum(float(sample.get("spent") or sample.get("seconds") or 0) for pair in pairs for sample in pair)

    def steadiest(self, pairs: Sequence[Pair]) -> float:
        """Return the least scatter among the times in these pairs, which is the most that the machine can add."""
        timed = [pair for pair in pairs if self.losses(pair)]
        if not timed or self.is_too_quick(timed):
            return math.inf
        return scatter_within(self._values(timed), _boots(timed))

    def _values(self, pairs: Sequence[Pair]) -> list[float]:
        return [loss for pair in pairs for loss in self.losses(pair)]

    def _look(self, pairs: Sequence[Pair], setup: Setup) -> Finding:
        values, margin, risk = self._values(pairs), self.margin(setup), setup.plan.risk
        if setup.schedule == "snapshot":
            # With no margin there is no allowance for boots, which that for drift includes.
            found = self.rule.interval(values, 0, risk)
            return Finding(*_judge_unpaired(with_drift(found), margin, setup), with_drift(found), pairs)
        if setup.schedule != "turns":
            found = self.rule.interval(values, margin, risk)
            return Finding(judge(found, margin), "", found, pairs)
        found = self.rule_in_turns.by_boot(values, _boots(pairs), margin, risk, self.steadiest(pairs))
        if judge(found, margin) == "pass" and len(set(_boots(pairs))) == 1 and len(pairs) <= self.trials(setup)[0]:
            return Finding("inconclusive", "after one boot of each side: ", found, pairs)
        return Finding(judge(found, margin), "", found, pairs)

    def _remedy_if_futile(self, found: Finding, taken: Sequence[Pair], setup: Setup) -> str | None:
        """A result with a remedy gets no more samples. The first round is too few to give up on."""
        if setup.schedule != "together" or len(found.pairs) <= self.trials(setup)[0]:
            return None
        if self.rule.is_too_noisy(found.slowdown, len(found.pairs), self.margin(setup), setup.plan.risk):
            return f"the times vary too much for more samples to settle this; {_WHEN_QUIET}"
        if self.seconds_spent(taken) > _MOST_SECONDS and not setup.plan.time_limit:
            return f"timing stops after {_MOST_SECONDS} s; {_WHEN_QUIET}, or allow more with --time-limit"
        return None


def time_text(found: Interval) -> str:
    ends = f" [{found.low:+.1%}, {found.high:+.1%}]" if math.isfinite(found.high) else ", from too few pairs to be sure"
    return f"time {found.estimate:+.1%}{ends}"


def _boots(pairs: Sequence[Pair]) -> list[Hashable]:
    return [(pair.baseline.get("boot"), pair.candidate.get("boot")) for pair in pairs]


def _judge_unpaired(found: Interval, margin: float, setup: Setup) -> tuple[Verdict, str]:
    """Judge times that were taken on two occasions. Return the verdict, and the opening of its summary."""
    if not setup.same_hardware:
        differs = "differs" if setup.baseline.hardware and setup.candidate.hardware else "may differ"
        return "skipped", f"{UNKNOWN}the hardware {differs} from the snapshot's, so times are only shown: "
    verdict, allowance = judge(found, margin), f"allowing {DRIFT:.0%} for drift since the snapshot"
    if verdict == "inconclusive" and (1 + found.estimate) / (1 + DRIFT) - 1 <= margin:
        return "skipped", f"{UNKNOWN}{allowance}, only a larger change would show: "
    return verdict, f"{allowance}: "
