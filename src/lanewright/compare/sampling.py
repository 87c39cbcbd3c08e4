"""Run a row of checks: take trials on both sides, round by round, until each check is decided."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from lanewright.checks.base import Check, Pair, Setup, first_fault
from lanewright.checks.result import UNKNOWN, Result
from lanewright.compare.cost import about
from lanewright.compare.recorder import Recorder
from lanewright.compare.reuse import EarlierSamples
from lanewright.compare.schedule import Schedule
from lanewright.progress import Progress, ticking
from lanewright.servers.managed import EngineFailedError, ManagedServer
from lanewright.servers.server import BASELINE, CANDIDATE, Server
from lanewright.servers.snapshot import SnapshotServer
from lanewright.servers.url import UrlServer
from lanewright.stats.order import one_side_first
from lanewright.workloads.workload import Sample, Trial, Workload

_ANOTHER_FAILED = "sampling stopped, since another check had failed"
_BUDGET_SPENT = "the budget of samples is spent, and the loss may lie on either side of the margin"
_TOO_CLOSE = "sampling stopped, since the loss is too close to the margin for more boots to settle it"
_OUT_OF_TIME = "sampling stopped, since another round would pass the time limit"
_BASELINE_NOT_ASKED = "the baseline was not asked this, and may fail it too; measure it with --stress"
_GRAVITY = ("pass", "measured", "skipped", "inconclusive", "fail")


@dataclass(frozen=True)
class _Job:
    check: Check
    trial: int
    workload: Workload


class Sampler:
    """Holds every trial of a run. Checks of one name share theirs."""

    def __init__(self, recorder: Recorder, progress: Progress) -> None:
        self.earlier = EarlierSamples()
        self.deadline = math.inf  # on the monotonic clock
        self.trials: dict[str, dict[str, dict[int, Trial]]] = defaultdict(lambda: defaultdict(dict))  # by side, check
        self._recorder, self._progress = recorder, progress
        self._seconds: dict[str, float] = defaultdict(float)  # by check, with any reboots
        self._last_busy: Server | None = None
        self._finished: dict[str, list[Pair]] = {}
        self._controls: dict[str, Sample] = {}

    async def run_row(self, row: Sequence[Check], schedule: Schedule, setup: Setup) -> None:
        """Sample and judge these checks, and record what they found."""
        setup = replace(setup, samples=dict(self._finished), controls=self._controls)
        checks = [check for check in row if self._applies(check, schedule, setup)]
        before = {result.name: result for result in self._recorder.run.checks}
        if setup.schedule == "alone":
            await self.take_all(checks, schedule, setup)
            results = (each for check in checks for each in check.judge_alone(self._samples(check, CANDIDATE), setup))
            for result in results:
                self._recorder.result(result)
        else:
            await self._rounds(checks, schedule, setup)
            self._finished |= {check.name: self._pairs(check) for check in checks}
        for check in checks:
            self._record_findings(check, setup)
            # A check that is run a second time keeps its graver result.
            earlier, now = before.get(check.name), self._recorder.run.check(check.name)
            if earlier and now and _GRAVITY.index(earlier.verdict) > _GRAVITY.index(now.verdict):
                self._recorder.result(earlier)

    async def take_all(self, checks: Sequence[Check], schedule: Schedule, setup: Setup) -> None:
        """Take every trial that these checks could want on the first side, without judging them."""
        server, setup = schedule.servers[0], replace(setup, samples=dict(self._finished))
        for check in (check for check in checks if not self._why_skipped(check, server, setup)):
            total = check.trials(setup)[: setup.plan.rounds][-1]
            for trial in range(len(self.trials[server.role][check.name]), total):
                job = _Job(check, trial, await self._lay_out(check, trial, schedule, setup))
                await self._take(server, job, schedule, setup, f"{check.name}, trial {trial + 1} of {total}")
                if setup.schedule == "alone" and first_fault(self._samples(check, server.role)):
                    break
            if setup.schedule == "recording":
                await self._take_control(check, [], schedule, setup)
            self._finished[check.name] = [Pair(sample, sample) for sample in self._samples(check, server.role)]

    async def _take_control(self, check: Check, pairs: Sequence[Pair], schedule: Schedule, setup: Setup) -> None:
        if check.name in self._controls or not (workload := check.control(pairs, setup)):
            return
        baseline, name = schedule.servers[0], f"{check.name}:control"
        digest = workload.digest() if check.reusable else ""
        if isinstance(baseline, SnapshotServer):
            if name not in baseline.snapshot.trials:
                return
            sample = baseline.snapshot.trials[name][0].sample
        elif earlier := self.earlier.samples.get((name, digest)):
            sample = earlier | {"shared": True}
        else:
            sample = await self._measure(baseline, _Job(check, 0, workload), schedule, setup, name)
            sample |= {"workload": digest} if digest and "fault" not in sample else {}
        self._controls[check.name] = sample
        self.trials[BASELINE][name][0] = Trial(workload=workload, sample=sample)
        self._recorder.sample(name, 0, BASELINE, sample)

    async def _rounds(self, checks: Sequence[Check], schedule: Schedule, setup: Setup) -> None:
        for round_ in range(setup.plan.rounds):
            await self._take_round(checks, round_, schedule, setup)
            results = {}
            for check in checks:
                pairs = self._pairs(check)
                await self._take_control(check, pairs, schedule, setup)
                results[check] = check.results(pairs, setup)
                if fields := check.run_fields(pairs, setup):
                    self._recorder.update(**fields)
            lines = [(check, result) for check in checks for result in results[check]]
            failed = self._recorder.has_failed or any(result.verdict == "fail" for _, result in lines)
            ends = {
                result.name: _ANOTHER_FAILED if failed else self._why_finished(check, result, round_, schedule, setup)
                for check, result in lines
            }
            undecided = {line.name: check for check, line in lines if line.verdict == "inconclusive"}
            undecided = {name: check for name, check in undecided.items() if not ends[name]}
            checks = list(dict.fromkeys(undecided.values()))
            # The intervals hold at every round, so stopping sooner can only leave a check undecided.
            if time.monotonic() + self._seconds_to(checks, round_ + 1, setup) > self.deadline:
                ends, checks = ends | dict.fromkeys(undecided, _OUT_OF_TIME), []
            for check, result in lines:
                if check.stress and result.verdict == "fail" and not self.trials[BASELINE][check.name]:
                    result = replace(result, remedy=_BASELINE_NOT_ASKED)
                self._recorder.result(_with_advice(check, result, ends[result.name], setup))
            if not checks:
                return
            soon, in_all = (about(self._seconds_to(checks, at, setup)) for at in (round_ + 1, setup.plan.rounds - 1))
            self._progress.note(
                f"round {round_ + 1} of at most {setup.plan.rounds} leaves {', '.join(check.name for check in checks)} "
                f"undecided, and nothing failed; the next takes about {soon}, and all of them {in_all}"
            )

    async def _take_round(self, checks: Sequence[Check], round_: int, schedule: Schedule, setup: Setup) -> None:
        baseline, candidate = schedule.servers
        groups = []
        for check in checks:
            total = min(check.trials(setup)[round_], _recorded_trials(check, schedule))
            trials = range(len(self.trials[CANDIDATE][check.name]), total)
            groups.append([_Job(check, trial, await self._lay_out(check, trial, schedule, setup)) for trial in trials])
        if any(check.timed or len(check.trials(setup)) > 1 for check in checks):
            order = schedule.order(groups, timed=checks[-1].timed)
        elif any(check.lazy_baseline for check in checks):
            order = one_side_first(groups, candidate, baseline)
        else:
            order = one_side_first(groups, baseline, candidate)
        for done, (server, job) in enumerate(order, 1):
            if server is baseline and not self._needs_baseline(job, baseline, setup):
                continue
            if server is candidate and job.check.timed and schedule.is_one_server:
                job = replace(job, workload=await job.check.workload(server, setup, job.trial))  # with its own salt
            doing = f"round {round_ + 1}, trial {done} of {len(order)}: {job.check.name} on the {server.role}"
            await self._take(server, job, schedule, setup, doing)
        for check in checks:
            if (workload := check.follow_up(self._pairs(check))) and not isinstance(candidate, SnapshotServer):
                job = _Job(check, len(self._pairs(check)), workload)
                await self._take(candidate, job, schedule, setup, f"{check.name} on the candidate")

    async def _lay_out(self, check: Check, trial: int, schedule: Schedule, setup: Setup) -> Workload:
        """A snapshot's own requests are sent again. Timed ones are not, since a server may still have them cached."""
        server = schedule.first()
        snapshots = [each.snapshot for each in schedule.servers if isinstance(each, SnapshotServer)]
        if snapshots and check.reusable:
            return snapshots[0].trials[check.name][trial].workload
        if server is None:
            return Workload()
        await schedule.switch_to(server)
        async with server.watching():
            return await check.workload(server, setup, trial)

    def _needs_baseline(self, job: _Job, baseline: Server, setup: Setup) -> bool:
        if job.trial in self.trials[BASELINE][job.check.name] or self._why_skipped(job.check, baseline, setup):
            return False
        if isinstance(baseline, SnapshotServer):
            return job.trial < len(baseline.snapshot.trials.get(job.check.name, ()))
        taken = self.trials[CANDIDATE][job.check.name].get(job.trial)
        return not (job.check.lazy_baseline and taken) or job.check.is_faulty(taken.sample)

    async def _take(self, server: Server, job: _Job, schedule: Schedule, setup: Setup, doing: str) -> None:
        check, started = job.check, time.monotonic()
        digest = job.workload.digest() if check.reusable else ""
        if isinstance(server, SnapshotServer):
            sample = server.snapshot.trials[check.name][job.trial].sample
        elif server.role == BASELINE and (earlier := self.earlier.samples.get((check.name, digest))):
            sample = earlier | {"shared": True}
        else:
            sample = await self._measure(server, job, schedule, setup, doing)
            sample |= {"workload": digest} if digest and "fault" not in sample else {}
            sample |= {"boot": len(server.boot_seconds)} if check.timed and isinstance(server, ManagedServer) else {}
        self._seconds[check.name] += time.monotonic() - started
        self.trials[server.role][check.name][job.trial] = Trial(workload=job.workload, sample=sample)
        self._recorder.sample(check.name, job.trial, server.role, sample)

    async def _measure(self, server: Server, job: _Job, schedule: Schedule, setup: Setup, doing: str) -> Sample:
        check = job.check
        await schedule.switch_to(server)
        if check.whole_device and isinstance(server, ManagedServer) and schedule.neighbour(server):
            with suppress(EngineFailedError):
                async with server.watching(f"the {check.name} check"), ticking(self._progress, doing):
                    sample = await check.measure(server, job.workload)
                if not check.is_faulty(sample):
                    return sample
            await schedule.switch_to(server, whole_device=True)
        if check.timed and self._last_busy is not server and (neighbour := schedule.neighbour(server)):
            await neighbour.wait_until_idle()
        self._last_busy = server if check.timed else None
        try:
            async with server.watching(f"the {check.name} check"), ticking(self._progress, doing):
                return await check.measure(server, job.workload)
        except EngineFailedError as error:
            sample = check.sample_of_crash(error)
            if sample is None or (server.role == CANDIDATE and not await self._kills_baseline(job, schedule, setup)):
                raise
            return sample

    async def _kills_baseline(self, job: _Job, schedule: Schedule, setup: Setup) -> bool:
        baseline = schedule.servers[0]
        if baseline.role == BASELINE and self._needs_baseline(job, baseline, setup):
            await self._take(baseline, job, schedule, setup, f"{job.check.name} on the baseline")
        taken = self.trials[BASELINE][job.check.name].get(job.trial)
        return taken is not None and taken.sample.get("kind") == "died"

    def _applies(self, check: Check, schedule: Schedule, setup: Setup) -> bool:
        """Return whether to run a check. If a comparison leaves it out, record why."""
        candidate = schedule.servers[-1]
        needs_boot = isinstance(candidate, ManagedServer) and not candidate.running
        if (check.costly and self._recorder.has_failed) or (needs_boot and not check.worth_a_boot):
            return False
        reason = self._why_skipped(check, candidate, setup)
        if not reason and check.trials(setup)[0] and not _recorded_trials(check, schedule):
            reason = f"{UNKNOWN}the snapshot has no sample of this that the other side could be paired with"
        if reason and setup.schedule != "alone":
            for name in check.names:
                self._recorder.result_if_none(Result(name, "skipped", reason))
        return not reason

    def _why_skipped(self, check: Check, server: Server, setup: Setup) -> str | None:
        if "completions" in check.needs and setup.chat_only:
            return f"{UNKNOWN}this needs /v1/completions, which a side refuses"
        if check.stress and isinstance(server, UrlServer) and not setup.plan.stress:
            return f"{UNKNOWN}this could crash or slow a running server, so it takes --stress"
        return check.skip_reason(setup)

    def _why_finished(self, check: Check, result: Result, round_: int, schedule: Schedule, setup: Setup) -> str | None:
        """Return why this check gets no more samples, whatever the others do."""
        trials = check.trials(setup)[: setup.plan.rounds]
        # A result that has its own remedy is one that more samples would not mend.
        if result.remedy or round_ == len(trials) - 1 or trials[round_] >= _recorded_trials(check, schedule):
            return _BUDGET_SPENT
        return _TOO_CLOSE if check.cannot_narrow(result, setup) else None

    def _seconds_to(self, checks: Sequence[Check], round_: int, setup: Setup) -> float:
        """Estimate the time to the end of a later round, going by the trials so far."""
        growth = {check.name: check.trials(setup)[: round_ + 1][-1] / len(self._pairs(check)) - 1 for check in checks}
        return sum(self._seconds[name] * more for name, more in growth.items())

    def _record_findings(self, check: Check, setup: Setup) -> None:
        if setup.schedule != "alone":
            for warning in check.warnings(self._pairs(check), setup):
                self._progress.warn(warning)
            self._recorder.gains(check.gains(self._pairs(check), setup))
        for role in (BASELINE, CANDIDATE):
            if samples := self._samples(check, role):
                self._recorder.figures(role, check.figures(samples))

    def _samples(self, check: Check, role: str) -> list[Sample]:
        return [trial.sample for _, trial in sorted(self.trials[role][check.name].items())]

    def _pairs(self, check: Check) -> list[Pair]:
        baseline = self.trials[BASELINE][check.name]
        samples = enumerate(self._samples(check, CANDIDATE))
        return [Pair(baseline[trial].sample if trial in baseline else {}, sample) for trial, sample in samples]


