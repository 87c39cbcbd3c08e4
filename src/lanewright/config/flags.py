"""Add, change or remove one of a lane's flags, in the engine's own spelling."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from typing import Any

from lanewright.config.knobs import Flags, take_knobs
from lanewright.engines.base import Engine
from lanewright.engines.flags import Option, by_flag, options, parsed_json, stem, without
from lanewright.engines.knob import KnobContext
from lanewright.errors import LanewrightError
from lanewright.lane import Lane

WITHOUT = "--without="
_WRITTEN = re.compile(r"(--?[A-Za-z][\w.+-]*)(?:(=|\s+)(.*))?", re.DOTALL | re.ASCII)
_ANOTHER_FLAG = re.compile(r"(\S+\s+)?--?[A-Za-z]")


def as_changes(flags: Sequence[str] | None, removed: Sequence[str] | None) -> list[str]:
    """Return --flag and --without in the form that `load_lane` takes beside --set."""
    return [*(WITHOUT + each for each in removed or ()), *(f"--flag={each}" for each in flags or ())]


def is_flag_change(change: str) -> bool:
    return change.lstrip().startswith("-")


def with_flag(lane: Lane, engine: Engine, change: str) -> Lane:
    """Return the lane with one flag set or removed. A flag that a knob can say exactly becomes that knob."""
    change = change.strip()
    removing = change.startswith(WITHOUT)
    option = _parsed(change.removeprefix(WITHOUT if removing else "--flag="), removing)
    where = f"{'--without' if removing else '--flag'} {option.flag}"
    if option.flag in engine.model_flags:
        if removing or len(option.values) != 1:
            raise LanewrightError("a lane needs one model", where=where, remedy="name it with --set model=…")
        return lane.changed({"model": option.values[0]}, {("model",): where})

    def edited(words: Sequence[str]) -> list[str]:
        return _removed(words, option, engine) if removing else _set(words, option, engine)

    knobs, args = _knobs_and_args(lane, engine, option, edited(lane.args), edited(_words(lane, engine)))
    if removing and (knobs, args) == (lane.knobs, list(lane.args)):
        raise _nothing_to_remove(lane, engine, option, where)
    was_at = {each.words: lane.where("args", str(each.position)) for each in options(lane.args)}
    places: dict[tuple[str, ...], str] = {
        ("args", str(each.position)): was_at.get(each.words, where) for each in options(args)
    }
    places |= {("knobs", name): where for name, value in knobs.items() if lane.knobs.get(name) != value}
    return lane.changed({"knobs": knobs, "args": tuple(args)}, places)


def dropped_flags(before: Sequence[str], after: Sequence[str], engine: Engine) -> list[str]:
    """Return the flags of one command line that the other has in no spelling."""
    kept = {stem(engine.usual(each.flag)) for each in options(after)}
    return list(dict.fromkeys(each.flag for each in options(before) if stem(engine.usual(each.flag)) not in kept))


def _parsed(text: str, removing: bool) -> Option:
    where = "--without" if removing else "--flag"
    example = "--without=--jinja" if removing else "--flag=--temp=0.2"
    written = _WRITTEN.fullmatch(text.strip())
    if written is None:
        raise LanewrightError("this is not a flag", where=where, remedy=f"write it with its dashes, as in {example}")
    name, separator, value = written.groups("")
    try:
        values = [value] if separator == "=" or value.startswith(("{", "[")) else shlex.split(value)
    except ValueError:
        raise LanewrightError("its value has an open quote", where=f"{where} {name}", remedy="close it") from None
    if values == [""]:
        remedy = f"give one, or remove the flag with --without={name}"
        raise LanewrightError("its value is empty", where=f"{where} {name}", remedy=remedy)
    found = options([name, *values])
    if len(found) > 1 or (_ANOTHER_FLAG.match(value) and separator == "="):
        raise LanewrightError("this is more than one flag", where=f"{where} {name}", remedy=f"repeat {where} for each")
    return found[0]


def _removed(words: Sequence[str], option: Option, engine: Engine) -> list[str]:
    """Remove a flag with its dotted keys. Given a value, remove it only where it has that value."""
    flag = engine.usual(option.flag)

    def is_meant(each: Option) -> bool:
        usual = engine.usual(each.flag)
        return flag in (usual, usual.partition(".")[0]) and option.values in ((), each.values)

    return without(words, is_meant)


def _set(words: Sequence[str], option: Option, engine: Engine) -> list[str]:
    """Put a flag in the place of its other spellings and its opposite, or else at the end."""
    option = _inside_json(words, option, engine)
    flag, row = engine.usual(option.flag), engine.flag_row(option.flag)

    def is_replaced(each: Option) -> bool:
        if row and row.repeats:
            return (engine.usual(each.flag), each.values) == (flag, option.values)
        if each.values or option.values:
            return engine.usual(each.flag) == flag
        return stem(engine.usual(each.flag)) == stem(flag)

    at = next((each.position for each in options(words) if is_replaced(each)), len(words))
    return [*words[:at], *option.words, *without(words[at:], is_replaced)]


def _inside_json(words: Sequence[str], option: Option, engine: Engine) -> Option:
    """Write --flag.key into the JSON that --flag already has, since vLLM given both would drop the JSON."""
    parent, _, path = engine.usual(option.flag).partition(".")
    whole = by_flag(words, engine.usual).get(parent)
    config = parsed_json(whole[-1].values[0]) if path and whole and whole[-1].values else None
    if not (whole and isinstance(config, dict) and len(option.values) == 1):
        return option
    *sections, key = path.split(".")
    section = config
    for name in sections:
        section[name] = section[name] if isinstance(section.get(name), dict) else {}
        section = section[name]
    section[key] = parsed_json(option.values[0])
    return options([whole[-1].flag, json.dumps(config)])[0]


def _emitted(lane: Lane, engine: Engine) -> dict[str, list[str]]:
    request = KnobContext(lane.knobs, lane.args, engine.assumed_dialect(lane))
    whole = (name for name in lane.knobs if engine.knobs[name].part_of in (None, *lane.knobs))
    return {name: engine.knobs[name].words(lane.knobs[name], request) for name in whole}


def _words(lane: Lane, engine: Engine) -> list[str]:
    once_each = dict.fromkeys(map(tuple, _emitted(lane, engine).values()))  # knobs may share a flag
    return [*lane.args, *(word for words in once_each for word in words)]


def _givers(lane: Lane, engine: Engine, option: Option) -> list[str]:
    """Return the lane's knobs that give this flag."""
    flag = engine.usual(option.flag)
    emitted = _emitted(lane, engine)
    return [name for name in emitted if any(engine.usual(each.flag) == flag for each in options(emitted[name]))]


