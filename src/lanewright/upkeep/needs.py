"""Find which cached files are needed: by each home that shares the cache, by lane files, and by running processes.

In case of doubt, a file counts as needed.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from lanewright import claims, paths
from lanewright.config.document import Document, parse_document, read_document, read_text
from lanewright.config.load import lane_of
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.resolve import Source, expected_model, installed_files, locate
from lanewright.production.settings import identity, readable
from lanewright.servers.launch.builds import expected_build
from lanewright.servers.processes.detached import detached_in
from lanewright.store.database import format_of
from lanewright.store.runs import Record
from lanewright.upkeep import reading
from lanewright.upkeep.reading import DAMAGE, children, error_text, exists, listed_in, read_only

_MOST_LINKS = 40  # as many as the kernel follows
_DOCTOR = "`lanewright doctor` says what to do"


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)


def _pieces(text: str) -> set[str]:
    """Return whatever might be a path in the text, which may be a command, a --flag=value or a volume."""
    words = {text, *text.split()}
    with suppress(ValueError):
        words.update(shlex.split(text))
    pieces = words | {piece for word in words for piece in re.split("[=:,]", word)}
    return {os.path.expanduser(os.path.expandvars(piece)) for piece in pieces if piece}  # noqa: PTH111 - ~nobody


def _hops(path: Path) -> Iterator[Path]:
    """Yield the path and each link that it goes through, with their folders resolved."""
    with suppress(OSError, RuntimeError, ValueError):  # the last is no link, or the text is no path
        for _ in range(_MOST_LINKS):
            yield (path := Path(os.path.normpath(path.parent.resolve() / path.name)))
            path = path.parent / path.readlink()


class Needs:
    """The paths that are needed, each with its reasons."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self._roots = tuple(roots)
        self._reasons: dict[Path, dict[str, None]] = defaultdict(dict)
        self._models: dict[Source, list[Path]] = {}
        self._files: set[Path] = set()
        self.unknown: list[str] = []  # records that could not be read, and so might need anything

    @contextmanager
    def reading(self, what: object, remedy: str) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            own = error.remedy if isinstance(error, LanewrightError) and not error.where else None
            self.unknown.append(f"cannot tell what {what} needs ({error_text(error)}); {own or remedy}")

    def add(self, path: Path, reason: str) -> None:
        for hop in _hops(path):
            if any(hop.is_relative_to(root) for root in self._roots):
                self._reasons[hop][reason] = None

    def of(self, places: Iterable[Path]) -> list[str]:
        """List why these places, something in them, or a folder around them is needed."""
        own = [f"{place}/" for place in places]
        found: dict[str, None] = {}
        for path, reasons in self._reasons.items():
            needed = f"{path}/"
            if any(place.startswith(needed) or needed.startswith(place) for place in own):
                found |= reasons
        return list(found)

    def add_mentioned(self, value: Any, folder: Path, reason: str) -> None:
        for piece in {piece for text in _strings(value) for piece in _pieces(text)}:
            self.add(folder / piece, reason)

    def add_lane(self, lane: Lane, reason: str) -> None:
        engine = ENGINES[lane.engine]
        self.add_mentioned(lane.model_dump(mode="json"), lane.folder, reason)
        for program in map(Path, expected_build(lane, engine).command[:1]):
            self.add(program, reason)
            if program.is_relative_to(builds := paths.cache() / "engines"):
                # Where its best variant cannot be had, a lane runs on a lesser one of the same version.
                version = program.relative_to(builds).parts[0].rpartition("-")[0]
                for variant in builds.glob(f"{version}-*"):
                    self.add(variant, reason)
        others = [value for name, value in lane.knobs.items() if engine.knobs[name].refers_to == "model"]
        for name in _strings([lane.model, others]):
            source = locate(name, engine.model_format, lane.folder)
            if source not in self._models:
                self._models[source] = _files_of(source)
            for file in self._models[source]:
                self.add(file, reason)

    def add_side(self, described: Mapping[str, Any], reason: str) -> None:
        """Add a run's side or a revision: the very files that it ran, and those that its names lead to now."""
        lane = Lane.model_validate(described["settings"]).read_from(Path(described["file"]), {})
        self.add_mentioned([described["argv"], described["model"], described["knobs"]], lane.folder, reason)
        self.add_lane(lane, reason)

    def add_file(self, file: Path) -> None:
        """Add what a lane file needs. Raise if it cannot be read as a lane."""
        self._add_read(*_lane_and_env(read_document(file), file))

    def _add_read(self, lane: Lane, env: Any) -> None:
        self.add_mentioned(env, lane.folder, reason := f"lane file {lane.path}")
        self.add_lane(lane, reason)

    def add_lanes_nearby(self) -> None:
        """Add the lane files in this folder and beside a known one, which may be new, imported or renamed."""
        folders = {file.parent for file in self._files}
        with suppress(OSError):
            folders.add(Path.cwd())
        for file in (file for folder in sorted(folders) for file in _yaml_files(folder) if file not in self._files):
            with suppress(*DAMAGE):  # most YAML files are not lanes
                if file.is_file() and "engine" in (text := read_text(file)).lower():
                    read = _lane_and_env(parse_document(text, str(file)), file)
                    with self.reading(file, "mend it, or move it away"):
                        self._add_read(*read)

    def add_file_if_lane(self, file: Path) -> None:
        """Add a file that was a lane file once, unless it has since gone or become something else."""
        if file not in self._files:
            self._files.add(file)
            with self.reading(file, "mend it, or move it away"):
                if exists(file) and file.is_file():
                    data = read_document(file).data
                    if not isinstance(data, dict) or data.keys() & {"engine", "model"}:
                        self.add_file(file)


