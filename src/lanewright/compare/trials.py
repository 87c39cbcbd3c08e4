"""Get one side's sample of one trial: from a snapshot, from an earlier run, or by asking. Hold and store them all."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from lanewright.checks.base import Check, Pair, Setup
from lanewright.compare.recorder import Recorder
from lanewright.compare.reuse import Reusable
from lanewright.compare.schedule import Schedule
from lanewright.progress import Progress, ticking
from lanewright.servers.managed import EngineFailedError, ManagedServer
from lanewright.servers.server import BASELINE, CANDIDATE, Server
from lanewright.workloads.workload import Sample, Trial, Workload


@dataclass(frozen=True)
class Job:
    """One trial of a check, laid out."""

    check: Check
    trial: int
    workload: Workload
    is_control: bool = False

    @property
    def name(self) -> str:
        return self.check.name + ":control" * self.is_control

    @cached_property
    def digest(self) -> str:
        return self.workload.digest() if self.check.reusable else ""


class Trials:
    """Every trial of a run. Checks of one name share theirs."""

    def __init__(self, schedule: Schedule, recorder: Recorder, progress: Progress) -> None:
        self.taken: dict[str, dict[str, dict[int, Trial]]] = defaultdict(lambda: defaultdict(dict))  # by side, name
        self.earlier: dict[str, Reusable] = defaultdict(dict)  # by side
        self.controls: dict[str, Sample] = {}
        self.crowded = False  # a trial has gone wrong beside the other twin, and right without it
        self._schedule, self._recorder, self._progress = schedule, recorder, progress
        self._jobs: dict[tuple[str, int], Job] = {}
        self._seconds: dict[tuple[str, str], list[float]] = defaultdict(list)  # by side and name
        self._last_timed: Server | None = None

    async def job(self, check: Check, trial: int, setup: Setup) -> Job:
        """Lay out a trial, once for both sides."""
        if (check.name, trial) not in self._jobs:
            workload = await self._lay_out(check, trial, setup)
            self._jobs[check.name, trial] = Job(check, trial, workload)
            if (ahead := self.taken[BASELINE][check.name].get(trial)) and ahead.workload != workload:
                del self.taken[BASELINE][check.name][trial]
        return self._jobs[check.name, trial]

    def doubt_the_guess(self, *, sizes_hold: bool) -> None:
        """Have trials that the baseline took before the candidate was known laid out again, and kept if they match.

        A timed one stands as long as its sizes do, since its boot cannot be had again.
        """
        self._jobs = {key: job for key, job in self._jobs.items() if job.check.timed and sizes_hold}

    def has(self, role: str, job: Job) -> bool:
        return job.trial in self.taken[role][job.name]

    def samples(self, role: str, check: Check) -> list[Sample]:
        return [trial.sample for _, trial in sorted(self.taken[role][check.name].items())]

    def so_far(self, check: Check) -> list[Pair]:
        """Return each of the candidate's samples, with the baseline's if that has been taken."""
        baseline, samples = self.taken[BASELINE][check.name], enumerate(self.samples(CANDIDATE, check))
        return [Pair(baseline[trial].sample if trial in baseline else {}, sample) for trial, sample in samples]

    def pairs(self, check: Check, setup: Setup) -> list[Pair]:
        """Return the trials that can be judged: those before the first that still lacks a sample."""
        pairs = self.so_far(check)
        return pairs[: next((at for at in range(len(pairs)) if self.needs_baseline(check, at, setup)), None)]

    def needs_baseline(self, check: Check, trial: int, setup: Setup) -> bool:
        schedule = self._schedule
        if trial in self.taken[BASELINE][check.name] or trial >= check.trials(setup)[-1]:  # or it is a follow-up
            return False
        if schedule.why_skipped(check, schedule.servers[0], setup):
            return False
        if snapshot := schedule.snapshots.get(BASELINE):
            return trial < len(snapshot.trials.get(check.name, ()))
        taken = self.taken[CANDIDATE][check.name].get(trial)
        return not (check.lazy_baseline and taken) or check.is_faulty(taken.sample)

    def seconds_to(self, checks: Iterable[tuple[Check, int]]) -> float:
        """Estimate how long both sides need to reach these numbers of trials, going by the trials so far."""
        return sum(
            fmean(self._seconds[role, check.name] or [0]) * max(0, total - len(self.taken[role][check.name]))
            for check, total in checks
            for role in (BASELINE, CANDIDATE)
        )

    async def take(self, server: Server, job: Job, setup: Setup, doing: str) -> None:
        """Get a side's sample, unless that would need the twin whose turn it is not."""
        if not self.has(server.role, job) and not self._recall(server.role, job) and self._schedule.may_ask(server):
            await self._ask(server, job, setup, doing)

    async def take_control(self, check: Check, pairs: list[Pair], setup: Setup) -> bool:
        """Get the baseline's control, if these pairs call for it. Return False if it has to wait for its turn."""
        if check.name in self.controls or not (workload := check.control(pairs, setup)):
            return True
        job, snapshot = Job(check, 0, workload, is_control=True), self._schedule.snapshots.get(BASELINE)
        if snapshot and job.name not in snapshot.trials:
            return True
        await self.take(self._schedule.servers[0], job, setup, f"the control of {check.name}")
        return check.name in self.controls

    async def _lay_out(self, check: Check, trial: int, setup: Setup) -> Workload:
        """A snapshot's own requests are sent again. Timed ones are not, since a server may still have them cached."""
        if check.reusable and (snapshot := next(iter(self._schedule.snapshots.values()), None)):
            return snapshot.trials[check.name][trial].workload
        if (server := self._schedule.first()) is None:
            return Workload()
        await self._schedule.switch_to(server)
        async with server.watching():
            return await check.workload(server, setup, trial)

    def _recall(self, role: str, job: Job) -> bool:
        """Take the sample from a snapshot or an earlier run, and return whether there was one."""
        if snapshot := self._schedule.snapshots.get(role):
            self._keep(role, job, snapshot.trials[job.name][job.trial].sample)
        elif earlier := self.earlier[role].get((job.name, job.digest)):
            self._keep(role, job, earlier | {"shared": True})
        return self.has(role, job)

    def _keep(self, role: str, job: Job, sample: Sample) -> None:
        self.taken[role][job.name][job.trial] = Trial(workload=job.workload, sample=sample)
        if job.is_control:
            self.controls[job.check.name] = sample
        self._recorder.sample(job.name, job.trial, role, sample)

    async def _ask(self, server: Server, job: Job, setup: Setup, doing: str) -> None:
        check = job.check
        if check.timed and server.role == CANDIDATE and self._schedule.is_one_server:
            job = replace(job, workload=await check.workload(server, setup, job.trial))  # with its own salt
        try:
            sample = await (self._measure_with_room if check.whole_device else self._measure)(server, job, doing)
        except EngineFailedError as error:
            crash = check.sample_of_crash(error)
            if crash is None or (server.role == CANDIDATE and not await self._kills_baseline(job, setup)):
                raise
            sample = crash | {"crashed": True}
        if job.digest and not {"fault", "crashed"} & sample.keys():
            sample |= {"workload": job.digest}
        if check.timed and isinstance(server, ManagedServer):
            sample |= {"boot": len(server.boot_seconds)}
        self._keep(server.role, job, sample)

    async def _measure(self, server: Server, job: Job, doing: str, *, whole_device: bool = False) -> Sample:
        check = job.check
        await self._schedule.switch_to(server, whole_device=whole_device)
        started = time.monotonic()
        if check.timed and self._last_timed is not server and (neighbour := self._schedule.neighbour(server)):
            await neighbour.wait_until_idle()
        self._last_timed = server if check.timed else None
        async with server.watching(f"the {check.name} check"), ticking(self._progress, doing):
            sample = await check.measure(server, job.workload)
        self._seconds[server.role, job.name].append(time.monotonic() - started)
        return sample

    async def _measure_with_room(self, server: Server, job: Job, doing: str) -> Sample:
        """Try beside the other twin first, since stopping that costs a boot and its prefix cache."""
        twins = self._schedule.twins
        if self.crowded or self._schedule.kind != "together" or not any(t.running for t in twins if t is not server):
            return await self._measure(server, job, doing, whole_device=self.crowded)
        with suppress(EngineFailedError):
            if not job.check.is_faulty(sample := await self._measure(server, job, doing)):
                return sample
        self._progress.note(f"{job.name} went wrong beside the other twin, so the {server.role} tries it alone")
        sample = await self._measure(server, job, doing, whole_device=True)
        if not job.check.is_faulty(sample):
            self.crowded = True
            self._progress.warn(f"the {server.role} got through {job.name} only with the device to itself")
        return sample

    async def _kills_baseline(self, job: Job, setup: Setup) -> bool:
        """The baseline is asked at once, even out of turn, since the run ends here unless it dies too."""
        baseline = self._schedule.servers[0]
        wanted = baseline.role == BASELINE and self.needs_baseline(job.check, job.trial, setup)
        if wanted and not self._recall(BASELINE, job):
            await self._ask(baseline, job, setup, f"{job.name} on the baseline")
        return self.has(BASELINE, job) and "crashed" in self.taken[BASELINE][job.name][job.trial].sample
