"""Which files a lane, or the record of one, leads to. Where in doubt, it leads to more."""

from __future__ import annotations

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.config.document import Document, parse_document, read_document, read_text
from lanewright.config.load import lane_of
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.resolve import Source, expected_model, files_at_hand, locate
from lanewright.servers.launch.builds import expected_build
from lanewright.upkeep.reading import DAMAGE, is_there, listed_in, why

_MOST_LINKS = 40  # as many as the kernel follows


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)


def _pieces(text: str) -> set[str]:
    """Whatever in it might be a path: it may be a command, a --flag=value or a volume."""
    words = {text, *text.split()}
    with suppress(ValueError):
        words.update(shlex.split(text))
    pieces = words | {piece for word in words for piece in re.split("[=:,]", word)}
    return {os.path.expanduser(os.path.expandvars(piece)) for piece in pieces if piece}  # noqa: PTH111 - ~nobody


def _hops(path: Path) -> Iterator[Path]:
    """The path and each link that it goes through, with no link in their folders."""
    with suppress(OSError, RuntimeError, ValueError):  # the last is no link, or the text is no path
        for _ in range(_MOST_LINKS):
            yield (path := Path(os.path.normpath(path.parent.resolve() / path.name)))
            path = path.parent / path.readlink()


class Needs:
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
            self.unknown.append(f"cannot tell what {what} needs ({why(error)}); {own or remedy}")

    def add(self, path: Path, reason: str) -> None:
        for hop in _hops(path):
            if any(hop.is_relative_to(root) for root in self._roots):
                self._reasons[hop][reason] = None

    def of(self, places: Iterable[Path]) -> list[str]:
        """Why these, something in them, or a folder around them is needed."""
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
        """A side of a run, or a revision: the very files that it ran, and those that its names lead to now."""
        lane = Lane.model_validate(described["settings"]).read_from(Path(described["file"]), {})
        self.add_mentioned([described["argv"], described["model"], described["knobs"]], lane.folder, reason)
        self.add_lane(lane, reason)

    def add_file(self, file: Path) -> None:
        """Raises if it cannot be read as a lane."""
        self._add_read(*_lane_and_env(read_document(file), file))

    def _add_read(self, lane: Lane, env: Any) -> None:
        self.add_mentioned(env, lane.folder, reason := f"lane file {lane.path}")
        self.add_lane(lane, reason)

    def add_lanes_nearby(self) -> None:
        """Those in this folder and beside a known one: they may be new, imported, or an old one renamed."""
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
        """One that was a lane file once, and may since have gone or become something else."""
        if file not in self._files:
            self._files.add(file)
            with self.reading(file, "mend it, or move it away"):
                if is_there(file) and file.is_file():
                    data = read_document(file).data
                    if not isinstance(data, dict) or data.keys() & {"engine", "model"}:
                        self.add_file(file)


def _yaml_files(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(file for file in folder.iterdir() if file.suffix.lower() in (".yaml", ".yml"))
    return []


def _lane_and_env(document: Document, file: Path) -> tuple[Lane, Any]:
    """Apart, since its variables need not be set in this shell."""
    if not isinstance(document.data, dict):
        return lane_of(document, file), None
    return lane_of(Document(document.data | {"env": {}}, document.places), file), document.data.get("env")


def _files_of(source: Source) -> list[Path]:
    if source.repo and is_there(source.index):
        listed_in(source.index)
    try:
        files = files_at_hand(source)
    except LanewrightError:  # a local model that is not there
        return []
    if files is None:  # what has come of its download so far
        return [paths.cache() / "models" / str(source.repo).replace("/", "--")]
    with suppress(LanewrightError):
        if files[0].suffix.lower() != ".gguf":
            files = [*files, Path(expected_model(source).argument)]  # its conversion
    return [*files, source.index]
