"""Boot, adopt, watch and stop the engines of one lane."""

from __future__ import annotations

import asyncio
import math
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import psutil

from lanewright.client import RequestError
from lanewright.config.diff import changes_text
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.production import evidence, home, own_sleep
from lanewright.production.boots import Boot, BootAbandonedError, BootQueue
from lanewright.production.gateway.routes import Route
from lanewright.production.gateway.state import LaneState
from lanewright.production.instance import EngineError, Instance, as_disk_full, cause_of, fingerprint
from lanewright.production.proposal import Proposal, at_revision
from lanewright.production.settings import DeclaredLane, changes, identity
from lanewright.progress import Progress
from lanewright.servers import memory_fit
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.processes.detached import DetachedProcess
from lanewright.store.production import ProductionStore
from lanewright.store.runs import Record

FIRST_PAUSE = 0.5  # doubled after each failure in a row
MOST_FAILURES = 5  # the lane is then failed: it refuses requests, and is tried again slowly
FAILED_PAUSE, _LONGEST_PAUSE = 10.0, 300  # doubled too
_STEADY_SECONDS = 300  # an engine that lasted this long was not in a loop
_ADOPTION_SECONDS = 30
_LOGS_KEPT = 10
_OF_THE_ROUTE = {"aliases", "retired", "queue_size", "queue_timeout"}


