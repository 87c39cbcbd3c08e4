"""Decide what each lane starts as when `serve` begins, so that one bad lane file does not keep the good ones down."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lanewright.config.document import Document, read_document
from lanewright.config.edit import with_edits
from lanewright.errors import LanewrightError, plain_errors
from lanewright.production import home, lanefile, proposal
from lanewright.production.proposal import Proposal
from lanewright.production.settings import DeclaredLane, applied, check_names
from lanewright.progress import Progress
from lanewright.redact import MASK
from lanewright.servers.devices import Device, find_device
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.launch.prepare import expected_launch
from lanewright.store.production import ProductionStore, Revision


@dataclass(frozen=True)
class LeftOutLane:
    """A lane file that cannot be used, and that has no revision to fall back on."""

    name: str
    file: Path
    error: LanewrightError
    cause: str  # the error, without the lane's secrets


class Startup:
    """Reads the lane files and prepares their launches, leaving out those that fail. It raises if none is left."""

    def __init__(self, store: ProductionStore, log: Progress) -> None:
        self._store, self._log = store, log
        self._lanes: list[DeclaredLane] = []
        self._left_out: list[LeftOutLane] = []

    def read(self, files: Sequence[Path]) -> None:
        lanes = []
        for file in dict.fromkeys(file.absolute() for file in files):
            with self._leaving_out(file):
                lanes.append(read_lane(self._store, file, self._log))
        self._lanes = self._without_name_clashes(lanes)
        self._require_any(self._lanes)

    def prepare(self) -> list[tuple[Proposal, Device]]:
        """Fetch each lane's build and model, and find its device."""
        prepared = []
        for declared in self._lanes:
            with self._leaving_out(declared.lane.path, declared):
                initial = initial_proposal(self._store, declared, self._log)
                prepared.append((initial, device_of(initial, self._store, self._log)))
        self._require_any(prepared)
        for each in self._left_out:
            self._log.warn(f"{each.file} is left out until it is mended and `serve` is restarted: {each.cause}")
        self._lanes = [initial.declared for initial, _ in prepared]
        return prepared

    @property
    def left_out(self) -> list[LeftOutLane]:
        """The lanes left out, each under a unique name: its own, or else its file's path."""
        taken = {name for declared in self._lanes for name in _names(declared)}
        named = []
        for each in self._left_out:
            named.append(replace(each, name=str(each.file)) if each.name in taken else each)
            taken.add(each.name)
        return named

    @contextmanager
    def _leaving_out(self, file: Path, declared: DeclaredLane | None = None) -> Iterator[None]:
        try:
            with plain_errors():
                yield
        except LanewrightError as error:
            name = declared.lane.name if declared else _name_written_in(file) or file.stem
            cause = lane_redactor(declared.lane).text(str(error)) if declared else str(error)
            self._left_out.append(LeftOutLane(name, file, error, cause))

    def _require_any(self, lanes: Sequence[object]) -> None:
        if not lanes:
            *others, last = self._left_out
            for each in others:
                self._log.warn(each.cause)
            raise last.error

    def _has_served(self, declared: DeclaredLane) -> bool:
        return self._store.current(declared.lane.name) is not None

    def _is_file_on_record(self, declared: DeclaredLane) -> bool:
        known = self._store.file(declared.lane.name)
        return known is not None and known[0].resolve() == declared.lane.path.resolve()

    def _without_name_clashes(self, lanes: list[DeclaredLane]) -> list[DeclaredLane]:
        """Resolve clashes of names. A lane that has served keeps its name, and new lanes that clash are left out."""
        served: dict[str, DeclaredLane] = {}
        for declared in sorted(filter(self._has_served, lanes), key=self._is_file_on_record, reverse=True):
            served.setdefault(declared.lane.name, declared)
        taken, kept = set(served), {}
        for declared in served.values():
            kept[declared.lane.path] = self._without_taken_names(declared, taken)
        new = [declared for declared in lanes if declared.lane.path not in kept]
        rivals = [*kept.values(), *new]
        for declared in new:
            with self._leaving_out(declared.lane.path, declared):
                check_names([declared])
                for rival in rivals:
                    if rival is not declared and set(_names(rival)) & set(_names(declared)):
                        check_names([rival, declared])
                kept[declared.lane.path] = declared
        return [kept[declared.lane.path] for declared in lanes if declared.lane.path in kept]

    def _without_taken_names(self, declared: DeclaredLane, taken: set[str]) -> DeclaredLane:
        """Add the lane's aliases and retired names to `taken`, and drop those that were there already."""
        for key in ("aliases", "retired"):
            names = getattr(declared.lane.serve, key)
            free = [name for name in dict.fromkeys(names) if name not in taken]
            for name in set(names) - set(free):
                self._log.warn(f"{declared.lane.where('serve', key)}: {name!r} is ignored, since it is used twice")
            taken.update(free)
            if len(free) < len(names):
                document = replace(declared.document, data=with_edits(declared.document.data, {("serve", key): free}))
                without = DeclaredLane.of(document, declared.lane.path, declared.settings)
                declared = replace(without, is_fallback=declared.is_fallback)
        return declared


def _names(declared: DeclaredLane) -> tuple[str, ...]:
    return declared.lane.name, *declared.lane.serve.aliases, *declared.lane.serve.retired


