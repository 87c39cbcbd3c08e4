"""A lane as it last served, for when its file cannot be used."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewright.config.document import Document, read_document
from lanewright.errors import LanewrightError
from lanewright.production import home
from lanewright.production.settings import Declared, applied
from lanewright.redact import MASK
from lanewright.store.production import ProductionStore, Revision


def stand_in(store: ProductionStore, path: Path) -> Declared | None:
    """The revision's settings, with what a revision does not hold taken from the file where that can be done.

    It lacks any secret that the file no longer gives, and so may be fit only to be shown as failed.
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
            return replace(Declared.of(document, path, chosen), stands_in=True)
    return None


def name_written_in(path: Path) -> str | None:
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
    """A file has had several lanes if one was renamed."""
    names = [name for name in store.lanes() if (file := store.file(name)) and file[0].resolve() == path.resolve()]
    started = {process.notes["lane"]: process.folder.name for process in home.processes()}
    return max(names, key=lambda name: started.get(name, ""), default=None)


def _as_it_last_ran(name: str, current: Revision) -> Document:
    """An edit of `serve` or `twin` makes no revision, so its last engine knows those better."""
    engines = home.processes(name)
    lane = (engines[-1].notes["described"] if engines else current.described)["settings"]
    twin = lane["twin"] | {"production": None}  # which only a canary runs, and which may be masked
    return Document({"name": name, "serve": lane["serve"], "gate": lane["gate"], "twin": twin})
