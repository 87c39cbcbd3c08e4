"""Fill in a launcher's commands."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from lanewright.errors import LanewrightError
from lanewright.serving.lanes.model import Lane

_PLACEHOLDER = re.compile(r"\{(port|host|model|args)\}")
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


def start_command(lane: Lane, port: int, model: str, args: Sequence[str]) -> list[str]:
    values = {"port": [str(port)], "host": [lane.twin.host or "127.0.0.1"], "model": [model], "args": list(args)}
    words = start_words(lane)
    over_ssh = words[0].rpartition("/")[2] == "ssh"  # ssh joins its words and gives them to the remote shell

    def fill(word: str) -> list[str]:
        if word == "{args}" and not over_ssh:
            return values["args"]
        join = shlex.join if over_ssh or " " in word else " ".join  # a word with spaces is a shell's command
        return [_PLACEHOLDER.sub(lambda match: join(values[match[1]]), word)]

    return [filled for word in words for filled in fill(word)]


def stop_command(lane: Lane, port: int) -> str | None:
    if lane.build.launcher is None:
        return None
    return lane.build.launcher.stop.replace("{port}", str(port)).replace("{host}", lane.twin.host or "127.0.0.1")


def image_digest(lane: Lane) -> str | None:
    match = re.search(r"@(sha256:[0-9a-f]{64})", lane.build.launcher.start) if lane.build.launcher else None
    return match[1] if match else None
