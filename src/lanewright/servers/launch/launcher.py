"""Read and fill in a launcher: the user's own commands that start and stop an engine."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import PurePath

from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.redact import holds_secret
from lanewright.servers.containers.docker_run import DockerRun, parse_docker_run, values_of
from lanewright.servers.containers.gpus import on_device
from lanewright.servers.launch import ssh

PASS_ENV_ON = "add --env={env_names} to `docker run`, or `env {env}` before the remote command"

_PLACEHOLDER = re.compile(r"\{(port|host|model|args|env|env_names)\}")
_CONTAINERS = re.compile(r"(^|[\s/'\"])(docker|podman|nerdctl)\s")
_OTHER_HOPS = re.compile(r"(^|[\s/'\"])(kubectl|(auto)?ssh)\s")
_DOCKER_RUN = re.compile(r"\b(docker|podman|nerdctl)( container)? run\b")
_SOME_GPUS = re.compile(r"--gpus[ =]+(?!['\"]*all)|NVIDIA_VISIBLE_DEVICES=(?!['\"]*all)|/gpu=(?!all)")
_SHELL_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


def start_words(lane: Lane) -> list[str]:
    return _split(lane, lane.build.launcher.start) if lane.build.launcher else []


def _split(lane: Lane, start: str) -> list[str]:
    where = lane.where("build", "launcher", "start")
    try:
        words = shlex.split(start.replace("\\\n", " "))
    except ValueError as error:
        raise LanewrightError("the start command has an open quote", where=where, remedy="close it") from error
    if operators := _SHELL_OPERATORS.intersection(words):
        raise LanewrightError(
            f"the start command has {min(operators)}, but it runs without a shell",
            where=where,
            remedy="write it as sh -c '…'",
        )
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111 - most words are not paths


def is_ssh(lane: Lane) -> bool:
    return any(PurePath(word).name == "ssh" for word in start_words(lane)[:1])


def _after_ssh(lane: Lane) -> str:
    """Return the start command without the ssh that it may begin with."""
    words = start_words(lane)
    return " ".join(ssh.split_command(words)[1] if is_ssh(lane) else words)


def starts_container(lane: Lane) -> bool:
    return bool(_CONTAINERS.search(_after_ssh(lane)))


def stops_container(lane: Lane) -> bool:
    return bool(lane.build.launcher and _CONTAINERS.search(lane.build.launcher.stop))


def docker_run(lane: Lane) -> DockerRun | None:
    """Return the launcher's `docker run`, with its placeholders, if that is all it runs here or on twin.host."""
    if not is_ssh(lane):
        return parse_docker_run(start_words(lane))
    with suppress(ValueError):
        return parse_docker_run(shlex.split(_after_ssh(lane))) if lane.twin.host else None
    return None


def sets_gpus_itself(lane: Lane) -> bool:
    """Return whether twin.device goes into Docker's options, and not into variables."""
    return parse_docker_run(start_words(lane)) is not None


def drops(lane: Lane, variable: str) -> bool:
    """Return whether a variable that is set on the launcher would not reach its engine."""
    rest = _after_ssh(lane)
    isolates = _CONTAINERS.search(rest) or _OTHER_HOPS.search(rest)
    return bool(isolates) and not re.search(rf"\{{env(_names)?\}}|\b{variable}\b", rest)


def is_private(lane: Lane) -> bool:
    """Return whether the engine can be shown to listen on a loopback address and nowhere else."""
    rest, run = _after_ssh(lane), docker_run(lane)
    hosts = re.findall(r"--host[ =]+['\"]?([^\s'\"]+)", rest) or (["127.0.0.1"] if _needs_loopback(lane) else [])
    return (
        bool(hosts)
        and hosts[-1].startswith(("127.", "localhost"))
        and (run is None or "host" in values_of(run.options, "--network"))
    )


def _needs_loopback(lane: Lane) -> bool:
    """Return whether to add --host: without it, vLLM listens on every interface."""
    rest = _after_ssh(lane)
    forwarded = not is_ssh(lane) or re.search(r":(127\.0\.0\.1|localhost):\{port\}", " ".join(start_words(lane)))
    direct = re.search(r"\bvllm(\s+serve|\.entrypoints)", rest) and not (
        _CONTAINERS.search(rest) or _OTHER_HOPS.search(rest)
    )
    return bool(forwarded and direct and "--host" not in rest)


