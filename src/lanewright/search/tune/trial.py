"""Boot one configuration and time it. The lane is recorded once, as a snapshot, so each trial is a single boot."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from lanewright.checks.base import Check, first_fault
from lanewright.checks.health import HealthCheck
from lanewright.checks.plan import Plan
from lanewright.checks.result import Result
from lanewright.checks.settings import PlacementCheck, ProofsCheck, WarmRepeatCheck
from lanewright.compare.loop import compare
from lanewright.compare.run import Run, SeriesPlace, load_run
from lanewright.compare.tuning import TuneTrial
from lanewright.engines.diagnosis import scan
from lanewright.engines.log import EngineLog
from lanewright.errors import LanewrightError
from lanewright.progress import Progress, QuietProgress
from lanewright.search.tune.candidates import Candidates
from lanewright.search.tune.checks import PriceCheck, ShortTrialCheck
from lanewright.search.tune.goal import Goal
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.launch.launch import Launch
from lanewright.servers.server import CANDIDATE, ServerError
from lanewright.servers.snapshot import Recorded, Snapshot
from lanewright.store.runs import Store

_PATIENCE, _LEAST_WAIT = 4, 120  # a trial may take this many times as long as the lane's, and at least these seconds
_NEAR_THE_BUDGET = 0.8  # a canary seldom shows that a price above this share of the budget is within it
_UNPROVEN = ("inert", "overridden", "unknown")


class Trials:
    """Runs the trials of one search, on a device that is already free."""

    def __init__(
        self, candidates: Candidates, goal: Goal, plan: Plan, lease: DeviceLease, store: Store, progress: Progress
    ) -> None:
        self._candidates, self._goal, self._plan = candidates, goal, plan
        self._lease, self._store, self._progress = lease, store, progress
        self.snapshot: Snapshot | None = None
        self.first_run = Run()
        self._lane_seconds = math.nan

    def of_the_lane(self, place: SeriesPlace, seconds: float, *, trades: bool) -> TuneTrial:
        """Record the lane, with its answers if a trade may have to be priced."""
        timing, kept = ShortTrialCheck(self._goal, self._plan), list[Snapshot]()
        table: list[list[Check]] = [[HealthCheck()], [timing]]
        table += [[PriceCheck(timing)]] if trades else []
        plan, progress = replace(self._plan, time_limit=seconds), QuietProgress(self._progress, "the lane as it is")
        lane, lease = self._candidates.baseline, self._lease
        run = compare(lane, None, table, plan, progress, kind="trial", lease=lease, series=place, keep=kept.append)
        self.first_run = run
        trial = trial_of(run, place.set)
        if not kept or run.timing is None or run.timing.wall_seconds >= seconds:
            return trial
        if kept[0].profile.pooling:
            raise LanewrightError("this lane writes no text, so it cannot be tuned", remedy="try `canary --matrix`")
        samples = [each.sample for each in kept[0].trials.get(timing.name, ())]
        if not (speeds := timing.of_the_lane(samples)):
            what = f"the lane cannot be timed: it {first_fault(samples) or 'serves too few of the requests'}"
            raise LanewrightError(what, where=self._candidates.lane.where(), remedy=f"see `lanewright runs {run.id}`")
        self.snapshot, self._lane_seconds = kept[0], speeds.seconds
        return trial.model_copy(update={"outcome": "measured", "speeds": speeds, "kl": 0.0})

    def of(self, place: SeriesPlace, seconds: float, bar: float, *, priced: bool) -> TuneTrial:
        """Try the changes in `place`. `bar` is the leader's time, and `priced` whether to compare the answers too."""
        launch = self._candidates.ready(place.set, self._lease.device)
        if isinstance(launch, TuneTrial):
            return launch
        assert self.snapshot and self.first_run.timing
        timing = ShortTrialCheck(self._goal, self._plan, self._lane_seconds, bar)
        table: list[list[Check]] = [[ProofsCheck(), PlacementCheck(), HealthCheck(), WarmRepeatCheck()], [timing]]
        table += [[PriceCheck(timing)]] if priced else []
        patience = max(_LEAST_WAIT, _PATIENCE * self.first_run.timing.wall_seconds)
        plan = replace(self._plan, time_limit=min(seconds, patience), default_limit=patience)
        progress = QuietProgress(self._progress, f"trial {place.cell + 1}, {', '.join(place.set) or 'the lane again'}")
        lane = Recorded(self.snapshot, launch=self._candidates.baseline)
        try:
            run = compare(lane, launch, table, plan, progress, kind="trial", lease=self._lease, series=place)
        except ServerError as error:
            return failed_trial(error, place, self._store)
        trial = trial_of(run, place.set).model_copy(update={"speeds": timing.speeds})
        if fault := _fault(run):
            return refused(trial, run, fault, launch, self._store)
        if run.check("time_limit"):
            slow = {"outcome": "refused", "reason": f"it was still not done after {patience:.0f} s"}
            return trial.model_copy(update={"speeds": None, **(slow if patience < seconds else {})})
        return trial.model_copy(update={"outcome": "dropped" if timing.dropped else "measured"})


