"""The commands of a systemd unit, with any drop-ins that `systemctl cat` prints after it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from lanewright.config.variables import DOLLAR, Variables
from lanewright.errors import LanewrightError
from lanewright.importers import shell
from lanewright.importers.shell import ShellCommand

UNIT = re.compile(r"(?:^|[\r\n])[ \t]*+ExecStart[ \t]*=")


def commands(text: str, name: str) -> list[ShellCommand]:
    settings = _settings(text)
    variables, notes = Variables(), [shell.CAVEATS["cd"].format(folder) for _, folder in settings["WorkingDirectory"]]
    for line, value in settings["Environment"]:
        try:
            pairs = [word.replace("$", DOLLAR).partition("=") for word in shlex.split(value)]
        except ValueError as error:
            raise LanewrightError("a quote is left open", where=f"{name}:{line}", remedy="close it") from error
        variables.known |= {key: text for key, given, text in pairs if given and key.isidentifier()}
    for file in dict.fromkeys(value.removeprefix("-") for _, value in settings["EnvironmentFile"]):
        if not variables.read_file(Path(file), literal=True):
            notes.append(f"the unit reads {file}, which cannot be read here: check env")
    env = dict(variables.known)
    if len(starts := settings["ExecStart"]) > shell.MAX_COMMANDS:
        raise LanewrightError(f"this has more than {shell.MAX_COMMANDS:,} commands", where=name)
    return [
        replace(each, env=env | each.env, notes=[*notes, *each.notes])
        for line, value in starts
        for each in shell.commands(value.lstrip("-+!:").replace("$$", DOLLAR), name, variables, line)
    ]


def _settings(text: str) -> dict[str, list[tuple[int, str]]]:
    """Collect a unit's settings. Their order means nothing, except that an empty value clears those before it."""
    settings: dict[str, list[tuple[int, str]]] = {
        key: [] for key in ("Environment", "EnvironmentFile", "ExecStart", "WorkingDirectory")
    }
    for number, line in _joined(text):
        key, _, value = (part.strip() for part in line.partition("="))
        if key in settings and value:
            settings[key].append((number, re.sub("%([%h])", lambda m: "%" if m[1] == "%" else str(Path.home()), value)))
        elif key in settings:
            settings[key].clear()
    return settings


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Yield a unit's lines, with continued ones joined. Unlike a shell, systemd skips a comment inside one."""
    first, parts = 0, list[str]()
    for number, line in enumerate(map(str.strip, [*text.splitlines(), ""]), 1):
        if not line.startswith(("#", ";")):
            first = first if parts else number
            parts.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                yield first, " ".join(parts)
                parts = []
