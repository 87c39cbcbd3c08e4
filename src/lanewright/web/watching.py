"""A run as a page sees it now, many times a second."""

from __future__ import annotations

import asyncio
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from lanewright.psyche import runs
from lanewright.psyche.live import read_live
from lanewright.psyche.record import Run, open_record
from lanewright.store.runs import Record

PAGE_EVENTS = 200
_MOST_OPEN = 8


class Watching:
    """The record of a living run stays open between looks, and so they all come from one thread."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._open: dict[str, tuple[ExitStack, Run]] = {}  # the latest that was looked at comes last

    async def look(self, name: str, after: int | None) -> Record:
        return await asyncio.wrap_future(self._thread.submit(self._look, name, after))

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._keep, 0))
        self._thread.shutdown()

    def _look(self, name: str, after: int | None) -> Record:
        stack, run = self._open.pop(name, (ExitStack(), None))
        with stack:
            run = run or stack.enter_context(open_record(runs.find(name)))
            found = _snapshot(run, after)
            if found["run"]["state"] != "stopped":
                self._open[name] = stack.pop_all(), run
        self._keep(_MOST_OPEN)
        return found

    def _keep(self, count: int) -> None:
        while len(self._open) > count:
            self._open.pop(next(iter(self._open)))[0].close()


def _snapshot(run: Run, after: int | None) -> Record:
    live = read_live(run.folder)  # first, so that an epoch is never missing from both
    with run.at_once(writing=False):
        summary = runs.summary(run)
        events = list(
            run.events(after=max(0, run.last_event - PAGE_EVENTS) if after is None else after, limit=PAGE_EVENTS)
        )
    living = summary["state"] != "stopped"
    found = {
        "run": summary,
        "live": {life: view for life, view in live.items() if living and view["epoch"] > summary["epochs"]},
    }
    return found | {"seen": f"{zlib.crc32(json.dumps(found).encode()):08x}", "events": events}
