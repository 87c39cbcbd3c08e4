"""Find the commands in a pasted line or a start script. Nothing is run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lanewright.errors import LanewrightError

# Stands for a dollar sign that is only text, until variables have been filled in.
DOLLAR = "\ue000"
UNSETTLED = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}|\$\(|\$\{\w+\[")
_SPLITS = "\ue001"  # marks a variable outside quotes, whose value the shell splits into words

_PIECE = re.compile(
    r"""(?P<joined>[\\`^][ \t]*\n)"""  # the line continuations of sh, PowerShell and cmd
    r"""|(?P<literal>'[^']*'|\\[\s\S])"""
    r"""|(?P<quoted>"(?:[^"\\]|\\[\s\S])*")"""
    r"""|(?P<output>\$\([^()\n]*\)|`[^`\n]+`)"""
    r"""|(?P<bare>(?<!\S)\$(?:\w+|\{[^}\n]*\})(?!\S))"""
    r"""|(?P<home>(?<![^\s=])~(?=/))"""
    r"""|(?P<comment>(?<!\S)#.*)"""
    r"""|(?P<redirection>(?:(?<!\S)\d|&)?>>?[ \t]*(?:&\d|[^\s;&|]+))"""
    r"""|(?P<end>[\n;&|])"""
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-?])([^}]*))?\})")
_PREFIXES = ("$", "sudo", "env", "exec", "nohup", "time", "setsid", "then", "else", "do")
_SYSTEMD = {r"(?m)^ExecStart=": "", r"(?m)^Environment=": "export ", r"(?m)^WorkingDirectory=": "cd "}
_SOURCED = "the script reads {}, which was not imported: check env and build.executable"
_BRANCHED = "the script branches, and every branch was read as if it ran: check the values"
_CAVEATS = {
    "cd": "the script runs in {}: relative paths work only if this file is saved there",
    **dict.fromkeys(("source", "."), _SOURCED),
    **dict.fromkeys(("if", "case"), _BRANCHED),
}


@dataclass(frozen=True)
class ShellCommand:
    words: list[str]
    env: dict[str, str]
    line: int
    notes: list[str]  # what came before it that a lane cannot say


def filled(text: str, known: Mapping[str, str]) -> str:
    """Fill in the variables that are known, and spell the others as a lane's env does."""

    def fill(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if known.get(name):
            return known[name]
        return f"${{{name}:-{match[4]}}}" if match[3] in ("-", ":-") else f"${{{name}}}"

    return _VARIABLE.sub(fill, text)


def settled(word: str) -> str:
    """A word outside env cannot keep a variable, so it takes the value that a shell would give it now."""

    def value(match: re.Match[str]) -> str:
        if match[1] and (os.environ.get(match[1]) or match[2] is not None):
            return os.environ.get(match[1]) or match[2]
        what = f"${match[1]} is not set" if match[1] else "a value comes from a command or an array"
        raise LanewrightError(what, remedy="write it in" + ", or export it" * bool(match[1]))

    return UNSETTLED.sub(value, word.replace("$(pwd)", str(Path.cwd())))


def _words(source: str, variables: Mapping[str, str]) -> Iterator[str]:
    for word in shlex.split(source):
        if word.startswith(_SPLITS):
            value = filled(word[1:], {**os.environ, **variables})
            yield from (settled(value) if ":-" in value else value).split()
        elif word not in ("$@", "${@}", "$*"):  # what the script's caller adds
            yield filled(word.replace(_SPLITS, ""), variables)


def commands(text: str, name: str, inherited: Mapping[str, str] | None = None) -> Iterator[ShellCommand]:
    variables, exported, notes = dict(inherited or {}), dict[str, str](), list[str]()
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    for key, meaning in _SYSTEMD.items():
        text = re.sub(key, meaning, text)
    for line, source in _statements(text):
        try:
            words = list(_words(source, variables))
        except ValueError as error:
            raise LanewrightError("a quote is left open", where=f"{name}:{line}", remedy="close it") from error
        except LanewrightError as error:
            raise error.at(f"{name}:{line}") from None
        exporting, own = words[:1] == ["export"], {}
        if exporting:
            words = [f"{word}={variables[word]}" if word in variables else word for word in words[1:]]
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.fullmatch(words[0]) or words[0] == "-E"):
            if match := _ASSIGNMENT.fullmatch(words.pop(0)):
                own[match[1]] = match[2]
        if exporting or not words:
            variables |= own
            exported |= {key: value for key, value in own.items() if exporting or key in exported}
        elif words[0] in _CAVEATS:
            notes.append(_CAVEATS[words[0]].format(words[-1]))
        else:
            yield ShellCommand(words, exported | own, line, list(dict.fromkeys(notes)))


def _statements(text: str) -> Iterator[tuple[int, str]]:
    line, first_line, position, pieces = 1, 1, 0, []
    for match in _PIECE.finditer(text + "\n"):
        pieces.append(text[position : match.start()])
        position, line = match.end(), line + match[0].count("\n")
        if match["literal"]:
            pieces.append(match[0].replace("$", DOLLAR))
        elif match["quoted"]:
            pieces.append(match[0].replace("\\\n", "").replace("\\$", DOLLAR))
        elif match["output"]:
            pieces.append(shlex.quote(f"$({match[0].strip('$()`')})"))
        elif match["bare"]:
            pieces.append(shlex.quote(_SPLITS + match[0]))
        elif match["home"]:
            pieces.append(shlex.quote(str(Path.home())))
        elif match["end"]:
            yield first_line, "".join(pieces)
            first_line, pieces = line, []
    if pieces:
        yield first_line, "".join(pieces)
