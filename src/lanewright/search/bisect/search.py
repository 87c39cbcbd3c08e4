"""One bisection: find the failure, then the changes that cause it, then the first bad build if the build is one."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from lanewright import paths
from lanewright.checks.plan import Plan
from lanewright.compare import cost
from lanewright.compare.canary import PreparedCanary, plan_of, prepare_canary
from lanewright.compare.report.words import counted
from lanewright.compare.run import Run
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.search.bisect import narrow
from lanewright.search.bisect.builds import installable_builds, listed_builds, with_build
from lanewright.search.bisect.failure import Failure, check_named, stored_failure
from lanewright.search.bisect.mixtures import BUILD, as_text, build_text, differences, mixed, with_absolute_paths
from lanewright.search.bisect.narrow import Answers, Mixture, Outcome
from lanewright.search.bisect.reproduction import reproduction
from lanewright.search.bisect.result import Bisection, Cause, TrialRow
from lanewright.search.bisect.trials import OutOfTimeError, Trial, Trials
from lanewright.servers.device_lease import lease_device
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.store.runs import open_store

_CANARIES_OF_TIME = 3  # the default limit, in those of a whole canary
_REST = {
    "good": "does not fail it",
    "bad": "fails it too",
    "skipped": "cannot be judged, so it may hold another cause",
}


@dataclass(frozen=True)
class Options:
    """What the user asked of a bisection, beyond its two lanes."""

    check: str | None = None
    builds: Sequence[str] = ()
    failed_run: Run | None = None  # of these two lanes; its check and its options are taken over
    quick: bool = False
    time_limit: float | None = None
    fresh: bool = False


class BisectInterrupted(KeyboardInterrupt):
    """Ctrl-C, with what had been found."""

    def __init__(self, found: Bisection) -> None:
        super().__init__()
        self.found = found


def bisect(good: Lane, bad: Lane, options: Options, progress: Progress) -> Bisection:
    if good.engine != bad.engine:
        what = f"the settings of {good.engine} and {bad.engine} cannot be mixed"
        raise LanewrightError(what, where=bad.where("engine"), remedy="judge them with `lanewright compare`")
    if options.check and not options.failed_run:
        check_named(options.check, Plan())  # raises before anything is fetched
    if good.folder != bad.folder:
        good, bad = with_absolute_paths(good), with_absolute_paths(bad)
    listed = listed_builds(good, bad, options.builds)
    sides = prepare_canary(good, bad, Plan(), progress)
    search = _Search(sides, listed if options.builds else installable_builds(good, bad, sides.progress))
    try:
        search.run(options)
    except KeyboardInterrupt:
        raise BisectInterrupted(search.report("It was interrupted.")) from None
    return search.report()


class _Search:
    """The steps of a bisection, and what they have found so far."""

    def __init__(self, sides: PreparedCanary, builds: Sequence[str]) -> None:
        self._good, self._bad, self._progress = sides.baseline, sides.candidate, sides.progress
        self._builds = builds  # between the two lanes' own
        self._changes = differences(self._good, self._bad)
        self._redactor = lane_redactor(self._good.lane, self._bad.lane)
        self._texts = [self._redactor.text(as_text(change, self._bad.lane)) for change in self._changes]
        self._found = Bisection(lane=self._good.lane.name, changes=self._texts)
        self._guilty: Mixture = frozenset()
        self._answers: Answers[Mixture] | None = None
        self._trials: Trials | None = None
        self._ending = ""  # why the search did not finish
        self._started = time.monotonic()

    def run(self, options: Options) -> None:
        if not self._changes:
            self._found.verdict, self._found.summary = "pass", "The two lanes start the engine in the same way."
            return
        earlier, plan, check = self._first_plan(options)
        lanes = [self._good.lane, self._bad.lane]
        if self._good.lane.twin.production:
            self._fetch_builds()
        with lease_device(lanes, self._progress) as reserved:
            with open_store(paths.home()) as store:
                forecast = cost.forecast([self._good, self._bad], plan, reserved.device, store)
            limit = options.time_limit or _CANARIES_OF_TIME * forecast.default_limit
            self._announce(limit, is_default=not options.time_limit)
            with reserved.without_production(self._progress) as lease:
                self._trials = Trials(self._good, lease, limit, self._progress)
                try:
                    run, failure = self._trials.whole(self._bad, self._texts, plan, check)
                    if failure:
                        self._narrow(self._trials, failure)
                    else:
                        self._found_no_failure(run, earlier)
                except OutOfTimeError:
                    self._ending = f"The time limit of {cost.about(limit)} came first; give a longer --time-limit."

    def _first_plan(self, options: Options) -> tuple[Run | None, Plan, str | None]:
        """Return any failed run of the two lanes, how to compare them, and the check that is expected to fail."""
        earlier = options.failed_run
        plan = plan_of(earlier) if earlier else Plan()
        if not (earlier or options.check or options.fresh):
            with open_store(paths.home()) as store:
                stored = stored_failure(self._good, self._bad, store)
            with suppress(LanewrightError):  # the files that it read may have gone
                earlier, plan = stored, plan_of(stored) if stored else plan
        plan = replace(plan, quick=plan.quick or options.quick, fresh=options.fresh)
        if options.check:
            name = check_named(options.check, plan)
            return None, replace(plan, checks=(name,)), name
        if earlier and (failure := Failure.of(earlier, plan)):
            self._progress.note(f"run {earlier.id} failed on {failure.result.name}, so that is what is looked for")
            return earlier, failure.plan, failure.result.name
        return None, plan, None

    def _fetch_builds(self) -> None:
        """Leave nothing to download once production is down. A build that cannot be had is skipped in its turn."""
        for name in self._builds:
            with suppress(LanewrightError):
                prepare_launch(with_build(self._bad.lane, name), self._progress)

    def _announce(self, limit: float, is_default: bool) -> None:
        changes, builds, note = len(self._changes), len(self._builds), self._progress.note
        boots = 3 + (changes > 1) + math.ceil(math.log2(changes)) + math.ceil(math.log2(builds + 1)) + 2 * bool(builds)
        among = counted(changes, "change") + f" and {counted(builds, 'build')} between" * bool(builds)
        note(f"cost: about {boots} boots to find one cause among {among}; a timed check takes twice as many")
        note(f"it stops after {cost.about(limit)} at the latest" + "; --time-limit changes that" * is_default)
        if self._good.lane.twin.production:
            note("production will be down for all of that time")

    def _found_no_failure(self, run: Run, earlier: Run | None) -> None:
        undecided = [result.name for result in run.deciding if result.name != "proofs"]
        judged = ", ".join(run.plan.checks) or "any check"
        if earlier:
            self._ending = f"The failure of run {earlier.id} did not come again, in run {run.id}."
        elif undecided:
            self._ending = f"Nothing fails, but run {run.id} leaves {', '.join(undecided)} undecided."
        else:
            self._found.verdict = "pass"
            self._found.summary = f"The second lane is no worse: run {run.id} does not fail on {judged}."

    def _narrow(self, trials: Trials, failure: Failure) -> None:
        def attempt(mixture: Mixture) -> Outcome:
            return trials.attempt(self._lane_of(mixture), self._texts_of(mixture), failure)

        self._found.check = failure.result.name
        self._answers = Answers(attempt, {frozenset(): "good", self._left: "bad"}, noisy=failure.is_timed)
        for cause in narrow.causes(self._left, self._answers):
            self._guilty |= cause
            self._found.causes.append(self._cause(self._texts_of(cause), trials, failure))
            build = frozenset(at for at in cause if self._changes[at].setting == BUILD)
            if build and self._builds:
                self._narrow_builds(cause, cause - build, trials, failure)
        if not self._found.causes or self._answers.known.get(self._left) == "bad":
            self._ending = f"The failure of {failure.result.name} does not repeat steadily; try on a quiet machine."

    def _narrow_builds(self, cause: Mixture, others: Mixture, trials: Trials, failure: Failure) -> None:
        """Put the first bad build in the place of the bad lane's, in the cause that was found last."""
        assert self._answers
        last = self._lane_of(cause)
        lanes = [self._lane_of(others), *(with_build(last, name) for name in self._builds), last]
        names = [self._redactor.text(build_text(lane)) for lane in lanes]
        texts = [[self._texts[at] if at in others else name for at in sorted(cause)] for name in names]

        def attempt(build: int) -> Outcome:
            return trials.attempt(lanes[build], texts[build], failure)

        answers = Answers(attempt, {0: self._answers.known[others], len(lanes) - 1: "bad"})
        try:
            if not narrow.find_first_bad(answers):
                self._ending = "The builds do not answer steadily, so the first bad one is not confirmed."
        finally:  # the builds that have been tried narrow it, even if time ran out
            low, high = narrow.bounds(answers)
            last_good = names[low] if answers.known[low] == "good" else None
            found = self._cause(texts[high], trials, failure, last_good)
            self._found.causes[-1] = found.model_copy(update={"skipped_builds": names[low + 1 : high]})

    def _cause(self, guilty: list[str], trials: Trials, failure: Failure, last_good: str | None = None) -> Cause:
        trial = next(each for each in reversed(trials.done) if each.changes == guilty and each.outcome == "bad")
        assert trial.run
        text = reproduction(self._good, trial, failure, guilty, last_good)
        return Cause(guilty=guilty, seen=trial.result.summary, run=trial.run.id, last_good=last_good, reproduction=text)

    @property
    def _left(self) -> Mixture:
        return frozenset(range(len(self._changes))) - self._guilty

    def _lane_of(self, mixture: Mixture) -> Lane:
        if len(mixture) == len(self._changes):
            return self._bad.lane
        return mixed(self._good.lane, self._bad.lane, [self._changes[at].setting for at in mixture])

    def _texts_of(self, mixture: Mixture) -> list[str]:
        return [self._texts[at] for at in sorted(mixture)]

    def report(self, ending: str = "") -> Bisection:
        found, ending = self._found, ending or self._ending
        found.guilty = [text for cause in found.causes for text in cause.guilty]
        if self._answers:
            found.suspects = self._texts_of(narrow.smallest_bad(self._left, self._answers) or frozenset()) * bool(
                ending
            )
            found.rest = self._answers.known.get(self._left) if found.causes and self._left else None
        if found.causes and not ending:
            found.verdict = "fail"
        found.summary = " ".join(filter(None, (found.summary, self._account(), ending)))
        if self._trials:
            found.trials = list(map(self._row, self._trials.done))
            with open_store(paths.home()) as store:  # each boot has a log, even in a run that ended in an error
                found.boots = sum(len(record["logs"]) for record in store.series(self._trials.series))
        found.seconds, found.warnings = time.monotonic() - self._started, self._redactor.data(self._progress.warnings)
        return found

    def _row(self, trial: Trial) -> TrialRow:
        summary, run = self._redactor.text(trial.result.summary), trial.run.id if trial.run else None
        return TrialRow(changes=list(trial.changes), outcome=trial.outcome, summary=summary, run=run)

    def _account(self) -> str:
        found = self._found
        if not found.causes:
            return f"The second lane fails {found.check}." if found.check else ""
        if len(found.causes) > 1:
            lead = f"{len(found.causes)} causes each fail {found.check}."
        elif len(found.guilty) > 1:
            lead = f"These {len(found.guilty)} changes fail {found.check} only together."
        else:
            is_first = found.causes[0].last_good
            which = f"is the first of {len(self._builds) + 2} builds that" if is_first else "alone"
            lead = f"This {which} fails {found.check}."
            if not self._builds and BUILD in (self._changes[at].setting for at in self._guilty):
                lead += " With --build, any builds between the two are searched."
        return lead + (f" The rest of the change {_REST[found.rest]}." if found.rest else "")
