"""Find the files that a lane names, and say how its engine must name them."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from lanewright.engines.base import Engine
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.resolve import Model, Source, locate
from lanewright.models.selection import split_parts
from lanewright.servers.containers.described import described_run
from lanewright.servers.containers.mounts import Mounts, read_only

FindModel = Callable[[Source, str], Model]  # each is also given the place of the setting
FindFile = Callable[[Path, str], Model]

_MODEL_FILES = (".gguf", ".jinja", ".safetensors")


def _mounts(lane: Lane) -> Mounts:
    return Mounts(described_run(lane).options if lane.build.container and not lane.twin.host else ())


def on_host(lane: Lane, name: str) -> str | None:
    """Return a lane's name for a file as this machine spells it, or None if only the engine can open it."""
    if lane.twin.host:
        return None
    mount = _mounts(lane).holding(name)
    if mount is None:
        return name
    path = _mounts(lane).host_path(name)
    if path is None or not os.access(mount.source or "", os.R_OK):
        return None
    # A link may lead to a path inside the container, and a folder may be closed to this user.
    hidden = any(os.path.lexists(part) and not os.access(part, os.R_OK) for part in (path, *path.parents))
    return None if hidden else str(path)


@dataclass
class FileFinder:
    """Finds a lane's models and files, and notes the mounts that a container needs for them."""

    lane: Lane
    engine: Engine
    find_model: FindModel
    find_file: FindFile
    mounts: dict[str, None] = field(default_factory=dict)  # that the files found so far need, in order

    def model(self, name: str, where: str) -> Model:
        if (here := on_host(self.lane, name)) is None:
            return Model(name)
        try:
            source = locate(here, self.engine.model_format, self.lane.folder)
            # Such an engine may see files that this machine does not, and may fetch a hub model by itself.
            out_of_reach = not source.path.exists() if source.path else self.engine.fetches_models
            if self.lane.runs_elsewhere and out_of_reach and here == name:
                return Model(name)
            return self._for_engine(self.find_model(source, where), name, here)
        except LanewrightError as error:
            raise error.at(where) from None

    def file(self, name: str, where: str) -> Model:
        if (here := on_host(self.lane, name)) is None:
            return Model(name)
        path = self._path(here)
        if self.lane.runs_elsewhere and here == name and not path.exists():
            return Model(name)
        return self._for_engine(self.find_file(path, where), name, here)

    def in_args(self) -> dict[str, str]:
        """Return the host's model files that args names, each as the lane's container sees it."""
        if not self.lane.build.container:
            return {}
        names = [word for word in self.lane.args if word.endswith(_MODEL_FILES) and on_host(self.lane, word) == word]
        return {name: self.shown(self._path(name)) for name in names if os.access(self._path(name), os.R_OK)}

    def _path(self, name: str) -> Path:
        return self.lane.folder / (Path.home() / name[2:] if name.startswith("~/") else name)

    def _for_engine(self, found: Model, name: str, here: str) -> Model:
        if found.argument == here != name:
            return replace(found, argument=name)
        return replace(found, argument=self.shown(Path(found.argument))) if os.path.isabs(found.argument) else found  # noqa: PTH117

    def shown(self, path: Path) -> str:
        """Return the engine's name for a path of the host, and note the mounts that a container needs for it."""
        if not self.lane.build.container:
            return str(path)
        path = Path(os.path.normpath(path))
        if path.is_dir():
            # A hub snapshot is a folder of links to files outside it.
            links = [entry for entry in path.iterdir() if entry.is_symlink() and entry.exists()]
            if not links and (inside := _mounts(self.lane).inside_path(path)):
                return inside
            path = path.resolve()
            targets = [path, *(Path(os.path.normpath(path / link.readlink())) for link in links)]
        elif inside := _mounts(self.lane).inside_path(path):
            return inside
        else:
            targets = [path.with_name(name) for name in split_parts(path.name)]
        self.mounts |= dict.fromkeys(read_only(target.resolve(), target) for target in targets)
        return str(path)
