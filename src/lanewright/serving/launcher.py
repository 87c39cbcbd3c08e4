"""Fill in a launcher's commands."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import product

from lanewright.errors import LanewrightError
from lanewright.serving.lanes.model import Lane

PASS_ENV_ON = "add --env={env_names} to `docker run`, or `env {env}` before the remote command"

_PLACEHOLDER = re.compile(r"\{(port|host|model|args|env|env_names)\}")
_ISOLATING = re.compile(r"(^|[\s/'\"])(docker|podman|nerdctl|kubectl|ssh)\s")
_SHELL_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


def start_words(lane: Lane) -> list[str]:
    if lane.build.launcher is None:
        return []
    where = lane.where("build", "launcher", "start")
    try:
        words = shlex.split(lane.build.launcher.start.replace("\\\n", " "))
    except ValueError as error:
        raise LanewrightError("the start command has an open quote", where=where, remedy="close it") from error
    if operators := _SHELL_OPERATORS.intersection(words):
        raise LanewrightError(
            f"the start command has {min(operators)}, but it runs without a shell",
            where=where,
            remedy="write it as sh -c '…'",
        )
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111 - most words are not paths


def start_command(lane: Lane, port: int, model: str, args: Sequence[str], env: Mapping[str, str]) -> list[str]:
    values = {
        "port": [str(port)],
        "host": [lane.twin.host or "127.0.0.1"],
        "model": [model],
        "args": list(args),
        "env": [f"{name}={value}" for name, value in env.items()],
        "env_names": list(env),
    }
    words = start_words(lane)
    over_ssh = words[0].rpartition("/")[2] == "ssh"  # ssh joins its words and gives them to the remote shell

    def fill(word: str) -> list[str]:
        if " " in word:  # a command for a shell
            return [_PLACEHOLDER.sub(lambda match: shlex.join(values[match[1]]), word)]
        # Any other word is repeated for each value, so that --env={env_names} gives one flag per variable.
        pieces = _PLACEHOLDER.split(word)
        choices = [
            [shlex.quote(value) if over_ssh else value for value in values[piece]] if index % 2 else [piece]
            for index, piece in enumerate(pieces)
        ]
        return ["".join(chosen) for chosen in product(*choices)]

    return [filled for word in words for filled in fill(word)]


def drops(lane: Lane, variable: str) -> bool:
    """Whether a variable that is set on the launcher would not reach its engine."""
    start = lane.build.launcher.start if lane.build.launcher else ""
    return bool(_ISOLATING.search(start)) and not re.search(rf"\{{env(_names)?\}}|\b{variable}\b", start)


def check_launcher(lane: Lane) -> None:
    start_words(lane)
    if lane.twin.device not in ("auto", "cpu") and drops(lane, "CUDA_VISIBLE_DEVICES"):
        raise LanewrightError(
            "the launcher does not pass twin.device on, so the twin could land on another GPU",
            where=lane.where("build", "launcher", "start"),
            remedy=PASS_ENV_ON,
        )


def stop_command(lane: Lane, port: int) -> str | None:
    if lane.build.launcher is None:
        return None
    return lane.build.launcher.stop.replace("{port}", str(port)).replace("{host}", lane.twin.host or "127.0.0.1")


def image_digest(lane: Lane) -> str | None:
    match = re.search(r"@(sha256:[0-9a-f]{64})", lane.build.launcher.start) if lane.build.launcher else None
    return match[1] if match else None