def _yaml_files(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(file for file in folder.iterdir() if file.suffix.lower() in (".yaml", ".yml"))
    return []


def _lane_and_env(document: Document, file: Path) -> tuple[Lane, Any]:
    """Read the lane apart from its `env`, whose variables need not be set in this shell."""
    if not isinstance(document.data, dict):
        return lane_of(document, file), None
    return lane_of(Document(document.data | {"env": {}}, document.places), file), document.data.get("env")


def _files_of(source: Source) -> list[Path]:
    if source.repo and exists(source.index):
        listed_in(source.index)
    try:
        files = installed_files(source)
    except LanewrightError:  # a local model that is not there
        return []
    if files is None:  # what has come of its download so far
        return [paths.cache() / "models" / str(source.repo).replace("/", "--")]
    with suppress(LanewrightError):
        if files[0].suffix.lower() != ".gguf":
            files = [*files, Path(expected_model(source).argument)]  # its conversion
    return [*files, source.index]


def add_all_users(needs: Needs) -> None:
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
            if exists(home):
                _add_home(needs, home)
    needs.add_lanes_nearby()
    _add_processes(needs)


def _claimed(needs: Needs, file: Path) -> Path | None:
    with needs.reading(f"the claim {file}", "delete that file if what it names has gone for good"):
        claim = json.loads(file.read_bytes())
        reading.refuse_if_newer(claim["version"], claims.FORMAT_VERSION)
        if not exists(path := Path(claim["path"])) and not os.path.ismount(claim["mount"]):
            raise LanewrightError(f"it names {path}, and {claim['mount']} is not mounted")
        return path
    return None


def _add_processes(needs: Needs) -> None:
    """Add what running processes use, such as an engine started by hand from what `render` printed."""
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
    with needs.reading(home / paths.STORE_FILE, remedy):
        if home / paths.STORE_FILE in children(home):  # a link that leads nowhere counts
            with read_only(home / paths.STORE_FILE, reading.RUNS) as store:
                version = format_of(store)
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
    """Add every revision and parked run. Return each lane's file and current revision."""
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
        elif run.get("kind", "canary") in ("canary", "adapter") and run["verdict"] == "pass" and run["changes"]:
            stale = lane in settled and settled[lane] != identity(run["baseline"])
            if not stale and (lane in served or exists(Path(run["baseline"]["file"]))):
                _add_sides(needs, run, f"passed run {row['id']}{of}")


def _add_psyche(needs: Needs, folder: Path, reason: str) -> None:
    """Add a psyche's model, since any can be resumed. One on a served lane needs what production does."""
    with read_only(folder / reading.LIFE_FILE, reading.LIVES) as record:
        place = json.loads(record.execute("SELECT value FROM facts WHERE name = 'place'").fetchone()["value"])
    if place["lane"] and Path(place["lane"]).is_absolute():
        needs.add_file_if_lane(Path(place["lane"]))
    elif not (place["lane"] or place["url"]):
        from lanewright.psyche.place import SMALL_MODEL  # slow to import

        needs.add_lane(Lane(name="psyche", engine="llama.cpp", model=SMALL_MODEL), reason)
