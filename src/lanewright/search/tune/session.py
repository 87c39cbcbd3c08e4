"""One `tune`: hold the device, keep production off it, run the search, and store it as a run that can be carried on."""

from __future__ import annotations

import hashlib
import json
import time
from dataclasses import dataclass, replace

from lanewright import claims, paths
from lanewright.checks.plan import Plan
from lanewright.compare import cost
from lanewright.compare.loop import recorded
from lanewright.compare.recorder import RecordedProgress, Recorder
from lanewright.compare.report.tuning import trial_line
from lanewright.compare.run import Run, RunOptions, SeriesPlace, Timing, load_run
from lanewright.compare.targets import side_of
from lanewright.compare.tuning import TuneTrial, Tuning
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.search.tune.candidates import Candidates
from lanewright.search.tune.confirm import confirm
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.loop import Budget, Tuner, boots_of
from lanewright.search.tune.space import space_for
from lanewright.search.tune.trial import Trials
from lanewright.servers.device_lease import DeviceLease, lease_device
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.runs import Store, open_store

_USUAL_LIMIT, _BOOTS_IN_THE_LIMIT = 1800, 30  # the default limit is the longer of these
_MOST_FOR_THE_CANARY = 0.7  # of the limit
_TRIALS_IN_A_CANARY = 10  # its checks take about this many times as long as the lane's own trial
_RECENT_SEARCHES = 5


@dataclass(frozen=True)
class Tuned:
    """The search's run, and the lane with the confirmed changes."""

    run: Run
    lane: Lane


def tune(lane: Lane, goal: Goal, plan: Plan, progress: Progress) -> Tuned:
    if plan.workload and not plan.workload.turns:
        raise LanewrightError("it has no request for text", where="--workload", remedy="give chats or completions")
    progress = RecordedProgress(progress, lane_redactor(lane))
    candidates = Candidates(lane, goal, progress)
    baseline, redactor = candidates.baseline, lane_redactor(lane, *candidates.offered)
    space_for(goal, baseline.engine, candidates.situation(Device(None, ()), {}))  # refuses bad options at no cost
    limit = plan.time_limit or max(_USUAL_LIMIT, _BOOTS_IN_THE_LIMIT * baseline.engine.boot_seconds)
    opening = Run(
        kind="tune",
        gate=lane.gate.model_dump(mode="json") | {"confidence": 1 - 2 * plan.risk},
        plan=RunOptions(**plan.describe()),
        baseline=side_of(baseline),
        tuning=Tuning(goal=goal.name, time_limit_seconds=limit),
    )
    progress = RecordedProgress(progress, redactor)
    with open_store(paths.home()) as store:
        with (
            recorded(store, lane.name, opening, redactor, progress) as recorder,
            lease_device([lane], progress) as held,
        ):
            key = _key(candidates, goal, plan, held.device)
            earlier = None if plan.fresh else _unfinished(store, key)
            recorder.note(tune_key=key)
            _announce(lane, limit, progress, is_default=not plan.time_limit)
            with (
                claims.kept_until_done(f"tune-{key}"),
                held.without_production(progress, recorder.recording.lock) as lease,
            ):
                session = _Session(candidates, goal, replace(plan, time_limit=limit), lease, store, recorder, progress)
                changes = session.run(earlier)
        return Tuned(load_run(store.find(recorder.recording.id)), candidates.lane_with(changes))


