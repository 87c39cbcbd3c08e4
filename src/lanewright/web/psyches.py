"""The routes of the psyche pages. All state is the run's own, so a page may come and go at any moment."""

from __future__ import annotations

import asyncio
import json
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from lanewright.config import messages
from lanewright.errors import LanewrightError
from lanewright.lane import Section
from lanewright.production.gateway.refusal import RefusalError
from lanewright.psyche import export, runs
from lanewright.psyche.cast import read_cast
from lanewright.psyche.life import describe_minds, search_archives
from lanewright.psyche.live import read_live
from lanewright.psyche.record import PsycheRun
from lanewright.store.runs import Record
from lanewright.web.starter import Starter, StartRequest

PAGE_EVENTS = 200
_MOST_OPEN = 8

MAX_WATCHERS = 64
MAX_BODY_BYTES = 16 << 10
_RUNS, _HITS = 50, 12
_HOLD_SECONDS = 20  # well inside a proxy's usual timeout
_LOOK_SECONDS = {"running": 0.07, "stopping": 0.03, "stopped": 0.5}
_BODY_SECONDS = 10

_Result = TypeVar("_Result")
_Body = TypeVar("_Body", bound=Section)


class RunWatcher:
    """Takes snapshots of runs for pages that poll. A living run's record stays open, so one thread takes them all."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._open: dict[str, tuple[ExitStack, PsycheRun]] = {}  # the latest that was looked at comes last

    async def look(self, name: str, after: int | None) -> Record:
        return await asyncio.wrap_future(self._thread.submit(self._look, name, after))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._keep, 0))
        self._thread.shutdown()

    def _look(self, name: str, after: int | None) -> Record:
        stack, run = self._open.pop(name, (ExitStack(), None))
        with stack:
            run = run or stack.enter_context(runs.open_run(name))
            found = _snapshot(run, after)
            if found["run"]["state"] != "stopped":
                self._open[name] = stack.pop_all(), run
        self._keep(_MOST_OPEN)
        return found

    def _keep(self, count: int) -> None:
        while len(self._open) > count:
            self._open.pop(next(iter(self._open)))[0].close()


def _snapshot(run: PsycheRun, after: int | None) -> Record:
    live = read_live(run.folder)  # first, so that an epoch is never missing from both
    with run.transaction(writing=False):
        summary = runs.summary(run)
        start = max(0, run.last_event - PAGE_EVENTS) if after is None else after
        events = list(run.events(after=start, limit=PAGE_EVENTS))
    living = summary["state"] != "stopped"
    found = {
        "run": summary,
        "live": {life: view for life, view in live.items() if living and view["epoch"] > summary["epochs"]},
    }
    return found | {"seen": f"{zlib.crc32(json.dumps(found).encode()):08x}", "events": events}


class Injection(Section):
    """A page's request to queue an event."""

    text: str | None = None
    preset: str | None = None
    life: str | None = None


