"""One engine in production: boot it, examine it, watch it, and stop it."""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from lanewright import paths
from lanewright.checks.health import health_fault
from lanewright.client import Client, RefusedError, RequestError, StalledError, UnreachableError
from lanewright.engines.base import PoolingTask
from lanewright.engines.evidence import Capacity
from lanewright.engines.log import EngineLog
from lanewright.errors import DiskFullError, LanewrightError
from lanewright.models.digest import text_digest
from lanewright.production import evidence, home
from lanewright.production.gateway.props import Props, public_props
from lanewright.production.gateway.routes import Upstream
from lanewright.production.liveness import Liveness
from lanewright.progress import Progress
from lanewright.servers.boot import stop_and_diagnose, wait_until_ready
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.base import Ending
from lanewright.servers.processes.detached import DetachedProcess
from lanewright.servers.processes.ports import free_port
from lanewright.servers.profile import inspect
from lanewright.servers.server import Server
from lanewright.servers.side import describe_side
from lanewright.store.database import disk_full_error
from lanewright.store.runs import Record

_PULSE_SECONDS = 3


class EngineError(LanewrightError):
    """An engine died, never served, or is not what was asked for."""

    def __init__(self, what: str, *, remedy: str | None = None, memory: bool = False) -> None:
        super().__init__(what, remedy=remedy)
        self.memory = memory


def as_disk_full(error: BaseException) -> DiskFullError | None:
    return disk_full_error(error, paths.home() / paths.STORE_FILE)


def cause_of(error: Exception, launch: Launch) -> str:
    error = as_disk_full(error) or error
    kind = "" if isinstance(error, LanewrightError) else f"{type(error).__name__}: "
    return launch.redactor.text(f"{kind}{error}")


def fingerprint(launch: Launch, port: int) -> str:
    """Digest the command with its secrets. The result stays in the engine's private folder."""
    return text_digest(json.dumps([launch.argv(port), launch.env, str(launch.lane.folder)], sort_keys=True))


