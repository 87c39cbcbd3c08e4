"""Variables, as a shell, compose and systemd fill them in."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanewright.config.document import read_text
from lanewright.errors import LanewrightError
from lanewright.files import unix_newlines

# Stands for a dollar sign that is only text, until variables have been filled in.
DOLLAR = "\ue000"
MAX_FILLED = 1 << 20  # characters in one file; forty lines of A=$A$A would otherwise make a terabyte
OPEN = re.compile(r"\$\{(\w+)(?::-([^${}]*))?\}")  # one that is left to the environment, spelt as a lane's env does
COMPUTED = re.compile(r"\$\(([^\s()=]{0,80}+)(?:=(\w+))?\)")  # what `computed` writes

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-?=+])((?:[^{}]|\{[^{}]*\})*+))?\})")
_ENV_LINE = re.compile(
    r"""(?m)^[ \t]*+(?:export +)?(\w++)[ \t]*+=[ \t]*+(?:"((?:[^"\\]|\\[\s\S])*+)"|'([^']*)'|(.*))"""
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": DOLLAR}


def literal(text: str) -> str:
    """Return text in which no variable will be looked for."""
    return text.replace("$", DOLLAR)


def computed(source: str, variable: str | None = None) -> str:
    """Return a stand-in for a value that only running `source` would tell, and that `variable` holds."""
    return "$(" + re.sub(r"[\s()=]+", "_", literal(source)[:80]) + (f"={variable})" if variable else ")")


class Variables:
    """The variables that a script, unit or env file has set so far."""

    def __init__(self, known: Mapping[str, str] | None = None, *, unset_is_empty: bool = False) -> None:
        self.known = dict(known or {})
        self._unset = ":-" if unset_is_empty else ""
        self.spent = 0

    def filled(self, text: str) -> str:
        """Fill in the variables that are known, and leave the others open."""
        return _VARIABLE.sub(self._value, text)

    def _value(self, match: re.Match[str]) -> str:
        name, operator = match[1] or match[2], (match[3] or "")[-1:]
        other = expand_set(self.filled(match[4] or ""))
        if operator == "+":
            value = other if self.known.get(name, os.environ.get(name)) else ""
        elif operator in ("-", "="):
            is_plain = not set("${}") & set(other)
            default = f"${{{name}:-{other}}}" if is_plain else expand_set(f"${{{name}:-}}") or other
            value = self.known[name] or other if name in self.known else default
        else:
            value = self.known.get(name, f"${{{name}{'' if operator else self._unset}}}")
        if operator == "=":
            self.known[name] = value
        self.spend(len(value))
        return value

    def spend(self, characters: int) -> None:
        self.spent += characters
        if self.spent > MAX_FILLED:
            what = f"its variables expand to more than {MAX_FILLED:,} characters"
            raise LanewrightError(what, remedy="give only the command that starts the engine")

    def read_file(self, file: Path, *, literal: bool = False) -> bool:
        """Take in a .env file, if it can be opened. Unless it is `literal`, a value may use those before it."""
        if not (os.path.isfile(file) and os.access(file, os.R_OK)):  # noqa: PTH113 - Path.is_file can raise
            return False
        text = read_text(file)
        for match in _ENV_LINE.finditer(unix_newlines(text)):
            name, double, single, bare = match.groups()
            double = double and re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), double)
            value = double or single or re.split(r"[ \t]#", bare or "")[0].rstrip()
            plain = literal or single
            self.known[name] = value.replace("$", DOLLAR) if plain else self.filled(value.replace("$$", DOLLAR))
        return True


def read_env_file(file: Path) -> dict[str, str] | None:
    """Return its variables as Compose reads them, or None if it cannot be opened."""
    variables = Variables(unset_is_empty=True)
    if not variables.read_file(file):
        return None
    return {name: expand_set(value).replace(DOLLAR, "$") for name, value in variables.known.items()}


def expand_set(text: str) -> str:
    """Fill in the open variables that have a value now, in the environment or by default."""

    def value(match: re.Match[str]) -> str:
        return os.environ.get(match[1], "").replace("$", DOLLAR) or (match[0] if match[2] is None else match[2])

    return OPEN.sub(value, text.replace("$(pwd)", str(Path.cwd())))


def refuse_computed(text: str) -> None:
    if found := COMPUTED.search(text):
        source, remedy = found[1].replace(DOLLAR, "$"), "write it in" + f", or export {found[2]}" * bool(found[2])
        reason = "is a placeholder" if source.startswith("<") else f"comes from `{source}`, which import does not run"
        raise LanewrightError(f"{source if source.startswith('<') else 'a value'} {reason}", remedy=remedy)
    if re.search(r"\$[({]", OPEN.sub("", text)):
        what = "a value comes from a command, a substitution such as ${A##*/}, or an array"
        raise LanewrightError(what, remedy="write it in")


def not_set(names: Sequence[str]) -> LanewrightError:
    remedies = ["give the script its arguments: lanewright import -- SCRIPT ARG…"] * any(map(str.isdecimal, names))
    remedies += ["write it in, or export it"] * (not all(map(str.isdecimal, names)))
    listed = ", ".join(f"${name}" for name in names[:20])
    return LanewrightError(f"{listed} {'are' if names[1:] else 'is'} not set", remedy="; ".join(remedies))


def expand_all(word: str) -> str:
    """Fill in every variable as a shell would now, or raise. Only a lane's env can keep one open."""
    word = expand_set(word)
    if unset := OPEN.search(word):
        raise not_set([unset[1]])
    refuse_computed(word)
    return word


def expanded_text(word: str) -> str:
    """Return the word as the program gets it."""
    return expand_all(word).replace(DOLLAR, "$")
