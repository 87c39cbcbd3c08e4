"""A container, read from `docker run`, and the launcher that runs twins of it."""

from __future__ import annotations

import re
import shlex
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath

from lanewright.errors import LanewrightError

_PROGRAMS = ("docker", "podman", "nerdctl")
# Every other option of `docker run` takes a value.
_SWITCHES = (
    "--detach --init --interactive --no-healthcheck --oom-kill-disable --privileged --publish-all --quiet --read-only "
    "--replace --rm --sig-proxy --tty --use-api-socket"
).split()
# A twin has a name and a port of its own, runs in the foreground, and never restarts.
_NOT_FOR_TWINS = (
    "--detach --interactive --tty --rm --replace --name --publish --publish-all --restart --cidfile --ip --label "
    "--network-alias"
).split()
_LONG = {"-d": "--detach", "-e": "--env", "-i": "--interactive", "-l": "--label", "-p": "--publish", "-t": "--tty"}
_LONG |= {"-P": "--publish-all", "-q": "--quiet", "--net": "--network"}


@dataclass
class Container:
    image: str = ""
    program: str = "docker"
    entrypoint: list[str] | None = None
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    options: list[str] = field(default_factory=list)  # of `docker run`, kept for twins
    name: str | None = None
    notes: list[str] = field(default_factory=list)

    def host_path(self, inside: str) -> PurePath | None:
        """Where a mounted folder puts this path of the container's."""
        mounts = [value.split(":") for flag, value in pairwise(self.options) if flag in ("-v", "--volume")]
        for source, target, *_ in sorted((each for each in mounts if each[1:]), key=lambda each: -len(each[1])):
            if PurePath(inside).is_relative_to(target) and source.startswith(("/", ".", "~")):
                return source / PurePath(inside).relative_to(target)
        return None


def from_docker_run(words: Sequence[str], env: dict[str, str]) -> Container | None:
    """None if the words are another command."""
    if PurePath(words[0]).name not in _PROGRAMS or "run" not in words[1:3] or "compose" in words[1:3]:
        return None
    container, rest = Container(program=words[0]), deque(words[words.index("run") + 1 :])
    while rest and rest[0].startswith("-"):
        word = rest.popleft()
        if re.fullmatch(r"-[ditqP]+", word):
            continue
        flag, joined, value = word.partition("=") if word[1:2] == "-" else (word[:2], word[2:], word[2:].lstrip("="))
        flag = _LONG.get(flag, flag)
        values = [value] if joined else [] if flag in _SWITCHES else [rest.popleft()] if rest else [""]
        if flag == "--env" and ("=" in values[0] or values[0] in env):
            name, given, text = values[0].partition("=")
            container.env[name] = text if given else env[name]
        elif flag == "--entrypoint":
            container.entrypoint = [values[0]] if values[0] else []
        elif flag not in _NOT_FOR_TWINS:
            container.options += [word] if flag in _SWITCHES else [flag, *values]
    if not rest:
        raise LanewrightError("this `docker run` names no image", remedy="check its line continuations")
    container.image, *container.command = rest
    return container


def launcher(container: Container, program: Sequence[str], model: Sequence[str], mount_model: bool) -> dict[str, str]:
    """`program` starts the engine inside the container; it is empty where the image does that by itself."""
    options = list(container.options)
    shares_network = any(options[at : at + 2] == ["--network", "host"] for at in range(len(options)))
    if not shares_network:
        options += ["--publish", "127.0.0.1:{port}:{port}"]
    if container.entrypoint is not None:
        options, program = [*options, "--entrypoint", "".join(program[:1])], program[1:]
    if mount_model:
        options += ["--volume", "{model}:{model}:ro"]
    address = ["--host", "127.0.0.1" if shares_network else "0.0.0.0", "--port", "{port}"]
    run = [container.program, "run", "--rm", "--name", "lanewright-{port}", "--env={env_names}", *options]
    words = [*run, container.image, *program, *model, *address, "{args}"]
    start = " ".join(word if re.fullmatch(r"[\w@%+=:,./{}~-]+", word) else shlex.quote(word) for word in words)
    return {"start": start, "stop": f"{container.program} rm --force lanewright-{{port}}"}
