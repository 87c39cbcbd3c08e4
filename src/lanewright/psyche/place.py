"""Where a psyche lives: at a URL, on a served lane, on a lane file that it boots, or on a small lane of its own."""

from __future__ import annotations

import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lanewright import paths
from lanewright.canary.failure import TwinError
from lanewright.canary.record import RecordedProgress
from lanewright.canary.twins import Twins
from lanewright.errors import LanewrightError
from lanewright.measure import remote
from lanewright.measure.target import Target
from lanewright.production.status import Survey, chosen
from lanewright.progress import Progress
from lanewright.psyche.budget import context_needed, refuse_if_too_large
from lanewright.psyche.cast import Cast
from lanewright.serving.engines.evidence import Evidence
from lanewright.serving.lanes.document import Document
from lanewright.serving.lanes.load import lane_of, load_lane
from lanewright.serving.lanes.model import Lane
from lanewright.serving.launch import Launch
from lanewright.serving.prepare import check_lane, prepare_launch
from lanewright.serving.runtimes.devices import Device, find_device, refuse_if_busy
from lanewright.store.production import open_production

SMALL_MODEL, _SMALL_CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 8192
_TIMEOUT, _ENGINE_TIMEOUT = 600, 10


@dataclass(frozen=True)
class Place:
    """As a run stores it. It holds the name of a key's variable, and never the key."""

    lane: str | None = None  # the absolute path of a lane file, or a served lane's name
    url: str | None = None
    model: str | None = None
    context: int | None = None
    api_key_env: str | None = None
    timeout: int | None = None

    @property
    def file(self) -> Path | None:
        return Path(self.lane) if self.lane and Path(self.lane).is_absolute() else None

    def server(self, url: str, model: str | None = None) -> remote.Server:
        return remote.server_at(url, self.api_key_env, self.model or model, self.context, self.timeout or _TIMEOUT)


@dataclass(frozen=True)
class Home:
    """The lane, once it answers."""

    target: Target
    gauged: Target | None  # the engine itself, which a gateway hides
    pool_tokens: int | None = None  # of an engine that serves nobody else


Opener = Callable[[], AbstractAsyncContextManager[Home]]


def place_from(given: Place) -> Place:
    """From the options as they were typed."""
    if given.lane and given.url:
        raise LanewrightError("--lane and --url both say where to live", remedy="give one")
    if url := given.url or (given.lane if given.lane and remote.looks_like_url(given.lane) else None):
        return replace(given, lane=None, url=given.server(url).url)
    if given.lane and (Path(given.lane).is_file() or given.lane.lower().endswith((".yaml", ".yml", ".json"))):
        given = replace(given, lane=str(Path(given.lane).absolute()))
    if (given.file or not given.lane) and replace(given, lane=None) != Place():
        what = "--model, --max-context, --api-key-env and --timeout are for a URL or a served lane"
        raise LanewrightError(what, remedy="give --url, or put them in a lane file")
    return given


def check_place(place: Place, cast: Cast, lives: int) -> None:
    """What can be refused with no download and no request."""
    if place.context:
        refuse_if_too_large(cast, place.context, "--max-context")
    if place.file or not (place.lane or place.url):
        _lane(place, cast, lives)
    elif place.lane:
        _served(place, cast)


def prepared(place: Place, cast: Cast, lives: int, folder: Path, progress: Progress) -> Opener:
    """Fetches whatever the lane needs. Nothing boots until the result is entered."""
    if place.url:
        server = place.server(place.url)
        return lambda: _reached(server, None, cast, progress)
    if place.lane and not place.file:
        gateway, engine = _served(place, cast)
        return lambda: _reached(gateway, engine, cast, progress)
    lane = _lane(place, cast, lives)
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


def small_lane(cast: Cast, lives: int) -> dict[str, object]:
    knobs = {
        "max_context": -(-context_needed(cast) // 256) * 256,
        "max_sequences": lives * len(cast.minds),  # a slot for each mind, so that none evicts another's prefix
        # The pinned CPU build decodes several times faster in a full journal this way, for twice the cache's memory.
        "flash_attention": False,
        "kv_cache_dtype": "f32",
    }
    return {"name": "psyche", "engine": "llama.cpp", "model": SMALL_MODEL, "knobs": knobs, "twin": {"device": "cpu"}}


def _lane(place: Place, cast: Cast, lives: int) -> Lane:
    if place.file:
        lane = load_lane(place.file)
    else:
        refuse_if_too_large(cast, _SMALL_CONTEXT, "the small lane")
        lane = lane_of(Document(small_lane(cast, lives), {(): "the small lane"}), Path("psyche.yaml"))
    check_lane(lane)
    if context := lane.knobs.get("max_context"):
        refuse_if_too_large(cast, context, lane.where("knobs", "max_context"))
    return lane


def _served(place: Place, cast: Cast) -> tuple[remote.Server, remote.Server | None]:
    """The gateway, which follows promotions and wakes the lane, and the engine that is now behind it."""
    name = str(place.lane)
    with open_production(paths.home()) as store:
        survey, revision = Survey(store), store.current(name)
    if not survey.supervisor:
        what = f"{name!r} is not a lane file, and `serve` is not running"
        raise LanewrightError(what, where="--lane", remedy="check the path, or start `lanewright serve`")
    chosen([name], list(survey.supervisor["lanes"]))
    gateway = place.server(survey.supervisor["url"], name)
    if context := place.context or (revision.described["knobs"].get("max_context") if revision else None):
        refuse_if_too_large(cast, context, name)
    notes = process.notes if (process := survey.engine(name)) else None
    engine = notes and remote.Server(f"http://127.0.0.1:{notes['port']}", notes["key"], None, None, _ENGINE_TIMEOUT)
    return replace(gateway, context=context), engine or None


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
    twins = Twins({"twin": launch}, device, logs, (), progress)
    try:
        async with twins.using("twin") as target:
            facts = await launch.engine.gather(target.client, {}, (), progress)
            capacity = launch.engine.capacity(
                Evidence(launch.knobs, twins.log("twin").without(launch.engine.echo), facts)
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
