"""Say what is wrong with a lane in the user's terms."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from lanewright.config.document import Keys
from lanewright.engines.base import Engine
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane, place_of

_EXPECTED = {
    "int_parsing": "a whole number, such as 4096",
    "int_type": "a whole number, such as 4096",
    "float_parsing": "a number, such as 0.15",
    "float_type": "a number, such as 0.15",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "one piece of text, in quotes if it holds brackets or braces",
    "string_too_short": "some text",
    "dict_type": "indented `key: value` lines",
    "model_type": "indented `key: value` lines",
    "list_type": "a list, such as [1, 2]",
    "tuple_type": "a list, such as [a, b]",
    "byte_size": "a size, such as 4GiB",
    "byte_size_unit": "a size, such as 4GiB",
}
_PATTERNS = {
    "name": "letters, digits, dots, hyphens and underscores",
    "version": "a version, such as 9222 or 0.32.0",
    "device": "auto, cpu or GPU numbers, such as 0,1",
    "gpus": "all, or GPU numbers or UUIDs, such as 0,1",
    "image": "an image's name, such as vllm/vllm-openai:v0.32.0",
    "host": "an ssh destination, such as me@gpu-box",
    "[key]": "a variable name of letters, digits and underscores",
}


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = get_close_matches(word.replace("-", "_"), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"


def unknown_knob(name: str, engine: Engine, where: str) -> LanewrightError:
    same = [knob.name for knob in engine.knobs.values() if name == knob.also_called]
    for other in ENGINES.values():
        if name in other.knobs:
            return LanewrightError(
                f"knob {name!r} belongs to {other.name}, and this lane runs {engine.name}",
                where=where,
                remedy=f"did you mean {same[0]!r}?" if same else "remove it, or change the engine",
            )
    spelt = name.replace("_", "-").lstrip("-")
    by_flag = [knob.name for knob in engine.knobs.values() if {f"--{spelt}", f"-{spelt}"} & knob.spellings.keys()]
    by_flag += same
    remedy = f"did you mean {by_flag[0]!r}?" if by_flag else suggestion(name, engine.knobs)
    return LanewrightError(f"unknown knob {name!r} for {engine.name}", where=where, remedy=remedy)


def other_engines_type(knob: str, value: Any, engine: Engine) -> str | None:
    """Return a remedy if this cache type belongs to another engine, whose advice the user may have followed."""
    owner = next((other for other in ENGINES.values() if value in other.serving_traits.cache_types), None)
    if knob != "kv_cache_dtype" or owner is None:
        return None
    usual = ", ".join(map(repr, engine.serving_traits.cache_types))
    return f"that is a type of {owner.name}; on {engine.name} the usual ones are {usual}"


def invalid(
    error: ValidationError, places: dict[Keys, str], under: Keys = (), root: type[BaseModel] = Lane
) -> LanewrightError:
    # A misspelt key is also a missing one, and the misspelling is the better message.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    keys = (*under, *(str(key) for key in problem["loc"]))
    setting = ".".join(key for key in keys if key != "[key]").removeprefix("knobs.")
    where, kind = place_of(places, keys), problem["type"]
    if kind == "extra_forbidden":
        is_knob = root is Lane and any(keys[-1] in engine.knobs for engine in ENGINES.values())
        remedy = "indent it under `knobs:`" if is_knob else suggestion(keys[-1], _fields_at(root, keys[:-1]))
        return LanewrightError(f"unknown key {setting!r}", where=where, remedy=remedy)
    if kind == "missing":
        return LanewrightError(f"{setting!r} is missing", where=where, remedy=f"add a line `{keys[-1]}: …`")
    if kind == "value_error":
        return LanewrightError(f"{setting}: {problem['msg'].removeprefix('Value error, ')}", where=where)
    if keys == ("version",) and kind == "less_than_equal":
        return LanewrightError(
            f"this file has format version {problem['input']}, newer than this Lanewright reads",
            where=where,
            remedy="upgrade Lanewright" + "; an engine's version goes under `build:`" * (root is Lane),
        )
    expected = _EXPECTED.get(kind, problem["msg"].removeprefix("Input should be "))
    if kind == "string_pattern_mismatch":
        expected = _PATTERNS.get(keys[-1], expected)
    given = (
        "is not valid"
        if keys[0] in ("env", "args", "imported") or "options" in keys
        else f"cannot be {_shown(problem['input'])}"
    )
    return LanewrightError(f"{setting} {given}", where=where, remedy=f"it must be {expected}")


def _shown(value: Any) -> str:
    return {dict: "a mapping", list: "a list", type(None): "empty"}.get(type(value)) or f"{value!r:.60}"


def _fields_at(section: Any, keys: Keys) -> list[str]:
    for key in keys:
        if get_origin(section) is dict:  # whose keys the user chose
            section = get_args(section)[1]
        elif get_origin(section := section.model_fields[key].annotation) is not dict:
            section = (get_args(section) or (section,))[0]
    return list(section.model_fields)
