"""A simulated engine for `tune`'s search: a known time for each configuration, on a noisy machine that drifts."""

import math
from random import Random

from lanewright.checks.base import Pair, Setup
from lanewright.checks.plan import Plan
from lanewright.compare.tuning import Speeds, TuneTrial
from lanewright.search.tune.checks import GainCheck
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.loop import Budget, Tuner
from lanewright.servers.profile import Profile, Weights

_PROFILE = Profile(engine="llama.cpp", weights=Weights(name="model"))


class SimulatedLab:
    """`seconds` gives a set of changes its true time, and `fault` any fields that refuse it.

    The noises are standard deviations. `drift` adds up from trial to trial, and `wander` does not. Neither parts two
    twins that are timed side by side.
    """

    def __init__(self, seconds, seed=0, *, boot=0.0, request=0.0, drift=0.0, wander=0.0, fault=None, canary_fault=None):
        self.seconds, self.random, self.goal = seconds, Random(seed), Goal()
        self.boot, self.request, self.drift, self.wander = boot, request, drift, wander
        self.fault, self.canary_fault = fault or (lambda _: None), canary_fault or (lambda _: None)
        self.machine = 1.0
        self.booted = []

    def noise(self, deviation):
        return math.exp(self.random.gauss(0, deviation))

    def trial(self, changes, seconds=math.inf, bar=math.inf, *, priced=False):
        self.booted.append(set(changes))
        self.machine *= self.noise(self.drift)
        took = (
            self.seconds(set(changes))
            * self.machine
            * self.noise(math.hypot(self.boot, self.wander, self.request / 6**0.5))
        )
        speeds = Speeds(seconds=took, ttft=took / 4, tpot=took / 100)
        fields = {"outcome": "measured", "speeds": speeds, "kl": 0.0 if priced else None}
        if fault := self.fault(set(changes)):
            fields |= {"outcome": "refused", "reason": "it failed", **fault}
        return TuneTrial(set=changes, boots=1, **fields)

    def confirm(self, changes, seconds, *, must_be_faster):
        """The real check judges simulated pairs, round by round."""
        check, setup = GainCheck(self.goal, Plan(), must_be_faster=must_be_faster), Setup(_PROFILE, _PROFILE)
        levels, pairs = [self.seconds(each) * self.noise(self.boot) for each in (set(), set(changes))], []
        for total in check.trials(setup):
            while len(pairs) < total:
                times = [level * self.noise(self.request) for level in levels]
                pairs.append(Pair(*({"seconds": each, "first_token_seconds": each / 4} for each in times)))
            if (result := check.judge(pairs, setup)).verdict != "inconclusive":
                break
        fault = self.canary_fault(set(changes)) or ({} if result.verdict == "pass" else {"reason": result.summary})
        fields = {"outcome": "refused", **fault} if fault else {"outcome": "confirmed"}
        gain = next(check.gains(pairs, setup), None)
        return TuneTrial(
            set=changes, stage="confirmation", run=f"canary-{len(self.booted)}", boots=2, gain=gain, **fields
        )

    def tuned(self, space, goal=None, budget=None, earlier=()):
        self.goal = goal or Goal()
        tuner = Tuner(space, self.goal, 0.15, [*earlier, self.trial([])])
        tuner.run(self, budget or Budget(lambda: math.inf))
        return tuner


def by_factors(factors):
    """Each change multiplies a time of one second by its factor."""
    return lambda changes: math.prod(factors.get(change, 1) for change in changes)