class ServedLane:
    """One lane under the supervisor. Hold `group.lock` while calling any method that starts or stops an engine."""

    def __init__(
        self, initial: Proposal, device: Device, queue: BootQueue, store: ProductionStore, log: Progress
    ) -> None:
        """`initial` is what the lane file says. `queue` is shared by all lanes."""
        self.initial, self.device, self.store, self._queue, self._log = initial, device, store, queue, log
        self.name, self.options = initial.declared.lane.name, initial.declared.lane.serve
        self.route = Route(self.name, **self.options.model_dump(include=_OF_THE_ROUTE))
        self.revision = store.current(self.name)
        described = self.revision.described if self.revision else initial.described
        self.route.picks = list(ENGINES[described["settings"]["engine"]].lora.paths(described["knobs"]))
        self.declared = initial.declared
        self.active: Instance | None = None  # awake, or in its own sleep
        self.instances: set[Instance] = set()
        self.cause: str | None = None
        self.booting: Boot | None = None
        self.route.boot_stalled = lambda: self.booting and self.booting.stalled
        self.cut = 0  # requests that outlasted a drain
        self.crashes = 0  # deaths and failed boots of its current revision's engine, under this supervisor
        self.names_known = False  # those of its adapters, which only an engine can tell
        self._launch: Launch | None = initial.launch if initial.runnable and not initial.changes else None
        self._examined: Record | None = None  # the notes of its last engine, if that ended well
        self._failures, self.not_before, self._opened = 0, 0.0, 0.0
        self._sleep_frees = True
        self._boot_seconds: float | None = None

    @property
    def trouble(self) -> str | None:
        """What is wrong with the lane now, for `status` and `drift`."""
        if (upstream := self.route.upstream) and upstream.unresponsive:
            return f"the engine is in doubt: {upstream.unresponsive}"
        stalled = self.booting and self.booting.stalled
        if stalled and not upstream:
            logs = "".join(f"; read {instance.process.log}" for instance in self.instances)
            return f"its boot seems to hang: {stalled}{logs}"
        if self.route.state == LaneState.FAILED and not self.booting:
            return f"{self.cause}; it is tried again in {max(0, self.not_before - time.monotonic()):.0f} s"
        return self.cause

    @property
    def idle_at(self) -> float:
        """The time at which `serve.idle_timeout` puts it to sleep."""
        upstream, idle = self.route.upstream, self.options.idle_timeout
        return max(upstream.used, self._opened) + idle if upstream and idle and not upstream.in_flight else math.inf

    async def _current_launch(self, *, afresh: bool) -> Launch:
        """Return the current revision's launch. `afresh` takes the digests again, of the files that will be loaded."""
        if self._launch is None and self.revision:
            self.declared = at_revision(self.declared, self.revision)
        # Preparing a launcher's launch may run its container once more, and shows no digest that could have changed.
        if self._launch is None or (afresh and not self._launch.lane.build.launcher):
            self._launch = await asyncio.to_thread(prepare_launch, self.declared.in_production, self._log)
        return self._launch

    def learn_adapter_names(self, process: DetachedProcess) -> None:
        """Learn from an earlier engine of this revision which adapter names must wake the lane, and its props."""
        if self.revision and not self.names_known and process.notes.get("revision") == self.revision.number:
            self.route.adapters, self.names_known = process.notes["adapters"], True
            self.route.props = process.notes.get("props")

    async def adopt(self, process: DetachedProcess) -> bool:
        """Take over an engine that an earlier supervisor left, if it is the current revision's and still answers."""
        notes = process.notes
        if self.active or self.route.state == LaneState.STOPPED or not (self.revision and notes["usable"]):
            return False
        with suppress(LanewrightError):
            launch = await self._current_launch(afresh=False)
            same = not changes(identity(notes["described"]), identity(self.revision.described))
            if same and notes["fingerprint"] == fingerprint(launch, notes["port"]):
                instance = Instance(launch, process)
                with suppress(RequestError, TimeoutError):
                    async with asyncio.timeout(_ADOPTION_SECONDS):
                        await (instance.find_models() if notes["asleep"] else instance.warm())
                        if instance.props is None:
                            await instance.read_props()
                    with suppress(OSError):  # its `serve` section may have been edited
                        instance.runs_as(launch, notes["evidence"])
                    self.instances.add(instance)
                    self.activate(instance)
                    self._log.note(f"{self.name}: adopted the engine of revision {self.revision.number}")
                    return True
                await instance.client.close()
        return False

    @asynccontextmanager
    async def bringing_up(self, usual_seconds: float | None = None) -> AsyncIterator[Boot]:
        """Enclose the boot and the proving of an engine, so that both are watched and can be abandoned."""
        self.booting = Boot(self.device, usual_seconds, patience=min(1 + self._failures, MOST_FAILURES))
        try:
            async with self.booting.running():
                yield self.booting
            self._boot_seconds = self.booting.seconds or self._boot_seconds
        finally:
            self.booting = None

    async def boot(self, declared: DeclaredLane, launch: Launch, progress: Progress) -> Instance:
        """Start an engine, wait until it answers, and measure its memory. Call this inside `bringing_up`."""
        boot = self.booting
        assert boot
        async with self._queue.turn(boot):
            before = await asyncio.to_thread(self.device.free)
            instance = Instance.start(launch)
            self.instances.add(instance)
            boot.watch(instance)
            await instance.until_ready(progress)
            taken = await asyncio.to_thread(memory_fit.memory_taken, self.device, before, launch, instance.process)
        if not boot.alone and (self.device.gpus or launch.lane.runs_elsewhere):
            taken = []  # the fall in free memory may be another engine's
        instance.process.note(resident=taken, open_port=await instance.open_port_warning())
        await instance.read_props()
        if warning := instance.notes["open_port"]:
            progress.warn(f"{self.name}: {warning}")
        if any(taken):
            pool = instance.capacity().pool
            measured = {"pool_tokens": pool and pool.tokens, "pool_bytes": pool and pool.size and int(pool.size)}
            await self.store.until_writable()
            with suppress(sqlite3.Error):
                self.store.record_residency(declared.key, {"resident": taken, **measured})
        return instance

    def activate(self, instance: Instance, proposal: Proposal | None = None) -> None:
        """Route the lane's requests to this engine. A proposal is committed to the history at the same moment."""
        instance.process.note(usable=True)
        if proposal:
            self.revision = proposal.commit(self.store, instance.notes["evidence"])
            self.declared, self._launch, self._failures, self._sleep_frees = proposal.declared, proposal.launch, 0, True
            self.route.suspects.clear()
        assert self.revision
        self.active, self.cause = instance, None
        instance.upstream.revision, self.route.adapters = self.revision.number, instance.adapters
        lora, knobs = instance.launch.engine.lora, instance.launch.knobs
        instance.upstream.picking, instance.upstream.picking_none = lora.picking(knobs), lora.picking_none(knobs)
        self.route.picks, self.route.props = list(instance.upstream.picking), instance.props
        with suppress(OSError):  # the lane has changed, whatever happens now
            instance.process.note(revision=self.revision.number, adapters=instance.adapters, props=instance.props)
        instance.watcher = instance.watcher or asyncio.create_task(self._watch(instance))
        if instance.notes["asleep"]:
            self.route.hold(LaneState.ASLEEP)
        else:
            self._opened = time.monotonic()
            self.not_before = self._opened + self.options.min_awake
            self.route.open(instance.upstream)

    async def _watch(self, instance: Instance) -> None:
        upstream = instance.upstream

        def reopen() -> None:
            if self.route.upstream is upstream:
                self.route.open(upstream)

        instance.symptom = await instance.trouble(self.device, reopen)
        self.route.suspects.engine_died(upstream.casualties)
        instance.died_with_requests = bool(upstream.in_flight or upstream.casualties.recent())
        if self.route.upstream is upstream:
            self.route.hold(LaneState.RESTARTING)

    async def wake(self, progress: Progress) -> None:
        """Make the lane ready, or count a failure."""
        state, started = self.route.state, time.monotonic()
        asleep, afresh = state == LaneState.ASLEEP, state != LaneState.STARTING
        if asleep:
            self.route.hold(LaneState.WAKING)
        try:
            async with self.bringing_up(self._boot_seconds):
                if self.active and self.active.notes["asleep"] and (fault := await own_sleep.wake(self.active)):
                    progress.warn(f"{self.name} woke badly ({fault}); from now on it is stopped and started")
                    self._sleep_frees = False
                    await self.retire(self.active, progress)
                instance = self.active or await self._start(progress, afresh=afresh)
            if unrecorded := self._unrecorded(instance, progress):
                await self.store.until_writable()
            self.activate(instance, unrecorded)
        except Exception as error:  # one lane's trouble must not end the others
            await self.clear(progress)
            cause = cause_of(error, self.initial.launch)
            if isinstance(error, BootAbandonedError) and not error.hung:  # no fault of its own
                self.cause = cause
                self.route.hold(LaneState.RESTARTING)
                return
            await self.record_crash(cause)
            self._failed(cause, disk_full=bool(as_disk_full(error)))
            return
        self.route.wakes += asleep
        seconds = time.monotonic() - started
        build = instance.notes["described"]["build"]["label"]
        progress.note(f"{self.name}: revision {instance.upstream.revision} is ready after {seconds:.1f} s, on {build}")

    async def _start(self, progress: Progress, *, afresh: bool) -> Instance:
        launch = await self._current_launch(afresh=afresh)
        instance = await self.boot(self.declared, launch, progress)
        if self._examined and await instance.resembles(self._examined):
            return instance
        progress.note(f"{self.name}: the engine answers; proving its knobs")
        before = self.revision.evidence if self.revision else None
        shown = await instance.examine(before, progress)
        if before and "healthy" in evidence.lost_qualities(before, shown):
            raise EngineError("the engine started, but its replies are broken", remedy=f"read {instance.process.log}")
        doubts = [evidence.proof_text(proof) for proof in shown["proofs"] if proof["status"] in ("overridden", "inert")]
        for doubt in dict.fromkeys([*doubts, *evidence.shortfalls(before, shown)]):
            progress.warn(f"{self.name}: {doubt}")
        return instance

    def _unrecorded(self, instance: Instance, progress: Progress) -> Proposal | None:
        """Return a proposal for what the engine has loaded, if the history does not yet show it."""
        launch, described = instance.launch, instance.notes["described"]
        if self.revision is None:
            return replace(self.initial, launch=launch, described=described)
        if moved := changes(identity(self.revision.described), identity(described)):
            progress.warn(f"{self.name}'s files were replaced, and no run vouches for this: {changes_text(moved)}")
            return Proposal("replace", self.declared, launch, described, moved)
        return None

    async def sleep(self, progress: Progress, unless: Callable[[], object] = lambda: False) -> None:
        """Drain the lane and free its device. It stays awake if `unless` becomes true while requests are in flight."""
        instance = self.active
        assert instance
        self.route.hold(LaneState.DRAINING)
        cut = await self.drain(instance, progress, unless)
        if instance.upstream.in_flight and not (cut or instance.symptom):
            self.route.open(instance.upstream)
            return
        try:
            own = instance.launch.engine.serving_traits.own_sleep
            wanted = self.options.sleep != "stop" and self._sleep_frees and not instance.symptom
            if wanted and own and instance.launch.knobs.get(own.knob):
                # Weights that are kept go to the host's memory, which needs room for them.
                tight = psutil.virtual_memory().available < 2 * instance.launch.model.size
                if await own_sleep.fall_asleep(instance, self.options.sleep == "discard" or tight):
                    progress.note(f"{self.name}: asleep, with its memory freed")
                    return
                progress.warn(f"{self.name}'s own sleep freed no memory; from now on it is stopped and started")
                self._sleep_frees = False
            await self.retire(instance, progress, drained=True)
            progress.note(f"{self.name}: asleep, with its engine stopped")
        finally:
            self._failures, self.not_before = 0, 0
            self.route.hold(LaneState.ASLEEP)

    async def drain(self, instance: Instance, progress: Progress, unless: Callable[[], object] = lambda: False) -> int:
        if count := await instance.drain(progress, unless):
            self.cut += count
            cause = f"requests that were still in flight after {instance.patience:g} s were cut: {count}"
            progress.warn(f"{self.name}: {cause}")
            await self.store.record_event(self.name, "drain", "failed", cause)
        return count

    async def retire(self, instance: Instance, progress: Progress, *, drained: bool = False) -> str | None:
        """Drain and stop an engine. If it had died by itself, record the cause and return it."""
        if not drained:
            await self.drain(instance, progress)
        cause = str(await instance.failure(instance.symptom)) if instance.symptom else None
        await instance.stop()
        await record_stop_error(self.store, instance.process, progress)
        self.instances.discard(instance)
        if instance is self.active:
            self.active, self._examined = None, None if cause else instance.notes
        if cause:
            await self.record_crash(cause)
        for old in [process for process in home.processes(self.name) if process.notes.get("ended")][:-_LOGS_KEPT]:
            old.forget()
        return cause

    async def clear(self, progress: Progress, *, keep: Instance | None = None) -> None:
        await asyncio.gather(*(self.retire(instance, progress) for instance in self.instances - {keep}))

    async def reap(self, progress: Progress) -> None:
        """Clean up after the lane's engine, if it has died."""
        if self.active and self.active.symptom:
            if time.monotonic() - self._opened > _STEADY_SECONDS:
                self.reset_backoff()
            asleep = self.route.state == LaneState.ASLEEP
            # If a request may have killed it, the gateway deals with the request. Clients must not fail a lane.
            if self.active.died_with_requests:
                self._failures = 0
            self._failed(await self.retire(self.active, progress) or "")
            if asleep and self.route.state == LaneState.RESTARTING:
                self.route.hold(LaneState.ASLEEP)

    async def record_crash(self, cause: str) -> None:
        self.route.restarts += 1
        await self.store.record_event(self.name, "crash", "failed", cause)

    def refuse_as_stopped(self) -> None:
        self.route.refuse(LaneState.STOPPED, f"{self.name} has been stopped; try again later")

    def _failed(self, cause: str, *, disk_full: bool = False) -> None:
        self._failures += 1
        self.crashes += not disk_full
        self.cause, self._examined = cause, None
        if self._failures >= MOST_FAILURES:
            # On a full disk an attempt ends before any engine starts, and so is cheap enough to repeat often.
            doublings = 0 if disk_full else min(self._failures - MOST_FAILURES, 16)
            pause = min(FAILED_PAUSE * 2**doublings, _LONGEST_PAUSE)
            # The cause may quote paths and log lines, which are not for clients.
            self.route.refuse(LaneState.FAILED, f"{self.name} keeps failing; `lanewright status` on its host says why")
            cause = f"failed {self._failures} times in a row: {cause}"
        else:
            pause = FIRST_PAUSE * 2 ** (self._failures - 1)
            self.route.hold(LaneState.RESTARTING)
        self.not_before = time.monotonic() + pause
        self._log.warn(f"{self.name}: {cause}; trying again in {pause:g} s")

    def queue_requests_if_retry_due(self) -> None:
        """Let a failed lane queue requests again, since only a request takes the device from another lane."""
        if self.route.state == LaneState.FAILED and self.not_before <= time.monotonic():
            self.route.hold(LaneState.FAILED)

    def reset_backoff(self) -> None:
        self._failures = 0


async def record_stop_error(store: ProductionStore, ended: DetachedProcess, progress: Progress) -> None:
    """Record a failed stop command. It is not tried again, as it could end a later engine of that name or port."""
    if error := ended.notes.get("stop_error"):
        cause = f"the stop command failed ({error}), so the engine on port {ended.notes['port']} may still run"
        progress.warn(f"{ended.notes['lane']}: {cause}")
        await store.record_event(ended.notes["lane"], "stop", "failed", cause)
