"""Judge whether the candidate's answers are the same, different or worse, from its distributions and the baseline's.

The control is the baseline against itself, with the same sums in another order. It is measured only when the candidate
seems past `gate.kl`, and never excuses a loss beyond that margin.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from lanewright.checks.base import Pair, Setup
from lanewright.checks.differences import Difference, Measures, Reading, difference
from lanewright.checks.result import Label, Quality, Result, ends_of, estimate_of
from lanewright.checks.sampled import UNPAIRED, PairedCheck
from lanewright.stats import quality
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import Verdict, judge
from lanewright.workloads.workload import Sample

# The gate's setting that decides: `kl` for a change that should not alter the output, `likelihood_drop` for a trade,
# and `distance` for any change to the same model, in a lane that sets it.
Margin = Literal["kl", "likelihood_drop", "distance"]

ONLY_REPORTED = "the model changes, so this is only reported"
CONTROL_TRIALS = 2

_MOST_UNLISTED = 3  # of a trial's positions; more would hide a depth at which the candidate writes stray bytes
_LEAST_STRAYED = 2


def deciding_margin(setup: Setup) -> Margin:
    if setup.same_model and setup.gate.distance is not None:
        return "distance"
    return "likelihood_drop" if setup.trades or not setup.same_model else "kl"


class QualityCheck(PairedCheck):
    """Its samples hold `readings` of passages. A subclass says which passages, and how they are read."""

    part = "quality"
    rounds: tuple[int, ...]  # how many trials have been run after each
    control_of: str  # the check whose control gives this one's noise floor

    def __init__(self) -> None:
        self._differences: dict[tuple[int, int], tuple[Pair, list[Difference]]] = {}

    def readings(self, sample: Sample) -> list[Reading]:
        return list(sample["readings"])

    def cost(self) -> str:
        return f"up to {self.rounds[-1]} times, {self.sends}"

    def trials(self, setup: Setup) -> tuple[int, ...]:
        return self.rounds[:1] if setup.schedule == "alone" else self.rounds

    def setting_of(self, result: Result, setup: Setup) -> str:
        return deciding_margin(setup)

    def differences(self, pairs: Sequence[Pair]) -> list[Difference]:
        """Each pair's are worked out once, though every round judges them again."""
        for pair in pairs:
            if _identity(pair) not in self._differences:
                found = list(map(difference, *map(self.readings, pair))) if _is_sound(pair) else []
                self._differences[_identity(pair)] = pair, found
        return [each for pair in pairs for each in self._differences[_identity(pair)][1]]

    def measures(self, pairs: Sequence[Pair], setup: Setup) -> Measures:
        is_trade = deciding_margin(setup) == "likelihood_drop"
        return Measures.of(self.differences(pairs), quality.risk_of_a_round(setup.plan.risk, is_trade))

    def gross_fault(self, pair: Pair) -> str | None:
        unlisted = sum(each.unlisted for each in self.differences([pair]))
        if unlisted <= _MOST_UNLISTED:
            return None
        lacks = "writes no whole character, or gives no log-probabilities"
        return f"{lacks}, at {unlisted} positions where the baseline does"

    def noise_floor(self, pairs: Sequence[Pair], setup: Setup) -> Interval | None:
        """Return the baseline's KL divergence from its control, which read the passages of the first trials."""
        control, pairs = setup.controls.get(self.control_of), setup.samples.get(self.control_of, pairs)
        first = [pair.baseline for pair in pairs[:CONTROL_TRIALS]]
        if not control or any("fault" in sample for sample in (control, *first)):
            return None
        readings = [reading for sample in first for reading in self.readings(sample)]
        return Measures.of(list(map(difference, readings, self.readings(control))), setup.plan.risk).kl

    def wants_control(self, pairs: Sequence[Pair], setup: Setup) -> bool:
        """Return whether the verdict depends on the noise floor, or may do so once the baseline is gone."""
        if setup.schedule == "recording" and setup.same_model and not setup.trades:
            return True
        found, margin = self.measures(pairs, setup), setup.gate.kl
        is_plainly_worse = found.loss and found.loss.low > margin
        return deciding_margin(setup) == "kl" and bool(found.kl and found.kl.estimate > margin) and not is_plainly_worse

    def judge_sound(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        found, setting = self.measures(pairs, setup), deciding_margin(setup)
        # Another model's own replies say nothing of which is better.
        if not (setup.same_model or found.loss or setup.baseline.is_variant_of(setup.candidate)):
            summary = f"{ONLY_REPORTED}: {describe(found)}" if found.kl else ONLY_REPORTED
            return self.result("skipped", summary, found.kl, None, found)
        if not (found.kl or (found.loss and setting == "likelihood_drop")):
            return Result(self.name, "inconclusive", UNPAIRED)
        replies = [each for each in self.differences(pairs) if each.is_reply and each.kl]
        strayed = sum(each.strayed for each in replies)
        if setup.same_model and strayed >= max(_LEAST_STRAYED, len(replies) / 2):
            what = f"in {strayed} of {len(replies)} replies the candidate takes a token that the baseline rules out"
            return Result(self.name, "fail", f"{what}; {describe(found)}")

        margin = float(getattr(setup.gate, setting))
        if setting == "likelihood_drop":
            verdict, price = quality.judge_price(found.kl, found.loss, margin)
            paid = f"a price of {price.estimate:.3f} nats a token, against a budget of {margin:g}"
            return self.result(verdict, f"{describe(found)}; {paid}", price, margin, found)
        assert found.kl and found.distance
        if setting == "distance":
            apart = f"next-token distance {_with_ends(found.distance, '.3f')}, margin {margin:g}"
            return self.result(
                judge(found.distance, margin), f"{apart}; {describe(found)}", found.distance, margin, found
            )
        floor = self.noise_floor(pairs, setup)
        verdict, reach = quality.judge_same(found.kl, found.loss, margin, floor), quality.reach(margin, floor)
        own = f", since the baseline is {floor.estimate:.4f} from itself" if floor and reach > margin else ""
        return self.result(verdict, f"{describe(found)}; KL margin {reach:.3g}{own}", found.kl, reach, found)

    def result(
        self, verdict: Verdict, summary: str, decided_by: Interval | None, margin: float | None, found: Measures
    ) -> Result:
        return Result(self.name, verdict, summary, **ends_of(decided_by), margin=margin, samples=found.positions)

    def quality(self, pairs: Sequence[Pair], setup: Setup) -> Quality:
        found, floor = self.measures(pairs, setup), self.noise_floor(pairs, setup)
        return Quality(
            label=_label(found, self.judge(pairs, setup).verdict, quality.reach(setup.gate.kl, floor)),
            kl=estimate_of(found.kl),
            perplexity_change=estimate_of(found.perplexity_change),
            same_top_token=estimate_of(found.same_top),
            distance=estimate_of(found.distance),
            positions=found.positions,
            trades=tuple(setup.trades) or (() if setup.same_model else ("model",)),
            control_kl=estimate_of(floor),
        )


def _label(found: Measures, verdict: Verdict, reach: float) -> Label:
    if found.kl and found.kl.high < reach and verdict == "pass":
        return "same"
    if found.loss and (found.loss.low > 0 or found.loss.high < 0):
        return "worse" if found.loss.low > 0 else "better"
    is_apart = bool(found.kl and found.kl.low > reach)
    return "different" if is_apart or (verdict in ("pass", "fail") and found.positions) else "unknown"


def describe(found: Measures) -> str:
    parts = [
        f"KL {_with_ends(found.kl, '.4f')}" if found.kl else "",
        f"perplexity {_with_ends(found.perplexity_change, '+.1%')}" if found.perplexity_change else "",
        f"same top token {found.same_top.estimate:.0%}" if found.same_top else "",
    ]
    return f"{', '.join(filter(None, parts))} over {found.positions:,} positions"


def _with_ends(found: Interval, form: str) -> str:
    return f"{found.estimate:{form}} [{found.low:{form}}, {found.high:{form}}]"


def _is_sound(pair: Pair) -> bool:
    return all(sample and "fault" not in sample for sample in pair)


def _identity(pair: Pair) -> tuple[int, int]:
    return id(pair.baseline), id(pair.candidate)
