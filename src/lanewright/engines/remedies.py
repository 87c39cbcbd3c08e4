"""Put remedies into one engine's words, and keep those of one log from contradicting each other.

A remedy is clauses between semicolons. `{context}` stands for the engine's word for that, and a clause is left out
if the engine has none. A flag of any other program is written with that program, between backticks.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from lanewright.engines.base import Engine

# For a log that names no engine, and for words that an engine need not have its own of.
PLAIN_WORDS = {
    "context": "the context",
    "sequences": "the number of parallel requests",
    "batch": "the batch size",
    "build": "build",
    "help": "the build's help",
    "host": "the host",
    "port": "the port",
    "model_cache": "the model cache",
    "tensor_parallel": "number of GPUs",
    "backend": "attention backend",
    "float16": "float16",
    "refetch": "fetch it again",
    "template": "give the engine a template",
    "trust": "allow it",
    "smaller_pool": "shorten the context, or quantise the KV cache",
    "free_device": "check that nothing else holds the GPU's memory",
}
SEARCH = "search the engine's issue tracker for this line"
_AFTER_THE_ABOVE = "mend the finding above first, since the usual remedy for this one would make it worse"

_COMMAND = re.compile(r"`[^`]*`")
_SETTING = r"--[a-z][\w-]+|\b(?:VLLM|OLLAMA|SGLANG|LLAMA)_[A-Z_]+|\bnum_[a-z]+"
_MOVE = re.compile(r"\b(raise|lower|remove|unset)\b(.*?)(?=\b(?:raise|lower|remove|unset|set|use|add|keep)\b|$)")
_SWITCH = re.compile(rf"({_SETTING})[ =](on|off|0|1)\b")


def settings_in(text: str) -> list[str]:
    """Return the engine's flags, variables and options that a text names."""
    return re.findall(_SETTING, _COMMAND.sub("", text))


def in_words_of(engine: Engine | None, remedy: str, *, borrowed: bool = False) -> str:
    """Fill in a remedy. One that is `borrowed` from another engine loses the clauses that name that one's settings."""
    words, clauses = PLAIN_WORDS | dict(engine.remedy_words if engine else {}), []
    for clause in remedy.split("; "):
        with suppress(KeyError):
            clauses += [] if borrowed and settings_in(clause) else [clause.format_map(words)]
    return _joined(clauses) or SEARCH


def reconciled(remedies: Iterable[str]) -> Iterator[str]:
    """Yield each remedy without the clauses that would undo an earlier one. The most urgent must come first."""
    advised: dict[str, str] = {}
    for remedy in remedies:
        kept = []
        for clause in remedy.split("; "):
            moves = moves_in(clause)
            if all(advised.get(setting, way) == way for setting, way in moves.items()):
                kept.append(clause)
                advised |= moves
        yield _joined(kept) or _AFTER_THE_ABOVE


def moves_in(text: str) -> dict[str, str]:
    """Return each setting that a clause moves, and which way."""
    moved = {setting: way for way, rest in _MOVE.findall(text) for setting in settings_in(rest)}
    return moved | dict(_SWITCH.findall(text))


def with_knobs(remedy: str, engine: Engine) -> str:
    """Add the knob for each setting that a remedy names, for someone who has a lane file."""
    knobs = {spelling: name for name, knob in reversed([*engine.knobs.items()]) for spelling in knob.spellings}
    named = dict.fromkeys(knobs[setting] for setting in settings_in(remedy) if setting in knobs)
    return f"{remedy} (in a lane file: {', '.join(named)})" if named else remedy


def _joined(clauses: list[str]) -> str:
    return "; ".join(clauses).removeprefix("or ")
