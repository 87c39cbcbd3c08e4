"""Reaching the lane at a place, or booting it."""

from __future__ import annotations

import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lanewright.compare.recorder import RecordedProgress
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.psyche.budget import context_needed, refuse_if_too_large
from lanewright.psyche.cast import Cast
from lanewright.psyche.place import Place, lane_at, served_at
from lanewright.servers import url as remote
from lanewright.servers.device_lease import DeviceLease
from lanewright.servers.devices import Device, find_device, refuse_if_busy
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.managed import ManagedServer
from lanewright.servers.server import Server


@dataclass(frozen=True)
class Home:
    """The lane, once it answers."""

    target: Server
    gauged: Server | None  # the engine itself, which a gateway hides
    pool_tokens: int | None = None  # of an engine that serves nobody else


Opener = Callable[[], AbstractAsyncContextManager[Home]]


def prepared(place: Place, cast: Cast, lives: int, folder: Path, progress: Progress) -> Opener:
    """Fetches whatever the lane needs. Nothing boots until the result is entered."""
    if place.url:
        server = place.server(place.url)
        return lambda: _reached(server, None, cast, progress)
    if place.lane and not place.file:
        gateway, engine = served_at(place, cast)
        return lambda: _reached(gateway, engine, cast, progress)
    lane = lane_at(place, cast, lives)
    launch = prepare_launch(lane, progress)
    progress = RecordedProgress(progress, launch.redactor)
    for hazard in launch.known_issues():
        progress.warn(hazard)
    device = find_device([lane], progress)
    if device.gpus:  # production is never stopped for a psyche
        refuse_if_busy(
            device, lane.model_copy(update={"twin": lane.twin.model_copy(update={"production": None})}), progress
        )
    return lambda: _booted(launch, device, cast, folder / "logs", progress)


@asynccontextmanager
async def _reached(
    server: remote.Endpoint, behind: remote.Endpoint | None, cast: Cast, progress: Progress
) -> AsyncIterator[Home]:
    async with AsyncExitStack() as stack:
        engine = None
        if behind:
            with suppress(LanewrightError):  # it may be asleep, or have a key of its own
                engine = await stack.enter_async_context(remote.connected(behind, Progress(), sample=None))
        target = await stack.enter_async_context(remote.connected(server, progress, sample=None, needs_counts=False))
        if context := min(_contexts(target, engine), default=None):
            refuse_if_too_large(cast, context, server.url)
        else:
            progress.warn(f"the server does not state its context; this cast needs {context_needed(cast):,} tokens")
        target.context = context
        yield Home(target, engine or (None if target.is_generic else target))


def _contexts(*targets: Server | None) -> Iterator[int]:
    return (target.context for target in targets if target and target.context)


@asynccontextmanager
async def _booted(launch: Launch, device: Device, cast: Cast, logs: Path, progress: Progress) -> AsyncIterator[Home]:
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir()
    server = ManagedServer(launch, "lane", DeviceLease(device), logs, progress)
    try:
        await server.start()
        capacity = await server.read_context()
        if capacity.context:
            refuse_if_too_large(cast, capacity.context, launch.lane.where("knobs", "max_context"))
        async with server.watching():
            yield Home(server, server, capacity.pool.tokens if capacity.pool else None)
    finally:
        await server.stop()
