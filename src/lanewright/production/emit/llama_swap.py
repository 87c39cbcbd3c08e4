"""Make a run's change in one model of a llama-swap config. What the other models share stays as it is."""

from __future__ import annotations

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from lanewright.config.document import Keys, compose, parse_document
from lanewright.config.edit import edited
from lanewright.errors import LanewrightError
from lanewright.importers import windows
from lanewright.importers.command import EngineStart
from lanewright.importers.llama_swap import command_of, words_of
from lanewright.production.emit.change import DeploymentChange
from lanewright.production.emit.own_command import Variables, changed_command, with_variables
from lanewright.production.emit.words import Syntax, command_words, written_words


def changed(text: str, name: str, start: EngineStart, change: DeploymentChange) -> str:
    model = _Model(parse_document(text, name, keep_case=True).data, str(start.service), change.warnings)
    command, env = changed_command(model.settings["cmd"], start, change, model.syntax)
    edits: dict[Keys, Any] = {("macros", macro): value for macro, value in model.new_macros.items()}
    edits |= {("env",): _with_variables(model.settings.get("env") or [], env) or None} if env else {}
    if command != model.settings["cmd"]:
        in_place = _in_place(text, name, model, start, change, command)
        text, edits = (in_place, edits) if in_place else (text, edits | {("cmd",): command})
    under = {tuple(map(str.lower, ("models", model.id, *keys))): value for keys, value in edits.items()}
    return edited(text.encode(), name, under).decode() if under else text


class _Model:
    def __init__(self, data: dict[str, Any], model: str, warnings: list[str]) -> None:
        self._data, self.id, self.settings, self._warnings = data, model, data["models"][model], warnings
        self._own = self.settings.get("macros") or {}
        self._macros = (data.get("macros") or {}) | self._own
        self._on_windows = bool(windows.LOOKS_LIKE_IT.search(command_of(data, model)))
        self.new_macros: dict[str, str] = {}
        self.syntax = Syntax(self._words, self._spelt_out, self._quoted, self._replaced)

    def _words(self, written: str) -> list[str]:
        alone = self._data | {"models": {self.id: self.settings | {"cmd": written}}}
        return words_of(command_of(alone, self.id))

    def _spelt_out(self, written: str) -> str:
        def value(match: re.Match[str]) -> str:
            if match[1] not in self._macros:
                return match[0]
            self._warnings.append(f"{match[0]} is now written out in the cmd of {self.id}; the macro is unchanged")
            return " ".join(written_words(self._macros[match[1]] or ""))

        return re.sub(r"\$\{([\w-]+)\}", value, written)

    def _quoted(self, word: str) -> str:
        if not self._on_windows:
            return shlex.quote(word)
        return '"{}"'.format(word.replace('"', '\\"')) if re.search(r'[\s"]|^$', word) else word

    def _replaced(self, written: str, word: str) -> str:
        """Change a macro of the model's own that only this word uses, since its metadata may show it too."""
        uses = json.dumps([self._macros, self.settings["cmd"], self.settings.get("env")]).count(written)
        if written == f"${{{written[2:-1]}}}" and written[2:-1] in self._own and uses == 1:
            self.new_macros[written[2:-1]] = self._quoted(word)
            return written
        return self._quoted(word)


def _in_place(
    text: str, name: str, model: _Model, start: EngineStart, change: DeploymentChange, command: str
) -> str | None:
    """Edit the cmd where it stands, so that its lines and its style stay. Return None if YAML would misread that."""
    with suppress(LanewrightError, StopIteration, ValueError):
        node = compose(text, name)
        for key in ("models", model.id, "cmd"):
            node = next(value for each, value in node.value if each.value == key)
        first, last = node.start_mark.index, len(text[: node.end_mark.index].rstrip())
        if node.style in ("|", ">"):
            first = text.index("\n", first) + 1
        elif node.style:
            first, last = first + 1, last - 1
        result = text[:first] + changed_command(text[first:last], start, change, model.syntax)[0] + text[last:]
        read = parse_document(result, name, keep_case=True).data["models"][model.id]["cmd"]
        if command_words(read, model.syntax) == command_words(command, model.syntax):
            return result
    return None


def _with_variables(entries: list[str], env: Variables) -> list[str]:
    given = {entry.partition("=")[0] for entry in entries}
    return with_variables([*entries, *(name for name in env if name not in given)], env)
