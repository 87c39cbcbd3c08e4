"""Checks that take paired samples, round by round, until the loss is known to be within its margin or past it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewright.checks.base import Check, Need, Pair, Setup, first_fault
from lanewright.checks.result import Result, ends_of
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import Rule, Verdict, judge
from lanewright.workloads.workload import Sample

UNPAIRED = "no sample of one side could be paired with the other's"


class PairedCheck(Check):
    """Decides what a fault of either side means. A subclass judges the pairs that have none, in `judge_sound`."""

    needs: tuple[Need, ...] = ("completions", "sizes")
    needs_same_model = False  # otherwise it is only reported

    def judge_sound(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        raise NotImplementedError

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        raise NotImplementedError

    def too_hard(self, samples: Sequence[Sample]) -> str | None:
        """Return why the baseline's first samples are no use, if they are not."""
        return None

    def gross_fault(self, pair: Pair) -> str | None:
        """Return a fault of the candidate's that no margin allows."""
        return None

    def remedy_if_impossible(self, setup: Setup) -> str | None:
        """Return a remedy if the user asked for this check. A baseline that cannot do it then leaves the run open."""
        return None

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        result = self._judge(pairs, setup)
        applies = setup.same_model or not self.needs_same_model
        if result.verdict == "skipped" and applies and (remedy := self.remedy_if_impossible(setup)):
            return replace(result, verdict="inconclusive", remedy=remedy)
        return result

    def judge_alone(self, samples: Sequence[Sample], setup: Setup) -> list[Result]:
        if fault := first_fault(samples):
            is_broken = any(sample.get("broken") for sample in samples)
            return [Result(self.name, "fail" if is_broken else "inconclusive", f"the server {fault}")]
        return [Result(self.name, "measured", self.describe_alone(samples, setup))]

    def _judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        """A baseline that fails now and then costs those pairs, and excuses only a candidate that does the same."""
        first_round = len(pairs) <= self.trials(setup)[0]
        baseline_fault = first_fault(pair.baseline for pair in pairs)
        usable = [pair for pair in pairs if "fault" not in pair.baseline]
        if first_round and len(usable) < len(pairs) / 2:
            if self.timed and any(pair.candidate.get("broken") for pair in pairs):
                return Result(
                    self.name, "inconclusive", f"the baseline {baseline_fault}, and the candidate is broken too"
                )
            return Result(self.name, "skipped", f"the baseline {baseline_fault}")
        sound = [pair for pair in usable if "fault" not in pair.candidate]
        excused = baseline_fault and len(sound) > len(usable) / 2
        fault = None if excused else first_fault(pair.candidate for pair in usable)
        if reason := fault or next(filter(None, map(self.gross_fault, sound)), None):
            return Result(self.name, "fail", f"the candidate {reason}")
        if first_round and (reason := self.too_hard([pair.baseline for pair in sound])):
            return Result(self.name, "skipped", f"the baseline {reason}")
        result = self.judge_sound(sound, setup)
        if len(sound) == len(pairs) or result.estimate is None:
            return result
        left_out = f"; {len(pairs) - len(sound)} left out, since at times the baseline {baseline_fault}"
        return replace(result, summary=result.summary + left_out)


class SampledCheck(PairedCheck):
    """A subclass turns each pair of samples into `losses`, and `describe`s their interval."""

    rule: Rule
    setting: str

    def losses(self, pair: Pair) -> list[float]:
        raise NotImplementedError

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        raise NotImplementedError

    def worst_part(self, pairs: Sequence[Pair], setup: Setup) -> tuple[Verdict, str] | None:
        """Return a verdict on some part of the samples, with its reason, where the whole would hide it."""
        return None

    def cost(self) -> str:
        return f"up to {self.rule.trials[-1]} times, {self.sends}"

    def margin(self, setup: Setup) -> float:
        return float(getattr(setup.gate, self.setting))

    def rule_for(self, setup: Setup) -> Rule:
        return self.rule

    def trials(self, setup: Setup) -> tuple[int, ...]:
        trials = self.rule_for(setup).trials
        return trials[:1] if setup.schedule == "alone" else trials

    def judge_sound(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        losses, margin = [loss for pair in pairs for loss in self.losses(pair)], self.margin(setup)
        if not losses:
            return Result(self.name, "inconclusive", UNPAIRED)
        found = self.rule_for(setup).interval(losses, margin, setup.plan.risk)
        verdict, lead = judge(found, margin), ""
        if verdict != "fail" and (part := self.worst_part(pairs, setup)):
            verdict, lead = part[0], f"{part[1]}; over all, "
        summary = lead + self.describe(found, margin, pairs)
        return Result(self.name, verdict, summary, **ends_of(found), margin=margin, samples=len(losses))
