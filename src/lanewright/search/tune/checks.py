"""The checks that `tune` adds to a comparison. They send the requests of a canary's own timed checks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean

from lanewright.checks.base import Check, Pair, Setup, first_fault
from lanewright.checks.fidelity import FidelityCheck
from lanewright.checks.plan import Part, Plan
from lanewright.checks.replay.speed import ReplaySpeedCheck
from lanewright.checks.result import Gain, Result
from lanewright.checks.timing import Finding, TimedCheck, time_text
from lanewright.compare.tuning import Speeds
from lanewright.search.tune.goal import Goal, seconds_of, speeds_of
from lanewright.search.tune.search import LEAST_GAIN
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import RISK, Verdict
from lanewright.workloads.workload import Sample, Workload

# After this many trials, a candidate is dropped if even its best took this many times the leader's time.
_DROPPED_AT = {1: 1.6, 2: 1.2}
_TRIALS = 6
_OWN_REQUESTS = 3  # of the user's, in one trial
_SEARCH_PROMPTS, _FRESH_PROMPTS = 1000, 500  # trial numbers choose the prompts, and a canary's own start at 0
_CONFIRMING_ROUNDS = 4


class _OnGoal(Check):
    """Sends what the goal's own check does, from some trial number on."""

    timed = True
    part: Part | None = "speed"

    def __init__(self, goal: Goal, plan: Plan, first_trial: int) -> None:
        self._goal, self._inner, self._first = goal, goal.timing(plan), first_trial
        self.needs, self.sends = self._inner.needs, self._inner.sends

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        whole = await self._inner.workload(server, setup, self._first + trial)
        is_replay = isinstance(self._inner, ReplaySpeedCheck)
        return whole.model_copy(update={"requests": whole.requests[:_OWN_REQUESTS]}) if is_replay else whole

    async def measure(self, server: Server, workload: Workload) -> Sample:
        return await self._inner.measure(server, workload)


class ShortTrialCheck(_OnGoal):
    """Times a candidate against the lane's recorded samples, and gives up on one that is far behind the `bar`."""

    name = "goal"

    def __init__(self, goal: Goal, plan: Plan, lane_seconds: float = 1, bar: float = math.inf) -> None:
        super().__init__(goal, plan, _SEARCH_PROMPTS + _TRIALS * goal.seed)
        self._lane_seconds, self._bar = lane_seconds, bar / lane_seconds
        self.speeds: Speeds | None = None
        self.dropped = False

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return (*_DROPPED_AT, _TRIALS)

    def of_the_lane(self, samples: Sequence[Sample]) -> Speeds | None:
        """Return the speeds in the lane's own samples, if it has them all."""
        times = [seconds for sample in samples if (seconds := seconds_of(sample))]
        return speeds_of(samples, geometric_mean(times)) if len(times) == _TRIALS else None

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        faults = filter(None, (first_fault([pair.candidate]) or self._inner.gross_fault(pair) for pair in pairs))
        if fault := next(faults, None):
            return Result(self.name, "fail", f"the candidate {fault}")
        losses = [loss for pair in pairs for loss in self._inner.losses(pair)]
        if not losses:
            return Result(self.name, "fail", "its requests could not be paired with the lane's")
        self.dropped = math.exp(min(losses)) > self._bar * _DROPPED_AT.get(len(pairs), math.inf)
        ratio = math.exp(min(losses) if self.dropped else self._inner.rule.sampled(losses, RISK).estimate)
        self.speeds = speeds_of([pair.candidate for pair in pairs], ratio * self._lane_seconds)
        is_done = self.dropped or len(pairs) == _TRIALS
        return Result(self.name, "measured" if is_done else "inconclusive", f"{ratio:.2f} times the lane's time")


class PriceCheck(FidelityCheck):
    """A first look at what a trade costs, so that the search does not build on one that is over the budget."""

    names: tuple[str, ...] = ()
    rounds = (2, 4)

    def __init__(self, timing: ShortTrialCheck) -> None:
        super().__init__()
        self._timing = timing

    def skip_reason(self, setup: Setup) -> str | None:
        is_wanted = setup.schedule == "recording" or (self._timing.speeds and not self._timing.dropped)
        return None if is_wanted else "it is not fast enough for its answers to matter"

    def control(self, pairs: Sequence[Pair], setup: Setup) -> None:
        return None


class GainCheck(_OnGoal, TimedCheck):
    """On prompts that the search never sent, the candidate keeps the user's limits, and is faster beyond doubt."""

    name = "tuned"

    def __init__(self, goal: Goal, plan: Plan, *, must_be_faster: bool) -> None:
        super().__init__(goal, plan, _FRESH_PROMPTS)
        self.rule, self.rule_in_turns = self._inner.rule, self._inner.rule_in_turns
        self._must_be_faster = must_be_faster

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return super().trials(setup)[:_CONFIRMING_ROUNDS]

    def losses(self, pair: Pair) -> list[float]:
        return self._inner.losses(pair)

    def gross_fault(self, pair: Pair) -> str | None:
        return self._inner.gross_fault(pair)

    def setting_of(self, result: Result, setup: Setup) -> None:
        return None

    def cannot_narrow(self, result: Result, setup: Setup) -> bool:
        return False

    def judge_sound(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        result = replace(super().judge_sound(pairs, setup), margin=None, remedy=None)
        if breaches := self._goal.breaches(speeds_of([pair.candidate for pair in pairs], 1)):
            return replace(result, verdict="fail", summary="; ".join(breaches))
        return result

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        lead = "faster" if found.high < 0 else "no gain is shown"
        return f"{lead}: {time_text(found)}, {len(pairs)} pairs"

    def steadiest(self, pairs: Sequence[Pair]) -> float:
        return math.inf

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        found = self.finding([pair for pair in pairs if not first_fault(pair)], setup)
        if not found or found.slowdown.low <= -1 or math.isinf(found.slowdown.high):
            return
        slowdown = found.slowdown
        before = geometric_mean(seconds for pair in found.pairs if (seconds := seconds_of(pair.baseline)))
        ratio, low, high = (1 / (1 + each) for each in (slowdown.estimate, slowdown.high, slowdown.low))
        if self._goal.name == "throughput":
            rate = self._goal.users / before
            yield Gain("throughput", "requests_per_second", rate, rate * ratio, ratio, low, high)
        else:
            yield Gain("latency", "seconds", before, before / ratio, ratio, low, high)

    def _remedy_if_futile(self, found: Finding, taken: Sequence[Pair], setup: Setup) -> None:
        return None

    def _look(self, pairs: Sequence[Pair], setup: Setup) -> Finding:
        """The interval is the gate's own, with its allowance for boots. Only the line that it must clear is not."""
        found = super()._look(pairs, setup)
        rounds, slowdown = self.trials(setup), found.slowdown
        # Twins that take turns are judged on two boots each.
        is_first_look = len(pairs) <= rounds[0]
        may_pass = not (is_first_look and setup.schedule == "turns")
        has_hope = len(pairs) < rounds[-1] and slowdown.estimate < (0 if is_first_look else -LEAST_GAIN)
        verdict: Verdict = "inconclusive" if has_hope else "fail"
        if not self._must_be_faster or (slowdown.high < 0 and may_pass):
            verdict = "pass"
        return replace(found, verdict=verdict, lead="")
