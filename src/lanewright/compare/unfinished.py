"""Account for what a comparison did not come to, so that no check is silently missing from its verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewright.checks.base import Check
from lanewright.checks.plan import Plan
from lanewright.checks.result import Result
from lanewright.compare.run import Run
from lanewright.compare.trials import Trials
from lanewright.compare.verdict import verdict_of
from lanewright.servers.server import BASELINE, CANDIDATE

_LONGER_LIMIT = "run it again with a longer --time-limit, and it carries on from the quality samples so far"


def missing_lines(checks: Sequence[Check], run: Run, trials: Trials) -> dict[str, bool]:
    """Return the names of the lines that were never given, each with whether one side has samples for it."""
    return {
        name: any(trials.samples(role, check) for role in (BASELINE, CANDIDATE))
        for check in checks
        if not any(map(run.check, check.names))
        for name in check.names
    }


def time_limit(plan: Plan, missing: Mapping[str, bool], *, reached: bool) -> Result:
    seconds = f"{plan.limit:g} s" + ", its default limit" * (not plan.time_limit)
    summary = f"the run was stopped after {seconds}" if reached else f"another round would have passed {seconds}"
    kinds = (("measured on one side only", True), ("not measured", False))
    lists = ((label, [name for name in missing if missing[name] == has_samples]) for label, has_samples in kinds)
    evidence = "\n".join(f"{label}: {', '.join(names)}" for label, names in lists if names)
    return Result("time_limit", "inconclusive", summary, evidence or None, _LONGER_LIMIT)


def doubt_of_part(checks: Sequence[Check], run: Run) -> Result | None:
    """Return an inconclusive result if a run of one part would pass only on the checks that every run has."""
    names = {name for check in checks if check.part == run.plan.only for name in check.names}
    is_judged = any(result.verdict != "skipped" for result in run.checks if result.name in names)
    if not run.plan.only or is_judged or verdict_of(run) != "pass":
        return None
    summary = f"only {run.plan.only} was tried, and none of it could be judged"
    return Result("only", "inconclusive", summary, remedy="`lanewright runs last` says why")
