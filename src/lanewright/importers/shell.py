"""Find the commands in a pasted line or a start script. Nothing is run."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lanewright.config.variables import DOLLAR, Variables, expand_set
from lanewright.errors import LanewrightError

MAX_COMMANDS = 2000
_SPLITS = "\ue001"  # marks a variable outside quotes, whose value the shell splits into words

_PIECE = re.compile(
    r"""(?P<joined>[\\`^][ \t]*\n)"""  # the line continuations of sh, PowerShell and cmd
    r"""|(?P<literal>'[^']*'|\\[\s\S])"""
    r"""|(?P<quoted>"(?:[^"\\]|\\[\s\S])*+")"""
    r"""|(?P<comment>(?<!\S)#.*|`#[^`\n]*`)"""
    r"""|(?P<output>\$\([^()\n]*\)|`[^`\n]+`)"""
    r"""|(?P<bare>(?<!\S)\$(?:\w+|\{(?:[^{}\n]|\{[^{}\n]*\})*+\})(?!\S))"""
    r"""|(?P<home>(?<![^\s=])~(?=/))"""
    r"""|(?P<heredoc>(?<!<)<<-?[ \t]*["']?(?P<mark>[A-Za-z_]\w*+)[\s\S]*?(?:\n\t*+(?P=mark)(?=\n)|(?=\n\Z)))"""
    r"""|(?P<redirection>(?:(?<!\S)\d|&)?>>?[ \t]*(?:&\d|[^\s;&|]+)|<[ \t]*/dev/null)"""
    r"""|(?P<end>[\n;&|])"""
)
# Colour, a fence, or a prompt.
_PASTED = re.compile(r"(?m)\x1b\[[\d;]*m|^```\w*$|^(?:\([\w.-]+\) )?\[?[\w.-]+@[\w.-]+[: ]\S*[$#] ")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PREFIX = re.compile(r"(\S*/)?(sudo|env|nohup|setsid)|exec|time|then|else|do|local|readonly|declare|[$({]")
_PREFIX_FLAGS = {"-E": 1, "-H": 1, "-r": 1, "-u": 2}  # with how many words each is
_SOURCED = "the script reads {}, which was not imported: check env and build.executable"
_BRANCHED = "the script branches, and every branch was read as if it ran: check the values"
CAVEATS = {
    "cd": "the script runs in {}: relative paths work only if this file is saved there",
    **dict.fromkeys(("source", "."), _SOURCED),
    **dict.fromkeys(("if", "case"), _BRANCHED),
}


@dataclass(frozen=True)
class ShellCommand:
    """One command of a script, with its variables."""

    words: list[str]
    env: dict[str, str]
    line: int
    notes: list[str]  # what stands around it that a lane cannot say
    prefix: Sequence[str] = ()  # the assignments, sudo and the like before the words
    span: tuple[int, int] = (0, 0)  # in the text, once that is tidied


def commands(text: str, name: str, variables: Variables, first_line: int = 1) -> list[ShellCommand]:
    found: list[ShellCommand] = []
    exported, notes = dict[str, str](), dict[str, None]()
    for line, source, span in _statements(text, name, first_line):
        try:
            words = list(_words(source, variables))
        except ValueError as error:
            raise LanewrightError("a quote is left open", where=f"{name}:{line}", remedy="close it") from error
        except LanewrightError as error:
            raise error.at(f"{name}:{line}") from None
        if found and words and re.match(r"--?[A-Za-z]", words[0]):
            found[-1].notes.append(f"line {line} starts with a flag and was left out: is a \\ missing before it?")
            continue
        exporting = words[:1] == ["export"] or words[:2] == ["declare", "-x"]
        if exporting:
            words = [f"{word}={variables.known[word]}" if word in variables.known else word for word in words[1:]]
            words = [word for word in words if "=" in word]
        whole, (own, words) = words, _assignments(words)
        if exporting or not words:
            variables.known |= own
            exported |= {key: value for key, value in own.items() if exporting or key in exported}
        elif words[0] in CAVEATS:
            notes[CAVEATS[words[0]].format(words[-1])] = None
        else:
            found.append(ShellCommand(words, exported | own, line, list(notes), whole[: -len(words)], span))
    return found


def _words(source: str, variables: Variables) -> Iterator[str]:
    for word in shlex.split(source):
        if word.startswith(_SPLITS):
            yield from expand_set(variables.filled(word[1:])).split()
        elif word not in ("$@", "${@}", "$*"):  # what the script's caller adds
            yield variables.filled(word.replace(_SPLITS, ""))


def _assignments(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the assignments before the program, and the words from the program on."""
    own, at = {}, 0
    while at < len(words):
        if match := _ASSIGNMENT.fullmatch(words[at]):
            own[match[1]] = match[2]
        elif not (_PREFIX.fullmatch(words[at]) or words[at] in _PREFIX_FLAGS):
            break
        at += _PREFIX_FLAGS.get(words[at], 1)
    return own, words[at:]


def tidied(text: str) -> str:
    return _PASTED.sub("", text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " "))


def _statements(text: str, name: str, line: int) -> Iterator[tuple[int, str, tuple[int, int]]]:
    text = tidied(text) + "\n\n"
    first_line, start, position, count, pieces = line, 0, 0, 0, []
    for match in _PIECE.finditer(text):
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
            if (source := "".join(pieces)).strip():
                if (count := count + 1) > MAX_COMMANDS:
                    what, remedy = f"this has more than {MAX_COMMANDS:,} commands", "give only the engine's"
                    raise LanewrightError(what, where=f"{name}:{line}", remedy=remedy)
                yield first_line, source, (start, match.start())
            first_line, start, pieces = line, position, []
