"""Programs that only run another one: sudo, nohup, numactl, tmux, a shell."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from lanewright.config.variables import expand_set

# These take options of their own, so what they run is looked for among their words.
WRAPPERS = (
    "uv uvx poetry pipenv pixi pdm conda mamba micromamba numactl taskset nice ionice chrt stdbuf timeout screen tmux "
    "srun sbatch mpirun apptainer singularity enroot distrobox toolbox caffeinate systemd-run su runuser gosu ssh pm2 "
    "tini dumb-init nsys unbuffer flock prime-run docker podman"
).split()
_TAKES_A_LINE = ("screen", "tmux", "sbatch", "su", "runuser", "ssh", "pm2")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PREFIX = re.compile(r"(\S*/)?(sudo|env|nohup|setsid|time)|exec")
_PREFIX_FLAGS = {"-E": 1, "-H": 1, "-f": 1, "-i": 1, "--": 1, "-u": 2}  # with how many words each is
_SHELL = re.compile(r"(\S*/)?(ba|da|a|z)?sh")
_FROM_A_PACKAGE = re.compile(r"python[\d.]*|vllm|sglang")
MOST_WRAPPING = 60  # words


class Call(NamedTuple):
    """A script that a command runs, as text or as a file."""

    text: str | None
    file: str | None
    arguments: Sequence[str]
    notes: Sequence[str]


def name_of(word: str) -> str:
    return re.split(r"[/\\]", expand_set(word))[-1]


def assignments_in(words: Sequence[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_ASSIGNMENT.fullmatch, words) if match}


def without_prefix(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return what `env` and `sudo` assign, and the words from the program on."""
    at = 0
    while at < len(words) and (
        _PREFIX.fullmatch(words[at]) or (at and (words[at] in _PREFIX_FLAGS or _ASSIGNMENT.fullmatch(words[at])))
    ):
        at += _PREFIX_FLAGS.get(words[at], 1)
    return assignments_in(words[:at]), list(words[at:])


def in_environment(words: list[str], environment: object) -> list[str]:
    """Name the program by its path, if it comes from the virtual environment that is active."""
    if environment and isinstance(environment, str) and _FROM_A_PACKAGE.fullmatch(name := expand_set(words[0])):
        return [posixpath.join(environment, "bin", name), *words[1:]]
    return words


def wrapper_note(words: Sequence[str]) -> str:
    shown = " ".join(expand_set(word) for word in words if not _ASSIGNMENT.fullmatch(word))
    return f"it ran under `{shown}`, which a twin does not: run the canary under it, or use build.launcher"


def script_in(words: Sequence[str]) -> Call | None:
    outer = name_of(words[0])
    for at, word in enumerate(words[: MOST_WRAPPING if outer in WRAPPERS else 1]):
        notes, rest = [wrapper_note(words[:at])] * bool(at), list(words[at + 1 :])
        if outer in ("docker", "podman") and words[1:2] != ["exec"]:
            return None
        if _SHELL.fullmatch(word):
            count = next((n for n, each in enumerate(rest) if not re.fullmatch(r"[-+]+[a-z]*|pipefail", each)), None)
            if count is None:
                return None
            if any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in rest[:count]):
                return Call(rest[count], None, rest[count + 2 :], notes)
            return Call(None, rest[count], rest[count + 1 :], notes)
        if at and outer in _TAKES_A_LINE and " " in word:
            return Call(word.removeprefix("--wrap="), None, (), notes)
        if word.endswith(".sh") or (not at and "/" in word and outer not in WRAPPERS):
            return Call(None, word, rest, notes)
    return None


def is_script(file: str, text: str) -> bool:
    return file.endswith(".sh") or bool(re.match(r"#!.*\b(ba|da|a|z)?sh\b", text[:100]))
