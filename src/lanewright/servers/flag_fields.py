"""Find where a flag or a variable shows in an engine's settled configuration, and what should stand there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from lanewright.config.diff import Change
from lanewright.engines.base import Effect, Engine
from lanewright.engines.flags import is_flag_or_variable, parsed_json, stem
from lanewright.engines.settled import flat, named, plain_name, scalar
from lanewright.redact import MASK


class _AnyValue:
    """Stands for a value that cannot be foreseen. The setting only has to move."""


ANY = _AnyValue()


def is_secret(change: Change) -> bool:
    """A key opens a door and sets nothing, so no trace of it is sought."""
    return MASK in (change.baseline, change.candidate)


def to_prove(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if is_flag_or_variable(change.setting) and not is_secret(change)]


def expected(engine: Engine, setting: str, value: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that show this flag, each with what it holds if the flag is given this value."""
    flag, row = engine.usual(engine.flag_of(setting)), engine.flag_row(setting)
    if row and row.shows in settings:
        assert row.shows
        return {row.shows: _given(row.gives, value)}
    if flag.startswith("env."):
        return {name: value for name in [flag.removeprefix("env.")] if name in settings}
    name = plain_name(flag)
    if value is True:
        on, feature = len(re.findall(r"(?<=-)(no|disable)-", flag[:13])) % 2 == 0, plain_name(stem(flag))
        wanted = {feature: on, f"enable_{feature}": on, f"disable_{feature}": not on}
    else:
        wanted = dict(flat(config, name)) if isinstance(config := parsed_json(value), dict) else {name: value}
    return {key: asked for each, asked in wanted.items() for key in named(settings, each.lower())}


def _given(gives: Any, value: Any) -> Any:
    if gives is None:
        return ANY
    if isinstance(gives, bool):  # a variable can also turn a switch off
        return gives == (value is True or bool(scalar(value)))
    try:
        return value if value is True else gives(value)
    except (ValueError, ZeroDivisionError):
        return ANY


def fields_of(engine: Engine, change: Change, settings: Mapping[str, Any]) -> set[str]:
    """Return the settings that only say what this change, of a knob too, asks for."""
    knob = engine.knobs.get(change.setting)
    found = {change.setting}
    for flag in set(knob.spellings.values()) if knob else [change.setting] * is_flag_or_variable(change.setting):
        row = engine.flag_row(flag)
        found |= set(row.also if row else ())
        for value in (change.baseline, change.candidate):
            found |= expected(engine, flag, True if isinstance(value, bool) else str(value), settings).keys()
    return found


def effects_of(engine: Engine, change: Change, settings: Mapping[str, Any]) -> tuple[Effect, ...]:
    """Return the behaviour to look at. Of a flag that is neither known nor shown, that is the logits."""
    if row := engine.flag_row(change.setting):
        return row.effects
    value = change.baseline if change.candidate is None else change.candidate
    return () if expected(engine, change.setting, value, settings) else ("logits",)
