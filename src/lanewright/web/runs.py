"""What the Runs page reads: how far each running run has come, why each other one ended as it did, and reports."""

from __future__ import annotations

import asyncio
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright import paths
from lanewright.compare.report import tuning
from lanewright.compare.report.parts import Row, check_row
from lanewright.compare.report.summary import NOT_MEASURED, summarise
from lanewright.compare.report.words import counted
from lanewright.compare.run import Run, load_run
from lanewright.compare.tuning import Tuning
from lanewright.errors import LanewrightError
from lanewright.store import cancel
from lanewright.store.production import open_production
from lanewright.store.runs import Record, Store, open_store

RUN = "runs/{run:[0-9a-f-]+}"

_RUNS = 100
_FIELDS = {"id", "kind", "lane", "started", "state"}
_SERIES = {"compare": "comparison", "calibrate": "calibration", "bisect": "bisection"}


class RunRoutes:
    """The handlers that read runs."""

    def __init__(self) -> None:
        self._drawing = asyncio.Lock()
        self._ended: dict[str, Record] = {}  # these never change, so each is read once

    def routes(self) -> Iterator[tuple[str, str, Handler]]:
        yield "GET", "runs", self._list
        yield "GET", f"{RUN}/report", self._report

    async def _list(self, _: web.Request) -> web.Response:
        return web.json_response({"runs": await asyncio.to_thread(self.listed)})

    def listed(self) -> list[Record]:
        """List the newest runs. A tune stands for its trials."""
        with open_production() as store:
            found = (self._ended.get(run) or _listed(store.runs, run) for run in store.runs.recent_ids(_RUNS))
            runs = [run for run in found if run]
            in_production = {
                revision.run for lane in {run["lane"] for run in runs} if (revision := store.current(lane))
            }
        self._ended = {run["id"]: run for run in runs if run["state"] != "running"}
        return [run | {"in_production": run["id"] in in_production} for run in runs]

    async def _report(self, request: web.Request) -> web.Response:
        """Made by another process, one at a time, so that a long report never holds up the gateway's requests."""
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
                html = file.read_text(encoding="utf-8")
        return web.json_response({"html": html, "run": await asyncio.to_thread(_find, request.match_info["run"])})


def _find(part: str) -> Record:
    with open_store(paths.home()) as store:
        return _brief(load_run(store.find(part)))


def _listed(store: Store, run_id: str) -> Record | None:
    if (record := store.with_notes(run_id)) is None:  # it has just been removed
        return None
    try:
        run = load_run(record)
    except LanewrightError as error:  # one that a newer release stored must not hide the others
        columns = {name: record[name] for name in ("id", "lane", "started")}
        return _brief(Run(**columns, state="error", error=str(error))) | {"kind": "unreadable", "change": ""}
    return _brief(run) | ({"progress": _progress(store, run, record)} if run.state == "running" else {})


def _brief(run: Run) -> Record:
    summary = summarise(run)
    tuned = tuning.answer(run.tuning) if run.kind == "tune" and run.tuning else ""
    return run.model_dump(mode="json", include=_FIELDS) | {
        "outcome": run.outcome,
        "change": summary.change,
        "answer": f"{summary.answer} {tuned}".strip() or _findings(run),
        "part_of": run.series and _SERIES.get(run.series.kind, run.series.kind),
        "caveat": summary.caveat,
        "tries_a_change": run.kind == "canary" and bool(run.changes),
        "losses": [asdict(check) for check in run.checks if check.estimate is not None and check.margin],
    }


def _findings(run: Run) -> str:
    """Stand in for the sentence that only a comparison has, such as for an audit or a bench."""
    measured = [check.summary for check in run.checks if check.verdict == "measured"]
    passed = sum(check.verdict == "pass" for check in run.checks)
    return "; ".join(measured or [f"{counted(passed, 'check')} passed"] * bool(passed))


def _progress(store: Store, run: Run, notes: Record) -> Record:
    """Say what a running run waits for, how long it may still take, and what it has and has not yet decided."""
    together, in_turns = notes.get("_expected") or (None, None)
    search = run.tuning if run.kind == "tune" else None
    rows = _tune_rows(search) if search else _check_rows(run)
    return {
        "step": store.step(run.id),
        "seconds": (datetime.now(UTC) - datetime.fromisoformat(run.started)).total_seconds(),
        "expected_seconds": in_turns if run.schedule == "turns" else together,
        "limit_seconds": search.time_limit_seconds if search else notes.get("_limit"),
        "cancelling": cancel.is_requested(store.folder(run.id)),
        **{name: [*map(asdict, each)] for name, each in rows.items()},
    }


def _check_rows(run: Run) -> dict[str, list[Row]]:
    checks, parts = [check_row(check) for check in run.checks], summarise(run).parts
    undecided = [row for row in checks if row.word == "inconclusive"]
    return {
        "open": [*undecided, *(row for row in parts if row.name == NOT_MEASURED)],
        "so_far": [row for row in parts if row.name != NOT_MEASURED],
        "decided": [row for row in checks if row not in undecided],
    }


def _tune_rows(search: Tuning) -> dict[str, list[Row]]:
    gain = f", about {search.best_speedup:.2f} times as fast" if search.best_speedup else ""
    leader = Row("best so far", "unconfirmed", tuning.changes_text(search.best) + gain)
    return {
        "open": [leader] if search.best and search.best != search.set else [],
        "so_far": [Row("latest", "", tuning.trial_line(search))] if search.trials else [],
        "decided": [
            Row(f"trial {number}", trial.outcome.replace("_", " "), tuning.changes_text(trial.set))
            for number, trial in enumerate(search.trials, 1)
        ],
    }
