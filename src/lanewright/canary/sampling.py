"""Run paired trials, look by look, until the gate has decided."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from lanewright.canary.twins import SIDES, Side, Twins, other
from lanewright.measure.check import Check
from lanewright.measure.gate.order import in_turns, interleaved
from lanewright.measure.gate.rules import LOOKS, Rule, judge
from lanewright.measure.probes import speed
from lanewright.measure.probes.base import GatedProbe, Probe, Sample, Shape, Trial
from lanewright.measure.probes.fidelity import FIDELITY
from lanewright.measure.probes.likelihood import LIKELIHOOD
from lanewright.measure.probes.recall import RECALL
from lanewright.measure.probes.turn import TURN
from lanewright.progress import Progress
from lanewright.serving.lanes.model import Gate

GATED = (FIDELITY, LIKELIHOOD, RECALL, TURN)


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
    keep_sample: Callable[[str, int, Side, Sample], None]
    keep_check: Callable[[Check], None]
    progress: Progress
    _samples: dict[tuple[str, Side], dict[int, Sample]] = field(default_factory=dict)

    async def run(self) -> list[speed.Gain]:
        undecided = [probe for probe in GATED if not (self.same_model and probe is LIKELIHOOD)]
        if self.same_model:
            self.keep_check(Check(LIKELIHOOD.name, "skipped", "the model is the same, so fidelity is judged instead"))
        for look in range(LOOKS):
            # Timed probes come last, which puts them next to the reboots when the twins take turns.
            wanted: list[tuple[Probe, int]] = [(probe, self._rule(probe).trials[look]) for probe in undecided]
            await self._take(wanted[:-1] + [(speed.SPEED, speed.TRIALS)] * (look == 0) + wanted[-1:])
            checks = [self._judge(probe, look) for probe in undecided]
            failed = any(check.verdict == "fail" for check in checks)
            for check in checks:
                self.keep_check(_left_open(check, failed, look == LOOKS - 1))
            undecided = [
                probe for probe, check in zip(undecided, checks, strict=True) if check.verdict == "inconclusive"
            ]
            if failed or not undecided:
                break
        return speed.gains(*self._sides(speed.SPEED))

    def _rule(self, probe: GatedProbe) -> Rule:
        return probe.rule if self.twins.together else probe.rule_in_turns or probe.rule

    def _sides(self, probe: Probe) -> list[list[Sample]]:
        taken = [self._samples.get((probe.name, side), {}) for side in SIDES]
        return [[samples[number] for number in sorted(samples)] for samples in taken]

    async def _take(self, wanted: Sequence[tuple[Probe, int]]) -> None:
        first = self.twins.running
        self.progress.step("laying out the probes")
        async with self.twins.using(first) as ruler:
            groups = [
                [
                    _Job(probe, number, await probe.trial(ruler, self.shape, number))
                    for number in range(len(self._sides(probe)[0]), total)
                ]
                for probe, total in wanted
            ]
        if not wanted[-1][0].timed:
            groups.append([])
        order = (interleaved if self.twins.together else in_turns)(groups, first, other(first))
        quiet: Side | None = None  # a side that is known to have gone idle
        for done, (side, job) in enumerate(order):
            name = job.probe.name
            quiet = None if quiet == side else quiet
            async with self.twins.using(side) as target:
                self.progress.step(f"{name} on the {side}: {done + 1} of {len(order)} in this round")
                if job.probe.timed and quiet is None:
                    quiet = other(side)
                    await self.twins.until_quiet(quiet)
                sample = await job.trial(target)
            self._samples.setdefault((name, side), {})[job.number] = sample
            self.keep_sample(name, job.number, side, sample)

    def _judge(self, probe: GatedProbe, look: int) -> Check:
        baseline, candidate = self._sides(probe)
        if reason := _fault(baseline) or (probe.too_hard(baseline) if look == 0 else None):
            return Check(probe.name, "skipped", f"the baseline {reason}")
        if reason := _fault(candidate):
            return Check(probe.name, "fail", f"the candidate {reason}")
        losses = [loss for pair in zip(baseline, candidate, strict=True) for loss in probe.losses(*pair)]
        if not losses:
            return Check(probe.name, "inconclusive", "no sample of one side could be paired with the other's")
        margin = probe.margin(self.gate)
        found = self._rule(probe).interval(losses, margin)
        verdict, summary = judge(found, margin), probe.describe(found, margin, baseline, candidate)
        if probe is FIDELITY and not self.same_model:
            verdict, summary = "skipped", f"the model changes, so this is only reported: {summary}"
        low, high = (end if math.isfinite(end) else None for end in (found.low, found.high))
        return Check(probe.name, verdict, summary, None, None, found.estimate, low, high, margin, len(losses))


def _fault(samples: Sequence[Sample]) -> str | None:
    return next((sample["fault"] for sample in samples if "fault" in sample), None)


def _left_open(check: Check, failed: bool, last_look: bool) -> Check:
    if check.verdict != "inconclusive" or not (failed or last_look):
        return check
    if failed:
        return replace(check, evidence="sampling stopped, since another check had failed")
    remedy = "the effect is near the margin, or the machine is noisy; run it again when the machine is quiet"
    return replace(check, evidence="the budget of samples is spent", remedy=remedy)
