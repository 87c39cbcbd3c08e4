"""Which flags a build knows, and which a command line holds."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=|$)")
_OPTION_LINE = re.compile(r" {0,2}((?:--?[A-Za-z][\w.-]*(?: [A-Z_]+(?=, -))?(?:, +)?)+)(?: (\S+))?")
_CHOICES = re.compile(r"[\[{]([\w.-]+(?:[|,][\w.-]+)+)[\]}]|([a-z][a-z0-9-]*(?:,[a-z][a-z0-9-]*)+)")
_PYTHON_LIST = re.compile(r"\[('[\w.-]+'(, )?)+\]")  # how vLLM prints choices that a plugin can add to
_ALLOWED_VALUES = re.compile(r"allowed values: ((?:[\w.-]+,\s+)+[\w.-]+)")  # llama.cpp, in the description


@dataclass(frozen=True)
class SupportedFlags:
    """The flags that a build takes: from its --help, or else from what its version is known to lack."""

    listed: Mapping[str, frozenset[str]] | None = None  # each flag, with its choices if the help lists them
    lacking: frozenset[str] = frozenset()  # "--flag" or "--flag=choice"
    values_known: bool = False  # the build is no newer than the knobs' own lists of values

    @classmethod
    def from_help(cls, text: str) -> SupportedFlags | None:
        listed: dict[str, frozenset[str]] = {}
        for entry in re.split(r"\n(?= {0,2}-)", text):
            line = entry.partition("\n")[0]
            if (match := _OPTION_LINE.match(line)) and "has been removed" not in line:
                listed |= dict.fromkeys(re.findall(r"(?<!\S)--?[\w.-]+", match[1]), _choices(match, entry))
        return cls(listed) if "--port" in listed else None

    def choices(self, flag: str) -> frozenset[str]:
        """Return the values that the build's help lists for a flag, if any."""
        return (self.listed or {}).get(flag, frozenset())

    def has(self, flag: str) -> bool:
        flag = flag.partition(".")[0]
        return flag not in self.lacking if self.listed is None else flag in self.listed

    def offers(self, flag: str, choice: str) -> bool:
        if self.listed is None:
            return self.has(flag) and f"{flag}={choice}" not in self.lacking
        return choice in self.listed.get(flag, ())

    def refuses(self, flag: str, choice: str) -> bool:
        """Return whether the flag is known to take only other values."""
        return (self.listed is None or bool(self.listed.get(flag))) and not self.offers(flag, choice)


def _choices(option: re.Match[str], entry: str) -> frozenset[str]:
    if short := _CHOICES.fullmatch((option[2] or "").rstrip(",")):
        return frozenset(re.split("[|,]", short[1] or short[2]))
    if python := _PYTHON_LIST.match(entry, option.end(1) + 1):
        return frozenset(re.findall(r"[\w.-]+", python[0]))
    described = _ALLOWED_VALUES.search(entry)
    return frozenset(re.split(r",\s+", described[1])) if described else frozenset()


@dataclass(frozen=True)
class Option:
    """One flag of a command line, with its values."""

    flag: str
    values: tuple[str, ...]
    position: int
    words: tuple[str, ...] = field(default=(), compare=False)  # as written


def options(words: Sequence[str]) -> list[Option]:
    """Split a command line as both engines do: `--a_b` is `--a-b`, and `--a=b` is `--a b`."""
    starts = [position for position, word in enumerate(words) if _FLAG.match(word)]
    found = []
    for start, end in pairwise([*starts, len(words)]):
        name, equals, value = words[start].partition("=")
        flag, dot, key = name.partition(".")
        values = (*([value] if equals else []), *words[start + 1 : end])
        found.append(Option(flag.replace("_", "-") + dot + key, values, start, tuple(words[start:end])))
    return found


def with_json_keys(option: Option) -> list[Option]:
    """Return the option, and one for each key of its JSON value, spelt `--flag.key` as vLLM also accepts."""
    try:
        items = json.loads(option.values[0]).items()
    except (IndexError, ValueError, AttributeError, RecursionError):
        return [option]
    return [option, *(Option(f"{option.flag}.{key}", (json.dumps(value),), option.position) for key, value in items)]


def parsed_json(text: str) -> Any:
    """Return what a word holds as JSON, or else the word."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def last_value(words: Sequence[str], *spellings: str) -> str | None:
    values = [option.values for option in options(words) if option.flag in spellings and option.values]
    return values[-1][0] if values else None


def is_number(word: str) -> bool:
    return word.isdecimal() and len(word) < 19


def last_number(words: Sequence[str], *spellings: str) -> int | None:
    value = last_value(words, *spellings) or ""
    return int(value) if is_number(value) else None


def without(words: Sequence[str], unwanted: Callable[[Option], bool]) -> list[str]:
    """Return the words, less each unwanted option and its values."""
    found = options(words)
    leading = words[: found[0].position] if found else words
    return [*leading, *(word for option in found if not unwanted(option) for word in option.words)]


def mentions(words: Sequence[str], *spellings: str) -> bool:
    return any(option.flag in spellings for option in options(words))


def stem(flag: str) -> str:
    """Return what a switch shares with its opposite: `mmap` for --mmap, --no-mmap and --disable-mmap."""
    return re.sub(r"^-+(no-)?(enable-|disable-)?", "", flag)


def by_flag(words: Sequence[str], usual: Callable[[str], str]) -> dict[str, list[Option]]:
    """Group a command line's options by their usual spellings."""
    groups: dict[str, list[Option]] = {}
    for option in options(words):
        groups.setdefault(usual(option.flag), []).append(option)
    return groups


def flag_value(given: Sequence[Option]) -> str | bool:
    """Return all the values that one flag is given, or True for a switch."""
    return " ".join(value for option in given for value in option.values) or True


def is_flag_or_variable(setting: str) -> bool:
    """Return whether a change's setting is one of these, and not a knob, the model or the build."""
    return setting.startswith(("-", "env."))
