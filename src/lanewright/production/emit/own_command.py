"""Make a run's change in a command as a file writes it, with that file's macros or variables."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lanewright.engines.base import Engine
from lanewright.engines.flags import mentions, options, without
from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart
from lanewright.production.emit.change import DeploymentChange
from lanewright.production.emit.command import own_words
from lanewright.production.emit.words import Syntax, command_words, with_words, written_words

Variables = dict[str, str | None]  # None removes


def changed_command(text: str, start: EngineStart, change: DeploymentChange, syntax: Syntax) -> tuple[str, Variables]:
    """Return the command with the change made, and the variables that are still to be changed around it."""
    words = command_words(text, syntax)
    if (first := _place_of(start.words, words)) is not None:
        last = first + len(start.words)
        program, flags, env = own_words(change, words[:first], words[first:last], start.where, start.env)
        flags, in_variables = _as_before(flags, words[first:last], start)
        env |= in_variables
        assigned = {name: env.pop(name) for word in program if "=" in word and (name := word.partition("=")[0]) in env}
        return with_words(text, [*with_variables(program, assigned), *flags, *words[last:]], syntax), env
    for script in written_words(text):  # that of `sh -c`
        if script[0] == script[-1] in "'\"" and " -" in script:
            inner, env = changed_command(script[1:-1], start, change, syntax)
            return text.replace(script, f"{script[0]}{inner}{script[0]}", 1), env
    remedy = "use --emit command, and change the script"
    raise LanewrightError("the engine's flags are in a script", where=start.where, remedy=remedy)


def with_variables(words: Sequence[str], env: Variables) -> list[str]:
    """Return the words with each NAME=value among them changed or removed."""
    named = [(word.partition("=")[0], word) for word in words]
    return [f"{name}={env[name]}" if name in env else word for name, word in named if env.get(name, word) is not None]


def _place_of(flags: Sequence[str], words: Sequence[str]) -> int | None:
    """Return where the engine's flags start among a command's words. Their values may be spelt differently there."""
    names = [(at, word.partition("=")[0]) for at, word in enumerate(flags) if re.match(r"--?[A-Za-z]", word)]
    places = range(len(words) - len(flags), -1, -1)
    return next((first for first in places if all(words[first + at].partition("=")[0] == n for at, n in names)), None)


def _as_before(flags: list[str], before: Sequence[str], start: EngineStart) -> tuple[list[str], Variables]:
    """Return the flags as they were spelt before, less those that were given as variables, and those variables."""
    engine = start.engine
    usable = {} if start.container else engine.flag_variables
    names = {flag: name for name, flag in usable.items() if name in start.env or not before}
    known = {engine.usual(option.flag) for option in options(before)}
    moved = [each for each in options(flags) if each.flag in names.keys() - known and len(each.values) == 1]
    variables: Variables = {names[each.flag]: each.values[0] for each in moved}
    return respelt(without(flags, moved.__contains__), before, engine), variables


def respelt(flags: Sequence[str], before: Sequence[str], engine: Engine) -> list[str]:
    """Give each changed flag the spelling that it had, such as -c or --ctx-size=."""
    spellings = {engine.usual(option.flag): option.words[0] for option in options(before)}
    words = without(flags, lambda _: True)
    for option in options(flags):
        name, equals, _ = spellings.get(engine.usual(option.flag), "").partition("=")
        if not name or (mentions(before, option.flag) and option.words[0] in before) or len(option.values) != 1:
            words += option.words
        else:
            words += [f"{name}={option.values[0]}"] if equals else [name, *option.values]
    return words
