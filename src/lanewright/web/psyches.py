"""The routes of the psyche pages. All state is the run's own, so a page may come and go at any moment."""

from __future__ import annotations

import asyncio
import json
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright.errors import LanewrightError, plain_errors
from lanewright.lane import Section
from lanewright.production.gateway.refusal import RefusalError
from lanewright.psyche import export, runs
from lanewright.psyche.archives import Archives
from lanewright.psyche.life import describe_minds
from lanewright.psyche.live import read_live
from lanewright.psyche.record import PsycheRun
from lanewright.store.runs import Record
from lanewright.web.body import read_body
from lanewright.web.starter import ResumeRequest, Starter, StartRequest
from lanewright.web.wording import for_page

PAGE_EVENTS = 200
_MOST_OPEN = 8

MAX_WATCHERS = 64
_RUN = "psyches/{run:[0-9a-f-]+}"
_RUNS, _ENTRIES = 50, 12
_HOLD_SECONDS = 20  # well inside a proxy's usual timeout
_LOOK_SECONDS = {"running": 0.07, "stopping": 0.03, "stopped": 0.5}

_Result = TypeVar("_Result")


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
        "run": _worded(summary),
        "live": {life: view for life, view in live.items() if living and view["epoch"] > summary["epochs"]},
    }
    return found | {"seen": f"{zlib.crc32(json.dumps(found).encode()):08x}", "events": events}


def _worded(summary: Record) -> Record:
    warnings = [for_page(warning) for warning in summary.get("warnings", ())]
    return summary | {"cause": summary["cause"] and for_page(summary["cause"]), "warnings": warnings}


class Injection(Section):
    """A page's request to queue an event."""

    text: str | None = None
    preset: str | None = None
    life: str | None = None


class Withdrawal(Section):
    """A page's request to take back an event that waits."""

    id: int


class PsycheRoutes:
    """The handlers under api/psyches."""

    def __init__(self, starter: Starter, watcher: RunWatcher) -> None:
        self._starter, self._watcher = starter, watcher
        self._watchers = 0
        self._closed = False

    def routes(self) -> Iterator[tuple[str, str, Handler]]:
        routes: list[tuple[str, str, Handler]] = [
            ("GET", "psyches", self._list),
            ("POST", "psyches", self._begin),
            ("GET", "psyches/offer", self._offer),
            ("GET", _RUN, self._watch),
            ("POST", f"{_RUN}/stop", self._stop),
            ("POST", f"{_RUN}/resume", self._resume),
            ("POST", f"{_RUN}/inject", self._inject),
            ("POST", f"{_RUN}/withdraw", self._withdraw),
            ("GET", f"{_RUN}/earlier", self._earlier),
            ("GET", f"{_RUN}/minds", self._minds),
            ("GET", f"{_RUN}/archive", self._archive),
            ("GET", f"{_RUN}/export", self._export),
        ]
        return ((method, path, _reworded(handler)) for method, path, handler in routes)

    def admin_routes(self) -> Iterator[tuple[str, str, Handler]]:
        yield "POST", f"{_RUN}/delete", _reworded(self._delete)

    def close(self) -> None:
        self._closed = True

    async def _list(self, _: web.Request) -> web.Response:
        return web.json_response({"runs": [*map(_worded, await asyncio.to_thread(runs.summaries, _RUNS))]})

    async def _offer(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self._starter.offer))

    async def _begin(self, request: web.Request) -> web.Response:
        asked = await read_body(request, StartRequest)
        return web.json_response({"id": await asyncio.to_thread(self._starter.begin, asked)})

    async def _resume(self, request: web.Request) -> web.Response:
        asked = await read_body(request, ResumeRequest)
        await _with_run(request, lambda run: self._starter.resume(run, asked.epochs))
        return web.json_response({})

    async def _delete(self, request: web.Request) -> web.Response:
        await read_body(request, Section)
        name = request.match_info["run"]
        if (folder := await asyncio.to_thread(runs.find, name)).name != name:
            raise LanewrightError("a run is deleted only by its whole id")
        await asyncio.to_thread(runs.delete, folder)
        return web.json_response({})

    async def _stop(self, request: web.Request) -> web.Response:
        await _with_run(request, runs.request_stop)
        return web.json_response({})

    async def _inject(self, request: web.Request) -> web.Response:
        asked = await read_body(request, Injection)
        queued = await _with_run(request, lambda run: run.inject(asked.text, asked.preset, asked.life, again=False))
        return web.json_response({"queued": queued})

    async def _withdraw(self, request: web.Request) -> web.Response:
        asked = await read_body(request, Withdrawal)
        await _with_run(request, lambda run: runs.withdraw(run, asked.id))
        return web.json_response({})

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

    async def _archive(self, request: web.Request) -> web.Response:
        """Answer with the hits for `q`, or without one with a page of all the entries, which starts at `skip`."""
        life, voice, speaker, query = (request.query.get(name) or None for name in ("life", "voice", "speaker", "q"))
        skip = _number(request, "skip") if "skip" in request.query else 0

        def read(run: PsycheRun) -> list[Record]:
            archives = Archives(run, run.lives(life)[0], voice, speaker)
            return archives.search(query, _ENTRIES) if query else archives.entries()

        found = await _with_run(request, read)
        return web.json_response({"entries": found[skip : skip + _ENTRIES], "total": len(found), "page": _ENTRIES})

    async def _export(self, request: web.Request) -> web.Response:
        write = export.jsonl if request.query.get("format") == "jsonl" else export.markdown
        return web.json_response({"text": await _with_run(request, lambda run: "".join(write(run, run.names)))})


def _reworded(handler: Handler) -> Handler:
    async def answer(request: web.Request) -> web.StreamResponse:
        try:
            with plain_errors():
                return await handler(request)
        except LanewrightError as error:
            raise LanewrightError(for_page(str(error))) from error

    return answer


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
