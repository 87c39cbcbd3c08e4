"""A `docker run` command, taken apart so that its options can be read and changed."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

PROGRAMS = ("docker", "podman", "nerdctl")
# Every other option takes a value.
_SWITCHES = (
    "--detach --init --interactive --no-healthcheck --oom-kill-disable --privileged --publish-all --quiet --read-only "
    "--replace --rm --sig-proxy --tty --use-api-socket"
).split()
_LONG = {"-d": "--detach", "-e": "--env", "-i": "--interactive", "-l": "--label", "-p": "--publish", "-t": "--tty"}
_LONG |= {"-P": "--publish-all", "-q": "--quiet", "-u": "--user", "-v": "--volume", "--net": "--network"}


@dataclass(frozen=True)
class RunOption:
    """One option of `docker run`."""

    flag: str  # its long spelling
    value: str
    words: tuple[str, ...]  # as written


def option(flag: str, value: str | None = None) -> RunOption:
    return RunOption(flag, value or "", (flag,) if value is None else (flag, value))


def values_of(options: Sequence[RunOption], *flags: str) -> list[str]:
    return [each.value for each in options if each.flag in flags]


def variables_of(options: Sequence[RunOption]) -> dict[str, str]:
    """Return the variables that --env gives a value."""
    pairs = (value.partition("=") for value in values_of(options, "--env"))
    return {name: value for name, given, value in pairs if given}


@dataclass(frozen=True)
class DockerRun:
    """A `docker run` command, in parts."""

    program: tuple[str, ...]  # all that stands before `run`, such as sudo docker
    options: tuple[RunOption, ...]
    image: str  # empty if the command ends before it
    command: tuple[str, ...] = ()

    @property
    def words(self) -> list[str]:
        options = [word for each in self.options for word in each.words]
        return [*self.program, "run", *options, *filter(None, [self.image]), *self.command]


def parse_options(words: Sequence[str]) -> tuple[list[RunOption], list[str]]:
    """Return the options at the start of the words, and the words after them."""
    options, rest = [], deque(words)
    while rest and rest[0].startswith("-"):
        word = rest.popleft()
        if re.fullmatch(r"-[ditqP]+", word):
            options.append(RunOption(_LONG[word[:2]], "", (word,)))
            continue
        flag, joined, value = word.partition("=") if word[1:2] == "-" else (word[:2], word[2:], word[2:].lstrip("="))
        flag = _LONG.get(flag, flag)
        if joined or flag in _SWITCHES or not rest:
            options.append(RunOption(flag, value, (word,)))
        else:
            options.append(RunOption(flag, rest[0], (word, rest.popleft())))
    return options, list(rest)


def parse_docker_run(words: Sequence[str]) -> DockerRun | None:
    """Return None if the words are another command."""
    if "run" not in words:
        return None
    program = list(words[: words.index("run")])
    names = [PurePath(word).name for word in program]
    if not names or names[0] not in (*PROGRAMS, "sudo") or not set(names) & set(PROGRAMS):
        return None
    if {"compose", "exec", "model"} & set(names):
        return None
    options, rest = parse_options(words[len(program) + 1 :])
    program = program[:-1] if program[-1] == "container" else program
    return DockerRun(tuple(program), tuple(options), "".join(rest[:1]), tuple(rest[1:]))
