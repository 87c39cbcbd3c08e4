"""Find the programs that a pasted line or a start script would start. Nothing is run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lanewright.config.variables import OPEN, expand_set, literal
from lanewright.errors import LanewrightError
from lanewright.importers.shell.flow import MAX_COMMANDS, Leave
from lanewright.importers.shell.script import Script, ShellCommand
from lanewright.importers.shell.words import Scope

__all__ = ["MAX_COMMANDS", "Script", "ShellCommand", "follow"]

_MOST_LABELS, _MOST_REREAD = 30, 500_000  # characters


def follow(
    source: str | Sequence[str],
    where: str,
    folder: Path,
    wanted: Callable[[ShellCommand], bool],
    read: Callable[[str], str | None],
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    on_host: bool = True,
) -> Script:
    """Read a script named `where`, or the words of one command at FILE:LINE, for the commands that are wanted.

    It is read as it would run here with no arguments. If that starts nothing, it is read with each word that its
    `case` takes, and at last with the branches that would not run.
    """
    itself = literal(str(folder / Path(where).name))

    def attempt(every_branch: bool = False, given: Mapping[str, str] | None = None, argument: str = "") -> Script:
        home = {} if on_host else {"HOME": "/root"}
        scope = Scope({"0": itself, "BASH_SOURCE": itself, **home, **(env or {}), **(given or {})}, set(env or ()))
        scope.cwd, scope.arguments = cwd, (argument,) * bool(argument)
        script = Script(folder if on_host else Path("/"), on_host, every_branch, scope, read=read, wanted=wanted)
        name, _, line = where.rpartition(":")
        try:
            with suppress(Leave):
                if isinstance(source, str):
                    script.text(source, where)
                else:
                    script.argv(source, *((name, int(line)) if line.isdecimal() else (where, 1)))
        except LanewrightError as error:
            if not script.found:
                raise
            script.found[-1].notes.append(f"the rest was not read ({error.where}: {error.what})")
        return script

    plain = attempt()
    lacks_values = any(OPEN.search(expand_set(word)) for command in plain.found for word in command.words)
    if (choice := plain.choice) and (choice.refused or lacks_values or not plain.found):
        found: list[ShellCommand] = []
        for label in choice.labels[: min(_MOST_LABELS, _MOST_REREAD // len("".join(source)))]:
            other = attempt(given={choice.variable: label}) if choice.variable else attempt(argument=label)
            if choice.line in other.matched:
                found += [replace(command, label=label) for command in other.found]
                plain.written |= other.written
        plain.found = found or plain.found
    if not plain.found:
        with suppress(LanewrightError):
            return attempt(every_branch=True)
    return plain
