"""The models of llama.cpp's router: the sections of a preset file, and the files of a folder."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lanewright.config.knobs import Flags
from lanewright.config.variables import expanded_text, literal
from lanewright.engines.flags import mentions
from lanewright.engines.llamacpp import LLAMACPP
from lanewright.engines.llamacpp.importing import ROUTER_VARIABLES, preset_words
from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart, Found, Source
from lanewright.importers.flags import overridden
from lanewright.models.resolve import HUB_NAME

SHARED = "*"
_FOR_THE_ROUTER = ("version", "load-on-startup", "stop-timeout", "dedup-cache-models")
_LINE = re.compile(r"\[[ \t]*+([^\]]+)\].*|([A-Za-z_][\w.-]*+)[ \t]*+=([^;#]*+).*|[;#].*|")
_COMPANION = re.compile(r"mmproj|^(mtp|dspark|dflash)-")
_USUALLY_LOADED = "4"  # --models-max


class Entry(NamedTuple):
    """One line of a preset."""

    key: str
    value: str
    line: int


def sections(text: str, name: str) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {"default": []}
    section = "default"
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if not (match := _LINE.fullmatch(line.strip())):
            raise LanewrightError("this is not a preset's line", where=f"{name}:{number}", remedy="write key = value")
        if match[1]:
            found[section := match[1].strip()] = []
        elif match[2] and match[2] != "version":
            found[section].append(Entry(match[2], match[3].strip(), number))
    return {section: entries for section, entries in found.items() if entries or section != "default"}


def starts(source: Source) -> Found:
    router = EngineStart(LLAMACPP, [], [], {}, source.name)
    router.notes.append("flags on the router's own command line outrank these: import that command to include them")
    return _models(router, sections(source.text, source.name), {}, source.name)


def is_router(start: EngineStart) -> bool:
    is_given = mentions(start.words, *ROUTER_VARIABLES.values()) or start.env.keys() & ROUTER_VARIABLES.keys()
    return start.engine is LLAMACPP and bool(is_given) and not mentions(start.words, *LLAMACPP.model_flags)


def routed(start: EngineStart, folder: Path) -> Found:
    """Return a start for each model of a router."""
    flags = Flags(start.words, LLAMACPP)
    given = {flag: "".join(flags.take(flag)) or start.env.get(name, "") for name, flag in ROUTER_VARIABLES.items()}
    file, models = expanded_text(given["--models-preset"]), expanded_text(given["--models-dir"])
    most = "".join(flags.take("--models-max")) or start.env.get("LLAMA_ARG_MODELS_MAX", _USUALLY_LOADED)
    flags.take("--models-autoload", "--no-models-autoload", "--models-memory-margin", *LLAMACPP.name_flags)
    env = {name: value for name, value in start.env.items() if not name.startswith("LLAMA_ARG_MODELS_")}
    text, here = start.read(file, folder) if file else "", start.path(models, folder) if models else None
    files = _in_folder(here, models) if here and here.is_dir() else {}
    if text is None or not (text or files):
        what = f"this is llama.cpp's router, and no model can be read here in {file if text is None else models}"
        remedy = "import where its files are, or import the preset file itself"
        raise LanewrightError(what, where=start.where, remedy=remedy)
    router = replace(start, words=flags.rest(), env=env, written=[], kind="router")
    router.fields = {"serve": {"group": "swap"}} if expanded_text(most) == "1" else {}
    return _models(router, sections(text, file), files, file)


def _in_folder(here: Path, written: str) -> dict[str, list[str]]:
    """Return the flags of each model that --models-dir would offer."""
    found = {file.stem: ["--model", f"{written}/{file.name}"] for file in sorted(here.glob("*.gguf"))}
    found = {name: words for name, words in found.items() if not _COMPANION.search(name)}
    for file in sorted(here.glob("*/*.gguf"), reverse=True):  # so that the first part of a split model is kept
        flag = "--mmproj" if "mmproj" in file.name else "--model-draft" if _COMPANION.search(file.name) else "--model"
        path = f"{written}/{file.parent.name}/{file.name}"
        found[file.parent.name] = overridden(LLAMACPP, found.get(file.parent.name, []), [flag, path])
    return {name: list(map(literal, words)) for name, words in found.items() if "--model" in words}


def _models(router: EngineStart, given: dict[str, list[Entry]], files: dict[str, list[str]], name: str) -> Found:
    def words(section: str) -> list[str]:
        entries = {entry.key: entry for entry in given.get(section, ()) if entry.key not in _FOR_THE_ROUTER}
        return [literal(word) for entry in entries.values() for word in preset_words(entry.key, entry.value)]

    found, shared = Found(), words(SHARED)
    for model in dict.fromkeys([*(section for section in given if section != SHARED), *files]):
        off = [preset_words(key, "true")[0] for key, value, _ in given.get(model, ()) if not preset_words(key, value)]
        inherited = [word for word in shared if word not in off]
        flags = Flags(overridden(LLAMACPP, inherited, files.get(model, []), words(model), router.words), LLAMACPP)
        aliases = [alias.strip() for value in flags.take(*LLAMACPP.name_flags) for alias in value.split(",")]
        entries, notes, own = given.get(model, []), list(router.notes), flags.rest()
        where = f"{name}:{entries[0].line}" if entries else router.where
        if left := [entry.key for entry in (*given.get(SHARED, ()), *entries) if entry.key in _FOR_THE_ROUTER]:
            notes.append(f"{', '.join(dict.fromkeys(left))}: only for the router, and not carried over")
        if not mentions(own, *LLAMACPP.model_flags):
            own = ["--hf-repo", model, *own] if HUB_NAME.fullmatch(model) else own
            notes.append(f"[{model}] names no file, so the router finds it in its cache or its --models-dir")
        start = replace(router, words=own, where=where, notes=notes, service=model, names=[model, *aliases])
        found[model] = replace(start, written=own)
    return found
