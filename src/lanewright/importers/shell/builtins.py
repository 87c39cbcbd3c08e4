"""What tests and a few harmless programs would say, worked out without running them."""

from __future__ import annotations

import getpass
import operator
import os
import platform
import posixpath
import re
import shutil
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from lanewright.config.variables import COMPUTED, DOLLAR, OPEN, computed, expand_set, literal
from lanewright.importers.shell.words import now

_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    **dict.fromkeys(("-e", "-r", "-s", "-w", "-x", "-c", "-S", "-L"), os.path.exists),
    **{"-f": os.path.isfile, "-d": os.path.isdir},
}
_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
# A start script asks these whether a server is up already, or whether there is a GPU.
_LOOKS_FOR_A_SERVER = ("pgrep", "pidof", "ps", "lsof", "curl", "wget", "nc", "ss", "netstat", "kill", "fuser")
_LOOKS_FOR_A_GPU = ("nvidia-smi", "rocm-smi", "rocminfo", "vulkaninfo", "nvcc")
CASE_CHANGES = {computed("tr lower"): str.lower, computed("tr upper"): str.upper}


class Status(NamedTuple):
    """Whether a command succeeds."""

    ok: bool
    asks: str = ""  # what it depends on beyond the script, if anything

    def __invert__(self) -> Status:
        return Status(not self.ok, self.asks)


def status_of(words: list[str], on_host: bool) -> Status:
    """Return how a program would probably end."""
    name = posixpath.basename(now(words[0]))
    if looked_for := _looked_for(words):
        return Status(not on_host or bool(shutil.which(looked_for)), f"whether {looked_for} is installed")
    is_missing = name in _LOOKS_FOR_A_GPU and on_host and not shutil.which(name)
    return Status(not is_missing and name not in _LOOKS_FOR_A_SERVER, f"`{name}`")


def _looked_for(words: list[str]) -> str:
    is_lookup = words[:2] == ["command", "-v"] or words[0] in ("which", "type", "hash")
    return now(words[-1]) if is_lookup else ""


def output_of(words: list[str], folder: str, on_host: bool) -> str:
    """Return what a program would print."""
    name, operands = posixpath.basename(now(words[0])), [word for word in words[1:] if not word.startswith("-")]
    path = expand_set(operands[0]) if operands else ""
    if name == "echo":
        return " ".join(words[2:] if words[1:2] in (["-n"], ["-e"]) else words[1:]) + "\n" * (words[1:2] != ["-n"])
    if name == "printf" and (form := re.fullmatch(r"([^%\\]*)%[sd]([^%\\]*)(\\n)?", "".join(words[1:2]))):
        return "".join(form[1] + word + form[2] + "\n" * bool(form[3]) for word in words[2:])
    if name in ("true", ":", "sleep", "mkdir"):
        return ""
    if name == "tr" and words[1:] in (["[:upper:]", "[:lower:]"], ["A-Z", "a-z"], ["[:lower:]", "[:upper:]"]):
        return computed("tr upper" if words[2] == "[:upper:]" else "tr lower")
    if name == "pwd":
        return folder
    if name in ("dirname", "basename", "realpath", "readlink") and (OPEN.search(path) or COMPUTED.search(path)):
        return path
    if name == "dirname":
        return posixpath.dirname(path.rstrip("/")) or "."
    if name == "basename":
        return posixpath.basename(path.rstrip("/")).removesuffix("".join(operands[1:]))
    if name in ("realpath", "readlink"):
        return posixpath.normpath(posixpath.join(folder, path))
    if name == "seq" and all(re.fullmatch(r"\d{1,6}", now(each)) for each in operands) and 0 < len(operands) < 3:
        return " ".join(counted(int(now(operands[0])) if operands[1:] else 1, int(now(operands[-1]))))
    if looked_for := _looked_for(words):
        return literal((on_host and shutil.which(looked_for)) or looked_for)
    return _of_this_machine(" ".join([name, *words[1:]])) if on_host else computed(name)


def counted(first: int, last: int) -> list[str]:
    """Return the numbers for a loop. A longer one than this only waits for something."""
    return [str(number) for number in range(first, last + 1)[:8]]


def _of_this_machine(command: str) -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    facts: dict[str, Callable[[], object]] = {"nproc": lambda: cores, "nproc --all": os.cpu_count}
    facts |= {"id -u": os.getuid, "id -g": os.getgid, "whoami": getpass.getuser, "uname -m": platform.machine}
    facts |= dict.fromkeys(("uname", "uname -s"), platform.system)
    return str(facts[command]()) if command in facts else computed(command.split(" ")[0])


def tested(words: list[str], folder: str | None) -> Status:
    """Evaluate the words of `test` or [[ ]], where a pattern follows = and !=. `folder` is None in a container."""
    for joins, settles in ((("||", "-o"), True), (("&&", "-a"), False)):
        if len(sides := _split_at(words, joins)) > 1 and len(words) > 3 - (joins[0] in words):
            results = [tested(side, folder) for side in sides]
            settled = [result for result in results if result.ok == settles]
            return min(settled, key=lambda result: result.asks) if settled else max(results, key=lambda r: r.asks)
    if len(words) > 1 and words[0] == "!":
        rest = next((words[at:] for at, word in enumerate(words) if word != "!"), [])
        return ~tested(rest, folder) if (len(words) - len(rest)) % 2 else tested(rest, folder)
    if words[:1] == ["("] and words[-1] == ")" and words.count("(") < 20:
        return tested(words[1:-1], folder)
    unknown = COMPUTED.search(" ".join(words))
    asks = f"`{unknown[1].replace(DOLLAR, '$')}`" if unknown else ""
    match [now(word) for word in words]:
        case ["-z", text]:
            return Status(not text, asks)
        case ["-n", text] | [text]:
            return Status(bool(text), asks)
        case [test, path] if test in _FILE_TESTS and path:
            is_there = folder is None or bool(unknown) or _FILE_TESTS[test](posixpath.join(folder, path))
            return Status(is_there, asks or f"whether {path} exists")
        case [text, "=" | "==" | "!=" as sign, pattern]:
            return Status(fnmatchcase(text, pattern) == (sign != "!="), asks)
        case [one, sign, other] if sign in _COMPARISONS and re.fullmatch(r"(-?\d{1,18} ){2}", f"{one} {other} "):
            return Status(_COMPARISONS[sign](int(one), int(other)))
        case [text, "=~", *pieces]:
            found = _searched("".join(pieces).replace(DOLLAR, "$"), text)
            return Status(bool(found), "a pattern" if found is None else asks)
    return Status(False, asks)


def _searched(pattern: str, text: str) -> bool | None:
    """Return None for a pattern that Python reads otherwise, or that could take long to match."""
    if re.search(r"\)[+*{]|\[\[|--|&&|~~|\|\|", pattern) or len(re.findall("[+*?{|]", pattern)) > 8 or len(text) > 100:
        return None
    try:
        return bool(re.search(pattern, text)) if len(re.findall("[+*{]", pattern)) < 4 else None
    except (re.error, OverflowError, RecursionError):
        return None


def _split_at(words: list[str], joins: tuple[str, str]) -> list[list[str]]:
    sides: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word in joins and not depth:
            sides.append([])
        else:
            sides[-1].append(word)
    return sides