@dataclass
class _Session:
    """The real engine as the search's `Lab`."""

    candidates: Candidates
    goal: Goal
    plan: Plan
    lease: DeviceLease
    store: Store
    recorder: Recorder
    progress: Progress

    def __post_init__(self) -> None:
        self._started, self._limit = time.monotonic(), self.plan.time_limit or 0
        self._taken: list[TuneTrial] = []

    def run(self, earlier: Tuning | None) -> list[str]:
        """Return the changes that were confirmed."""
        lane, engine, device = self.candidates.lane, self.candidates.baseline.engine, self.lease.device
        self._depth, self._taken = (earlier.depth_tokens, earlier.trials) if earlier else (None, [])
        if earlier:
            self.progress.note(f"carrying on after {len(earlier.trials)} trials; --fresh would start again")
            self.recorder.update(tuning=earlier)
        gate = lane.gate.model_copy(update={"depth": self._depth or lane.gate.depth})
        plan = replace(self.plan, gate=gate, quick=True)
        self._trials = trials = Trials(self.candidates, self.goal, plan, self.lease, self.store, self.progress)
        trades = any(
            each.trades for each in space_for(self.goal, engine, self.candidates.situation(device, {})).settings
        )
        self._taken.append(trials.of_the_lane(self._place([]), self._left(), trades=trades))
        if trials.snapshot is None:
            summary = "the time limit came before the lane itself had been timed"
            record = Tuning(goal=self.goal.name, summary=summary, trials=self._taken, boots=boots_of(self._taken))
            self._store(record, verdict="inconclusive")
            return []
        profile, self._depth = trials.snapshot.profile, trials.snapshot.sizes.depth_tokens
        shown = profile.all_settings | {"max_context": profile.capacity.context}
        space = space_for(self.goal, engine, self.candidates.situation(device, shown))
        self.progress.note(f"varying {', '.join(each.name for each in space.settings) or 'nothing: all is pinned'}")
        tuner = Tuner(space, self.goal, lane.gate.slowdown, self._taken)

        def after_each() -> None:
            self._store(record := tuner.record())
            self.progress.note(trial_line(record))

        after_each()
        tuner.run(self, self._budget(trials.first_run), after_each)
        (verdict, summary), record = tuner.conclusion(), tuner.record()
        self._store(record.model_copy(update={"summary": summary}), verdict=verdict)
        return record.set

    def trial(self, changes: list[str], seconds: float, bar: float, *, priced: bool) -> TuneTrial:
        return self._trials.of(self._place(changes), seconds, bar, priced=priced)

    def confirm(self, changes: list[str], seconds: float, *, must_be_faster: bool) -> TuneTrial:
        self.progress.note(f"confirming {', '.join(changes)} with a canary; {cost.about(seconds)} are left")
        plan, records = replace(self.plan, time_limit=max(1, int(seconds))), (self.lease, self.store, self.progress)
        return confirm(self.candidates, self.goal, plan, self._place(changes), *records, must_be_faster=must_be_faster)

    def _left(self) -> float:
        return self._limit - (time.monotonic() - self._started)

    def _place(self, changes: list[str]) -> SeriesPlace:
        done = len(self._taken)
        return SeriesPlace(kind="tune", id=self.recorder.recording.id, cell=done, cells=done + 1, set=changes)

    def _budget(self, first: Run) -> Budget:
        """Keep back a canary's time, going by the lane's own trial or by an earlier canary."""
        assert first.timing
        boot, requests = first.timing.boot_seconds, first.timing.wall_seconds - first.timing.boot_seconds
        expected = cost.forecast([self.candidates.baseline] * 2, self.plan, self.lease.device, self.store)
        canary = expected.most_boots * boot + max(expected.check_seconds, _TRIALS_IN_A_CANARY * requests)
        return Budget(self._left, boot, min(canary, _MOST_FOR_THE_CANARY * self._limit))

    def _store(self, record: Tuning, **fields: object) -> None:
        record = record.model_copy(update={"time_limit_seconds": self._limit, "depth_tokens": self._depth})
        timing = Timing(wall_seconds=time.monotonic() - self._started, engine_seconds=self._engine_seconds())
        self.recorder.update(tuning=record, boots=sum(record.boots.values()), timing=timing, **fields)

    def _engine_seconds(self) -> float:
        runs = self.store.series(self.recorder.recording.id)
        return float(sum(run["timing"]["engine_seconds"] for run in runs if run.get("timing")))


def _announce(lane: Lane, limit: float, progress: Progress, *, is_default: bool) -> None:
    progress.note(f"it stops after {cost.about(limit)} at the latest" + "; --time-limit changes that" * is_default)
    if lane.twin.production:
        progress.note("production will be down for all of that time")


def _key(candidates: Candidates, goal: Goal, plan: Plan, device: Device) -> str:
    """Digest all that the trials depend on, so that only the same search is carried on."""
    lane = candidates.lane.model_dump(mode="json", include={"name", "gate", "twin"})
    options = replace(plan, time_limit=None).describe()
    whole = [candidates.baseline.describe(0), lane, repr(goal), options, device.hardware()]
    return hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()[:16]


def _unfinished(store: Store, key: str) -> Tuning | None:
    records = (load_run(record).tuning for record in store.noted("tune_key", key, _RECENT_SEARCHES))
    last = next((each for each in records if each and each.trials), None)
    return last if last and not last.complete else None
