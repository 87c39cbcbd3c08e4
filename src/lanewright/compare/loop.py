"""The one comparison. Every command that measures a server calls `compare`."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from lanewright import paths
from lanewright.checks.base import Setup
from lanewright.checks.plan import Plan
from lanewright.checks.replay.judging import REPLIES
from lanewright.checks.replay.pooled import pooled_requests
from lanewright.checks.replay.shape import Shape, shape_of
from lanewright.checks.result import Quality, Result
from lanewright.checks.settings import judge_proofs, proven_by_speed
from lanewright.checks.sizes import affordable_depth, choose_sizes, recorded_sizes
from lanewright.checks.table import Table, chosen, pooling_checks
from lanewright.compare import cost, reuse, unfinished, verdict
from lanewright.compare.change import changed_knobs, changes, lane_changes, trades
from lanewright.compare.judging import ANOTHER_FAILED, INTERRUPTED, OUT_OF_TIME
from lanewright.compare.recorder import RecordedProgress, Recorder
from lanewright.compare.run import Run, RunKind, RunOptions, SeriesPlace, Timing, load_run
from lanewright.compare.sampling import Sampler
from lanewright.compare.schedule import Schedule
from lanewright.compare.targets import Target, lanes_to_boot, launch_of, name_of, redactor_of, server_for, side_of
from lanewright.engines.base import PoolingTask
from lanewright.errors import LanewrightError
from lanewright.lane import Gate, Lane
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.device_lease import DeviceLease, lease_device
from lanewright.servers.devices import Device
from lanewright.servers.managed import EngineFailedError, ManagedServer, Runtime
from lanewright.servers.pooling import ROUTES
from lanewright.servers.profile import Profile, Weights, inspect
from lanewright.servers.proofs import prove
from lanewright.servers.server import BASELINE, CANDIDATE, Server, ServerError
from lanewright.servers.snapshot import Snapshot, SnapshotServer
from lanewright.store.runs import Store, open_store
from lanewright.workloads.workload import Sizes

_ROOM_FOR_A_RUN = 32_000_000


class RunInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the runs as far as they had got."""

    def __init__(self, *runs: Run) -> None:
        super().__init__()
        self.runs = runs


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
    its snapshot. A caller that gives the plan a default limit has said what the run will cost.
    """
    targets = {role: target for role, target in ((BASELINE, baseline), (CANDIDATE, candidate)) if target}
    lanes, redactor = lanes_to_boot(targets.values()), redactor_of(targets.values())
    progress = RecordedProgress(progress, redactor)
    gate = plan.gate or (lanes[0].gate if lanes else Gate())
    run = _opening_run(kind, targets, plan, gate, series, progress.warnings)
    paths.require_space(paths.home(), _ROOM_FOR_A_RUN, "a run")
    with open_store(paths.home()) as store, nullcontext(lease) if lease else lease_device(lanes, progress) as reserved:
        expected = cost.forecast([*targets.values()], plan, reserved.device, store) if len(targets) == 2 else None
        if expected and plan.default_limit is None:
            plan = replace(plan, default_limit=expected.default_limit)
            for line in cost.announcement([expected], lanes[0] if lanes else None):
                progress.note(line)
        started = time.monotonic()
        table = chosen(checks, plan)
        with (
            recorded(store, name_of([*targets.values()]), run, redactor, progress) as recorder,
            reserved.without_production(progress, recorder.recording.lock) as free,
        ):
            recorder.note(series_key=series_key, limit=plan.limit, expected=expected and expected.range)
            logs = recorder.recording.folder
            servers = [server_for(each, role, free, logs, progress, runtime) for role, each in targets.items()]
            comparison = Comparison(servers, table, plan, gate, free.device, store, recorder, progress)
            asyncio.run(comparison.run())
            _close(recorder, servers, time.monotonic() - started)
            if keep and comparison.knows_baseline:
                keep(comparison.snapshot().masked(redactor))
        return load_run(store.find(recorder.recording.id))


@contextmanager
def recorded(store: Store, name: str, run: Run, redactor: Redactor, progress: RecordedProgress) -> Iterator[Recorder]:
    """Store a run as it goes, with its warnings and with any error that ends it."""
    try:
        with store.recording(name, redactor.data(run.stored())) as recording:
            recorder, progress.recording = Recorder(run, recording, redactor), recording
            try:
                progress.note(f"run {recording.id}")
                yield recorder
            except LanewrightError as error:
                recorder.update(error=str(error))
                recorder.note(failed_side=error.role if isinstance(error, ServerError) else None)
                error.what = redactor.text(error.what)
                raise error from None
            finally:
                recorder.update(warnings=progress.warnings)
    except KeyboardInterrupt:
        if progress.recording is None:
            raise
        raise RunInterrupted(load_run(store.find(progress.recording.id))) from None
    finally:
        progress.recording = None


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
        self._schedule = Schedule(self.servers, self.device, self.progress)
        self._sampler = Sampler(self._schedule, self.recorder, self.progress)
        self._profiles: dict[str, Profile] = {}
        self._depth: int | None = None
        self._shape: Shape | None = None

    async def run(self) -> None:
        """Take the steps and stop every server. However they end, judge the samples so far and account for the rest."""
        limit = asyncio.timeout(self.plan.limit)
        self._sampler.deadline = time.monotonic() + (self.plan.limit or math.inf)
        try:
            async with AsyncExitStack() as stack:
                for server in self.servers:
                    stack.push_async_callback(server.stop)
                async with limit:
                    await self._steps()
        except EngineFailedError as error:
            if error.role == BASELINE or not (error.served or self._compares):
                raise
            self._sampler.stop(ANOTHER_FAILED)
            name = "health" if error.served else "boot"
            self.recorder.result(Result(name, "fail", error.summary, error.evidence, error.remedy))
        except TimeoutError:
            if not limit.expired():
                raise
            self._sampler.stop(OUT_OF_TIME)
        except asyncio.CancelledError:
            self._sampler.stop(INTERRUPTED)
            raise
        if self._compares:
            self._account_for_the_rest(out_of_time=limit.expired())

    async def _steps(self) -> None:
        schedule, sampler, candidate = self._schedule, self._sampler, self.servers[-1]
        await schedule.start_first()
        setup = await self._profile(self.servers[0])
        self._account_for_the_workload(setup.baseline.pooling)
        if setup.baseline.pooling:
            self.table = self._checks_without_text(setup.baseline.pooling)
        # The opening checks are cheap, and need no prompt lengths.
        opening = list(takewhile(lambda row: not any("sizes" in check.needs for check in row), self.table))
        others, guessed = self.table[len(opening) :], None

        if self._compares:
            await schedule.start_beside()
            self.recorder.update(schedule=schedule.kind)
            if schedule.kind == "turns":
                guessed = await self._baseline_goes_first(opening, others)
                await schedule.give_turn(candidate)
            await schedule.switch_to(candidate)
            setup = await self._profile(candidate)
            self.recorder.update(quality=Quality(trades=tuple(setup.trades)))
            if fault := verdict.other_work(setup.baseline, setup.candidate):
                self.recorder.result(fault)
                return
            sampler.trials.doubt_the_guess(sizes_hold=True)
        if await sampler.run(opening, setup) and others:
            setup = replace(setup, sizes=await self._sizes(setup))
            self.recorder.update(shape=setup.sizes)
            sampler.trials.doubt_the_guess(sizes_hold=setup.sizes == guessed)
            await sampler.run(others, setup)
        await sampler.finish(setup)

    def _account_for_the_workload(self, task: PoolingTask | None) -> None:
        """Name the requests that cannot be used, and raise if that is all of them."""
        if not (log := self.plan.workload):
            return
        if not (pooled_requests(log, task) if task else log.turns):
            what = f"the server answers {ROUTES[task]}, and writes no text" if task else "the server writes text"
            remedy = "give requests that it serves, or leave this option out"
            raise LanewrightError(f"{what}; none of the requests is for that", where="--workload", remedy=remedy)
        for warning in log.left_out(ROUTES[task] if task else None):
            self.progress.warn(warning)

    def _checks_without_text(self, task: PoolingTask) -> Table:
        what = f"the server answers {ROUTES[task]}, and writes no text"
        if self._schedule.kind == "alone":
            raise LanewrightError(what, remedy="judge it with `lanewright compare`, `canary` or `snapshot`")
        options = {"--material": self.plan.material, "--load": self.plan.load, "--arrivals": self.plan.arrivals}
        if option := next((option for option, given in options.items() if given), None):
            raise LanewrightError(what, where=option, remedy="leave this option out")
        return chosen(pooling_checks(task, self.plan), self.plan)

    async def _baseline_goes_first(self, opening: Table, others: Table) -> Sizes | None:
        """Take its trials by a guess at the candidate, since asking later costs a boot. Return the guessed sizes."""
        baseline, launch = self._profiles[BASELINE], self.servers[-1].launch
        assert launch
        capacity, context = baseline.capacity, launch.knobs.get("max_context")
        if isinstance(context, int) and "max_context" in changed_knobs(baseline, launch):
            capacity = replace(capacity, context=context)
        guess = {"weights": Weights.of_lane(launch), "capacity": capacity, "knobs": dict(launch.knobs)}
        setup, sizes = self._setup(self.servers[-1], baseline.model_copy(update=guess)), None
        if others:
            await self._usual_depth()
            if self.plan.workload:  # its replies give the sizes
                await self._sampler.take_ahead(opening, setup)
            with suppress(LanewrightError):  # it is raised again if the candidate does turn out so
                sizes = await self._sizes(setup)
        await self._sampler.take_ahead(
            [*opening, *others] if sizes else opening, replace(setup, sizes=sizes or Sizes())
        )
        return sizes

    async def _profile(self, server: Server) -> Setup:
        """Find out what a side runs, record that, and return all that is known so far."""
        baseline = self._profiles.get(BASELINE)
        if isinstance(server, SnapshotServer):
            profile = server.profile
        else:
            if baseline and isinstance(server, ManagedServer):
                reply = "a result" if server.pooling else "a completion"
                self.recorder.result(Result("boot", "pass", f"{reply} came back"))
            self.progress.step(f"reading the {server.role}'s settings")
            server.client.needs_counts = any("counts" in check.needs for row in self.table for check in row)
            async with server.watching():
                changed, tried = changed_knobs(baseline, server.launch), self.recorder.run.changes
                profile = await inspect(server, changed, baseline, repeat=self._schedule.kind != "alone", changes=tried)
            self._find_earlier_samples(server, profile)
        self._profiles[server.role] = profile
        self._record_profile(server, profile)
        return self._setup(server, profile)

    def _setup(self, server: Server, profile: Profile) -> Setup:
        baseline, schedule = None if server is self.servers[0] else self._profiles[BASELINE], self._schedule
        changed, tried = changed_knobs(baseline, server.launch), self.recorder.run.changes
        setup = Setup(baseline or profile, profile, self.plan, self.gate, changed, self.device, changes=tried)
        setup = replace(setup, trades=trades(tried, setup.baseline, profile) or self.plan.trades)
        return replace(setup, schedule=schedule.kind)

    def _find_earlier_samples(self, server: Server, profile: Profile) -> None:
        key, series = reuse.side_key(server.launch, profile), self.recorder.run.series
        earlier = self._sampler.trials.earlier
        if server.role == BASELINE:
            # Within a series, even a baseline that cannot be identified is taken to stay the same.
            key = key or (series.id if series else None)
            if key and not self.plan.fresh:
                earlier[BASELINE], self._depth = reuse.of_baseline(self.store, key)
        elif key and self._compares and not self.plan.fresh:
            earlier[CANDIDATE], stopped = reuse.of_candidate(self.store, key)
            if stopped:
                self.progress.note(f"carrying on from the samples of run {stopped}; --fresh would start again")
        if server.role == BASELINE or self._compares:
            self.recorder.note(**{f"{server.role}_key": key})

    def _record_profile(self, server: Server, profile: Profile) -> None:
        side = self.recorder.run.sides[server.role].with_profile(profile)
        proofs = "baseline_proofs" if server.role == BASELINE else "proofs"
        self.recorder.update(**{server.role: side, proofs: profile.proofs})
        if server.role == CANDIDATE and self._compares:
            if not all(each.launch for each in self.servers):  # two lanes' changes were known from the start
                self.recorder.update(changes=changes(*self.recorder.run.sides.values()))
            self._doubt_the_model()

    def _doubt_the_model(self) -> None:
        for server, other in zip(self.servers, reversed(self.servers), strict=True):
            if isinstance(server, SnapshotServer) and (
                doubt := verdict.doubt_of_model(server, self._profiles[other.role])
            ):
                self.recorder.result(doubt)

    async def _usual_depth(self) -> int:
        """Return the length of the longest prompts, timing the first side if nothing else gives it."""
        server, plan, schedule = self.servers[0], self.plan, self._schedule
        if schedule.kind == "alone" and (plan.max_input_tokens or plan.material or "prefix_tokens" in plan.turn):
            return plan.max_input_tokens or 0
        self._depth = self.gate.depth or self._depth
        if self._depth is None:
            await schedule.switch_to(server)
            async with server.watching():
                self._depth = await affordable_depth(server, self._profiles[server.role].repeat)
        if not self.gate.depth:
            self.recorder.note(depth=self._depth)
        return self._depth

    async def _sizes(self, setup: Setup) -> Sizes:
        if recorded := {snapshot.sizes for snapshot in self._schedule.snapshots.values()}:
            return recorded_sizes(recorded, setup, self.progress)
        if setup.schedule == "alone" and self.plan.max_input_tokens:
            setup = replace(setup, gate=setup.gate.model_copy(update={"depth": None}))
        return choose_sizes(setup, await self._usual_depth(), self._lane, self.progress, await self._workload_shape())

    async def _workload_shape(self) -> Shape | None:
        server = self.servers[0]
        if self.plan.workload and self._shape is None:
            replies = [trial.sample for trial in self._sampler.trials.taken[server.role][REPLIES].values()]
            await self._schedule.switch_to(server)
            async with server.watching():
                self._shape = await shape_of(self.plan.workload, server, replies)
        return self._shape

    def _account_for_the_rest(self, out_of_time: bool) -> None:
        recorder, candidate = self.recorder, self.servers[-1]
        if candidate.launch and CANDIDATE not in self._profiles:
            recorder.update(proofs=prove(candidate.launch, None))
        elif proofs := proven_by_speed(recorder.run.changes, recorder.run.proofs, recorder.run.checks):
            recorder.results([judge_proofs(recorder.run.baseline_proofs, proofs, ())[0]], proofs=proofs)
        checks = [check for row in self.table for check in row]
        missing = {"boot": False} if isinstance(candidate, ManagedServer) and not recorder.run.check("boot") else {}
        missing |= unfinished.missing_lines(checks, recorder.run, self._sampler.trials)
        if out_of_time or self._sampler.ran_short_of_time:
            recorder.note(out_of_time=True)
            recorder.result(unfinished.time_limit(self.plan, missing, reached=out_of_time))
        elif not recorder.has_failed:
            doubt = verdict.unjudged(recorder.run.checks) or unfinished.doubt_of_part(checks, recorder.run)
            recorder.results([doubt] if doubt else [])
        reason = "the candidate had already failed" if recorder.has_failed else "the time limit came first"
        recorder.results(Result(name, "skipped", reason) for name in missing)

    def snapshot(self) -> Snapshot:
        run, taken = self.recorder.run, self._sampler.trials.taken[BASELINE]
        assert run.baseline
        trials = {name: list(numbered.values()) for name, numbered in taken.items() if numbered}
        return Snapshot(side=run.baseline, profile=self._profiles[BASELINE], sizes=run.shape or Sizes(), trials=trials)

    @property
    def knows_baseline(self) -> bool:
        return BASELINE in self._profiles

    @property
    def _compares(self) -> bool:
        return len(self.servers) == 2

    @property
    def _lane(self) -> Lane | None:
        return next((server.launch.lane for server in self.servers if server.launch), None)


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
