"""The failure that is looked for: which checks show it, and whether another run has the same one."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property

from lanewright.checks.base import Check
from lanewright.checks.plan import Plan
from lanewright.checks.result import Result
from lanewright.checks.table import Table, comparison_checks, pooling_checks
from lanewright.compare.report import parts
from lanewright.compare.run import Run, load_run
from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.search.bisect.narrow import Outcome
from lanewright.servers.launch.launch import Launch
from lanewright.servers.side import Side, describe_side
from lanewright.store.runs import Store

_RECENT_RUNS = 200
_BOOT, _HEALTH, _PROOFS = "boot", "health", "proofs"
_FLAG = re.compile(r"(?<![\w-])--?[a-z][\w-]*")
_DEATH = re.compile(r"the engine (?:died while|stopped) serving(?: the (\w+) check)?")


def table_of(plan: Plan) -> Table:
    """Return a canary's checks with the proofs last. Among many changes, an idle one would hide a harmful one."""
    rows = comparison_checks(plan)
    checks = [check for row in rows for check in row]
    for check in checks:
        check.headline = False  # once something has failed, no other figures are wanted
    proofs = [check for check in checks if check.name == _PROOFS]
    return [*([check for check in row if check not in proofs] for row in rows), proofs]


def _checks_by_line(plan: Plan) -> dict[str, Check]:
    rows = [*pooling_checks("embeddings", plan), *comparison_checks(plan)]
    return {name: check for row in rows for check in row for name in check.names}


def check_named(name: str, plan: Plan) -> str:
    """Return the name of a line of a verdict, as the table spells it."""
    spelt, known = name.strip().lower().replace("-", "_"), [_BOOT, *_checks_by_line(plan)]
    if spelt not in known:
        raise LanewrightError(f"unknown check {name!r}", where="--check", remedy=suggestion(spelt, known))
    return spelt


@dataclass(frozen=True)
class Failure:
    """One failed line of a run."""

    run: Run
    result: Result
    asked: Plan

    @classmethod
    def of(cls, run: Run, plan: Plan, preferred: str | None = None) -> Failure | None:
        failed = [result for result in run.checks if result.verdict == "fail"]
        first = min(failed, key=lambda result: (result.name != preferred, result.name == _PROOFS), default=None)
        return cls(run, first, plan) if first else None

    @cached_property
    def plan(self) -> Plan:
        """Each part of a trade is held to the trade's budget, even a part that alone should not alter the output."""
        names = [self.result.name]
        if self._follows_other_checks:
            names = [each.name for each in self.run.checks if _was_judged(each, self.run) and each.name != _PROOFS]
            names += [death[1]] if (death := _DEATH.match(self.result.summary)) and death[1] else []
        return replace(self.asked, checks=tuple(names), trades=self.run.quality.trades)

    @cached_property
    def check(self) -> Check | None:
        return _checks_by_line(self.asked).get(self.result.name)

    @property
    def is_timed(self) -> bool:
        return bool(self.check and self.check.timed)

    @property
    def needs_both_sides(self) -> bool:
        """Whether the good side has to run again. Times drift, and a snapshot holds none of the user's text."""
        return bool(self._follows_other_checks or self.asked.own_text_option or self.is_timed)

    @property
    def _follows_other_checks(self) -> bool:
        """An engine that died, or lost its health on the way, may need all the requests that came before."""
        return self.result.name == _HEALTH and bool(self.run.shape or _DEATH.match(self.result.summary))

    def outcome_of(self, run: Run) -> tuple[Outcome, Result]:
        """Return whether a run has this failure, and the line that says so."""
        result = run.check(self.result.name)
        if result and result.verdict == "fail":
            return "bad" if self._is_alike(result, run) else "skipped", result
        if run.verdict == "fail" and (self._follows_other_checks or not _was_judged(result, run)):
            return "skipped", run.deciding[0]
        if result is None:
            return "skipped", Result(self.result.name, "skipped", "the check does not apply")
        # Nearer to a pass than to the bad lane is enough to go on with, since what is found is confirmed.
        is_within = result.estimate is not None and result.margin is not None and result.estimate <= result.margin
        is_good = _was_judged(result, run) and (result.verdict != "inconclusive" or is_within or result.name == _PROOFS)
        return "good" if is_good else "skipped", result

    def _is_alike(self, result: Result, run: Run) -> bool:
        """A mixture can fail to boot, or leave a setting idle, for a reason that the bad lane does not have."""
        if result.name == _BOOT:
            causes = {re.sub(r"\d+", "", each.summary) for each in (self.result, result)}
            ours, theirs = (set(_FLAG.findall(each.evidence or "")) for each in (self.result, result))
            return len(causes) == 1 and (bool(ours & theirs) or not (ours and theirs))
        if result.name == _PROOFS:
            ours, theirs = ({proof.knob for proof in parts.without_effect(each)} for each in (self.run, run))
            return bool(ours & theirs)
        return True


def _was_judged(result: Result | None, run: Run) -> bool:
    return result is not None and result in parts.checks_of(run, parts.part_of(result)) and not parts.is_unknown(result)


def stored_failure(good: Launch, bad: Launch, store: Store) -> Run | None:
    """Return the last canary or comparison of just these two lanes, with these margins, if it failed."""
    gate = good.lane.gate.model_dump(mode="json")
    for record in store.recent(_RECENT_RUNS, good.lane.name):
        is_whole = record.get("kind") in ("canary", "compare") and record.get("verdict")
        run = load_run(record) if is_whole else Run()
        is_alike = is_whole and not run.plan.checks and gate.items() <= run.gate.items()
        if is_alike and _is_side(run.baseline, good) and _is_side(run.candidate, bad):
            return run if run.verdict == "fail" else None
    return None


def _is_side(side: Side | None, launch: Launch) -> bool:
    what_ran = {"argv", "env", "build", "model", "knobs", "knob_digests"}
    now = Side(**describe_side(launch)).model_dump(mode="json", include=what_ran)
    return side is not None and side.model_dump(mode="json", include=what_ran) == now
