"""Compare one mixture after another with the good lane, which boots again only when its samples will not do."""

from __future__ import annotations

import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanewright import client
from lanewright.checks.plan import Plan
from lanewright.checks.result import Result
from lanewright.compare.canary import checked_candidate
from lanewright.compare.loop import compare
from lanewright.compare.run import Run, SeriesPlace
from lanewright.errors import DiskFullError, LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress, QuietProgress
from lanewright.search.bisect.failure import Failure, table_of
from lanewright.search.bisect.narrow import Outcome
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.server import CANDIDATE, ServerError
from lanewright.servers.snapshot import Recorded, Snapshot

Request = tuple[str, Mapping[str, Any]]  # a path and a body


class OutOfTimeError(Exception):
    """The time limit came before a trial had an answer."""


@dataclass(frozen=True)
class Trial:
    """What came of one mixture."""

    changes: Sequence[str]
    outcome: Outcome
    result: Result
    run: Run | None = None  # None if it could not be measured
    launch: Launch | None = None
    request: Request | None = None  # the last one that asked for a reply


class Trials:
    """Every comparison of one bisection. They are stored as one series of runs."""

    def __init__(self, good: Launch, lease: DeviceLease, seconds: float, progress: Progress) -> None:
        self.done: list[Trial] = []
        self.series = secrets.token_hex(4)
        self._good, self._lease, self._progress = good, lease, progress
        self._deadline = time.monotonic() + seconds
        self._snapshot: Snapshot | None = None
        self._mildest = math.inf  # the smallest loss that has failed with both sides running
        self._request: Request | None = None

    def whole(self, bad: Launch, changes: Sequence[str], plan: Plan, check: str | None) -> tuple[Run, Failure | None]:
        """Compare the two lanes themselves, and return the failure to look for."""
        run = self._compare(bad, changes, plan, both_sides=True)
        if failure := Failure.of(run, plan, check):
            self._mildest = failure.result.estimate or math.inf
            self._record(Trial(changes, "bad", failure.result, run, bad))
        return run, failure

    def attempt(self, lane: Lane, changes: Sequence[str], failure: Failure) -> Outcome:
        progress = self._steps()
        try:
            launch = prepare_launch(checked_candidate(self._good.lane, lane), progress, beside=self._good)
        except DiskFullError:
            raise
        except LanewrightError as error:
            return self._record(Trial(changes, "skipped", Result("lane", "skipped", error.what)))
        both_sides = failure.needs_both_sides or not self._has_samples(failure)
        trial = self._measure(launch, changes, failure, both_sides)
        if not both_sides and self._needs_good_side(trial):
            both_sides, trial = True, self._measure(launch, changes, failure, True)
        if both_sides and trial.outcome == "bad":
            self._mildest = min(self._mildest, trial.result.estimate or math.inf)
        return self._record(trial)

    def _has_samples(self, failure: Failure) -> bool:
        check = failure.check
        return self._snapshot is not None and (not (check and check.sends) or check.name in self._snapshot.trials)

    def _needs_good_side(self, trial: Trial) -> bool:
        """The snapshot has only the samples that earlier runs needed, and may lack the control for a mild failure."""
        if trial.outcome == "skipped":
            return trial.result.verdict != "fail"
        return (
            trial.outcome == "bad" and trial.result.estimate is not None and trial.result.estimate < self._mildest / 2
        )

    def _measure(self, launch: Launch, changes: Sequence[str], failure: Failure, both_sides: bool) -> Trial:
        try:
            run = self._compare(launch, changes, failure.plan, both_sides)
        except ServerError as error:
            if error.role != CANDIDATE:
                raise
            return Trial(changes, "skipped", Result("lane", "skipped", error.what))
        return Trial(changes, *failure.outcome_of(run), run, launch, self._request)

    def _compare(self, launch: Launch, changes: Sequence[str], plan: Plan, both_sides: bool) -> Run:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        self._request = None
        place = SeriesPlace(kind="bisect", id=self.series, cell=len(self.done), cells=1, set=list(changes))
        plan = replace(plan, time_limit=None, default_limit=seconds)
        good = self._good if both_sides or not self._snapshot else Recorded(self._snapshot, launch=self._good)
        listening = client.on_post.set(self._note_request)
        try:
            keep = self._keep if both_sides else None
            run = compare(good, launch, table_of(plan), plan, self._steps(), lease=self._lease, series=place, keep=keep)
        finally:
            client.on_post.reset(listening)
        if run.check("time_limit") and run.verdict != "fail":
            raise OutOfTimeError
        return run

    def _keep(self, snapshot: Snapshot) -> None:
        """A run that ended sooner than the last has fewer of the samples."""
        held = self._snapshot.trials if self._snapshot else {}
        if not held or any(len(trials) > len(held.get(name, ())) for name, trials in snapshot.trials.items()):
            self._snapshot = snapshot

    def _note_request(self, path: str, body: Mapping[str, Any]) -> None:
        if body.keys() & {"prompt", "messages", "input", "documents"} and "template" not in path:
            self._request = path, body

    def _steps(self) -> Progress:
        return QuietProgress(self._progress, f"step {len(self.done) + 1}")

    def _record(self, trial: Trial) -> Outcome:
        self.done.append(trial)
        why = {"good": "", "bad": f" ({trial.result.name})", "skipped": f" ({trial.result.summary})"}[trial.outcome]
        self._progress.note(f"step {len(self.done)}: {trial.outcome}{why} with {', '.join(trial.changes)}")
        return trial.outcome
