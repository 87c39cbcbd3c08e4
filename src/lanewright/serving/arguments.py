"""From knobs to flags, for one build."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.serving.engines.base import Build, Engine, Knob, Request
from lanewright.serving.engines.flags import mentions, options, with_json_keys
from lanewright.serving.lanes.model import Lane


def effective_knobs(lane: Lane, engine: Engine) -> dict[str, Any]:
    """The lane's knobs and those that they imply, in the order of the engine's table."""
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
    request = Request(knobs, lane.args, build.dialect)
    emitted = {name: engine.knobs[name].words(value, request) for name, value in knobs.items()}
    for name, words in emitted.items():
        _refuse_lacking(lane, name, words, build)
        _refuse_contradiction(lane, engine.knobs[name], words)
    return emitted


def _refuse_reserved(lane: Lane, engine: Engine) -> None:
    for option in options(lane.args):
        where = lane.where("args", str(option.position))
        if option.flag in engine.model_flags:
            raise LanewrightError(f"args has {option.flag}", where=where, remedy="name the model with `model:` only")
        if option.flag in ("--host", "--port"):
            raise LanewrightError(
                f"args has {option.flag}, but each twin gets a free port on loopback",
                where=where,
                remedy="remove it; a container's own address goes in the launcher's start command",
            )


def _refuse_lacking(lane: Lane, name: str, words: list[str], build: Build) -> None:
    for option in options(words):
        if not build.dialect.has(option.flag):
            missing = option.flag
        elif option.values and build.dialect.refuses(option.flag, option.values[0]):
            missing = f"{option.flag} {option.values[0]}"
        else:
            continue
        raise LanewrightError(
            f"knob {name} needs {missing}, which {build.label} does not have",
            where=lane.where("knobs", name),
            remedy="use another build, or remove the knob",
        )


def _refuse_contradiction(lane: Lane, knob: Knob, words: list[str]) -> None:
    agreeing = {(option.flag, option.values) for option in options(words)}
    for option in (each for whole in options(lane.args) for each in with_json_keys(whole)):
        flag = knob.spellings.get(option.flag) or knob.spellings.get(option.flag.partition(".")[0])
        if flag and (flag, option.values) not in agreeing:
            raise LanewrightError(
                f"{option.flag} in args contradicts the knob {knob.name} ({lane.where('knobs', knob.name)}), "
                f"which gives {shlex.join(words) or 'no flag'}",
                where=lane.where("args", str(option.position)),
                remedy="remove it from args, so that the setting can be proven",
            )
