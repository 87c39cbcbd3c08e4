"""Follow one check through its rounds: judge its pairs, decide whether it needs more, and record what it found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.result import Quality, Result
from lanewright.compare.recorder import Recorder
from lanewright.compare.trials import Trials
from lanewright.progress import Progress
from lanewright.servers.server import BASELINE, CANDIDATE

# Why a line that is still inconclusive gets no more samples.
ANOTHER_FAILED = "sampling stopped, since another check had failed"
NO_PASS_LEFT = "sampling stopped, since an earlier check of the answers had stayed undecided"
OUT_OF_TIME = "sampling stopped, since more would pass the time limit"
INTERRUPTED = "sampling was interrupted"
_BUDGET_SPENT = "the budget of samples is spent, and the loss may lie on either side of the margin"
_TOO_CLOSE = "sampling stopped, since the loss is too close to the margin for more samples to settle it"

_GRAVITY = ("pass", "measured", "skipped", "inconclusive", "fail")


class Question:
    """A check that has been begun."""

    def __init__(
        self, check: Check, setup: Setup, totals: Sequence[int], trials: Trials, recorder: Recorder, progress: Progress
    ) -> None:
        self.check, self.setup = check, setup
        self.totals = totals  # how many trials there are after each round
        self.round = 0  # the one that is to be judged next
        self.is_open = True
        self.pairs: list[Pair] = []  # as they were last judged
        self._trials, self._recorder, self._progress = trials, recorder, progress
        self._results: list[Result] = []
        self._earlier = {result.name: result for result in recorder.run.checks}

    @property
    def total(self) -> int:
        return self.totals[self.round]

    @property
    def undecided(self) -> list[str]:
        """The names of its lines that more samples could settle."""
        return [result.name for result in self._results if self._could_be_settled(result)]

    @property
    def stayed_undecided(self) -> bool:
        """Whether it has ended with a loss that may lie on either side of its margin."""
        return not self.is_open and any(each.verdict == "inconclusive" and each.margin for each in self._results)

    def judge(self, pairs: list[Pair], *, planned: bool = True) -> None:
        """The intervals hold only at the end of a round, so any other look can show them but not decide by them."""
        self.pairs, self._results = pairs, self.check.results(pairs, self.setup)
        fields = self.check.run_fields(pairs, self.setup)
        if not planned:
            self._results = [_undecided(result) for result in self._results]
            fields |= {name: replace(each, label="unknown") for name, each in fields.items() if type(each) is Quality}
        self._record(**fields)

    def skip_if_moot(self, pair: Pair) -> None:
        """End it if the baseline, paired with itself, already has it skipped."""
        results = self.check.results([pair], self.setup)
        if all(result.verdict == "skipped" for result in results):
            self.is_open, self._results = False, results
            self._record()

    def go_on_or_end(self) -> None:
        """After a round has been judged, move to the next only if some line could still be settled by it."""
        if self.round + 1 < len(self.totals) and self.undecided:
            self.round += 1
        else:
            self.end(_BUDGET_SPENT)

    def cut_short(self, reason: str) -> None:
        """End it wherever it stands, with whatever its samples show."""
        pairs = self._trials.pairs(self.check, self.setup)
        if len(pairs) > len(self.pairs) or not self.total:
            has_control = self.check.name in self.setup.controls or not self.check.control(pairs, self.setup)
            self.judge(pairs, planned=len(pairs) in self.totals and has_control)
        self.end(reason)

    def end(self, reason: str) -> None:
        self.is_open = False
        if self._results:
            self._results = [self._with_advice(result, reason) for result in self._results]
            self._record()
        if self.pairs or not self.total:
            for warning in self.check.warnings(self.pairs, self.setup):
                self._progress.warn(warning)
            self._recorder.gains(self.check.gains(self.pairs, self.setup))
        for role in (BASELINE, CANDIDATE):
            if self.pairs and (samples := self._trials.samples(role, self.check)[: len(self.pairs)]):
                self._recorder.figures(role, self.check.figures(samples))

    def _could_be_settled(self, result: Result) -> bool:
        """A result that has its own remedy is one that more samples would not mend."""
        is_open = result.verdict == "inconclusive" and not result.remedy
        return is_open and not self.check.cannot_narrow(result, self.setup)

    def _record(self, **fields: object) -> None:
        """A check that is run a second time keeps its graver result."""
        graver = (
            max(result, self._earlier.get(result.name, result), key=lambda each: _GRAVITY.index(each.verdict))
            for result in self._results
        )
        self._recorder.results(graver, **fields)

    def _with_advice(self, result: Result, reason: str) -> Result:
        """Add what the user can do about a result. `reason` says why there will be no more samples."""
        check, setup = self.check, self.setup
        if result.verdict == "fail" and check.if_baseline_not_asked and not self._trials.samples(BASELINE, check):
            return replace(result, remedy=check.if_baseline_not_asked)
        if result.remedy or not (setting := check.setting_of(result, setup)):
            return result
        has_lane = setup.candidate.knobs is not None and setup.plan.gate is None
        how = f"gate.{setting} in the lane file" if has_lane else f"the margin with --margin {setting}=X"
        widen = f"if this loss is acceptable, raise {how}"
        if result.verdict == "fail" and result.margin is not None:
            return replace(result, remedy=widen)
        if result.verdict != "inconclusive":
            return result
        if reason == _BUDGET_SPENT and check.cannot_narrow(result, setup):
            reason = _TOO_CLOSE
        # Only times come out differently in another run.
        again = "run it again when the machine is quiet; or, " if check.timed else "another run would say the same; "
        remedies = {_BUDGET_SPENT: again + widen if result.margin else None, _TOO_CLOSE: widen}
        return replace(result, evidence=reason, remedy=remedies.get(reason))


def _undecided(result: Result) -> Result:
    """A fault that no margin allows still fails."""
    by_interval = result.verdict == "pass" or (result.verdict == "fail" and result.margin is not None)
    return replace(result, verdict="inconclusive", remedy=None) if by_interval else result
