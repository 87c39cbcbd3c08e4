"""Find the servers that a repository describes, and pair each with what it was before the pull request."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lanewright.action.checkout import Checkout
from lanewright.config.document import Document, read_document, read_text
from lanewright.config.load import lane_of, tidied
from lanewright.errors import LanewrightError
from lanewright.importers import compose
from lanewright.importers.command import EngineStart, Source
from lanewright.importers.container import readable_text
from lanewright.importers.lane import movable_lane_of
from lanewright.importers.starts import find_starts, kind_of
from lanewright.lane import Lane

# What decides how the engine runs. The rest of a lane is about canaries and the gateway.
_ENGINE_FIELDS = {"engine", "model", "knobs", "args", "env", "build"}
_LANE_KEYS = [re.compile(rf"""(?im)(^|^ *")["']?{key}["']? *:""") for key in ("engine", "model")]
_PATH_IN_A_WORD = (re.compile(r"[^:=,]+"), re.compile(r"[^:=,\s]+"))  # of a mount or a flag; of a command


@dataclass
class Described:
    """A lane file, or an engine in a compose file, on one side of the pull request."""

    file: Path  # as it is, or was, in the checkout
    service: str
    lane: Lane | LanewrightError
    recipe: str = ""  # what its image is built from, if Compose builds it
    notes: list[str] = field(default_factory=list)

    def runs_as(self, other: Described) -> bool:
        return self._how_it_runs() == other._how_it_runs()

    def _how_it_runs(self) -> object:
        if isinstance(self.lane, LanewrightError):
            return self.lane.what
        return self.lane.model_dump(include=_ENGINE_FIELDS), self.recipe


Pair = tuple[Described | None, Described | None]


def changed_servers(checkout: Checkout, patterns: Sequence[str], settings: dict[str, Any]) -> list[Pair]:
    """Return each server that is new, gone or different. An edit of a file that it only refers to counts too."""
    kinds = {file: _kind(checkout.before(file)) or _kind(file) for file in checkout.files(patterns)}
    files = [file for file, kind in kinds.items() if kind]
    if not files:
        what = f"no compose file or lane file matches {', '.join(patterns)}"
        raise LanewrightError(what, where="files", remedy="give their paths from the repository's root")
    reader = _Reader(checkout, checkout.changed - set(files), settings)
    before = [server for file in files for server in reader.read(file, kinds[file], is_old=True)]
    after = [server for file in files for server in reader.read(file, kinds[file], is_old=False)]

    def is_same(old: Described, new: Described) -> bool:
        is_unreadable_edit = isinstance(new.lane, LanewrightError) and new.file in checkout.changed
        return old.runs_as(new) and not is_unreadable_edit

    return [(old, new) for old, new in _paired(before, after) if not (old and new and is_same(old, new))]


def _kind(file: Path) -> str | None:
    text = readable_text(file) or ""
    if all(key.search(text) for key in _LANE_KEYS):
        return "lane"
    is_override = file.stem.endswith(".override")  # it is read with its compose file
    return "compose" if text and kind_of(text) == "compose" and not is_override else None


def _paired(before: list[Described], after: list[Described]) -> Iterator[Pair]:
    """A server that was moved or renamed must meet its old self, or a rename would let any change through."""
    identities: Sequence[Callable[[Described], object]] = (
        lambda server: (server.file, server.service),
        lambda server: server.lane.name if isinstance(server.lane, Lane) else server.file,
        lambda server: server.lane.model if isinstance(server.lane, Lane) else server.file,
        lambda server: server.file,
    )
    for identity in identities:
        for new in list(after):
            if old := next((old for old in before if identity(old) == identity(new)), None):
                before.remove(old)
                after.remove(new)
                yield old, new
    if len(before) == len(after) == 1:
        yield before.pop(), after.pop()
    yield from ((None, new) for new in after)
    yield from ((old, None) for old in before)


class _Reader:
    def __init__(self, checkout: Checkout, assets: frozenset[Path], settings: dict[str, Any]) -> None:
        """`assets` are the changed files that a server may refer to, such as a chat template."""
        self.checkout, self.assets, self.settings = checkout, assets, settings
        self._folders = {folder for asset in assets for folder in asset.parents if folder.is_relative_to(checkout.root)}

    def read(self, file: Path, kind: str | None, *, is_old: bool) -> list[Described]:
        path = self.checkout.before(file) if is_old else file
        if not path.exists():
            return []
        try:
            if kind == "lane":
                return [Described(file, "", self._lane(read_document(path), file, is_old))]
            text = read_text(path)
            if not compose.starts(Source(text, str(path), path.parent, path)):
                return []
            starts = find_starts(text, str(path), path.parent, path)
        except LanewrightError as error:
            return [Described(file, "", error)]
        return [self._service(name, start, path, file, is_old) for name, start in starts.items()]

    def _service(
        self, name: str, start: EngineStart | LanewrightError, path: Path, file: Path, is_old: bool
    ) -> Described:
        if isinstance(start, LanewrightError):
            return Described(file, name, start)
        try:
            imported = movable_lane_of(start, path.parent, path)
            data = self.settings | {key: value for key, value in imported.lane.items() if value is not None}
            lane = self._lane(Document(data, {(): start.where}), file, is_old)
        except LanewrightError as error:
            return Described(file, name, error)
        losses = start.container.notes if start.container else []
        recipe = start.container.recipe if start.container else ""
        return Described(file, name, lane, recipe, [note for note in imported.notes if note in losses])

    def _lane(self, document: Document, file: Path, is_old: bool) -> Lane:
        if is_old and isinstance(document.data, dict):
            file = file if file.parent.is_dir() else self.checkout.before(file)
            document.data = {
                key: self._with_old_paths(value, file.parent) if key in (*_ENGINE_FIELDS, "env_file") else value
                for key, value in tidied(document).items()
            }
        return lane_of(document, file)

    def _with_old_paths(self, value: Any, folder: Path) -> Any:
        """Point at the copy for what the pull request changed. For the rest, both sides use the checkout."""
        if isinstance(value, dict):
            return {key: self._with_old_paths(item, folder) for key, item in value.items()}
        if isinstance(value, list):
            return [self._with_old_paths(item, folder) for item in value]
        if not isinstance(value, str):
            return value

        def old_path(word: re.Match[str]) -> str:
            path = Path(os.path.normpath(folder / word[0]))
            # A bare word, such as a knob's value, may happen to be the name of a folder.
            is_changed = path in self.assets or (path in self._folders and re.search("[./]", word[0]))
            return str(self.checkout.before(path)) if is_changed else word[0]

        value = value.replace(str(self.checkout.scratch), "")
        for pattern in _PATH_IN_A_WORD:
            value = pattern.sub(old_path, value)
        return value