class PsycheRoutes:
    """The handlers under api/psyches."""

    def __init__(self, starter: Starter, watcher: RunWatcher) -> None:
        self._starter, self._watcher = starter, watcher
        self._watchers = 0
        self._closed = False

    def routes(self) -> Iterator[tuple[str, str, Handler]]:
        run = "psyches/{run:[0-9a-f-]+}"
        yield from (("GET", "psyches", self._list), ("POST", "psyches", self._begin), ("GET", run, self._watch))
        yield from (("POST", f"{run}/stop", self._stop), ("POST", f"{run}/resume", self._resume))
        yield from (("POST", f"{run}/inject", self._inject), ("GET", f"{run}/earlier", self._earlier))
        yield from (("GET", f"{run}/minds", self._minds), ("GET", f"{run}/search", self._search))
        yield "GET", f"{run}/export", self._export

    def close(self) -> None:
        self._closed = True

    async def _list(self, _: web.Request) -> web.Response:
        def listed() -> Record:
            cast, names = read_cast(self._starter.choices.cast)
            offered = {"lanes": list(self._starter.places()), "names": names[:2], "opening": cast.opening}
            return {"runs": runs.summaries(_RUNS), **offered}

        return web.json_response(await asyncio.to_thread(listed))

    async def _begin(self, request: web.Request) -> web.Response:
        asked = await _body(request, StartRequest)
        return web.json_response({"id": await asyncio.to_thread(self._starter.begin, asked)})

    async def _resume(self, request: web.Request) -> web.Response:
        await _body(request, Section)
        await _with_run(request, lambda run: self._starter.resume(run.folder))
        return web.json_response({})

    async def _stop(self, request: web.Request) -> web.Response:
        await _with_run(request, runs.request_stop)
        return web.json_response({})

    async def _inject(self, request: web.Request) -> web.Response:
        asked = await _body(request, Injection)
        queued = await _with_run(request, lambda run: run.inject(asked.text, asked.preset, asked.life))
        return web.json_response({"queued": queued})

    async def _watch(self, request: web.Request) -> web.Response:
        """Answer once the run differs from what the page has `seen`, with the events `after` its last."""
        if self._watchers >= MAX_WATCHERS:
            raise RefusalError(429, "too_many_watchers", f"{MAX_WATCHERS} pages are watching already; close one")
        after = _number(request, "after") if "after" in request.query else None
        deadline = time.monotonic() + _HOLD_SECONDS
        self._watchers += 1
        try:
            while True:
                found = await self._watcher.look(request.match_info["run"], after)
                changed = found["events"] or found["seen"] != request.query.get("seen")
                if changed or self._closed or time.monotonic() > deadline:
                    return web.json_response(found)
                await asyncio.sleep(_LOOK_SECONDS[found["run"]["state"]])
        finally:
            self._watchers -= 1

    async def _earlier(self, request: web.Request) -> web.Response:
        before = _number(request, "before")
        after = max(0, before - 1 - PAGE_EVENTS)
        events = await _with_run(request, lambda run: list(run.events(after=after, limit=max(0, before - 1 - after))))
        return web.json_response({"events": events})

    async def _minds(self, request: web.Request) -> web.Response:
        minds = await _with_run(request, lambda run: {life: describe_minds(run, life) for life in run.names})
        return web.json_response(minds)

    async def _search(self, request: web.Request) -> web.Response:
        life, query = request.query.get("life"), request.query.get("q", "")
        hits = await _with_run(request, lambda run: search_archives(run, run.lives(life)[0], query, _HITS))
        return web.json_response({"hits": hits})

    async def _export(self, request: web.Request) -> web.Response:
        write = export.jsonl if request.query.get("format") == "jsonl" else export.markdown
        return web.json_response({"text": await _with_run(request, lambda run: "".join(write(run, run.names)))})


async def _with_run(request: web.Request, work: Callable[[PsycheRun], _Result]) -> _Result:
    def opened() -> _Result:
        with runs.open_run(request.match_info["run"]) as run:
            return work(run)

    return await asyncio.to_thread(opened)


def _number(request: web.Request, name: str) -> int:
    text = request.query.get(name, "")
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise LanewrightError(f"{name} is not an event's number", remedy="reload the page")
    return int(text)


async def _body(request: web.Request, kind: type[_Body]) -> _Body:
    """Read and validate a request's body. Only JSON is taken, since a form on another site cannot send it."""
    if request.content_type != "application/json" or not 0 < (request.content_length or 0) <= MAX_BODY_BYTES:
        raise LanewrightError(f"the request must be JSON of at most {MAX_BODY_BYTES >> 10} KiB")
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            data: Any = json.loads(await request.read())
    except (ValueError, RecursionError, TimeoutError):
        data = None
    if not (isinstance(data, dict) and all(key.isprintable() for key in data)):
        raise LanewrightError("the request is not a whole JSON object")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise messages.invalid(error, {(): ""}, root=kind) from None
