"""Compare revisions of a lane: by their settings as written, and by their identity as run.

Settings are flat, as in `knobs.max_context`. A secret is no part of a revision: it is stored masked, and filled in with
whatever the lane file holds for it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewright.config.diff import Change, diff
from lanewright.config.document import Document, read_document
from lanewright.config.edit import Edits, with_edits
from lanewright.config.load import lane_of
from lanewright.errors import LanewrightError
from lanewright.lane import Container, Lane
from lanewright.models.digest import text_digest
from lanewright.redact import MASK, masked_env, same_but_for_masks
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.runs import Record

Settings = dict[str, Any]

_SECTIONS = ("engine", "model", "knobs", "args", "env", "build")
_REFERENCE = re.compile(r"\$\{\w+(:-)?\}")


def flat(lane: Mapping[str, Any]) -> Settings:
    build = lane["build"]
    ways = {f"build.{way}": build.get(way) or {} for way in ("launcher", "container")}
    if ways["build.container"]:
        ways["build.container"] = Container.model_validate(build["container"]).model_dump(
            mode="json", exclude_defaults=True
        )
    groups = {"knobs": lane["knobs"], "env": lane["env"], "build": build, **ways}
    settings = {"engine": lane["engine"], "model": lane["model"], "args": list(lane["args"]) or None}
    settings |= {f"{group}.{name}": value for group, values in groups.items() for name, value in values.items()}
    return {name: value for name, value in settings.items() if value is not None and name not in ways}


def delta(old: Mapping[str, Any], new: Mapping[str, Any]) -> Settings:
    """Return the new value of each setting that differs. None stands for one that is removed."""
    return {change.setting: change.candidate for change in diff(old, new)}


def differing(old: Settings, new: Settings) -> Settings:
    """Return `delta` less the settings that differ only in what is masked: a secret is no part of a revision."""
    return {name: value for name, value in delta(old, new).items() if not same_but_for_masks(old.get(name), value)}


def applied(settings: Settings, change: Settings) -> Settings:
    return {name: value for name, value in (settings | change).items() if value is not None}


def as_edits(settings: Settings) -> Edits:
    return {tuple(name.split(".")): value for name, value in settings.items()}


@dataclass(frozen=True)
class DeclaredLane:
    """A lane file, as it was when it was read."""

    document: Document
    lane: Lane
    is_fallback: bool = False  # for a file that cannot be used

    @classmethod
    def read(cls, path: Path) -> DeclaredLane:
        document = read_document(path.absolute())
        return cls(document, lane_of(document, path.absolute()))

    @classmethod
    def of(cls, document: Document, path: Path, settings: Settings) -> DeclaredLane:
        """Build a lane from the document, with these settings in place of its own."""
        rest = {key: value for key, value in document.data.items() if key not in _SECTIONS}
        document = Document(with_edits(rest, as_edits(settings)), document.places)
        return cls(document, lane_of(document, path))

    @property
    def settings(self) -> Settings:
        """The flat settings, with each ${NAME} left as it is written."""
        env = {name: self.document.data["env"][name] for name in self.lane.env}
        return flat(self.lane.model_dump(mode="json") | {"env": env})

    @property
    def masked(self) -> Settings:
        secret = {f"env.{name}" for name, value in masked_env(self.lane.env).items() if value == MASK}
        settings: Settings = lane_redactor(self.lane).data(self.settings)
        return settings | {name: MASK for name in secret if not _REFERENCE.fullmatch(settings[name])}

    def with_settings(self, settings: Settings) -> DeclaredLane:
        return self.of(self.document, self.lane.path, settings)

    @property
    def in_production(self) -> Lane:
        """The lane with production's device and host in its `twin` section, which is where a launch reads them."""
        serve, twin = self.lane.serve, self.lane.twin
        place = {"device": serve.device or twin.device, "host": serve.host or twin.host, "share_device": False}
        return self.lane.model_copy(update={"twin": twin.model_copy(update=place)})

    @property
    def key(self) -> str:
        """A digest that is the same for lanes that take the same memory."""
        twin = self.in_production.twin
        return text_digest(json.dumps([self.masked, str(self.lane.folder), twin.host, twin.device], sort_keys=True))


def check_names(lanes: Iterable[DeclaredLane]) -> None:
    taken: dict[str, str] = {}
    for lane in (declared.lane for declared in lanes):
        names = [(lane.name, lane.where("name"))]
        for key in ("aliases", "retired"):
            names += [(name, lane.where("serve", key, str(at))) for at, name in enumerate(getattr(lane.serve, key))]
        for name, where in names:
            if name in taken:
                raise LanewrightError(
                    f"the name {name!r} is also used at {taken[name]}", where=where, remedy="a name leads to one lane"
                )
            taken[name] = where


def readable(paths: Iterable[Path]) -> list[DeclaredLane]:
    found = []
    for path in dict.fromkeys(paths):
        try:
            found.append(DeclaredLane.read(path))
        except LanewrightError:
            continue
    return found


def unmasked(settings: Settings, sources: list[DeclaredLane]) -> Settings:
    """Fill in each secret from the first of the lane files that has it in the same place."""
    return {
        name: _with_secret(name, value, sources) if MASK in json.dumps(value) else value
        for name, value in settings.items()
    }


def _with_secret(name: str, value: Any, sources: list[DeclaredLane]) -> Any:
    for source in (source for source in sources if name in source.settings):
        if value in (source.masked[name], MASK):
            return source.settings[name]
        if isinstance(value, list | str):  # a command in which something else changed
            real = _words(source.settings[name])
            known = dict(zip(_placed(lane_redactor(source.lane).data(real)), real, strict=True))
            words = [known.get(place, place[1]) for place in _placed(_words(value))]
            if MASK not in "".join(words):
                return words if isinstance(value, list) else " ".join(words)
    raise LanewrightError(
        f"{name} holds a secret, which is never stored, and no lane file has it",
        where=str(sources[0].lane.path) if sources else None,
        remedy="write it in the lane file, best as ${NAME} under env, and try again",
    )


def _words(value: Any) -> list[str]:
    return value if isinstance(value, list) else str(value).split(" ")


def _placed(words: list[str]) -> list[tuple[str, str]]:
    """Pair each masked word with the flag before it."""
    return [(before if word == MASK else "", word) for before, word in zip(["", *words], words, strict=False)]


def identity(described: Record) -> Settings:
    """Return what the engine is given, with every file named by its digest and not by its path."""
    settings, build = flat(described["settings"]), described["build"]
    named = " ".join(filter(None, (build["label"], settings.get("build.version"))))
    return {
        **{
            name: value
            for name, value in settings.items()
            if name.startswith(("engine", "args", "env.", "build.l", "build.c"))
        },
        **{f"knobs.{name}": described["knob_digests"].get(name, value) for name, value in described["knobs"].items()},
        "model": described["model"]["digest"] or described["model"]["name"],
        "build": build["digest"] or named,
    }


def changes(old: Settings, new: Settings) -> list[Record]:
    """List the differences in the form that a run stores them, ignoring secrets."""
    return [
        Change(setting=name.removeprefix("knobs."), baseline=old.get(name), candidate=value).model_dump()
        for name, value in differing(old, new).items()
    ]
