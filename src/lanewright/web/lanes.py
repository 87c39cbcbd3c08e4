"""What the Lanes page reads. Nothing here changes anything, or asks anything of an engine."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright import paths
from lanewright.config.diff import changes_text
from lanewright.errors import LanewrightError, plain_errors
from lanewright.production import home
from lanewright.production.drift import drift
from lanewright.production.status import Survey, status
from lanewright.progress import Progress
from lanewright.store.production import ProductionStore
from lanewright.store.runs import Record, Store, open_store

_HISTORY, _LOG_LINES, _LOG_BYTES = 50, 200, 1 << 16
_DRIFT_SECONDS = 60  # it reads models and builds, so it is looked at again sooner only if the lane has changed
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

_Answer = TypeVar("_Answer")


class _RememberingStore(ProductionStore):
    """Reads the history again only when it has grown. It is never edited, so its last id says what it holds."""

    def __init__(self, runs: Store, answers: dict[Hashable, tuple[int, Any]]) -> None:
        super().__init__(paths.home() / paths.STORE_FILE, runs)
        self._answers, self._last = answers, self._one("SELECT max(id) FROM history") or 0

    def _once(self, read: Callable[..., _Answer], *arguments: Hashable) -> _Answer:
        key = (read.__name__, *arguments)
        if key not in self._answers or self._answers[key][0] != self._last:
            self._answers[key] = self._last, read(*arguments)
        answer: _Answer = self._answers[key][1]
        return answer

    def lanes(self) -> list[str]:
        return self._once(super().lanes)

    def latest(self, lane: str, count: int) -> list[Record]:
        return self._once(super().latest, lane, count)

    def unattended(self, lane: str, action: str) -> list[Record]:
        return self._once(super().unattended, lane, action)

    def stop_errors(self, lane: str) -> list[str]:
        return self._once(super().stop_errors, lane)


class LaneRoutes:
    """The handlers that read lanes."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[int, Any]] = {}
        self._drifts: dict[str, tuple[object, float, Record]] = {}  # the lane as it was then, when, and what was found
        self._checking: asyncio.Task[None] | None = None

    def routes(self) -> Iterator[tuple[str, str, Handler]]:
        yield "GET", "lanes", self._list

    def admin_routes(self) -> Iterator[tuple[str, str, Handler]]:
        yield "GET", "lanes/{lane}/log", self._log  # an engine may log its users' prompts

    @contextmanager
    def _store(self) -> Iterator[ProductionStore]:
        with open_store(paths.home()) as runs, closing(_RememberingStore(runs, self._answers)) as store:
            yield store

    async def _list(self, _: web.Request) -> web.Response:
        found = await asyncio.to_thread(self.listed)
        for lane in found["lanes"]:
            now = _what_drift_follows(lane)
            then, when, result = self._drifts.get(lane["lane"], (None, 0, None))
            lane["drift"] = result if then == now else None
            is_due = then != now or time.monotonic() - when > _DRIFT_SECONDS
            if is_due and (self._checking is None or self._checking.done()):
                self._checking = asyncio.create_task(asyncio.to_thread(self._check_drift, lane["lane"], now))
        return web.json_response(found)

    def listed(self) -> Record:
        with self._store() as store:
            found = status(store, ())
            for lane in found["lanes"]:
                entries, revision = store.latest(lane["lane"], _HISTORY), store.current(lane["lane"])
                lane["history"] = [entry | {"change": changes_text(entry["changes"])} for entry in entries]
                lane["previous_revision"] = revision and revision.parent
            # Whether one is due takes the network to find out, which `lanewright parked` does.
            shown = ("run", "lane", "reason", "until", "gains", "retries")
            parked = [
                {key: each[key] for key in shown} | {"change": changes_text(each["changes"])} for each in store.parked()
            ]
        return found | {"parked": parked}

    def _check_drift(self, name: str, lane: object) -> None:
        try:
            with plain_errors(), self._store() as store:
                [found] = drift(store, [name], Progress())["lanes"]
        except LanewrightError as error:
            found = {"error": str(error)}
        self._drifts[name] = lane, time.monotonic(), found

    async def _log(self, request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self._end_of_log, request.match_info["lane"]))

    def _end_of_log(self, name: str) -> Record:
        """Read the log of the engine that serves, or else of the last to start. Its secrets were masked on writing."""
        with self._store() as store:
            engine = Survey(store).engine(name) or next(reversed(home.processes(name)), None)
        with suppress(FileNotFoundError):
            if engine:
                return {"file": str(engine.log), "text": _last_lines(engine.log)}
        return {"file": None, "text": ""}


def _what_drift_follows(lane: Record) -> object:
    edited = None
    with suppress(OSError):
        edited = lane["file"] and Path(lane["file"]).stat().st_mtime_ns
    return edited, lane["history"][:1], *(lane[key] for key in ("state", "changing", "process", "proofs"))


def _last_lines(path: Path) -> str:
    with path.open("rb") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
        lines = file.read(_LOG_BYTES).decode(errors="replace").splitlines()
    whole = lines[1:] if start else lines
    return _COLOUR.sub("", "\n".join(whole[-_LOG_LINES:]))