def _recorded_trials(check: Check, schedule: Schedule) -> int:
    """Return how many of a check's trials the sides' snapshots allow. Two must have sent the same requests."""
    recorded = [
        server.snapshot.trials.get(check.name, [])
        for server in schedule.servers
        if isinstance(server, SnapshotServer) and not (server.role == BASELINE and check.lazy_baseline)
    ]
    if len(recorded) == 2 and check.reusable:
        differing = (at for at, (a, b) in enumerate(zip(*recorded, strict=False)) if a.workload != b.workload)
        return next(differing, min(map(len, recorded)))
    return min(map(len, recorded), default=1 << 30)


def _with_advice(check: Check, result: Result, end: str | None, setup: Setup) -> Result:
    """Add what the user can do about a sampled check's result. `end` says why there will be no more samples."""
    if result.remedy or not (setting := check.setting_of(result)):
        return result
    has_lane = setup.candidate.knobs is not None and setup.plan.gate is None
    how = f"gate.{setting} in the lane file" if has_lane else f"the margin with --margin {setting}=X"
    widen = f"if this loss is acceptable, raise {how}"
    if result.verdict == "fail" and result.margin is not None:
        return replace(result, remedy=widen)
    if result.verdict != "inconclusive" or not end:
        return result
    # Only times come out differently in another run.
    again = "run it again when the machine is quiet; or, " if check.timed else "another run would say the same; "
    remedies = {
        _BUDGET_SPENT: again + widen if result.margin else None,
        _TOO_CLOSE: widen,
        _OUT_OF_TIME: "give it a longer --time-limit",
    }
    return replace(result, evidence=end, remedy=remedies.get(end))
