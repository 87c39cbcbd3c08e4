"""`doctor`: check the machine, its engines and the home. Nothing is changed, and no other machine is asked."""

from __future__ import annotations

import json
import os
import platform
import shutil
import sqlite3
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.production import control
from lanewright.progress import Progress
from lanewright.servers.gpus import all_gpus, nvidia_smi
from lanewright.servers.processes import detached
from lanewright.store.database import format_of
from lanewright.store.runs import Record
from lanewright.upkeep import engines, inventory, reading
from lanewright.upkeep.reading import Findings, children, exists, is_locked, listed_in, read_only
from lanewright.upkeep.report import size_text

_EXTRAS = {"train": ("torch", "transformers", "peft"), "kubernetes": ("kopf", "kubernetes")}
_LITTLE_MEMORY = 1_000_000_000  # the demo's two twins
# For each folder: the variable that moves it, the least room that works, and the least that is comfortable.
_FOLDERS = {
    "home": ("LANEWRIGHT_HOME", 32_000_000, 500_000_000),
    "cache": ("XDG_CACHE_HOME", 0, 2_000_000_000),  # a CPU build and the demo's model
}
_CHECK_SECONDS = 2  # a store's logs may run to gigabytes
_ANSWER_SECONDS = 5
_UNREADABLE = "iif(json_valid(record), json_type(record), '') != 'object' LIMIT 1"


def examine(files: Sequence[Path], version: str) -> Record:
    findings = Findings()
    devices = _devices(findings)
    found = {
        "version": version,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        **devices,
        **_folders(findings),
        "builds": engines.builds(findings),
        "default_builds": engines.defaults(),
        "extras": _extras(findings),
        "store": _store(findings),
        "serve": _production(findings),
        "psyches": _psyches(findings),
        "lanes": [engines.lane_file(file, devices["gpus"], findings) for file in files],
    }
    ordered = findings.worst_first()
    failed = any(finding["severity"] == "error" for finding in ordered)
    return {"verdict": "fail" if failed else "pass", "findings": ordered, **found}


def _devices(findings: Findings) -> Record:
    memory = psutil.virtual_memory()
    if memory.available < _LITTLE_MEMORY:
        findings.add("warning", f"only {size_text(memory.available)} of memory is free", "end other programs first")
    threads = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count()
    cpu = {"threads": threads, "memory_bytes": memory.total, "free_bytes": memory.available}
    return {"cpu": cpu, "gpus": _gpus(findings)}


def _gpus(findings: Findings) -> list[Record] | None:
    with findings.checking("the GPUs", "check the driver", "warning"):
        gpus = all_gpus(None)
        rows = nvidia_smi(None, "--query-gpu=driver_version") if any(gpu.uuid for gpu in gpus) else []
        if not gpus and shutil.which("nvidia-smi"):
            remedy = "if there is one, run `nvidia-smi` to see why; a new driver needs a reboot"
            findings.add("warning", "nvidia-smi is installed and reaches no GPU, so twins run on the CPU", remedy)
        for gpu in (gpu for gpu in gpus if gpu.busy):
            findings.add(
                "info",
                f"GPU {gpu.number} is in use by {', '.join(gpu.users) or 'something'}, so a canary would refuse it",
                "choose a free twin.device, give twin.production commands, or set twin.share_device: true",
            )
        return [
            {
                "number": gpu.number,
                "name": gpu.name,
                "driver": rows[0][0] if rows and rows[0] else None,
                "memory_bytes": gpu.total or None,
                "used_bytes": gpu.used if gpu.total else None,
                "users": list(gpu.users),
            }
            for gpu in gpus
        ]
    return None