def read_lane(store: ProductionStore, path: Path, log: Progress) -> DeclaredLane:
    """Load the lane file. If it is invalid, fall back to the last promoted revision."""
    try:
        return DeclaredLane.read(path)
    except LanewrightError as error:
        if (declared := _last_known_good(store, path.absolute())) is None:
            raise
        _refuse_edit(store, declared, str(error), log)
        return declared


def initial_proposal(store: ProductionStore, declared: DeclaredLane, log: Progress) -> Proposal:
    """Finish whatever a kill left half done, and return what the lane is to start as."""
    lane = declared.lane
    store.close_unfinished(lane.name)
    current, known = store.current(lane.name), store.file(lane.name)
    if current and declared.is_fallback and declared.masked != current.settings:  # it lacks a secret or a variable
        return _unready(declared, current)
    if current and known:
        store.file_holds(lane.name, lane.path, known[1])
        if known[1] != current.number:
            written = lanefile.catch_up(store, lane.name, [], log)
            declared = DeclaredLane.read(lane.path) if written else proposal.at_revision(declared, current)
    if lane.twin.device != "auto" and not lane.serve.device:
        log.warn(f"{lane.name} runs on its twins' device, {lane.twin.device}; serve.device gives it one of its own")
    if lane.twin.host and not lane.serve.host:
        log.warn(f"{lane.name} runs on its twins' host, {lane.twin.host}; serve.host gives it one of its own")
    try:
        with plain_errors():
            initial = proposal.prepared("edit" if current else "declare", declared, current, log)
    except LanewrightError as error:
        if current is None:
            raise
        if declared.masked != current.settings:
            _refuse_edit(store, declared, lane_redactor(lane).text(str(error)), log)
        return _unready(proposal.at_revision(declared, current), current)
    for hazard in initial.launch.known_issues():
        log.warn(initial.launch.redactor.text(hazard))
    return initial


def device_of(initial: Proposal, store: ProductionStore, log: Progress) -> Device:
    """Find the lane's device. For a lane that has served before, a missing host or card is only a warning."""
    lane = initial.launch.lane
    try:
        return find_device([lane], log)
    except LanewrightError as error:
        if store.current(lane.name) is None:
            raise
        log.warn(f"{lane.name}: {error}")
        return Device(lane.twin.host, ())


def _unready(declared: DeclaredLane, current: Revision) -> Proposal:
    """Return a proposal with no prepared launch, so that if the revision cannot start either, only this lane fails."""
    return Proposal("edit", declared, expected_launch(declared.in_production)[0], current.described, runnable=False)


def _refuse_edit(store: ProductionStore, declared: DeclaredLane, why: str, log: Progress) -> None:
    """Warn of an unusable file, and record that. The reason may quote the file, so it stays out of the history."""
    lane = declared.lane
    log.warn(f"{lane.name}: its file cannot be used, so it starts as its promoted revision: {why}")
    store.close_unfinished(lane.name)
    with store.unless_disk_full():
        store.append(lane.name, "edit", "failed", {"cause": f"{lane.path} cannot be used; `lanewright drift` says why"})


def _last_known_good(store: ProductionStore, path: Path) -> DeclaredLane | None:
    """Rebuild a lane from its current revision, taking what a revision does not hold from the file if possible.

    The result lacks any secret that the file no longer gives, and so may be fit only to be shown as failed.
    """
    written = _what_can_be_read(path)
    name = written.data.get("name") or _last_served_from(store, path)
    if name not in store.lanes() or (current := store.current(name)) is None:
        return None
    secret = [key for key, value in current.settings.items() if MASK in json.dumps(value)]
    settings = applied(current.settings, {key: _written_at(written.data, key) for key in secret})
    bare = {key: value for key, value in settings.items() if not key.startswith(("env.", "args"))}
    last = _as_it_last_ran(name, current)
    for document, chosen in ((written, settings), (last, settings), (last, bare)):
        with suppress(LanewrightError):
            return replace(DeclaredLane.of(document, path, chosen), is_fallback=True)
    return None


def _name_written_in(path: Path) -> str | None:
    name = _what_can_be_read(path).data.get("name")
    return name if isinstance(name, str) and name.isprintable() else None


def _what_can_be_read(path: Path) -> Document:
    with suppress(LanewrightError):
        if isinstance((document := read_document(path)).data, dict):
            return document
    return Document({})


def _written_at(data: Any, setting: str) -> Any:
    for key in setting.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _last_served_from(store: ProductionStore, path: Path) -> str | None:
    """Return the lane that this file last served. A file has had several if its lane was renamed."""
    names = [name for name in store.lanes() if (file := store.file(name)) and file[0].resolve() == path.resolve()]
    started = {process.notes["lane"]: process.folder.name for process in home.processes()}
    return max(names, key=lambda name: started.get(name, ""), default=None)


def _as_it_last_ran(name: str, current: Revision) -> Document:
    """Return the sections that make no revision, such as `serve` and `twin`, as the lane's last engine had them."""
    engines = home.processes(name)
    lane = (engines[-1].notes["described"] if engines else current.described)["settings"]
    twin = lane["twin"] | {"production": None}  # which only a canary runs, and which may be masked
    return Document({"name": name, "serve": lane["serve"], "gate": lane["gate"], "twin": twin})