def check_launcher(lane: Lane) -> None:
    where = lane.where("build", "launcher", "start")
    if lane.twin.device not in ("auto", "cpu") and not sets_gpus_itself(lane):
        if _SOME_GPUS.search(_after_ssh(lane)):
            raise LanewrightError(
                "the launcher chooses GPUs itself, so twin.device would count among those and not the host's",
                where=where,
                remedy="describe it in build.container, or give the container all GPUs",
            )
        if drops(lane, "CUDA_VISIBLE_DEVICES"):
            what = "the launcher does not pass twin.device on, so the twin could land on another GPU"
            raise LanewrightError(what, where=where, remedy=PASS_ENV_ON)
    secrets = [name for name, value in lane.env.items() if holds_secret(name, value)]
    if secrets and "{env}" in " ".join(start_words(lane)) and not (_env_by_name(lane) or _env_is_inherited(lane)):
        raise LanewrightError(
            f"{{env}} would put {secrets[0]} on a command line, where every user can read it",
            where=where,
            remedy="use build.container, or twin.host with build.executable; or pass it by {env_names}",
        )


def _env_by_name(lane: Lane) -> bool:
    """Return whether {env} is given to Docker's --env, which takes a bare name's value from its environment."""
    rest = _after_ssh(lane)
    return starts_container(lane) and not _OTHER_HOPS.search(rest) and bool(re.search(r"(--env=|-e=?)\{env\}", rest))


def _env_is_inherited(lane: Lane) -> bool:
    """Return whether {env} is given to an `env` that has the variables anyway."""
    before, found, _ = _after_ssh(lane).partition("env {env}")
    return bool(found) and not (_CONTAINERS.search(before) or _OTHER_HOPS.search(before))


def start_command(
    lane: Lane,
    port: int,
    model: str,
    args: Sequence[str],
    env: Mapping[str, str],
    key_variable: str,
    inline: Sequence[str],
) -> list[str]:
    """Fill in the start command. The `inline` variables get their values on the command line; no secret does."""
    assert lane.build.launcher
    start = lane.build.launcher.start
    if key_variable in env and drops(lane, key_variable):
        start = _DOCKER_RUN.sub(rf"\g<0> --env={key_variable}", start)
    if kept := [name for name in env if name not in inline and (name == key_variable or not drops(lane, name))]:
        start = re.sub(r"\bsudo(?= )", f"sudo --preserve-env={','.join(kept)}", start)
    words = _split(lane, start)
    if run := parse_docker_run(words):
        words = on_device(run, lane.twin.device).words
    secrets = [name for name, value in env.items() if name == key_variable or holds_secret(name, value)]
    pairs = {name: f"{name}={value}" for name, value in env.items() if name not in secrets}
    values = {
        "port": [str(port)],
        "host": [lane.twin.host or "127.0.0.1"],
        "model": [model],
        "args": [*args, *(["--host", "127.0.0.1"] if _needs_loopback(lane) else [])],
        "env": [*pairs.values(), *(secrets if _env_by_name(lane) else [])],
        "env_names": [pairs[name] if name in inline else name for name in env],
    }
    over_ssh = is_ssh(lane)  # ssh joins its words and gives them to the remote shell

    def repeated(word: str, quote: bool) -> list[str]:
        """Repeat a word for each value, so that --env={env_names} gives one flag per variable."""
        choices = [
            [shlex.quote(value) if quote else value for value in values[piece]] if index % 2 else [piece]
            for index, piece in enumerate(_PLACEHOLDER.split(word))
        ]
        return ["".join(chosen) for chosen in product(*choices)]

    def fill(word: str) -> list[str]:
        if " " not in word:
            return repeated(word, quote=over_ssh)
        in_script = r"[\w=-]*" + _PLACEHOLDER.pattern  # the word is a command for a shell
        return [re.sub(in_script, lambda match: " ".join(repeated(match[0], quote=True)), word)]

    return [filled for word in words for filled in fill(word)]


def stop_command(lane: Lane, port: int) -> str | None:
    if lane.build.launcher is None:
        return None
    return lane.build.launcher.stop.replace("{port}", str(port)).replace("{host}", lane.twin.host or "127.0.0.1")


def image_digest(lane: Lane) -> str | None:
    match = re.search(r"@(sha256:[0-9a-f]{64})", lane.build.launcher.start) if lane.build.launcher else None
    return match[1] if match else None
