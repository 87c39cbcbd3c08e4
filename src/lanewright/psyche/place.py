"""Where a psyche lives: at a URL, on a served lane, on a lane file that it boots, or on a small lane of its own."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from lanewright import paths
from lanewright.client import RequestError
from lanewright.config.document import Document
from lanewright.config.load import lane_of, load_lane
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.production.gateway.props import context_fields
from lanewright.production.gateway.state import LaneState
from lanewright.production.own_gateway import with_gateway_key
from lanewright.production.status import Survey, chosen
from lanewright.progress import Progress
from lanewright.psyche.budget import context_needed, refuse_if_too_large
from lanewright.psyche.cast import Cast
from lanewright.servers import url as remote
from lanewright.servers.launch.prepare import check_lane
from lanewright.store.production import open_production

SMALL_MODEL, _SMALL_CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 8192
_TIMEOUT, _ENGINE_TIMEOUT = 600, 10
_DOWN = (LaneState.FAILED, LaneState.STOPPED, LaneState.STOPPING)  # in any other state, a request waits its turn
_POOLING = {"embeddings": "it serves embeddings, and writes no text", "rerank": "it reranks, and writes no text"}


@dataclass(frozen=True)
class Place:
    """As a run stores it. It holds the name of a key's variable, and never the key."""

    lane: str | None = None  # the absolute path of a lane file, or a served lane's name
    url: str | None = None
    model: str | None = None
    context: int | None = None
    api_key_env: str | None = None
    timeout: int | None = None
    name: str | None = None  # of the lane, served or in the file

    @property
    def file(self) -> Path | None:
        return Path(self.lane) if self.lane and Path(self.lane).is_absolute() else None

    def server(self, url: str, model: str | None = None) -> remote.Endpoint:
        server = remote.endpoint_at(url, self.api_key_env, self.model or model, self.context, self.timeout or _TIMEOUT)
        return with_gateway_key(server)


def place_from(given: Place) -> Place:
    """Build a place from the options as they were typed."""
    given = replace(given, name=None)
    if given.lane and given.url:
        raise LanewrightError("--lane and --url both say where to live", remedy="give one")
    if url := given.url or (given.lane if given.lane and remote.looks_like_url(given.lane) else None):
        return replace(given, lane=None, url=given.server(url).url)
    if given.lane and (Path(given.lane).is_file() or given.lane.lower().endswith((".yaml", ".yml", ".json"))):
        given = replace(given, lane=str(Path(given.lane).absolute()))
    if (given.file or not given.lane) and replace(given, lane=None) != Place():
        what = "--model, --max-context, --api-key-env and --timeout are for a URL or a served lane"
        raise LanewrightError(what, remedy="give --url, or put them in a lane file")
    return replace(given, name=load_lane(given.file).name if given.file else given.lane)


def context_at(place: Place) -> int | None:
    """Return the place's context, if it can be known without booting anything."""

    async def asked(server: remote.Endpoint) -> int | None:
        async with remote.connected(replace(server, timeout=_ENGINE_TIMEOUT), Progress(), sample=None) as target:
            return target.context

    if place.context:
        return place.context
    if place.file:
        return load_lane(place.file).knobs.get("max_context")
    if place.url:
        with suppress(LanewrightError):  # the run will meet the same error, and keep it as its cause
            return asyncio.run(asked(place.server(place.url)))
    elif place.lane:
        with open_production(paths.home()) as store:
            revision = store.current(place.lane)
            if context := revision and revision.described["knobs"].get("max_context"):
                return int(context)
            engine = Survey(store).engine(place.lane)
        return context_fields(engine.notes.get("props")).get("context_length") if engine else None
    return None


def check_place(place: Place, cast: Cast, lives: int) -> None:
    """Raise for whatever can be refused with no download and no request."""
    if place.context:
        refuse_if_too_large(cast, place.context, "--max-context")
    if place.file or not (place.lane or place.url):
        lane_at(place, cast, lives)
    elif place.lane:
        served_at(place, cast)


