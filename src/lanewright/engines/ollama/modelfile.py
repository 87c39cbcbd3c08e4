"""Read a Modelfile as `ollama create` does."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lanewright.errors import LanewrightError

MAX_BYTES = 1 << 20  # `ollama show --modelfile` includes whole licences

_INSTRUCTIONS = "FROM PARAMETER TEMPLATE SYSTEM MESSAGE ADAPTER DRAFT RENDERER PARSER LICENSE REQUIRES".split()
_NAMED = ("PARAMETER", "MESSAGE")  # a name stands before the value
_ROLES = ("system", "user", "assistant")
_TYPES: dict[str, type] = {
    **dict.fromkeys(("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "num_keep", "num_predict"), int),
    **dict.fromkeys(("draft_num_predict", "seed", "top_k", "repeat_last_n"), int),
    **dict.fromkeys(("temperature", "top_p", "min_p", "typical_p"), float),
    **dict.fromkeys(("repeat_penalty", "presence_penalty", "frequency_penalty"), float),
    "use_mmap": bool,
    "stop": list,
}
# Ollama accepts these in a Modelfile, and drops them.
_RETIRED = "penalize_newline low_vram f16_kv logits_all vocab_only use_mlock mirostat mirostat_tau mirostat_eta".split()
SWITCHES = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


@dataclass
class Modelfile:
    """What a Modelfile says. Its licences are left out."""

    sources: list[str] = field(default_factory=list)  # a second FROM is a projector
    adapters: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    messages: list[dict[str, str]] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # template, system, renderer, parser and draft


def parse_modelfile(text: str, name: str) -> Modelfile:
    found = Modelfile()
    for where, instruction, key, value in _instructions(text, name):
        if instruction in ("FROM", "ADAPTER"):
            (found.sources if instruction == "FROM" else found.adapters).append(value)
        elif instruction == "MESSAGE":
            if key.lower() not in _ROLES:
                raise LanewrightError(f"{key!r:.40} is not a role", where=where, remedy=f"use {', '.join(_ROLES)}")
            found.messages.append({"role": key.lower(), "content": value})
        elif key == "stop":
            found.parameters.setdefault("stop", []).append(value)
        elif key and key not in _RETIRED:
            try:
                found.parameters |= typed_parameters({key: value})
            except ValueError as error:
                raise LanewrightError(str(error), where=where, remedy="mend that line") from None
        elif not key and instruction not in ("LICENSE", "REQUIRES"):
            found.texts[instruction.lower()] = value
    if not found.sources:
        raise LanewrightError("this Modelfile has no FROM line", where=name, remedy="name its model or GGUF with one")
    return found


def _instructions(text: str, name: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield each instruction with its place, its name if it takes one, and its value."""
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        where, instruction = f"{name}:{number}", line.split(None, 1)[0].upper()
        if instruction not in _INSTRUCTIONS:
            remedy = f"use one of {', '.join(_INSTRUCTIONS)}"
            raise LanewrightError("this is not an instruction of a Modelfile", where=where, remedy=remedy)
        *head, value = line.split(None, 1 + (instruction in _NAMED))
        if len(head) < 1 + (instruction in _NAMED):
            raise LanewrightError(f"{instruction} lacks its value", where=where, remedy="give one, or remove the line")
        quote = next((mark for mark in ('"""', '"') if value.startswith(mark)), "")
        parts = [value[len(quote) :]]
        while not parts[-1].rstrip().endswith(quote):
            if (following := next(lines, None)) is None:
                raise LanewrightError("this quote is never closed", where=where, remedy=f"end the value with {quote}")
            parts.append(following[1])
        yield where, instruction, "".join(head[1:]), "\n".join(parts).rstrip().removesuffix(quote)


def typed_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return parameters in the types that Ollama stores. Raises ValueError."""
    return {name: _typed(name, value) for name, value in parameters.items() if value is not None}


def _typed(name: str, value: Any) -> Any:
    if (kind := _TYPES.get(name)) is None:
        raise ValueError(f"Ollama has no parameter {name!r:.40}; it has {', '.join(sorted(_TYPES))}")
    if kind is list:
        return [str(each) for each in (value if isinstance(value, list) else [value])]
    try:
        typed = SWITCHES[str(value).lower()] if kind is bool else kind(str(value))
        if math.isfinite(typed):
            return typed
    except (KeyError, ValueError, OverflowError):
        pass
    wanted = {int: "a whole number", float: "a number", bool: "true or false"}[kind]
    raise ValueError(f"the parameter {name} takes {wanted}, and not {value!r:.40}")