def trial_of(run: Run, changes: list[str]) -> TuneTrial:
    """Return what any run shows of its last side. It counts as unfinished until more is known."""
    side = run.candidate or run.baseline
    assert side
    return TuneTrial(
        set=changes,
        outcome="unfinished",
        run=run.id,
        at=time.time(),
        boots=run.boots or 0,
        context_tokens=side.shown.get("max_context"),
        memory_bytes=side.weights_bytes + side.kv_bytes if side.weights_bytes and side.kv_bytes else None,
        kl=run.quality.kl.estimate if run.quality.kl else None,
    )


def failed_trial(error: ServerError, place: SeriesPlace, store: Store) -> TuneTrial:
    """Refuse a candidate that could not be measured at all. A fault of the lane's own ends the search."""
    if error.role != CANDIDATE or not place.set:
        raise error
    run = load_run(store.series(place.id)[-1])
    return trial_of(run, place.set).model_copy(
        update={"outcome": "refused", "reason": error.what, "boots": len(run.logs)}
    )


def refused(trial: TuneTrial, run: Run, fault: Result, launch: Launch, store: Store) -> TuneTrial:
    """Say why, and which of the changes is to blame where the run shows that."""
    named: list[str] = []
    reason = f"{fault.name}: {fault.summary}"
    if fault.name == "proofs" and (unproven := [each for each in run.proofs if each.status in _UNPROVEN]):
        named = [each.knob for each in unproven if any(_changes(change, each.knob) for change in trial.set)]
        shown = next((each for each in unproven if each.knob in named), unproven[0])
        reason = f"{shown.knob} is {shown.status}: {shown.evidence.splitlines()[-1] if shown.evidence else 'no trace'}"
    elif (
        fault.name in ("likelihood", "deep_fidelity")
        and fault.margin
        and fault.estimate is not None
        and run.quality.trades
    ):
        named = list(run.quality.trades)
        how = "over" if fault.estimate > fault.margin else "too near"
        reason = f"its answers cost {fault.estimate:.3f} nats a token, {how} the budget of {fault.margin:g}"
    blamed = [change for change in trial.set if any(_changes(change, name) for name in named)]
    short = fault.name == "placement" or _ran_out_of_memory(run, launch, store)
    return trial.model_copy(update={"outcome": "refused", "reason": reason, "blamed": blamed, "out_of_memory": short})


def _fault(run: Run) -> Result | None:
    """Return the line that a canary of this candidate would not pass."""

    def is_fault(check: Result) -> bool:
        if check.verdict != "inconclusive":
            return check.verdict == "fail"
        is_costly = check.name == "likelihood" and (check.estimate or 0) > _NEAR_THE_BUDGET * (check.margin or math.inf)
        return is_costly or check.name in ("proofs", "placement", "warm_repeat")

    return next(filter(is_fault, run.checks), None)


def _changes(change: str, setting: str) -> bool:
    return change.removeprefix("--without=").partition("=")[0].strip().lower() == setting.lower()


def _ran_out_of_memory(run: Run, launch: Launch, store: Store) -> bool:
    logs = (store.log(run.id, name) for name in run.logs if name.startswith(CANDIDATE))
    return any(each.memory for log in logs for each in scan(launch.engine, EngineLog.of(log.splitlines()).lines))
