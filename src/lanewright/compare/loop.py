"""The one comparison. Every command that measures a server calls `compare`."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import takewhile

from lanewright import paths
from lanewright.checks.base import ScheduleKind, Setup
from lanewright.checks.plan import Plan
from lanewright.checks.result import Result
from lanewright.checks.sizes import affordable_depth, choose_sizes, recorded_sizes
from lanewright.checks.table import Table
from lanewright.compare import cost, reuse, verdict
from lanewright.compare.change import changed_knobs, changes, lane_changes, trades
from lanewright.compare.recorder import RecordedProgress, Recorder
from lanewright.compare.run import Run, RunKind, RunOptions, SeriesPlace, Timing, load_run
from lanewright.compare.sampling import Sampler
from lanewright.compare.schedule import Schedule, Scheduler
from lanewright.compare.targets import Target, lanes_to_boot, launch_of, name_of, redactor_of, server_for, side_of
from lanewright.errors import LanewrightError
from lanewright.lane import Gate, Lane
from lanewright.progress import Progress
from lanewright.servers.device_lease import DeviceLease, lease_device
from lanewright.servers.devices import Device
from lanewright.servers.managed import EngineFailedError, ManagedServer, Runtime
from lanewright.servers.profile import Profile, inspect
from lanewright.servers.proofs import prove
from lanewright.servers.server import BASELINE, CANDIDATE, Server, ServerError
from lanewright.servers.snapshot import Snapshot, SnapshotServer
from lanewright.store.runs import Store, open_store
from lanewright.workloads.workload import Sizes

_ROOM_FOR_A_RUN = 32_000_000


def compare(
    baseline: Target | None,
    candidate: Target | None,
    checks: Table,
    plan: Plan,
    progress: Progress,
    *,
    kind: RunKind = "compare",
    lease: DeviceLease | None = None,
    runtime: Runtime | None = None,
    series: SeriesPlace | None = None,
    series_key: str | None = None,
    keep: Callable[[Snapshot], object] | None = None,
) -> Run:
    """Run the checks on both sides, store the run, and return it.

    With no baseline, the candidate is judged alone. With no candidate, the baseline is recorded, and `keep` is given
    its snapshot. A caller that holds a `lease` on the device has said what the run will cost.
    """
    started = time.monotonic()
    targets = {role: target for role, target in ((BASELINE, baseline), (CANDIDATE, candidate)) if target}
    lanes, redactor = lanes_to_boot(targets.values()), redactor_of(targets.values())
    progress = RecordedProgress(progress, redactor)
    gate = plan.gate or (lanes[0].gate if lanes else Gate())
    run = _opening_run(kind, targets, plan, gate, series, progress.warnings)
    paths.require_space(paths.home(), _ROOM_FOR_A_RUN, "a run")
    with open_store(paths.home()) as store, nullcontext(lease) if lease else lease_device(lanes, progress) as reserved:
        if lanes and len(targets) == 2 and lease is None:
            for line in cost.estimate(lanes[0], [plan], store, twins=len(lanes)):
                progress.note(line)
        with store.recording(name_of([*targets.values()]), redactor.data(run.stored())) as recording:
            recorder, progress.recording = Recorder(run, recording, redactor), recording
            recorder.note(series_key=series_key)
            progress.note(f"run {recording.id}")
            try:
                with reserved.without_production(progress, recording.lock) as free:
                    servers = [
                        server_for(each, role, free, recording.folder, progress, runtime)
                        for role, each in targets.items()
                    ]
                    comparison = Comparison(servers, checks, plan, gate, free.device, store, recorder, progress)
                    asyncio.run(comparison.run())
                    _close(recorder, servers, time.monotonic() - started)
                    if keep:
                        keep(comparison.snapshot().masked(redactor))
            except LanewrightError as error:
                recorder.update(error=str(error))
                recorder.note(failed_side=error.role if isinstance(error, ServerError) else None)
                error.what = redactor.text(error.what)
                raise error from None
            finally:
                progress.recording = None
                recorder.update(warnings=progress.warnings)
        return load_run(store.find(recording.id))


@dataclass
class Comparison:
    """The steps of one run, on servers that have not been started yet."""

    servers: list[Server]  # the baseline first, if there is one
    table: Table
    plan: Plan
    gate: Gate
    device: Device
    store: Store
    recorder: Recorder
    progress: Progress

    def __post_init__(self) -> None:
        self._sampler = Sampler(self.recorder, self.progress)
        self._profiles: dict[str, Profile] = {}
        self._depth: int | None = None

    async def run(self) -> None:
        """Take the steps, stop every server however they end, and account for the checks that were not reached."""
        limit = asyncio.timeout(self.plan.time_limit)
        self._sampler.deadline = time.monotonic() + (self.plan.time_limit or math.inf)
        try:
            async with AsyncExitStack() as stack:
                for server in self.servers:
                    stack.push_async_callback(server.stop)
                async with limit:
                    await self._steps()
        except EngineFailedError as error:
            if error.role == BASELINE or not (error.served or self._compares):
                raise
            name = "health" if error.served else "boot"
            self.recorder.result(Result(name, "fail", error.summary, error.evidence, error.remedy))
        except TimeoutError:
            if not limit.expired():
                raise
        if self._compares:
            self._account_for_the_rest(out_of_time=limit.expired())

    async def _steps(self) -> None:
        first, last = self.servers[0], self.servers[-1]
        # The opening checks are cheap, and need no prompt lengths.
        opening = list(takewhile(lambda row: not any("sizes" in check.needs for check in row), self.table))
        scheduler = Scheduler(self.servers, self.device, self.progress)

        schedule = await scheduler.start_first(self._schedule_kind)
        setup = await self._profile(first, schedule)
        if schedule.kind == "turns":  # the baseline is about to be stopped, and asking it later would cost a boot
            await self._usual_depth(schedule)
            await self._sampler.take_all([check for row in opening for check in row], schedule, setup)
        if self._compares:
            schedule = await scheduler.start_second(schedule)
            setup = await self._profile(last, schedule)
        if not await self._run_rows(opening, schedule, setup) or len(opening) == len(self.table):
            return

        sizes = await self._sizes(schedule, setup)
        schedule = await scheduler.final(schedule)
        setup = replace(setup, sizes=sizes, schedule=schedule.kind, slow_boots=schedule.slow_boots)
        self.recorder.update(shape=sizes, schedule=schedule.kind if self._compares else None)
        await self._run_rows(self.table[len(opening) :], schedule, setup)

    async def _run_rows(self, rows: Table, schedule: Schedule, setup: Setup) -> bool:
        """Return False if a failure has made the other checks meaningless."""
        for row in rows:
            if schedule.kind == "recording":
                await self._sampler.take_all(row, schedule, setup)
                continue
            await self._sampler.run_row(row, schedule, setup)
            results = (self.recorder.run.check(check.name) for check in row if check.blocking)
            if any(result and result.verdict == "fail" for result in results):
                return False
        return True

    async def _profile(self, server: Server, schedule: Schedule) -> Setup:
        """Find out what a side runs, record that, and return all that is known so far."""
        baseline = self._profiles.get(BASELINE)
        changed = changed_knobs(baseline, server.launch)
        if isinstance(server, SnapshotServer):
            profile = server.profile
        else:
            if baseline and isinstance(server, ManagedServer):
                self.recorder.result(Result("boot", "pass", "a completion came back"))
            self.progress.step(f"reading the {server.role}'s settings")
            server.client.needs_counts = any("counts" in check.needs for row in self.table for check in row)
            async with server.watching():
                tried = self.recorder.run.changes
                profile = await inspect(server, changed, baseline, repeat=schedule.kind != "alone", changes=tried)
        self._profiles[server.role] = profile
        self._record_profile(server, profile)
        setup = Setup(baseline or profile, profile, self.plan, self.gate, changed, self.device, schedule=schedule.kind)
        tried = self.recorder.run.changes
        return replace(setup, changes=tried, trades=trades(tried, setup.baseline, profile))

    def _record_profile(self, server: Server, profile: Profile) -> None:
        side = self.recorder.run.sides[server.role].with_profile(profile)
        proofs = "baseline_proofs" if server.role == BASELINE else "proofs"
        self.recorder.update(**{server.role: side, proofs: profile.proofs})
        if server.role == BASELINE:
            # Within a series, even a baseline that cannot be identified is taken to stay the same.
            series = self.recorder.run.series
            key = reuse.baseline_key(server.launch, profile) or (series and series.id)
            if key and not isinstance(server, SnapshotServer):
                self._sampler.earlier = (
                    reuse.EarlierSamples() if self.plan.fresh else reuse.earlier_samples(self.store, key)
                )
                self.recorder.note(baseline_key=key)
        elif self._compares:
            if not all(each.launch for each in self.servers):  # two lanes' changes were known from the start
                self.recorder.update(changes=changes(*self.recorder.run.sides.values()))
            self._doubt_the_model()

    def _doubt_the_model(self) -> None:
        for server, other in zip(self.servers, reversed(self.servers), strict=True):
            if isinstance(server, SnapshotServer) and (
                doubt := verdict.doubt_of_model(server, self._profiles[other.role])
            ):
                self.recorder.result(doubt)

    async def _usual_depth(self, schedule: Schedule) -> int:
        """Return the length of the longest prompts, timing the first side if nothing else gives it."""
        server, plan = self.servers[0], self.plan
        if schedule.kind == "alone" and (plan.max_input_tokens or plan.material or "prefix_tokens" in plan.turn):
            return plan.max_input_tokens or 0
        self._depth = self._depth or self.gate.depth or self._sampler.earlier.depth
        if self._depth is None:
            await schedule.switch_to(server)
            async with server.watching():
                self._depth = await affordable_depth(server)
        if not self.gate.depth:
            self.recorder.note(depth=self._depth)
        return self._depth

    async def _sizes(self, schedule: Schedule, setup: Setup) -> Sizes:
        recorded = {server.snapshot.sizes for server in self.servers if isinstance(server, SnapshotServer)}
        if recorded:
            return recorded_sizes(recorded, setup, self.progress)
        if schedule.kind == "alone" and self.plan.max_input_tokens:
            setup = replace(setup, gate=setup.gate.model_copy(update={"depth": None}))
        return choose_sizes(setup, await self._usual_depth(schedule), self._lane, self.progress)

    def _account_for_the_rest(self, out_of_time: bool) -> None:
        recorder, candidate = self.recorder, self.servers[-1]
        if candidate.launch and CANDIDATE not in self._profiles:
            recorder.update(proofs=prove(candidate.launch, None))
        names = ["boot"] * isinstance(candidate, ManagedServer)
        unfinished = (check for row in self.table for check in row if not any(map(recorder.run.check, check.names)))
        names += dict.fromkeys(name for check in unfinished for name in check.names)
        left = [name for name in names if recorder.run.check(name) is None]
        reason = "the candidate had already failed" if recorder.has_failed else "the time limit came first"
        if out_of_time:
            summary = f"the run was stopped after {self.plan.time_limit:g} s"
            untried = f"not measured: {', '.join(left)}" if left else None
            recorder.result(Result("time_limit", "inconclusive", summary, untried, "give it a longer --time-limit"))
        elif not recorder.has_failed and (doubt := verdict.unjudged(recorder.run.checks)):
            recorder.result(doubt)
        for name in left:
            recorder.result(Result(name, "skipped", reason))

    def snapshot(self) -> Snapshot:
        run, taken = self.recorder.run, self._sampler.trials[BASELINE]
        assert run.baseline and run.shape
        trials = {name: list(numbered.values()) for name, numbered in taken.items() if numbered}
        return Snapshot(side=run.baseline, profile=self._profiles[BASELINE], sizes=run.shape, trials=trials)

    @property
    def _compares(self) -> bool:
        return len(self.servers) == 2

    @property
    def _lane(self) -> Lane | None:
        return next((server.launch.lane for server in self.servers if server.launch), None)

    @property
    def _schedule_kind(self) -> ScheduleKind:
        if not self._compares:
            return "recording" if self.servers[0].role == BASELINE else "alone"
        return "snapshot" if any(isinstance(server, SnapshotServer) for server in self.servers) else "together"


def _opening_run(
    kind: RunKind,
    targets: Mapping[str, Target],
    plan: Plan,
    gate: Gate,
    series: SeriesPlace | None,
    warnings: list[str],
) -> Run:
    """Return what is stored before anything boots. The margins are part of it."""
    sides = {role: side_of(target) for role, target in targets.items()}
    launches = [launch for target in targets.values() if (launch := launch_of(target))]
    return Run(
        kind=kind,
        changes=lane_changes(*launches) if len(launches) == 2 else [],
        warnings=warnings,
        gate=gate.model_dump(mode="json") | {"confidence": 1 - 2 * plan.risk},
        plan=RunOptions(**plan.describe()),
        series=series,
        baseline=sides.get(BASELINE),
        candidate=sides.get(CANDIDATE),
    )


def _close(recorder: Recorder, servers: list[Server], wall_seconds: float) -> None:
    twins = [server for server in servers if isinstance(server, ManagedServer)]
    boots = [seconds for twin in twins for seconds in twin.boot_seconds]
    engine_seconds = sum(server.engine_seconds for server in servers)
    timing = Timing(wall_seconds=wall_seconds, engine_seconds=engine_seconds, boot_seconds=sum(boots))
    recorder.update(verdict=verdict.verdict_of(recorder.run), boots=len(boots), timing=timing)
