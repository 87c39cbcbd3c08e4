"""Confirm a finalist with an ordinary canary, and one more line: that it is faster on fresh prompts."""

from __future__ import annotations

from dataclasses import replace

from lanewright.checks.plan import Plan
from lanewright.checks.result import Gain
from lanewright.checks.table import Table, comparison_checks
from lanewright.compare.loop import compare
from lanewright.compare.run import Run, SeriesPlace
from lanewright.compare.tuning import TuneTrial
from lanewright.progress import Progress, QuietProgress
from lanewright.search.tune.candidates import Candidates
from lanewright.search.tune.checks import GainCheck
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.trial import failed_trial, refused, trial_of
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.server import ServerError
from lanewright.store.runs import Store


def confirm(
    candidates: Candidates,
    goal: Goal,
    plan: Plan,
    place: SeriesPlace,
    lease: DeviceLease,
    store: Store,
    progress: Progress,
    *,
    must_be_faster: bool,
) -> TuneTrial:
    """Run the canary within `plan.time_limit`. A lane that breaks the user's limits need only be beaten on those."""
    launch = candidates.launch_of(candidates.lane_with(place.set))
    table, plan = _table(goal, plan, must_be_faster), replace(plan, default_limit=plan.time_limit)
    quiet = QuietProgress(progress, "confirming")
    try:
        run = compare(candidates.baseline, launch, table, plan, quiet, kind="canary", lease=lease, series=place)
    except ServerError as error:
        return failed_trial(error, place, store).model_copy(update={"stage": "confirmation"})
    gain = _gain(run, goal)
    trial = trial_of(run, place.set).model_copy(update={"stage": "confirmation", "gain": gain})
    if run.verdict == "pass" and gain:
        return trial.model_copy(update={"outcome": "confirmed"})
    if run.verdict == "pass":
        return trial.model_copy(update={"outcome": "refused", "reason": "its canary passed, but could show no gain"})
    if run.verdict == "inconclusive" and run.check("time_limit"):
        return trial
    return refused(trial, run, run.deciding[0], launch, store).model_copy(update={"undecided": run.verdict != "fail"})


def _table(goal: Goal, plan: Plan, must_be_faster: bool) -> Table:
    """The gain is judged straight after the opening checks, since a finalist that has none needs no more."""
    opening, *others = comparison_checks(plan)
    if goal.name == "context" and not (goal.max_ttft or goal.max_tpot):
        return [opening, *others]
    return [opening, [GainCheck(goal, plan, must_be_faster=must_be_faster and goal.name != "context")], *others]


def _gain(run: Run, goal: Goal) -> Gain | None:
    if goal.name != "context":
        return next((gain for gain in run.gains if gain.name == goal.name), None)
    before, after = (side.shown.get("max_context") for side in run.sides.values())
    return Gain("context", "tokens", before, after, *[after / before] * 3) if before and after else None
