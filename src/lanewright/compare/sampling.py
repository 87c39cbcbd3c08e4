"""Run paired trials, look by look, until the gate has decided."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lanewright.checks.check import Check
from lanewright.checks.paired import judge_pairs
from lanewright.checks.probes import speed
from lanewright.checks.probes.base import GatedProbe, Probe, Sample, Shape, Trial
from lanewright.compare.cost import about
from lanewright.compare.plan import Plan
from lanewright.compare.record import Recorder
from lanewright.compare.twins import SIDES, Side, Twins, other
from lanewright.lane import Gate
from lanewright.progress import Progress, ticking
from lanewright.stats.intervals import Interval
from lanewright.stats.order import in_turns, interleaved, one_side_first
from lanewright.stats.rules import Rule

_ANOTHER_FAILED = "sampling stopped, since another check had failed"
_BUDGET_SPENT = "the budget of samples is spent, and the loss may lie on either side of the margin"
_TOO_CLOSE = "sampling stopped, since the loss is too close to the margin for more boots to settle it"
_OUT_OF_TIME = "sampling stopped, since another round would pass the time limit"


@dataclass(frozen=True)
class _Job:
    probe: Probe
    number: int
    trial: Trial


@dataclass
class Sampler:
    twins: Twins
    shape: Shape
    gate: Gate
    same_model: bool
    plan: Plan
    known: Mapping[tuple[str, int], Sample]  # the baseline's, from an earlier run
    recorder: Recorder
    progress: Progress
    deadline: float  # on the monotonic clock
    _seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by probe, with any reboots
    _samples: dict[tuple[str, Side], dict[int, Sample]] = field(default_factory=dict)

    async def run(self, probes: Sequence[GatedProbe], shown: Probe | None = None) -> None:
        """Only the last probe may be timed, which puts it next to the reboots when the twins take turns."""
        undecided = list(probes)
        for look in range(self.plan.looks):
            wanted: list[tuple[Probe, int]] = [(probe, self._rule(probe).trials[look]) for probe in undecided]
            if shown and look == 0:
                wanted.insert(-1, (shown, speed.TRIALS))
            await self._take(wanted, look)
            checks = [self._judge(probe, look) for probe in undecided]
            judged = list(zip(undecided, checks, strict=True))
            failed = self.recorder.verdict == "fail" or any(check.verdict == "fail" for check in checks)
            ends = {probe.name: self._why_finished(probe, check, look) for probe, check in judged}
            undecided = [probe for probe, check in judged if check.verdict == "inconclusive" and not ends[probe.name]]
            end = _ANOTHER_FAILED if failed else self._why_no_more(undecided, look)
            for probe, check in judged:
                self.recorder.check(self._advised(probe, check, _ANOTHER_FAILED if failed else ends[probe.name] or end))
            if end or not undecided:
                break
            names = ", ".join(probe.name for probe in undecided)
            soon, all_told = (about(self._seconds_to(undecided, at)) for at in (look + 1, self.plan.looks - 1))
            self.progress.note(
                f"round {look + 1} of at most {self.plan.looks} leaves {names} undecided, and nothing failed; "
                f"the next takes about {soon}, and all of them {all_told}"
            )

    def _why_finished(self, probe: GatedProbe, check: Check, look: int) -> str | None:
        """Return why this probe gets no more samples, even if others do."""
        rule = self._rule(probe)
        if look == len(rule.trials) - 1:
            return _BUDGET_SPENT
        if self.twins.together or check.estimate is None or check.low is None or check.high is None:
            return None
        found = Interval(check.estimate, check.low, check.high)
        return _TOO_CLOSE if rule.cannot_narrow(found, probe.margin(self.gate)) else None

    def _why_no_more(self, undecided: Sequence[GatedProbe], look: int) -> str | None:
        """The intervals hold at every look, so stopping sooner can only leave a check undecided."""
        if look == self.plan.looks - 1:
            return _BUDGET_SPENT
        return _OUT_OF_TIME if time.monotonic() + self._seconds_to(undecided, look + 1) > self.deadline else None

    def _seconds_to(self, probes: Sequence[GatedProbe], look: int) -> float:
        """Going by the trials so far."""
        totals = {probe: self._rule(probe).trials[: look + 1][-1] for probe in probes}
        growth = {probe.name: total / len(self.sides(probe)[0]) - 1 for probe, total in totals.items()}
        return sum(self._seconds[name] * more for name, more in growth.items())

    def _rule(self, probe: GatedProbe) -> Rule:
        if self.twins.together:
            return probe.rule
        if self.twins.slow_reboots and not probe.timed:  # a timed probe's certainty comes from its boots
            return probe.rule.with_fewer_looks()
        return probe.rule_in_turns or probe.rule

    def sides(self, probe: Probe) -> list[list[Sample]]:
        taken = [self._samples.get((probe.name, side), {}) for side in SIDES]
        return [[samples[number] for number in sorted(samples)] for samples in taken]

    async def _take(self, wanted: Sequence[tuple[Probe, int]], look: int) -> None:
        first = self.twins.running
        self.progress.step("laying out the probes")
        async with self.twins.using(first) as ruler:
            groups = [
                [
                    _Job(probe, number, await probe.trial(ruler, self.shape, number))
                    for number in range(len(self.sides(probe)[0]), total)
                ]
                for probe, total in wanted
            ]
        with_reboots = in_turns if wanted[-1][0].timed else one_side_first
        order = (interleaved if self.twins.together else with_reboots)(groups, first, other(first))
        for side, job in order:
            if side == "baseline" and (sample := self.known.get((job.probe.name, job.number))):
                self._keep(side, job, {**sample, "shared": True})
        order = [(side, job) for side, job in order if job.number not in self._samples.get((job.probe.name, side), {})]
        quiet: Side | None = None  # a side that is known to have gone idle
        for done, (side, job) in enumerate(order):
            name, started = job.probe.name, time.monotonic()
            quiet = None if quiet == side else quiet
            async with self.twins.using(side, f"the {name} probe") as target:
                if job.probe.timed and quiet is None:
                    quiet = other(side)
                    await self.twins.until_quiet(quiet)
                doing = f"round {look + 1}, trial {done + 1} of {len(order)}: {name} on the {side}"
                async with ticking(self.progress, doing):
                    sample = await job.trial(target)
            self._seconds[name] += time.monotonic() - started
            self._keep(side, job, sample)

    def _keep(self, side: Side, job: _Job, sample: Sample) -> None:
        self._samples.setdefault((job.probe.name, side), {})[job.number] = sample
        self.recorder.sample(job.probe.name, job.number, side, sample)

    def _judge(self, probe: GatedProbe, look: int) -> Check:
        pairs, rule, margin = list(zip(*self.sides(probe), strict=True)), self._rule(probe), probe.margin(self.gate)
        return judge_pairs(probe, pairs, rule, margin, self.plan.risk, first_look=look == 0, same_model=self.same_model)

    def _advised(self, probe: GatedProbe, check: Check, end: str | None) -> Check:
        """Add what the user can do about it. `end` says why there will be no more samples."""
        widen = f"if this loss is acceptable, raise gate.{probe.setting} in the lane file"
        if check.verdict == "fail" and check.margin is not None:
            return replace(check, remedy=widen)
        applies = self.same_model or not probe.needs_same_model
        if check.verdict == "skipped" and applies and probe.if_impossible:
            return replace(check, verdict="inconclusive", remedy=probe.if_impossible)
        if check.verdict != "inconclusive" or not end:
            return check
        # Only times come out differently in another run.
        again = "run it again when the machine is quiet; or, " if probe.timed else "another run would say the same; "
        remedies = {
            _BUDGET_SPENT: again + widen if check.margin else None,
            _TOO_CLOSE: widen,
            _OUT_OF_TIME: "give it a longer --time-limit",
        }
        return replace(check, evidence=end, remedy=remedies.get(end))