def check_usable(place: Place, cast: Cast, lives: int) -> None:
    """Raise also if the place's server is down, writes no text or has too little context. No lane is woken."""
    if place.url:
        asyncio.run(_check_server(replace(place.server(place.url), timeout=_ENGINE_TIMEOUT), cast))
    elif place.lane and not place.file:
        _check_served(place.lane)
    check_place(place, cast, lives)


async def _check_server(endpoint: remote.Endpoint, cast: Cast) -> None:
    async with remote.connected(endpoint, Progress(), sample=None) as server:
        # An unknown server may embed with any model, and one with a store would load the model to answer.
        if not (server.is_generic or server.engine.stage):
            with suppress(RequestError):  # it may be loading, or busy
                await server.find_pooling()
        if server.pooling:
            raise LanewrightError(_POOLING[server.pooling], where=endpoint.url)
        if server.context:
            refuse_if_too_large(cast, server.context, endpoint.url)


def _check_served(name: str) -> None:
    with open_production(paths.home()) as store:
        live, revision = Survey(store).live(name), store.current(name)
    if live and live["state"] in _DOWN:
        raise LanewrightError(f"its state is {live['state']}", where=name, remedy="choose a lane that is up")
    if live and not revision:
        raise LanewrightError("it has not finished starting", where=name, remedy="try again once it is ready")
    if task := revision and revision.evidence.get("pooling"):
        raise LanewrightError(_POOLING[task], where=name)


def small_lane(cast: Cast, lives: int) -> dict[str, object]:
    knobs = {
        "max_context": -(-context_needed(cast) // 256) * 256,
        "max_sequences": lives * len(cast.minds),  # a slot for each mind, so that none evicts another's prefix
        # The pinned CPU build decodes several times faster in a full journal this way, for twice the cache's memory.
        "flash_attention": False,
        "kv_cache_dtype": "f32",
    }
    # Its threads wait for each other at every token, so one more than there are free cores makes it crawl.
    cores = psutil.cpu_count(logical=False) or 1
    if (free := round(cores * (1 - psutil.cpu_percent(0.1) / 100))) < cores:
        knobs["threads"] = max(1, free)
    return {"name": "psyche", "engine": "llama.cpp", "model": SMALL_MODEL, "knobs": knobs, "twin": {"device": "cpu"}}


def lane_at(place: Place, cast: Cast, lives: int) -> Lane:
    if place.file:
        lane = load_lane(place.file)
    else:
        refuse_if_too_large(cast, _SMALL_CONTEXT, "the small lane")
        lane = lane_of(Document(small_lane(cast, lives), {(): "the small lane"}), Path("psyche.yaml"))
    check_lane(lane)
    if context := lane.knobs.get("max_context"):
        refuse_if_too_large(cast, context, lane.where("knobs", "max_context"))
    return lane


def served_at(place: Place, cast: Cast) -> tuple[remote.Endpoint, remote.Endpoint | None]:
    """Return the gateway, which follows promotions and wakes the lane, and the engine now behind it."""
    name = str(place.lane)
    with open_production(paths.home()) as store:
        survey = Survey(store)
    if not survey.supervisor:
        what = f"{name!r} is not a lane file, and `serve` is not running"
        raise LanewrightError(what, where="--lane", remedy="check the path, or start `lanewright serve`")
    chosen([name], list(survey.supervisor["lanes"]))
    gateway = place.server(survey.supervisor["url"], name)
    if context := context_at(place):
        refuse_if_too_large(cast, context, name)
    notes = process.notes if (process := survey.engine(name)) else None
    engine = notes and remote.Endpoint(f"http://127.0.0.1:{notes['port']}", notes["key"], None, None, _ENGINE_TIMEOUT)
    return replace(gateway, context=context), engine or None
