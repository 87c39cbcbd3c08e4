"""Make a run's change in a systemd unit, or in a drop-in that is read after it."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from lanewright.config import variables
from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart, Source
from lanewright.importers.systemd import filled_words, settings, words_of
from lanewright.production.emit.change import DeploymentChange
from lanewright.production.emit.own_command import Variables, changed_command, with_variables
from lanewright.production.emit.words import Syntax, with_words
from lanewright.redact import secrets_in

_LINE = re.compile(r"(?:[^\n]*\\[ \t]*+\n(?:[ \t]*+[#;][^\n]*\n)*+)*+[^\n]*")  # with those that continue it
_SECTION = re.compile(r"(?ims)^[ \t]*+\[(?:Service|Container)\].*?(?=^[ \t]*+\[\w+\]|\Z)")


def changed(text: str, name: str, start: EngineStart, change: DeploymentChange, earlier: str = "") -> str:
    """Return `text` with the change made. `earlier` is the unit and the drop-ins that systemd reads before it."""
    whole, key = f"{earlier}\n{text}", "Exec" if settings(earlier + text)["Image"] else "ExecStart"
    if len(given := settings(whole)[key]) > 1:
        raise LanewrightError(f"this has several {key} lines", where=name, remedy="use --emit command")
    first, last = _value_at(whole, given[0][0]) if given else (0, 0)
    command, env = changed_command(whole[first:last], start, change, _command_syntax(whole, name, start, change))
    if first > len(earlier):
        text = whole[len(earlier) + 1 : first] + command + whole[last:]
    elif command != whole[first:last]:
        text = _with_lines(text, [f"{key}=", f"{key}={command}"])
    return with_environment(text, env, _variables_in(earlier))


def _value_at(text: str, line: int) -> tuple[int, int]:
    """Return where the value of the setting that starts on a line starts and ends."""
    start = sum(map(len, text.splitlines(keepends=True)[: line - 1]))
    found = _LINE.match(text, text.index("=", start) + 1)
    assert found
    return found.span()


def _quoted(word: str, always: bool = False) -> str:
    word = word.replace("%", "%%")
    if word and not always and not re.search(r"""[\s"'\\]|^[;#]""", word):
        return word
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", word).replace("\n", "\\n"))


def _command_syntax(unit: str, name: str, start: EngineStart, change: DeploymentChange) -> Syntax:
    own = {key: variables.literal(value) for key, value in _variables_in(unit).items()}
    source, known = Source("", name, Path()), variables.Variables(own | start.env)

    def words(written: str) -> list[str]:
        return [
            word.replace(variables.DOLLAR, "$") for word in filled_words(words_of(written, name), known, source, [])
        ]

    def quoted(word: str) -> str:
        return _quoted(word.replace("$", "$$"))

    def spelt_out(written: str) -> str:
        if any(secret in " ".join(words(written)) for secret in secrets_in({}, words(written))):
            what = f"the flag to change is in {written}, beside a secret"
            raise LanewrightError(what, where=start.where, remedy="move that flag to ExecStart")
        change.warnings.append(f"{written} is now written out in ExecStart, which no longer reads it")
        return " ".join(map(quoted, words(written)))

    return Syntax(words, spelt_out, quoted, lambda _, word: quoted(word))


def _variables_in(text: str) -> dict[str, str]:
    return dict(word.partition("=")[::2] for _, value in settings(text)["Environment"] for word in words_of(value, ""))


def with_environment(text: str, env: Variables, inherited: Collection[str]) -> str:
    """Change the Environment= lines. `inherited` names the variables that earlier files set."""
    new = [name for name, value in env.items() if value is not None and name not in _variables_in(text)]
    for key in ("Environment", "UnsetEnvironment"):
        for line, value in reversed(settings(text)[key]):
            words, (first, last) = words_of(value, ""), _value_at(text, line)
            still_unset = [word for word in words if env.get(word) is None]
            wanted = with_variables(words, env) if key == "Environment" else still_unset
            if not wanted:  # an empty value would clear the lines before it
                text = text[: text.rfind("\n", 0, first) + 1] + text[last + 1 :]
            elif wanted != words:
                text = text[:first] + with_words(text[first:last], wanted, _VARIABLES) + text[last:]
    lines = ["Environment=" + _quoted(f"{name}={env[name]}", always=True) for name in new]
    lines += [f"UnsetEnvironment={name}" for name, value in env.items() if value is None and name in inherited]
    return _with_lines(text, lines, "Environment") if lines else text


_VARIABLES = Syntax(lambda written: words_of(written, ""), str, _quoted, lambda old, word: _quoted(word, '"' in old))


def _with_lines(text: str, lines: list[str], after: str = "") -> str:
    """Add lines to [Service]: after the last setting of one kind if it has any, or else after its last setting."""
    given = settings(text)
    numbers = [line for line, _ in given[after] or [entry for entries in given.values() for entry in entries]]
    if numbers:
        at = _value_at(text, max(numbers))[1]
    elif section := _SECTION.search(text):
        at = section.start() + len(section[0].rstrip())
    else:
        text = f"{text.rstrip()}\n\n[Service]\n".lstrip()
        at = len(text) - 1
    return text[:at] + "".join(f"\n{line}" for line in lines) + text[at:]