class Instance:
    """Its notes are on the disk. `usable` is true only while a supervisor that returns may take it over as it is."""

    def __init__(self, launch: Launch, process: DetachedProcess) -> None:
        self.launch, self.process = launch, process
        url = f"http://127.0.0.1:{process.notes['port']}"
        key = launch.api_key or process.notes["key"]
        self.client = launch.engine.client(url, api_key=key, timeout=launch.lane.twin.request_timeout)
        self.upstream = Upstream(url, launch.lane.name, key, deaf_routes=launch.engine.lora.deaf_routes)
        self.upstream.request_timeout = launch.lane.twin.request_timeout
        self.adapters: list[str] = []
        self.props: Props | None = process.notes.get("props")
        self.symptom: str | None = None
        self.died_with_requests = False
        self.patience = launch.lane.serve.drain_timeout
        self.watcher: asyncio.Task[None] | None = None
        self.pooling: PoolingTask | None = None
        self._knows_work = False
        self._served = bool(process.notes.get("usable"))
        self._boot_lines = 0
        self._froze = False

    @classmethod
    def start(cls, launch: Launch) -> Instance:
        port = free_port()
        # Other users and web pages can reach its port, where the gateway's checks do not apply.
        key = None if launch.api_key or not launch.engine.api_key_variable else secrets.token_hex(16)
        command = replace(launch, for_users=True, key=key).command(port)
        notes = {"lane": launch.lane.name, "port": port, "fingerprint": fingerprint(launch, port), "usable": False}
        notes |= {"described": describe_side(launch), "evidence": None, "size": None, "asleep": None, "key": key}
        return cls(launch, DetachedProcess.start(command, home.engines(), notes))

    @property
    def notes(self) -> Record:
        return self.process.notes

    def runs_as(self, launch: Launch, shown: Record) -> None:
        """Record that the running engine was changed into what `launch` would have started."""
        self.launch = launch
        self.process.note(
            fingerprint=fingerprint(launch, self.notes["port"]), described=describe_side(launch), evidence=shown
        )

    def _log(self) -> EngineLog:
        return EngineLog.read(self.process.log)

    def capacity(self) -> Capacity:
        return self.launch.engine.read(self.launch.knobs, self._log()).capacity

    async def until_ready(self, progress: Progress) -> None:
        if symptom := await wait_until_ready(self.process, self.launch, self.warm, self.launch.lane.name, progress):
            raise await self.failure(symptom)
        self._served, self._boot_lines = True, len(self._log().lines)

    async def open_port_warning(self) -> str | None:
        """Return a warning if it takes a request without its key, as when a wrapper script drops variables."""
        port, variable = self.notes["port"], self.launch.engine.api_key_variable
        if not variable:
            return f"{self.launch.engine.name} takes no key, so local users can bypass the gateway on port {port}"
        stranger = Client(self.upstream.url, timeout=self.client.timeout)
        stranger.model = self.client.model
        try:
            await stranger.ping()
        except RequestError as error:
            if not isinstance(error, RefusedError) or error.turned_away:
                return None
        finally:
            await stranger.close()
        return (
            f"the engine takes requests without its key, so port {port} bypasses the gateway; pass {variable} on to it"
        )

    async def find_models(self) -> None:
        await self.client.find_model()
        self.upstream.model = self.client.model
        self.adapters = [model["id"] for model in (await self.client.json("/v1/models"))["data"][1:]]

    async def read_props(self) -> None:
        """Read what clients may know of it. The context is the one that it loaded, and not the one it was asked for."""
        engine, page, context = self.launch.engine, None, None
        with suppress(RequestError):
            page = await self.client.page("/props") if engine.serving_traits.has_props else None
            context = (await engine.settings(self.client)).get("max_context")
        self.props = self.launch.redactor.data(public_props(page, context or self.capacity().context))

    async def warm(self) -> None:
        await self.find_models()
        server = Server(self.client, self.launch.engine, pooling=self.pooling)
        ask_for_text = partial(self.client.ping, **self.launch.engine.lora.picking_none(self.launch.knobs))
        if self._knows_work:
            await (server.ping() if self.pooling else ask_for_text())
        else:
            await server.find_work(ask_for_text)
            self.pooling, self._knows_work = server.pooling, True

    async def examine(self, before: Record | None, progress: Progress) -> Record:
        """Prove its knobs, and check its health and a warm repeat."""
        launch, profile, healthy = self.launch, None, False
        server = Server(self.client, launch.engine, launch, self._log, progress=progress, pooling=self.pooling)
        try:
            if fault := await health_fault(server):
                progress.warn(f"{launch.lane.name} is not sound: {fault}")
            healthy = fault is None
            profile = await inspect(server)
        except (UnreachableError, StalledError) as error:
            raise await self.failure(error.what) from None
        except LanewrightError as error:  # it serves, but not all that the checks ask
            progress.warn(f"{launch.lane.name} could be examined only by its log: {error.what}")
        shown = evidence.of_engine(launch, self._log(), profile, healthy)
        shown = evidence.carried_over(shown, before, launch.engine.serving_traits.proven_on_twins)
        self.process.note(evidence=shown, size=_size(self.capacity()))
        return shown

    async def resembles(self, earlier: Record) -> bool:
        """Return whether a woken engine has the size and health that it had when it was examined."""
        if (earlier["size"], earlier["described"]) != (_size(self.capacity()), self.notes["described"]):
            return False
        try:
            if not self._knows_work:  # it was asleep when it was adopted
                await self.warm()
            server = Server(self.client, self.launch.engine, pooling=self.pooling)
            if earlier["evidence"]["healthy"] and await health_fault(server):
                return False
        except RequestError as error:
            raise await self.failure(error.what) from None
        self.process.note(evidence=earlier["evidence"], size=earlier["size"])
        return True

    async def trouble(self, device: Device, on_recovery: Callable[[], None]) -> str:
        """Return the symptom when it has died or frozen. `on_recovery` is called when a doubt about it has passed."""
        liveness = Liveness(self, device, on_recovery)
        pulse = asyncio.create_task(liveness.until_lost(_PULSE_SECONDS))
        try:
            while self.process.alive and not pulse.done():
                await asyncio.sleep(0.1)
            if liveness.frozen:  # at once, since whoever holds the group's turn may be waiting for its answer
                self._froze = True
                self.process.begin_stopping()
            return pulse.result() if pulse.done() else "it exited"
        finally:
            pulse.cancel()

    async def drain(self, progress: Progress, unless: Callable[[], object]) -> int:
        """Wait for requests to end, and return how many did not. Stop early if it dies, or `unless` holds."""
        started = time.monotonic()
        while (count := self.upstream.in_flight) and not (self.symptom or unless()):
            if time.monotonic() - started > self.patience:
                return count
            progress.step(f"draining {self.launch.lane.name}: {count} in flight")
            await asyncio.sleep(0.02)
        return 0

    async def stop(self) -> Ending:
        if self.watcher:
            self.watcher.cancel()
        self.upstream.retired = not self.symptom
        with suppress(OSError):
            self.process.note(usable=False)
        ending = await self.process.stop()
        await self.client.close()
        return ending

    async def failure(self, symptom: str) -> EngineError:
        """Stop it, and say why it failed."""
        if self._froze:  # its exit code and its last lines are those of being stopped
            await self.stop()
            return EngineError(f"the engine stopped serving: {symptom}", remedy=f"read {self.process.log}")

        async def stop() -> int | None:
            return (await self.stop()).exit_code

        old_lines = self._boot_lines if self._served else None
        diagnosis = await stop_and_diagnose(self.process, self.launch, stop, symptom, old_lines)
        if error := self.process.reports().get("error"):
            return EngineError(error, remedy="check the lane's build section")
        what, finding = diagnosis.summary, diagnosis.finding
        if finding.line and (finding.known or diagnosis.exit_code is not None):
            # Once it has served, any line may hold a prompt.
            what += (
                f" (line {finding.line.number} of {self.process.log})" if self._served else f" ({finding.line.quote})"
            )
        remedy = finding.remedy if finding.known else f"read {self.process.log}"
        return EngineError(self.launch.redactor.text(what), remedy=remedy, memory=finding.memory)


def _size(capacity: Capacity) -> list[float | None]:
    pool, placement = capacity.pool, capacity.placement
    return [capacity.context, pool.tokens if pool else None, placement.gpu_mib if placement else None]
