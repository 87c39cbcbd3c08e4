"""Find the commands in a pasted line or a start script. Nothing is run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lanewright.errors import LanewrightError

# Stands for a dollar sign that is only text, until variables have been filled in.
DOLLAR = "\ue000"

_PIECE = re.compile(
    r"""(?P<joined>[\\`^][ \t]*\n)"""  # the line continuations of sh, PowerShell and cmd
    r"""|(?P<literal>'[^']*'|\\[\s\S])"""
    r"""|(?P<quoted>"(?:[^"\\]|\\[\s\S])*")"""
    r"""|(?P<comment>(?<!\S)#.*)"""
    r"""|(?P<redirection>(?:(?<!\S)\d|&)?>>?[ \t]*(?:&\d|[^\s;&|]+))"""
    r"""|(?P<end>[\n;&|])"""
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-?])([^}]*))?\})")
_PREFIXES = ("$", "sudo", "env", "exec", "nohup", "time", "setsid")


@dataclass(frozen=True)
class ShellCommand:
    words: list[str]
    env: dict[str, str]
    line: int


def filled(text: str, known: Mapping[str, str]) -> str:
    """Fill in the variables that are known, and spell the others as a lane's env does."""

    def fill(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if known.get(name):
            return known[name]
        return f"${{{name}:-{match[4]}}}" if match[3] in ("-", ":-") else f"${{{name}}}"

    return _VARIABLE.sub(fill, text)


def commands(text: str, name: str) -> Iterator[ShellCommand]:
    variables: dict[str, str] = {}
    exported: dict[str, str] = {}
    for line, source in _statements(text.replace("\r\n", "\n").replace("\r", "\n")):
        try:
            words = [filled(word, variables) for word in shlex.split(source)]
        except ValueError as error:
            raise LanewrightError("a quote is left open", where=f"{name}:{line}", remedy="close it") from error
        exporting, own = words[:1] == ["export"], {}
        if exporting:
            words = [f"{word}={variables[word]}" if word in variables else word for word in words[1:]]
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.fullmatch(words[0])):
            if match := _ASSIGNMENT.fullmatch(words.pop(0)):
                own[match[1]] = match[2]
        if words and not exporting:
            yield ShellCommand(words, exported | own, line)
        else:
            variables |= own
            exported |= own if exporting else {}


def _statements(text: str) -> Iterator[tuple[int, str]]:
    line, first_line, position, pieces = 1, 1, 0, []
    for match in _PIECE.finditer(text + "\n"):
        pieces.append(text[position : match.start()])
        position, line = match.end(), line + match[0].count("\n")
        if match["literal"]:
            pieces.append(match[0].replace("$", DOLLAR))
        elif match["quoted"]:
            pieces.append(match[0].replace("\\\n", "").replace("\\$", DOLLAR))
        elif match["end"]:
            yield first_line, "".join(pieces)
            first_line, pieces = line, []
    if pieces:
        yield first_line, "".join(pieces)
