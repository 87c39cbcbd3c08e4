"""What the Lanes and Canaries pages read. Nothing here changes anything, or asks anything of an engine."""

from __future__ import annotations

import asyncio
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright import paths
from lanewright.compare.report.summary import change_text
from lanewright.compare.run import Run, load_run
from lanewright.config.diff import changes_text
from lanewright.errors import LanewrightError
from lanewright.production.status import status
from lanewright.store.production import open_production
from lanewright.store.runs import Record, Store, open_store

_RUNS, _HISTORY = 100, 50
_RUN_FIELDS = {"id", "kind", "lane", "started", "state", "error", "checks"}


class Boards:
    """The routes of those two pages."""

    def __init__(self) -> None:
        self._drawing = asyncio.Lock()

    def routes(self) -> Iterator[tuple[str, str, Handler]]:
        yield "GET", "lanes", self._lanes
        yield "GET", "canaries", self._canaries
        yield "GET", "canaries/{run:[0-9a-f-]+}/report", self._report

    async def _lanes(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(lanes))

    async def _canaries(self, _: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(canaries))

    async def _report(self, request: web.Request) -> web.Response:
        """Drawn by another process, one at a time, so that charts never hold up the gateway's requests."""
        async with self._drawing:
            with tempfile.TemporaryDirectory() as folder:
                file = Path(folder, "report.html")
                words = ("-P", "-m", "lanewright", "report", "--out", str(file), "--", request.match_info["run"])
                quiet, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
                process = await asyncio.create_subprocess_exec(sys.executable, *words, stdout=quiet, stderr=pipe)
                try:
                    _, complaint = await process.communicate()
                finally:
                    if process.returncode is None:
                        process.kill()
                if process.returncode:
                    raise LanewrightError(complaint.decode(errors="replace").strip().removeprefix("error: "))
                return web.json_response({"html": file.read_text(encoding="utf-8")})


def lanes() -> Record:
    with open_production(paths.home()) as store:
        found = status(store, ())
        for lane in found["lanes"]:
            entries = store.latest(lane["lane"], _HISTORY)
            lane["history"] = [entry | {"change": changes_text(entry["changes"])} for entry in entries]
        # Whether one is due takes the network to find out, which `lanewright parked` does.
        shown = ("run", "lane", "reason", "until", "gains", "retries")
        parked = [
            {key: each[key] for key in shown} | {"change": changes_text(each["changes"])} for each in store.parked()
        ]
    return found | {"parked": parked}


def canaries() -> Record:
    with open_store(paths.home()) as store:
        return {"runs": [_brief(store, load_run(record)) for record in store.recent(_RUNS)]}


def _brief(store: Store, run: Run) -> Record:
    return run.model_dump(mode="json", include=_RUN_FIELDS) | {
        "outcome": run.outcome,
        "change": change_text(run),
        "step": store.step(run.id) if run.state == "running" else None,
        "proofs": [{"knob": proof.knob, "status": proof.status} for proof in run.proofs],
    }
