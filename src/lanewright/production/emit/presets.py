"""Make a run's change in one section of the presets of llama.cpp's router. [*] stays, since other models have it."""

from __future__ import annotations

import re
import shlex

from lanewright.config.variables import DOLLAR
from lanewright.engines.flags import Option, options, stem
from lanewright.engines.llamacpp.importing import preset_entry, preset_words
from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart
from lanewright.importers.presets import SHARED, Entry, sections
from lanewright.production.emit.change import DeploymentChange, changed_flags

_GONE = "\0"  # in place of a line, so that the others keep their numbers


def changed(text: str, name: str, start: EngineStart, change: DeploymentChange) -> str:
    engine, given, lines = change.engine, sections(text, name), text.split("\n")
    own = given[str(start.service)]
    before = [word.replace(DOLLAR, "$") for word in start.words]
    after = change.apply_to(before, start.where)

    def setting(flag: str) -> str:
        return "model" if flag in engine.model_flags else stem(engine.usual(flag))

    def entries(section: list[Entry], wanted: str) -> list[Entry]:
        # A switch that is off gives no flag, and is still the line to change.
        return [each for each in section if setting(preset_words(each.key, "true")[0]) == wanted]

    new = {setting(option.flag): option for option in options(after)}
    imported = options(shlex.split(change.before.lane.imported.flags or ""))
    of_the_router = {setting(each.flag) for each in imported} - {setting(each.flag) for each in options(before)}
    added: list[str] = []
    for flag in changed_flags(before, after, engine):
        if flag in engine.name_flags and "model" in change.settings:
            continue  # clients call it by its section's name
        if setting(flag) in of_the_router:
            change.warnings.append(f"{flag} is not in these presets; the router's own flag would outrank them")
        option, shared = new.get(setting(flag)), entries(given.get(SHARED, []), setting(flag))
        if option is None and shared:
            option = _turned_off(shared[-1], name, start)
        *outranked, last = [None, *entries(own, setting(flag))]
        for entry in filter(None, [*outranked, None if option else last]):
            lines[entry.line - 1] = _comment_of(lines[entry.line - 1])
        if option and last:
            lines[last.line - 1] = _with_option(lines[last.line - 1], last, option, change)
        elif option:
            added.append(" = ".join(preset_entry(option.flag, option.values)))
    header = max(
        at for at, line in enumerate(lines) if re.match(rf"\s*\[\s*{re.escape(str(start.service))}\s*\]", line)
    )
    end = own[-1].line if own else header + 1
    lines[end:end] = dict.fromkeys(added)
    if change.env:
        change.warnings.append(f"presets hold no variables, so change {', '.join(change.env)} for the whole router")
    return "\n".join(line for line in lines if line != _GONE)


def _comment_of(line: str) -> str:
    comment = re.search(r"[;#].*", line)
    return comment[0] if comment else _GONE


def _turned_off(shared: Entry, name: str, start: EngineStart) -> Option:
    """Return what undoes a line of [*] for one model. Only a switch that is off by itself can be."""
    if preset_words(shared.key, shared.value)[1:] or preset_words(shared.key, "false"):
        what = f"the change removes {shared.key}, which every model has from [{SHARED}]"
        remedy = f"move that line to the sections that need it, or give {start.service} another value"
        raise LanewrightError(what, where=f"{name}:{shared.line}", remedy=remedy)
    return Option(f"--{shared.key}", ("false",), 0)


def _with_option(line: str, entry: Entry, option: Option, change: DeploymentChange) -> str:
    """Change a line's value, and its key only if that names another flag."""
    key, value = preset_entry(option.flag, option.values)
    usual = change.engine.usual
    for tried in (value, "false"):
        if (words := preset_words(entry.key, tried)) and usual(words[0]) == usual(option.flag):
            key, value = entry.key, tried
            break
    parts = re.fullmatch(r"(\s*)[^=\s]+(\s*=[ \t]*)[^;#]*?(\s*(?:[;#].*)?)", line)
    assert parts
    return f"{parts[1]}{key}{parts[2]}{value}{parts[3]}"
