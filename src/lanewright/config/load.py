"""From a file and any changes by --set, --flag and --without to a checked lane."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lanewright.config import messages
from lanewright.config.document import Document, Keys, parse_document, read_document, spelt_key
from lanewright.config.flags import dropped_flags, is_flag_change, with_flag
from lanewright.config.variables import read_env_file
from lanewright.engines.base import Engine
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane, place_of

_SETTABLE = ("model", "args", "env", "build", "knobs")
_VARIABLE = re.compile(r"\$\$|\$\{(\w+)(?::-((?:(?!\$\{)[^}])*+))?\}")


def load_lane(path: Path, changes: Sequence[str] = ()) -> Lane:
    return lane_of(read_document(path), path, changes)


def lane_of(document: Document, path: Path, changes: Sequence[str] = ()) -> Lane:
    if not isinstance(document.data, dict):
        raise LanewrightError(
            "the file is empty" if document.data is None else "this is not a lane file",
            where=f"{path}:1",
            remedy="a lane needs the lines `name: …`, `engine: …` and `model: …`",
        )
    own_args = document.data.get("args")
    for change in filterfalse(is_flag_change, changes):
        _apply(document, change)
    try:
        lane = Lane.model_validate(tidied(document))
    except ValidationError as error:
        raise messages.invalid(error, document.places) from None
    lane.read_from(path, document.places)
    engine = _engine(lane)
    for section, host in (("twin", lane.twin.host), ("serve", lane.serve.host)):
        if host and not (lane.build.executable or lane.build.container or lane.build.launcher):
            raise LanewrightError(
                f"{section}.host is set, and no engine is installed on another machine",
                where=lane.where(section, "host"),
                remedy="say what runs there, with build.container or build.executable",
            )
    knobs = _typed_knobs(lane, engine, document)
    lane = lane.model_copy(update={"engine": engine.name, "knobs": knobs, "env": _expanded_env(lane)})
    if (container := lane.build.container) and not (container.command or container.entrypoint):
        container = container.model_copy(update={"command": engine.image_command(container.image)})
        lane = lane.model_copy(update={"build": lane.build.model_copy(update={"container": container})})
    if document.data.get("args") is not own_args:
        lane = _noting_dropped_flags(lane, engine, own_args)
    for change in filter(is_flag_change, changes):
        lane = with_flag(lane, engine, change)
    return lane


def _noting_dropped_flags(lane: Lane, engine: Engine, own_args: Any) -> Lane:
    words = own_args.split() if isinstance(own_args, str) else own_args if isinstance(own_args, list) else []
    if dropped := dropped_flags(list(map(str, words)), lane.args, engine):
        return lane.warning_of(
            f"--set args replaces all of args, and so drops {', '.join(dropped)}; --flag and --without change one flag"
        )
    return lane


def _apply(document: Document, change: str) -> None:
    name, equals, text = change.partition("=")
    name, text = name.strip(), text.strip()
    where = f"--set {name}"
    if not equals or not name:
        raise LanewrightError("a change needs a name and a value", where=where, remedy="write --set KNOB=VALUE")
    first, _, rest = ("build.container.image" if name.lower() == "image" else name).partition(".")
    first = first.lower()
    if first in Lane.model_fields and first not in _SETTABLE:
        raise LanewrightError(f"{first} is not part of a change", where=where, remedy="edit it in the lane file")
    keys: Keys = (first,) if first in _SETTABLE else ("knobs", first)
    for key in filter(None, rest.split(".")):
        keys = (*keys, spelt_key(keys, key))
    try:
        structured = text[:1] in ("[", "{") and first != "env"
        value = parse_document(text, where).data if structured else text if text not in ("", "null") else None
    except LanewrightError as error:
        error.where = where
        raise
    section = document.data
    for key in keys[:-1]:
        if not isinstance(section.get(key), dict):
            section[key] = {}
        section = section[key]
    section[keys[-1]] = value
    document.places = {known: place for known, place in document.places.items() if known[: len(keys)] != keys}
    document.places[keys] = where


def tidied(document: Document) -> dict[str, Any]:
    """Accept the other natural spellings of a value."""
    data = dict(document.data)
    if isinstance(data.get("env"), dict):
        data["env"] = {name: value for name, value in data["env"].items() if value is not None}
    if isinstance(data.get("args"), str):
        data["args"] = _split(data["args"], document, "args")
    if isinstance(data.get("env_file"), str):
        data["env_file"] = [data["env_file"]]
    if isinstance(data.get("build"), dict) and data["build"].get("container"):
        data["build"] = data["build"] | {"container": _tidied_container(data["build"]["container"], document)}
    for section in (data[name] for name in ("twin", "serve") if isinstance(data.get(name), dict)):
        if isinstance(section.get("device"), list):
            section["device"] = ",".join(map(str, section["device"]))
        for key in section.keys() & {"device", "schedule", "sleep"}:
            section[key] = section[key] and str(section[key]).lower().replace(" ", "")
        for key in section.keys() & {"aliases", "retired"}:
            section[key] = section[key].split(",") if isinstance(section[key], str) else section[key]
    return data


def _tidied_container(written: Any, document: Document) -> Any:
    if not isinstance(written, dict):
        return {"image": written} if isinstance(written, str) else written
    container = dict(written)
    for key in (key for key, value in written.items() if isinstance(value, str)):
        if key in ("entrypoint", "command", "options"):
            container[key] = _split(written[key], document, "build", "container", key)
        elif key in ("mounts", "devices"):
            container[key] = [written[key]]
    if gpus := written.get("gpus"):
        listed = ",".join(map(str, gpus)) if isinstance(gpus, list) else str(gpus)
        container["gpus"] = "all" if listed.lower() == "all" else listed.replace(" ", "")
    return container


def _split(text: str, document: Document, *keys: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        what, where = f"{'.'.join(keys)} has an open quote", place_of(document.places, keys)
        raise LanewrightError(what, where=where, remedy="close it, or write a list") from error


def _engine(lane: Lane) -> Engine:
    name = re.sub(r"^llama[-_ ]?cpp$", "llama.cpp", lane.engine.lower())
    if name not in ENGINES:
        raise LanewrightError(
            f"unknown engine {lane.engine!r}", where=lane.where("engine"), remedy=messages.suggestion(name, ENGINES)
        )
    return ENGINES[name]


def _typed_knobs(lane: Lane, engine: Engine, document: Document) -> dict[str, Any]:
    typed = {}
    for name, value in lane.knobs.items():
        if name not in engine.knobs:
            raise messages.unknown_knob(name, engine, lane.where("knobs", name))
        if value is None:
            continue
        try:
            typed[name] = engine.knobs[name].typed(value)
        except ValidationError as error:
            problem = messages.invalid(error, document.places, ("knobs", name))
            problem.remedy = messages.other_engines_type(name, value, engine) or problem.remedy
            raise problem from None
    return typed


def _expanded_env(lane: Lane) -> dict[str, str]:
    known = dict(os.environ)
    for position, file in enumerate(lane.env_file):
        path = lane.folder / os.path.expanduser(file)  # noqa: PTH111 - Path.expanduser raises for ~nobody
        if (values := read_env_file(path)) is None:
            where = lane.where("env_file", str(position))
            raise LanewrightError(f"cannot read {path}", where=where, remedy="check the path and its permissions")
        known |= values

    def expand(name: str, match: re.Match[str]) -> str:
        if match[2] is not None:
            return known.get(match[1]) or match[2]
        if match[1] and match[1] not in known:
            raise LanewrightError(
                f"${{{match[1]}}} is not set", where=lane.where("env", name), remedy="export it, or write $$ for a $"
            )
        return known[match[1]] if match[1] else "$"

    return {name: _VARIABLE.sub(partial(expand, name), value) for name, value in lane.env.items()}
