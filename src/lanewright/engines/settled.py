"""An engine's settled configuration: flat settings, by name, as they stand after the engine's own rules."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lanewright.redact import holds_secret

OF_THE_MODEL = "model."  # starts the settings that only describe the model's file
_DEEPEST = 4
_SWITCHES = {
    **dict.fromkeys(("true", "on", "enabled", "yes"), True),
    **dict.fromkeys(("false", "off", "disabled", "no"), False),
}
_ENUM = re.compile(r"(\w+) \((.+)\)")  # as `scalar` writes one


def scalar(text: str) -> Any:
    """Return a printed value as a number, a switch, None or plain text."""
    text = re.sub(r"""^(['"])(.*)\1$""", r"\2", text.strip()).removeprefix("torch.")
    if enum := re.fullmatch(r"<\w+\.(\w+): '?(.+?)'?>", text):
        return f"{enum[1]} ({enum[2]})"
    if re.fullmatch(r"-?\d{1,18}", text, re.ASCII):
        return int(text)
    if re.fullmatch(r"-?(\d{1,18}\.?\d*|\.\d+)(e[+-]?\d{1,2})?", text, re.ASCII):
        return float(text)
    return None if text in ("None", "null") else _SWITCHES.get(text.lower(), text)


def flat(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of a JSON value under dotted names."""
    if isinstance(value, Mapping) and depth < _DEEPEST:
        for key, item in value.items():
            yield from flat(item, f"{name}.{key}" if name else str(key), depth + 1)
    elif isinstance(value, Mapping | list):
        yield name, json.dumps(value)
    else:
        yield name, value


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in settings.items() if not (isinstance(value, str) and holds_secret(name, value))
    }


def plain_name(setting: str) -> str:
    """Return `top_k` for --top-k, and `omp_num_threads` for env.OMP_NUM_THREADS."""
    return setting.removeprefix("env.").lstrip("-").replace("-", "_").lower()


def named(settings: Mapping[str, Any], name: str) -> list[str]:
    """Return the settings that have this name, in whichever section. The model's own facts are not settings."""
    return [key for key in settings if f".{key.lower()}".endswith(f".{name}") and not key.startswith(OF_THE_MODEL)]


def holds(shown: Any, asked: Any) -> bool | None:
    """Return whether a setting has the value that was asked for, or None if the two cannot be compared."""
    if str(shown).lower() == str(asked).lower():
        return True
    if isinstance(shown, str) and (enum := _ENUM.fullmatch(shown)):
        return str(asked).lower() in (enum[1].lower(), enum[2].lower())
    shown, asked = (scalar(each) if isinstance(each, str) else each for each in (shown, asked))
    if shown == asked:
        return True
    if asked in ("auto", -1):  # it was left to the engine
        return None
    if isinstance(shown, int | float) and isinstance(asked, int | float):
        return math.isclose(shown, asked, rel_tol=1e-4)  # engines keep 32 bits, and print fewer
    if not (isinstance(shown, str) and isinstance(asked, str)):
        return False if shown is None else None
    if re.fullmatch(r"[\w.-]+", shown) and re.fullmatch(r"[\w.-]+", asked):
        return False
    # A list or a path may be printed in another form.
    ours, theirs = (re.findall(r"[\w.-]+", text) for text in (shown, asked))
    return True if theirs and ours[-len(theirs) :] == theirs else None