def _knobs_and_args(
    lane: Lane, engine: Engine, option: Option, args: list[str], words: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Read the edited command line as `import` would, and keep what that changes of the flag's own knobs."""
    flag = engine.usual(option.flag)
    owners = [knob for knob in engine.knobs.values() if {flag, flag.partition(".")[0]} & knob.spellings.keys()]
    left = Flags(words, engine)
    before, after = take_knobs(Flags(_words(lane, engine), engine), engine), take_knobs(left, engine)
    is_left, is_gone = flag in left.given, flag not in by_flag(words, engine.usual)
    knobs, givers = dict(lane.knobs), _givers(lane, engine, option)
    for knob in owners:
        name, is_its_own = knob.name, len(owners) == 1 or knob.flag == flag
        if name in after and (after[name] != before.get(name) or (name in knobs and not is_gone)):
            knobs[name] = after[name]
        elif name in after:
            continue
        elif is_left and is_its_own and knob.part_of in knobs and (value := knob.typed_or_none(option.values)):
            knobs[name], is_left = value, False
        elif name in givers and (name in before or (is_its_own and (is_gone or is_left))):
            del knobs[name]
    knobs = {name: value for name, value in knobs.items() if engine.knobs[name].part_of in (None, *knobs)}
    # Whatever a knob now says leaves args.
    said = {usual for knob in owners if knob.name in knobs for usual in knob.spellings.values()}
    taken = {usual for usual in said if usual not in left.given or (usual == flag and not is_left)}
    return knobs, without(args, lambda each: _is_among(engine.usual(each.flag), taken, left))


def _is_among(flag: str, taken: set[str], left: Flags) -> bool:
    return flag in taken or (flag.partition(".")[0] in taken and flag not in left.given)


def _nothing_to_remove(lane: Lane, engine: Engine, option: Option, where: str) -> LanewrightError:
    if (givers := _givers(lane, engine, option)) and not option.values:
        return LanewrightError(f"the knob {givers[0]} needs it", where=where, remedy=f"use --set {givers[0]}=")
    flags = ", ".join(dict.fromkeys(each.flag for each in options(_words(lane, engine)))) or "none"
    what = f"the lane has no {option.flag}" + " with that value" * bool(option.values)
    remedy = f"its flags are: {flags}. To turn off what the engine does by default, give the opposite with --flag"
    return LanewrightError(what, where=where, remedy=remedy)
