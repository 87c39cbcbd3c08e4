"""The settings that a search may change, from the engine's axes and the user's --pin and --try.

A configuration is a set of changes to the lane, each as --set takes it. The lane itself is the empty set.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lanewright.config.flags import WITHOUT
from lanewright.config.messages import suggestion
from lanewright.engines.base import Engine
from lanewright.engines.tuning import Axis, Situation
from lanewright.errors import LanewrightError
from lanewright.search.matrix import changes_in
from lanewright.search.tune.goal import Goal

Config = frozenset[str]

LANE: Config = frozenset()
OWN = ""  # among a setting's options, the value that the lane has
MAX_TRIED_VALUES = 64
_UNKNOWN_REACH = 16  # times the lane's context, where the model does not say how long it may be


@dataclass(frozen=True)
class Setting:
    """One thing to vary."""

    name: str
    options: tuple[str, ...]  # changes, and OWN
    ordered: bool = False
    usual: str = OWN
    needs: Mapping[str, str] = field(default_factory=dict)  # by another setting's name, the option that it must be at
    is_part: bool = False  # it only refines what it needs, and is not worth turning that on for
    trades: bool = False

    def option_in(self, config: Config) -> str:
        return next((option for option in self.options if option in config), OWN)


@dataclass(frozen=True)
class Space:
    """The settings, those likeliest to help first."""

    settings: Sequence[Setting]

    def __getitem__(self, name: str) -> Setting:
        return next(setting for setting in self.settings if setting.name == name)

    def listed(self, config: Config) -> list[str]:
        return [option for setting in self.settings for option in setting.options if option in config]

    def trades_in(self, config: Config) -> Config:
        return config & {option for setting in self.settings if setting.trades for option in setting.options}

    def has_needs_met(self, setting: Setting, config: Config) -> bool:
        return all(self[name].option_in(config) == option for name, option in setting.needs.items())

    def moved(self, config: Config, setting: Setting, option: str) -> Config:
        """Give a setting another option. What it needs comes along, and what needed its old option goes."""
        chosen = {each.name: each.option_in(config) for each in self.settings}
        chosen |= {**(setting.needs if option else {}), setting.name: option}
        whole = frozenset(filter(None, chosen.values()))
        return whole - {chosen[each.name] for each in self.settings if not self.has_needs_met(each, whole)}

    def usual(self, without: Config = LANE) -> Config:
        """Return the values that are most often the best, which trade nothing."""
        config = LANE
        for setting in self.settings:
            if setting.usual and not (
                setting.trades or (moved := self.moved(config, setting, setting.usual)) & without
            ):
                config = moved
        return config

    def configs(self) -> set[Config]:
        found = {LANE}
        for setting in self.settings:
            found |= {self.moved(config, setting, option) for config in found for option in setting.options}
        return found


def space_for(goal: Goal, engine: Engine, situation: Situation) -> Space:
    """Derive the space. The user's own values for a setting take the place of the engine's."""
    axes = [*_context_axis(situation), *engine.tuning(situation)]
    own = {axis.name: situation.knobs.get(axis.name, axis.default) for axis in axes}
    settings = {setting.name: setting for setting in _tried(goal, engine, situation)}
    for axis in axes:
        needs = {name: _option(name, value, own.get(name)) for name, value in axis.needs.items()}
        if axis.name not in settings:
            settings[axis.name] = _of_axis(axis, own[axis.name], needs, engine)
    pins = {_pinned(pin, engine, settings) for pin in goal.pins}
    free = {name: each for name, each in settings.items() if name not in pins and not (goal.lossless and each.trades)}
    return Space([kept for each in free.values() if (kept := _within(each, free))])


def tried_changes(goal: Goal) -> list[tuple[str, str]]:
    """Return each change that --try names, with the name of its setting."""
    if sum(text.count(",") + 1 for text in goal.tries) > MAX_TRIED_VALUES:
        raise LanewrightError(f"there are more than {MAX_TRIED_VALUES} values", where="--try", remedy="give fewer")
    return list(dict.fromkeys(pair for text in goal.tries for pair in changes_in(text.strip(), "--try")))


def _tried(goal: Goal, engine: Engine, situation: Situation) -> Iterator[Setting]:
    changes: dict[str, list[str]] = {}
    for name, change in tried_changes(goal):
        if name not in situation.knobs or change.lower() != _change(name, situation.knobs[name]).lower():
            changes.setdefault(name, []).append(change)
    for name, options in changes.items():
        if goal.lossless and _trades(name, engine):
            raise LanewrightError(f"{name} trades quality", where="--try", remedy="leave out either it or --lossless")
        if name in (pin.strip().lower() for pin in goal.pins):
            raise LanewrightError(f"{name} is pinned too", where="--try", remedy="leave out one of the two")
        if name == "max_context" and goal.name != "context":
            raise LanewrightError("a shorter context is no gain", where="--try", remedy="use --for context")
        if name == "max_context":  # the search for a context goes up a ladder
            lengths = sorted({int(length) for each in options if (length := each.partition("=")[2]).isdecimal()})
            options = [_change(name, length) for length in lengths if length > situation.context]
        yield Setting(name, (OWN, *options), trades=_trades(name, engine))


def _context_axis(situation: Situation) -> Iterator[Axis]:
    if situation.goal == "context":
        own = situation.context
        most = (situation.geometry and situation.geometry.context) or own * _UNKNOWN_REACH
        rungs = {size << step for size in (512, 768) for step in range(most.bit_length())} | {most}
        yield Axis("max_context", sorted(rung for rung in rungs if own < rung <= most), own)


def _of_axis(axis: Axis, own: Any, needs: Mapping[str, str], engine: Engine) -> Setting:
    values = list(axis.values)
    if own not in values:
        is_number = isinstance(own, int | float) and not isinstance(own, bool)
        values.insert(sum(value < own for value in values) if is_number else 0, own)
    options = tuple(_option(axis.name, value, own) for value in values)
    usual = _option(axis.name, axis.usual, own) if axis.usual is not None and axis.usual in values else OWN
    is_part = axis.name in engine.knobs and engine.knobs[axis.name].part_of is not None
    return Setting(axis.name, options, axis.ordered, usual, needs, is_part, _trades(axis.name, engine))


def _within(setting: Setting, free: Mapping[str, Setting]) -> Setting | None:
    """Return the setting if it can still move. Whatever is not searched stays as the lane has it."""
    needs = {name: option for name, option in setting.needs.items() if option or name in free}
    if len(setting.options) < 2 or any(
        name not in free or option not in free[name].options for name, option in needs.items()
    ):
        return None
    return replace(setting, needs={name: option for name, option in needs.items() if len(free[name].options) > 1})


def _pinned(pin: str, engine: Engine, settings: Mapping[str, Setting]) -> str:
    name, known = pin.strip().lower(), [*dict.fromkeys([*settings, *engine.knobs, "model"])]
    if "=" in name:
        raise LanewrightError(
            "a pin keeps the lane's own value", where=f"--pin {pin}", remedy="set it in the lane file"
        )
    if name not in known and not name.startswith("-"):
        raise LanewrightError(f"unknown setting {pin!r}", where="--pin", remedy=suggestion(name, known))
    return name


def _trades(name: str, engine: Engine) -> bool:
    known = engine.knobs.get(name) or engine.flag_row(name)
    return name == "model" or bool(known and known.trades)


def _option(name: str, value: Any, own: Any) -> str:
    return OWN if value == own else _change(name, value)


def _change(name: str, value: Any) -> str:
    if name.startswith("-"):
        return name if value else WITHOUT + name
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"