def _folders(findings: Findings) -> Record:
    found = {name: _folder(name, path, findings) for name, path in (("home", paths.home()), ("cache", paths.cache()))}
    found["cache"]["models"] = None
    with findings.checking(paths.cache(), "check its permissions"):
        items = inventory.cache_items(paths.cache().resolve())
        found["cache"]["models"] = [item.name for item in items if item.kind in ("download", "conversion")]
        for item in (item for item in items if item.kind == "leftover"):
            findings.add("info", f"an interrupted removal left {item.path}", "`lanewright disk --free` finishes it")
        for index in (file for file in children(paths.cache() / "models" / "index") if not file.suffix):
            with findings.checking(paths.cache(), "check its permissions"):
                listed_in(index)
    return found


def _folder(name: str, path: Path, findings: Findings) -> Record:
    variable, least, ample = _FOLDERS[name]
    found: Record = {"path": str(path), "exists": None, "free_bytes": None}
    with findings.checking(path, f"check its permissions, or set {variable}"):
        nearest = next(place for place in (path, *path.parents) if exists(place) or place.is_symlink())
        found["exists"] = nearest == path
        if not nearest.is_dir():
            what = "not a folder" if exists(nearest) else "a link that leads nowhere"
            raise LanewrightError(f"it is {what}", where=str(nearest), remedy=f"move it aside, or set {variable}")
        found["free_bytes"] = free = shutil.disk_usage(nearest).free
        if free < ample:
            remedy = f"`lanewright disk` shows what can go; or move the {name} with {variable}"
            findings.add("error" if free < least else "warning", f"{path} has only {size_text(free)} free", remedy)
        if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
            raise LanewrightError(f"you may not write the {name} there", where=str(nearest))
    return found


def _extras(findings: Findings) -> Record:
    found = {}
    for extra, names in _EXTRAS.items():
        versions = {name: _version(name) for name in names}
        found[extra] = {"installed": all(versions.values()), "versions": versions}
        if versions[names[-1]] and (missing := [name for name in names if not versions[name]]):
            remedy = f"run `pip install '.[{extra}]'` in Lanewright's folder"
            findings.add("info", f"the {extra} extra lacks {', '.join(missing)}", remedy)
    return found


def _version(name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return None


def _is_whole(store: sqlite3.Connection, file: Path, deadline: float, findings: Findings) -> bool | None:
    """Check the store's integrity, and raise if it is damaged. Return None if the time runs out."""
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
    if exists(file) and not os.access(file, os.R_OK | os.W_OK):
        raise LanewrightError("you may not read and write it", remedy="make it yours with chown or chmod")


def _store(findings: Findings) -> Record:
    file = paths.home() / paths.STORE_FILE
    found: Record = {"path": str(file), "state": "unusable", "version": None, "runs": None, "lanes": None}
    with findings.checking(file, "restore it from a copy, or move it aside, which loses runs and rollbacks"):
        if not (exists(file) or file.is_symlink()):
            return found | {"state": "absent", "runs": 0, "lanes": []}
        _check_access(file)
        with read_only(file, reading.RUNS) as store:
            found["version"] = version = format_of(store)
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


def _production(findings: Findings) -> Record:
    folder = paths.home() / "production"
    found: Record = {"state": "unknown", "url": None, "pid": None, "lanes": []}
    with findings.checking(folder, "check its permissions"):
        if not exists(folder):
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
                with findings.checking(engine, "end that engine by hand, and delete the folder", "warning"):
                    _check_engine(engine, findings)
    return found


def _check_engine(folder: Path, findings: Findings) -> None:
    if is_locked(folder):
        notes = json.loads((folder / "engine.json").read_bytes())
        reading.refuse_if_newer(notes["version"], detached.FORMAT_VERSION)
        remedy = f"`lanewright serve` takes it over; `kill {notes['keeper']}` ends it"
        findings.add("warning", f"an engine of {notes['lane']} is running, and no `serve` answers for it", remedy)


def _psyches(findings: Findings) -> Record:
    with findings.checking(paths.home() / "psyches", "check its permissions"):
        folders, running = reading.psyche_folders(paths.home()), 0
        deadline = time.monotonic() + _CHECK_SECONDS
        for folder in reversed(folders):
            file = folder / reading.LIFE_FILE
            with findings.checking(file, "restore it from a copy, or move its folder aside", "warning"):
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
