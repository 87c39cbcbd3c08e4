"""Everyone who may need something of the cache: each home that shares it, lane files, and running processes."""

from __future__ import annotations

import json
import os
import sqlite3
from pathlib import Path

import psutil

from lanewright import claims, paths
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.production.policy import is_canary
from lanewright.production.settings import identity, readable
from lanewright.servers.processes.detached import detached_in
from lanewright.store.runs import Record
from lanewright.upkeep import reading
from lanewright.upkeep.needs import Needs
from lanewright.upkeep.reading import children, is_there, read_only

_DOCTOR = "`lanewright doctor` says what to do"


def add_all(needs: Needs) -> None:
    homes = {paths.home().resolve()}
    with needs.reading(claims.folder(), "check its permissions"):
        for file in (file for file in children(claims.folder()) if not file.suffix):
            kind = file.name.partition("-")[0]
            if kind in ("home", "lane") and (path := _claimed(needs, file)):
                if kind == "home":
                    homes.add(path.resolve())
                else:
                    needs.add_file_if_lane(path)
    for home in sorted(homes):
        with needs.reading(home, "check its permissions"):
            if is_there(home):
                _add_home(needs, home)
    needs.add_lanes_nearby()
    _add_processes(needs)


def _claimed(needs: Needs, file: Path) -> Path | None:
    with needs.reading(f"the claim {file}", "delete that file if what it names has gone for good"):
        claim = json.loads(file.read_bytes())
        reading.refuse_if_newer(claim["version"], claims.FORMAT_VERSION)
        if not is_there(path := Path(claim["path"])) and not os.path.ismount(claim["mount"]):
            raise LanewrightError(f"it names {path}, and {claim['mount']} is not mounted")
        return path
    return None


def _add_processes(needs: Needs) -> None:
    """Such as an engine that was started by hand, from what `render` printed."""
    roots = (f"{paths.cache()}/", f"{paths.cache().resolve()}/")
    own = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    for process in psutil.process_iter(["cmdline", "cwd", "exe"]):
        words = [process.info["exe"] or "", *(process.info["cmdline"] or ())] if process.pid not in own else []
        for piece in {piece for word in words for piece in (word, word.partition("=")[2]) if piece}:
            if os.path.isfile(path := Path(process.info["cwd"] or "/", piece)) or piece.startswith(roots):  # noqa: PTH113
                needs.add(path, f"process {process.pid}")


def _add_home(needs: Needs, home: Path) -> None:
    own = home == paths.home().resolve()
    of, remedy = ("", _DOCTOR) if own else (f" in {home}", f"with LANEWRIGHT_HOME={home}, {_DOCTOR}")
    with needs.reading(home / reading.STORE_FILE, remedy):
        if home / reading.STORE_FILE in children(home):  # a link that leads nowhere counts
            with read_only(home / reading.STORE_FILE, reading.RUNS) as store:
                version = reading.format_of(store)
                served = _add_production(needs, store, of) if version >= 2 else {}
                if version >= 1:
                    _add_runs(needs, store, served, home, of)
    with needs.reading(home / "production" / "engines", remedy):
        for engine in (engine for engine in detached_in(home / "production" / "engines") if engine.alive):
            needs.add_side(engine.notes["described"], f"the running engine of {engine.notes['lane']}{of}")
    for folder in reading.psyche_folders(home):
        with needs.reading(folder, remedy):
            _add_psyche(needs, folder, f"psyche {folder.name}{of}")
    for file in (file for file in children(home / claims.UNFINISHED) if file.suffix == ".json"):
        with needs.reading(file, "delete it if that series is not to be carried on"):
            note = json.loads(file.read_bytes())
            reading.refuse_if_newer(note["version"], claims.FORMAT_VERSION)
            for entry in note["entries"]:
                needs.add(paths.cache() / entry, f"an unfinished series, until {file} is deleted")


def _add_production(needs: Needs, store: sqlite3.Connection, of: str) -> dict[str, tuple[Path, Record]]:
    """Gives each lane's file and current revision."""
    revisions = {(row["lane"], row["number"]): json.loads(row["record"]) for row in store.execute(_all("revisions"))}
    for (lane, number), revision in revisions.items():
        needs.add_side(revision["described"], f"{lane} revision {number}{of}")
    for entry in (json.loads(row["record"]) for row in store.execute(_all("parked"))):
        for run in (entry, *entry["retries"][-1:]):
            record = store.execute("SELECT record FROM runs WHERE id = ?", (run["run"],)).fetchone()["record"]
            _add_sides(needs, json.loads(record), f"parked run {entry['run']}{of}")
    current = dict(store.execute("SELECT lane, revision FROM history ORDER BY id").fetchall())
    files = {row["lane"]: Path(row["file"]) for row in store.execute(_all("lane_files"))}
    for file in files.values():
        needs.add_file_if_lane(file)
    return {lane: (file, revisions[lane, current[lane]]) for lane, file in files.items()}


def _all(table: str) -> str:
    return f"SELECT * FROM {table} ORDER BY rowid DESC"


def _lane_sides(run: Record) -> list[Record]:
    """Return the sides that ran a lane file. A URL or a snapshot needs nothing from the cache."""
    return [side for side in (run["baseline"], run["candidate"]) if side and side["file"] and side["settings"]]


def _add_sides(needs: Needs, run: Record, reason: str) -> None:
    for side in _lane_sides(run):
        needs.add_side(side, reason)


def _add_runs(
    needs: Needs, store: sqlite3.Connection, served: dict[str, tuple[Path, Record]], home: Path, of: str
) -> None:
    # While a lane's file says something else, the next `serve` may make any run's baseline the current one.
    settled = {
        lane: identity(revision["described"])
        for lane, (file, revision) in served.items()
        if [declared.masked for declared in readable([file])] == [revision["settings"]]
    }
    for row in store.execute(_all("runs")):
        run, lane = json.loads(row["record"]), row["lane"]
        for side in _lane_sides(run):
            needs.add_file_if_lane(Path(side["file"]))
        if row["state"] == "running" and reading.is_locked(home / "live" / row["id"]):
            _add_sides(needs, run, f"running run {row['id']}{of}")
        elif (is_canary(run) or run["kind"] == "adapter") and run["verdict"] == "pass" and run["changes"]:
            stale = lane in settled and settled[lane] != identity(run["baseline"])
            if not stale and (lane in served or is_there(Path(run["baseline"]["file"]))):
                _add_sides(needs, run, f"passed run {row['id']}{of}")


def _add_psyche(needs: Needs, folder: Path, reason: str) -> None:
    """Any of them can be resumed. One that lives on a served lane needs what production does."""
    with read_only(folder / reading.LIFE_FILE, reading.LIVES) as record:
        place = json.loads(record.execute("SELECT value FROM facts WHERE name = 'place'").fetchone()["value"])
    if place["lane"] and Path(place["lane"]).is_absolute():
        needs.add_file_if_lane(Path(place["lane"]))
    elif not (place["lane"] or place["url"]):
        from lanewright.psyche.place import SMALL_MODEL  # slow to import

        needs.add_lane(Lane(name="psyche", engine="llama.cpp", model=SMALL_MODEL), reason)
