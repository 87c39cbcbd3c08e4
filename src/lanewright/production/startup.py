"""Choose the lanes that `serve` starts, so that one bad lane file does not keep the good ones down."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lanewright.config.edit import with_edits
from lanewright.errors import LanewrightError, plain_errors
from lanewright.production.first import device_of, first_proposal, read_lane
from lanewright.production.proposal import Proposal
from lanewright.production.settings import Declared, check_names
from lanewright.production.stand_in import name_written_in
from lanewright.progress import Progress
from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.production import ProductionStore


@dataclass(frozen=True)
class LeftOut:
    """A lane file that cannot be used, and that has no revision to fall back on."""

    name: str
    file: Path
    error: LanewrightError
    cause: str  # the error, without the lane's secrets


class Startup:
    """Both steps raise if no lane is left."""

    def __init__(self, store: ProductionStore, log: Progress) -> None:
        self._store, self._log = store, log
        self._lanes: list[Declared] = []
        self._left_out: list[LeftOut] = []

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
                first = first_proposal(self._store, declared, self._log)
                prepared.append((first, device_of(first, self._store, self._log)))
        self._require_any(prepared)
        for each in self._left_out:
            self._log.warn(f"{each.file} is left out until it is mended and `serve` is restarted: {each.cause}")
        self._lanes = [first.declared for first, _ in prepared]
        return prepared

    @property
    def left_out(self) -> list[LeftOut]:
        """Each under a name that nothing else has: its own, or else its file's path."""
        taken = {name for declared in self._lanes for name in _names(declared)}
        named = []
        for each in self._left_out:
            named.append(replace(each, name=str(each.file)) if each.name in taken else each)
            taken.add(each.name)
        return named

    @contextmanager
    def _leaving_out(self, file: Path, declared: Declared | None = None) -> Iterator[None]:
        try:
            with plain_errors():
                yield
        except LanewrightError as error:
            name = declared.lane.name if declared else name_written_in(file) or file.stem
            cause = lane_redactor(declared.lane).text(str(error)) if declared else str(error)
            self._left_out.append(LeftOut(name, file, error, cause))

    def _require_any(self, lanes: Sequence[object]) -> None:
        if not lanes:
            *others, last = self._left_out
            for each in others:
                self._log.warn(each.cause)
            raise last.error

    def _has_served(self, declared: Declared) -> bool:
        return self._store.current(declared.lane.name) is not None

    def _is_file_on_record(self, declared: Declared) -> bool:
        known = self._store.file(declared.lane.name)
        return known is not None and known[0].resolve() == declared.lane.path.resolve()

    def _without_name_clashes(self, lanes: list[Declared]) -> list[Declared]:
        """A lane that has served keeps its name. Of new lanes that clash, none is given the other's requests."""
        served: dict[str, Declared] = {}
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

    def _without_taken_names(self, declared: Declared, taken: set[str]) -> Declared:
        """Add the lane's aliases and retired names to `taken`, and drop those that were there already."""
        for key in ("aliases", "retired"):
            names = getattr(declared.lane.serve, key)
            free = [name for name in dict.fromkeys(names) if name not in taken]
            for name in set(names) - set(free):
                self._log.warn(f"{declared.lane.where('serve', key)}: {name!r} is ignored, since it is used twice")
            taken.update(free)
            if len(free) < len(names):
                document = replace(declared.document, data=with_edits(declared.document.data, {("serve", key): free}))
                without = Declared.of(document, declared.lane.path, declared.settings)
                declared = replace(without, stands_in=declared.stands_in)
        return declared


def _names(declared: Declared) -> tuple[str, ...]:
    return declared.lane.name, *declared.lane.serve.aliases, *declared.lane.serve.retired
