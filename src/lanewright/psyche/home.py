"""Reaching the lane at a place, or booting it."""

from __future__ import annotations

import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lanewright.compare.failure import TwinError
from lanewright.compare.record import RecordedProgress
from lanewright.compare.twins import Twins
from lanewright.engines.evidence import Evidence
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.psyche.budget import context_needed, refuse_if_too_large
from lanewright.psyche.cast import Cast
from lanewright.psyche.place import Place, lane_at, served_at
from lanewright.servers import remote
from lanewright.servers.devices import Device, find_device, refuse_if_busy
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.server import Target


@dataclass(frozen=True)
class Home:
    """The lane, once it answers."""

    target: Target
    gauged: Target | None  # the engine itself, which a gateway hides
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
    for hazard in launch.hazards():
        progress.warn(hazard)
    device = find_device([lane], progress)
    if device.gpus:  # production is never stopped for a psyche
        refuse_if_busy(
            device, lane.model_copy(update={"twin": lane.twin.model_copy(update={"production": None})}), progress
        )
    return lambda: _booted(launch, device, cast, folder / "logs", progress)


@asynccontextmanager
async def _reached(
    server: remote.Server, behind: remote.Server | None, cast: Cast, progress: Progress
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
        yield Home(replace(target, context=context), engine or (target if target.engine else None))


def _contexts(*targets: Target | None) -> Iterator[int]:
    return (target.context for target in targets if target and target.context)


@asynccontextmanager
async def _booted(launch: Launch, device: Device, cast: Cast, logs: Path, progress: Progress) -> AsyncIterator[Home]:
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir()
    twins = Twins({"lane": launch}, device, logs, (), progress)
    try:
        async with twins.using("lane") as target:
            facts = await launch.engine.gather(target.client, {}, (), progress)
            capacity = launch.engine.capacity(
                Evidence(launch.knobs, twins.log("lane").without(launch.engine.echo), facts)
            )
            if capacity.context:
                refuse_if_too_large(cast, capacity.context, launch.lane.where("knobs", "max_context"))
            yield Home(
                replace(target, context=capacity.context), target, capacity.pool.tokens if capacity.pool else None
            )
    except TwinError as failure:
        what = launch.redactor.text(f"{failure}" + (f" ({failure.evidence})" if failure.evidence else ""))
        remedy = failure.finding.remedy if failure.finding.known else f"read its log in {logs}"
        raise LanewrightError(what, where=launch.lane.where(), remedy=remedy) from None
    finally:
        await twins.close()
