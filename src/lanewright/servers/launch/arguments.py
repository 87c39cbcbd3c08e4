"""From knobs to flags, for one build."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from lanewright.engines.base import Build, Engine
from lanewright.engines.flags import mentions, options, with_json_keys
from lanewright.engines.knob import Choices, Knob, KnobContext
from lanewright.errors import LanewrightError
from lanewright.lane import Lane


def effective_knobs(lane: Lane, engine: Engine) -> dict[str, Any]:
    """Return the lane's knobs and those that they imply, in the order of the engine's table."""
    knobs = {}
    for name, value in lane.knobs.items():
        parent = engine.knobs[name].part_of
        if parent and parent not in lane.knobs:
            raise LanewrightError(
                f"{name} means nothing without {parent}", where=lane.where("knobs", name), remedy=f"set {parent} too"
            )
        if not parent or lane.knobs[parent] != "none":
            knobs[name] = value
    for name, value in engine.implied_knobs(knobs).items():
        if not mentions(lane.args, *engine.knobs[name].spellings):
            knobs.setdefault(name, value)
    return {name: knobs[name] for name in engine.knobs if name in knobs}


def emit_knobs(lane: Lane, engine: Engine, build: Build, knobs: Mapping[str, Any]) -> dict[str, list[str]]:
    _refuse_reserved(lane, engine)
    refuse_unknown_values(lane, engine, build, knobs)
    request = KnobContext(knobs, lane.args, build.dialect)
    emitted = {name: engine.knobs[name].words(value, request) for name, value in knobs.items()}
    for name, words in emitted.items():
        _refuse_lacking(lane, engine.knobs[name], knobs[name], words, build)
        _refuse_contradiction(lane, engine.knobs[name], words)
    return emitted


def _unknown_values(engine: Engine, build: Build, knobs: Mapping[str, Any]) -> Iterator[tuple[str, str, Choices]]:
    """Yield each knob with a value that neither Lanewright nor the build's help has heard of."""
    for name in knobs:
        if (choices := engine.knobs[name].choices) is None:
            continue
        listed = build.dialect.choices(choices.flag)
        for value in choices.names(knobs[name]):
            if not choices.knows(value) and choices.word(value, build.dialect) not in listed:
                yield name, value, choices


def _suggestion(value: str, choices: Choices, build: Build) -> str:
    listed = build.dialect.choices(choices.flag)
    words = {known: choices.word(known, build.dialect) for known in choices.known}
    offered = [known for known, word in words.items() if not listed or word is None or word in listed]
    offered += sorted(word for word in listed - {*words.values(), "None"} if not choices.knows(word))
    close = get_close_matches(value, offered, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(map(repr, offered))}"


def refuse_unknown_values(lane: Lane, engine: Engine, build: Build, knobs: Mapping[str, Any]) -> None:
    """Raise for a misspelt value, unless the build may be newer than the known lists and has yet to be asked."""
    if build.dialect.listed is None and not build.dialect.values_known:
        return
    for name, value, choices in _unknown_values(engine, build, knobs):
        if build.dialect.choices(choices.flag):
            why, otherwise = f"which {build.label} does not list", "if a plugin adds it, pass the flag in args"
        else:
            why, otherwise = "which is not a known value", "if your build has it, pass the flag in args"
        raise LanewrightError(
            f"{name} cannot be {value!r}, {why}",
            where=lane.where("knobs", name),
            remedy=f"{_suggestion(value, choices, build)} ({otherwise})",
        )


def doubtful_values(lane: Lane, engine: Engine, build: Build, knobs: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the place of each value that only the build's --help can confirm, and a warning."""
    return [
        (
            lane.where("knobs", name),
            f"{name} {value!r} is not a known value, and is refused unless the build's --help lists it; "
            + _suggestion(value, choices, build),
        )
        for name, value, choices in _unknown_values(engine, build, knobs)
    ]


def _refuse_reserved(lane: Lane, engine: Engine) -> None:
    if lane.args and not engine.takes_flags:
        remedy = f"set a knob (`lanewright knobs {engine.name}`), or a variable under env"
        raise LanewrightError(f"{engine.name} takes no flags", where=lane.where("args", "0"), remedy=remedy)
    if (name := engine.address_variable) in lane.env:
        what = f"env has {name}, but each twin gets a free port on loopback"
        raise LanewrightError(what, where=lane.where("env", str(name)), remedy="remove it")
    for name in engine.take_variables(lane.env)[0] | lane.knobs:
        if (knob := engine.knobs[name]).via == "variable" and knob.flag in lane.env:
            remedy = f"set {name} in its place, so that the setting can be proven"
            raise LanewrightError(f"{knob.flag} is the knob {name}", where=lane.where("env", knob.flag), remedy=remedy)
    for option in options(lane.args):
        where = lane.where("args", str(option.position))
        if option.flag in engine.model_flags:
            raise LanewrightError(f"args has {option.flag}", where=where, remedy="name the model with `model:` only")
        if option.flag in ("--host", "--port", "--uds"):
            raise LanewrightError(
                f"args has {option.flag}, but each twin gets a free port on loopback",
                where=where,
                remedy="remove it; a container's own address goes in the launcher's start command",
            )


def _refuse_lacking(lane: Lane, knob: Knob, value: Any, words: list[str], build: Build) -> None:
    dialect, missing = build.dialect, []
    for option in options(words):
        if not dialect.has(option.flag):
            missing.append(option.flag)
        elif option.values and dialect.refuses(option.flag, option.values[0]):
            missing.append(f"{option.flag} {option.values[0]}")
    # A value may travel inside another flag's JSON.
    if choices := knob.choices:
        spelt = (choices.word(name, dialect) for name in choices.names(value))
        missing += [word for word in spelt if word and dialect.refuses(choices.flag, word)]
    if missing:
        raise LanewrightError(
            f"knob {knob.name} needs {missing[0]}, which {build.label} does not have",
            where=lane.where("knobs", knob.name),
            remedy=knob.if_lacking,
        )


def _refuse_contradiction(lane: Lane, knob: Knob, words: list[str]) -> None:
    agreeing = {(knob.spellings.get(option.flag, option.flag), option.values) for option in options(words)}
    for option in (each for whole in options(lane.args) for each in with_json_keys(whole)):
        flag = knob.spellings.get(option.flag) or knob.spellings.get(option.flag.partition(".")[0])
        if flag and (flag, option.values) not in agreeing:
            raise LanewrightError(
                f"{option.flag} in args contradicts the knob {knob.name} ({lane.where('knobs', knob.name)}), "
                f"which gives {shlex.join(words) or 'no flag'}",
                where=lane.where("args", str(option.position)),
                remedy="remove it from args, so that the setting can be proven",
            )
