"""The health of a home: its store, its production and its psyches."""

from __future__ import annotations

import json
import os
import sqlite3
import stat
import time
from pathlib import Path

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.production import control
from lanewright.progress import Progress
from lanewright.servers.processes import detached
from lanewright.store.runs import Record
from lanewright.upkeep import reading
from lanewright.upkeep.findings import Findings
from lanewright.upkeep.reading import children, is_locked, is_there, read_only

_CHECK_SECONDS = 2  # a store's logs may run to gigabytes
_ANSWER_SECONDS = 5
_UNREADABLE = "iif(json_valid(record), json_type(record), '') != 'object' LIMIT 1"


def _is_whole(store: sqlite3.Connection, file: Path, deadline: float, findings: Findings) -> bool | None:
    """Raises if it is damaged."""
    store.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    try:
        answer = store.execute("PRAGMA integrity_check(1)").fetchone()[0]
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
            raise
        cause = f"there was no time to check all of {file.name}, so whether it is whole is unknown"
        findings.add("info", cause, "run `sqlite3 FILE 'PRAGMA integrity_check'` on it")
        return None
    finally:
        store.set_progress_handler(None, 0)
    if answer != "ok":
        raise LanewrightError(f"it is damaged ({answer.splitlines()[-1]})")
    return True


def _check_access(file: Path) -> None:
    if is_there(file) and not os.access(file, os.R_OK | os.W_OK):
        raise LanewrightError("you may not read and write it", remedy="make it yours with chown or chmod")


def store_health(findings: Findings) -> Record:
    file = paths.home() / reading.STORE_FILE
    found: Record = {"path": str(file), "state": "unusable", "version": None, "runs": None, "lanes": None}
    with findings.looking_at(file, "restore it from a copy, or move it aside, which loses runs and rollbacks"):
        if not (is_there(file) or file.is_symlink()):
            return found | {"state": "absent", "runs": 0, "lanes": []}
        _check_access(file)
        with read_only(file, reading.RUNS) as store:
            found["version"] = version = reading.format_of(store)
            whole = _is_whole(store, file, time.monotonic() + _CHECK_SECONDS, findings)
            found["runs"] = _runs(store, findings) if version >= 1 else 0
            found["lanes"] = _lanes(store, findings) if version >= 2 else []
            found["state"] = "sound" if whole else "unknown"
    return found


def _runs(store: sqlite3.Connection, findings: Findings) -> int:
    for (run,) in store.execute(f"SELECT id FROM runs WHERE {_UNREADABLE}"):
        raise LanewrightError(f"the record of run {run} is damaged")
    for (run,) in store.execute("SELECT id FROM runs WHERE state = 'running'"):
        if not is_locked(paths.home() / "live" / run):
            remedy = "`lanewright runs` marks it as interrupted, and keeps its logs"
            findings.add("warning", f"run {run} is marked as running, and its process has gone", remedy)
    return int(store.execute("SELECT count(*) FROM runs").fetchone()[0])


def _lanes(store: sqlite3.Connection, findings: Findings) -> list[str]:
    for lane, number in store.execute(f"SELECT lane, number FROM revisions WHERE {_UNREADABLE}"):
        raise LanewrightError(f"the record of revision {number} of {lane} is damaged")
    for table in ("history", "parked", "residency"):
        if store.execute(f"SELECT 1 FROM {table} WHERE {_UNREADABLE}").fetchone():
            raise LanewrightError(f"a record in its table {table} is damaged")
    files = dict(store.execute("SELECT lane, file FROM lane_files ORDER BY lane").fetchall())
    for lane, file in files.items():
        if not os.path.isfile(file):  # noqa: PTH113 - Path's raises without permission
            remedy = "put it back, or `lanewright serve` it from its new place; `rollback` needs it"
            findings.add("warning", f"the lane file of {lane}, {file}, has gone", remedy)
    return list(files)


def production(findings: Findings) -> Record:
    folder = paths.home() / "production"
    found: Record = {"state": "unknown", "url": None, "pid": None, "lanes": []}
    with findings.looking_at(folder, "check its permissions"):
        if not is_there(folder):
            return found | {"state": "stopped"}
        if stat.S_IMODE(folder.stat().st_mode) & 0o077:
            findings.add("warning", f"other users can enter {folder}, and so read its keys", f"chmod 700 {folder}")
        if answer := control.ask({"command": "status"}, Progress(), _ANSWER_SECONDS):
            lanes = [{"lane": name, "state": lane["state"]} for name, lane in answer["lanes"].items()]
            found = {"state": "running", "url": answer["url"], "pid": answer["pid"], "lanes": lanes}
            for name, lane in answer["lanes"].items():
                if lane["state"] == "failed":
                    remedy = f"mend that, and run `lanewright start {name}`"
                    findings.add("error", f"{name} has failed: {lane['cause']}", remedy)
        else:
            found["state"] = "stopped"
            for engine in children(folder / "engines"):
                with findings.looking_at(engine, "end that engine by hand, and delete the folder", "warning"):
                    _check_engine(engine, findings)
    return found


def _check_engine(folder: Path, findings: Findings) -> None:
    if is_locked(folder):
        notes = json.loads((folder / "engine.json").read_bytes())
        reading.refuse_if_newer(notes["version"], detached.FORMAT_VERSION)
        remedy = f"`lanewright serve` takes it over; `kill {notes['keeper']}` ends it"
        findings.add("warning", f"an engine of {notes['lane']} is running, and no `serve` answers for it", remedy)


def psyches(findings: Findings) -> Record:
    with findings.looking_at(paths.home() / "psyches", "check its permissions"):
        folders, running = reading.psyche_folders(paths.home()), 0
        deadline = time.monotonic() + _CHECK_SECONDS
        for folder in reversed(folders):
            file = folder / reading.LIFE_FILE
            with findings.looking_at(file, "restore it from a copy, or move its folder aside", "warning"):
                _check_access(file)
                with read_only(file, reading.LIVES) as record:
                    _is_whole(record, file, deadline, findings)
                    facts = {name: json.loads(value) for name, value in record.execute("SELECT * FROM facts")}
                if facts["living"] and is_locked(folder):
                    running += 1
                elif facts["living"]:
                    remedy = f"`lanewright psyche resume {folder.name}` carries it on"
                    findings.add("info", f"psyche {folder.name} was killed; no whole epoch is lost", remedy)
        return {"runs": len(folders), "running": running}
    return {"runs": None, "running": None}
