"""The models of a llama-swap config."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from lanewright.config.variables import Variables, literal
from lanewright.errors import LanewrightError
from lanewright.importers import windows
from lanewright.importers.command import EngineStart, Found, Source, starts_in
from lanewright.importers.compose_files import as_list
from lanewright.importers.recognise import without_comments
from lanewright.importers.shell.programs import name_of

_MACRO = re.compile(r"\$\{([\w.-]+)\}")
_READ = "cmd macros env aliases ttl".split()
# How llama-swap reaches, stops and lists the model.
_NOT_FOR_A_LANE = "proxy checkEndpoint cmdStop name description useModelName".split()


def starts(source: Source) -> Found:
    document, found, budget = source.document(), Found(), Variables()
    for model in document.data["models"]:
        where = document.places.get(("models", model), source.name)
        try:
            found[model] = _start(document.data, model, where, source, budget)
        except LanewrightError as error:
            found[model] = error.at(where)
        except (AttributeError, LookupError, TypeError, ValueError):
            remedy = "give it a `cmd:` with its quotes closed, and lists for `env:` and `aliases:`"
            found[model] = LanewrightError("this is not a model that llama-swap can start", where=where, remedy=remedy)
    return found


def _start(data: Mapping[str, Any], model: str, where: str, source: Source, budget: Variables) -> EngineStart:
    settings = data["models"][model]
    pairs = (_with_macros(entry, data, model, budget).partition("=") for entry in settings.get("env") or ())
    env = {name: _with_variables(value) for name, _, value in pairs}
    words = [_with_variables(word) for word in words_of(_with_macros(settings["cmd"], data, model, budget))]
    started, _ = starts_in(words, where, source.folder, env)
    if not started:
        program = name_of(words[0]) if words else "nothing"
        remedy = "import the script or command that starts the engine, or compare it by URL"
        raise LanewrightError(f"{model} runs {program}, which is not an engine here", remedy=remedy)
    if isinstance(start := next(iter(started.values())), LanewrightError):
        raise start
    aliases = [each["id"] if isinstance(each, dict) else each for each in as_list(settings.get("aliases") or [])]
    start.service, start.names = model, [model, *map(str, aliases)]
    ttl = int(settings.get("ttl") or -1)
    ttl = int(data.get("globalTTL") or 0) if ttl < 0 else ttl
    start.fields["serve"] = {"group": _group(data, model), "idle_timeout": min(ttl, 86_400)}
    start.notes += _notes(data, settings)
    return start


def _group(data: Mapping[str, Any], model: str) -> str | None:
    """Name the lanes that take turns with this one. An exclusive group unloads the others, so they are one group."""
    if len(data["models"]) == 1:
        return None
    groups: dict[str, Any] = data.get("groups") or {}
    name = next((name for name, each in groups.items() if model in (each.get("members") or ())), "")
    group = groups.get(name, {})
    is_on = {
        key: str(group.get(key, key != "persistent")).lower() == "true" for key in ("swap", "exclusive", "persistent")
    }
    if not is_on["swap"]:
        return None
    return "swap" if is_on["exclusive"] and not is_on["persistent"] else name


def _notes(data: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[str]:
    for key in (key for key, value in settings.items() if value and key not in (*_READ, *_NOT_FOR_A_LANE)):
        yield f"the model's `{key}` was not carried over" + ": clients must send those parameters" * (key == "filters")
    if data.get("apiKeys"):
        yield "llama-swap's `apiKeys` were not carried over: give them to `lanewright serve`"
    if data.get("matrix") or data.get("routing"):
        yield "which models may run together was not carried over: lanes of one serve.group take turns"


def command_of(data: Mapping[str, Any], model: str) -> str:
    """Return a model's `cmd` with its macros filled in, except ${PORT} and ${env.NAME}."""
    return _with_macros(data["models"][model]["cmd"], data, model, Variables())


def _with_macros(text: str, data: Mapping[str, Any], model: str, budget: Variables) -> str:
    macros = {**(data.get("macros") or {}), **(data["models"][model].get("macros") or {}), "MODEL_ID": model}

    def value(match: re.Match[str]) -> str:
        if match[1] not in macros and match[1] != "PORT" and not match[1].startswith("env."):
            raise LanewrightError(f"there is no macro {match[1]!r}", remedy="add it under `macros:`")
        filled = without_comments(macros.get(match[1], match[0]) or "")
        budget.spend(len(filled))
        return filled

    text = without_comments(text)
    for _ in range(20):  # a macro may hold others
        text, before = _MACRO.sub(value, text), text
        if text == before:
            return text
    raise LanewrightError("a macro holds itself", remedy="write its value out")


def _with_variables(word: str) -> str:
    pieces = re.split(r"\$\{env\.(\w+)\}", word)
    return "".join(f"${{{piece}}}" if at % 2 else literal(piece) for at, piece in enumerate(pieces))


def words_of(command: str) -> list[str]:
    """Split a `cmd` as llama-swap does, by Windows's rules if it has that system's paths. Raises ValueError."""
    command = re.sub(r"(?m)\\[ \t]*$", " ", without_comments(command))
    return windows.words_of(command) if windows.LOOKS_LIKE_IT.search(command) else shlex.split(command)
