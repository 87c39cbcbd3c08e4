"""From runs of known changes to a lane's noise, what its gate can see, and margins that suit it. No I/O.

A suggested margin is the tightest that the lane and each harmless change keep nine times in ten by the third round. It
is also at least one and a half times any harmless change's loss. Only the lane itself counts for speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, pstdev
from typing import Any, Literal

from lanewright.checks.base import Pair
from lanewright.checks.fidelity import PASSAGES, FidelityCheck
from lanewright.checks.recall import RecallCheck
from lanewright.checks.sampled import SampledCheck
from lanewright.checks.turn import DECODE, PREFILL, TurnCheck
from lanewright.lane import Gate
from lanewright.stats import power
from lanewright.stats.quality import positive_mean
from lanewright.stats.rules import ROUNDS, Rule, Verdict
from lanewright.stats.timing import SLOWDOWN_IN_TURNS, scatter
from lanewright.workloads.haystack import ROUND

Role = Literal["itself", "harmless", "harmful"]

_USUAL_ROUND = 2  # a margin should let an equal candidate pass by the third round, and not only at the last
_ROOM = 1.5  # over the largest loss of a harmless change


@dataclass(frozen=True)
class Observed:
    """The run of one known change."""

    role: Role
    label: str
    run: str
    failed: list[str]
    samples: list[dict[str, Any]]  # as the store has them
    unjudged: str | None = None  # why the run could not judge quality

    def pairs(self, check: SampledCheck) -> list[Pair]:
        taken = {(each["side"], each["trial"]): each["reading"] for each in self.samples if each["probe"] == check.name}
        pairs = [(before, taken.get(("candidate", n))) for (side, n), before in taken.items() if side == "baseline"]
        sound = [Pair(before, after) for before, after in pairs if after and "fault" not in before | after]
        return [] if not sound or check.too_hard([before for before, _ in sound]) else sound


@dataclass(frozen=True)
class _Measure:
    check: SampledCheck
    per_trial: int
    worsen: power.Worsen
    largest: float  # loss that is worth trying
    least_margin: float
    centre: Callable[[Sequence[float]], float] = fmean

    @property
    def setting(self) -> str:
        return self.check.setting

    def losses(self, observed: Observed) -> list[float]:
        return [loss for pair in observed.pairs(self.check) for loss in self.check.losses(pair)]


class _Passages(FidelityCheck, SampledCheck):
    """Fidelity with a loss for each passage: its KL divergence, or its distance."""

    def __init__(self, setting: str) -> None:
        super().__init__()
        self.setting = setting
        self.rule = Rule(self.rounds, lambda values, risk: positive_mean([(each, 1) for each in values], risk / ROUNDS))

    def losses(self, pair: Pair) -> list[float]:
        return [found[0] for each in self.differences([pair]) if (found := getattr(each, self.setting))]


class _Speed(_Measure):
    """One margin holds for prefill, decode and the turn, so the worst of them counts."""

    def losses(self, observed: Observed) -> list[float]:
        pairs = observed.pairs(self.check)
        each = [[loss for pair in pairs for loss in time.losses(pair)] for time in (self.check, PREFILL, DECODE)]
        return max(filter(None, each), key=scatter if observed.role == "itself" else median, default=[])


_SPEED = _Speed(TurnCheck(), 1, power.slower, 20, 0.05, lambda logs: math.expm1(median(logs)))
_RECALL = _Measure(RecallCheck(), ROUND, power.forgetful, 0.9, 0.03)


def _measures(gate: Gate) -> tuple[_Measure, ...]:
    passages = _Passages("kl" if gate.distance is None else "distance")
    return _SPEED, _Measure(passages, PASSAGES, power.farther, 0.9, 0.01), _RECALL


@dataclass(frozen=True)
class Calibration:
    """Suggested margins, with the noise and the known changes that they come from."""

    verdict: Verdict
    gate: dict[str, float]
    noise: list[dict[str, Any]]
    cells: list[dict[str, Any]]
    warnings: list[str]


def calibration(observed: Sequence[Observed], gate: Gate, in_turns: bool) -> Calibration:
    measures = _measures(gate)
    noise = [found for measure in measures if (found := _noise(measure, observed, gate, in_turns))]
    margins = {found["setting"]: found["suggested_margin"] for found in noise}
    cells = [_cell(each, measures, margins) for each in observed]
    warnings = [
        f"{measure.check.name} could not be measured on this lane, so {measure.setting} is left as it is"
        for measure in measures
        if measure.setting not in margins
    ]
    doubts = [doubt for cell in cells if (doubt := _doubt(cell))]
    doubts += dict.fromkeys(each.unjudged for each in observed if each.role == "itself" and each.unjudged)
    if not any(cell["role"] == "harmful" and _was_measured(cell) for cell in cells):
        doubts.append("no harmful change got as far as being measured; give one with --harmful")
    whole = {measure.setting: float(getattr(gate, measure.setting)) for measure in measures} | margins
    return Calibration("inconclusive" if doubts else "pass", whole, noise, cells, [*warnings, *doubts])


def _was_measured(cell: dict[str, Any]) -> bool:
    return any(loss is not None for loss in cell["losses"].values())


def _doubt(cell: dict[str, Any]) -> str | None:
    change, harmful = cell["summary"], cell["role"] == "harmful"
    if cell["caught_by"]:
        return None if harmful else f"{change} should pass, but fails {', '.join(cell['caught_by'])}"
    if not _was_measured(cell):
        return f"{change} could not be measured; see why with `lanewright runs {cell['run']}`"
    return f"these margins would not catch {change}, or it does nothing to this model" if harmful else None


def _noise(measure: _Measure, observed: Sequence[Observed], gate: Gate, in_turns: bool) -> dict[str, Any] | None:
    selves = [losses for each in observed if each.role == "itself" and (losses := measure.losses(each))]
    if not selves:
        return None
    own = [loss for losses in selves for loss in losses]
    # A change that leaves the answers alone may well be slower, so it says nothing about the speed margin.
    others = [] if measure is _SPEED else [measure.losses(each) for each in observed if each.role == "harmless"]
    rule: Rule = SLOWDOWN_IN_TURNS if in_turns and measure is _SPEED else measure.check.rule
    pools = [pool if measure.worsen is power.farther else power.centred(pool) for pool in (own, *others) if pool]
    usual, budget = (rule.trials[at] * measure.per_trial for at in (_USUAL_ROUND, -1))
    needed = [power.tightest_margin(rule, pool, usual) for pool in pools]
    needed += [_ROOM * measure.centre(pool) for pool in others if pool]
    suggested = min(measure.largest, math.ceil(100 * max(measure.least_margin, *needed) - 1e-9) / 100)
    margin = float(getattr(gate, measure.setting))
    return {
        "setting": measure.setting,
        "check": measure.check.name,
        "samples": len(own),
        "deviation": pstdev(own),
        "against_itself": [measure.centre(losses) for losses in selves],
        "margin": margin,
        "smallest_caught": power.smallest_caught(rule, pools[0], budget, margin, measure.worsen, measure.largest),
        "suggested_margin": suggested,
        "smallest_caught_if_suggested": power.smallest_caught(
            rule, pools[0], budget, suggested, measure.worsen, measure.largest
        ),
    }


def _cell(observed: Observed, measures: Sequence[_Measure], margins: dict[str, float]) -> dict[str, Any]:
    taken = {measure: found for measure in measures if (found := measure.losses(observed))}
    losses = {measure.setting: measure.centre(each) for measure, each in taken.items()}
    judged = [measure for measure in taken if measure is not _SPEED or observed.role == "harmful"]
    past = [m.check.name for m in judged if losses[m.setting] > margins.get(m.setting, math.inf)]
    unmeasured = [name for name in observed.failed if not any(name in measure.check.names for measure in taken)]
    return {
        "role": observed.role,
        "summary": observed.label,
        "run": observed.run,
        "losses": {measure.setting: losses.get(measure.setting) for measure in measures},
        "caught_by": past + unmeasured,
    }
