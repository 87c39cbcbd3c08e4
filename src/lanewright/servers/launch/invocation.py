"""The command that runs something where a lane's engine runs: here, in a container, or on another host."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewright.lane import Lane
from lanewright.redact import holds_secret
from lanewright.servers.containers import described
from lanewright.servers.containers.docker_run import DockerRun
from lanewright.servers.containers.gpus import CHOOSING_VARIABLES, NVIDIA_VARIABLE, choosing_env
from lanewright.servers.launch import launcher, ssh
from lanewright.servers.processes.local import Command

# A container's variables reach it through the Docker client's environment, except these, which would change the client.
_AFFECTS_CLIENT = re.compile(r"PATH|HOME|USER|TMPDIR|(LD|DYLD|XDG|SSH|SSL|CONTAINERS?)_.*|.*_PROXY", re.IGNORECASE)


def docker_run_of(lane: Lane) -> DockerRun | None:
    """Return the lane's container as it is written, whether it is described or in a launcher."""
    return described.described_run(lane) if lane.build.container else launcher.docker_run(lane)


def on_its_device(lane: Lane, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with twin.device in them; or without any choice of GPU, where Docker's options make it."""
    if lane.twin.device == "auto":
        return dict(env)
    if not (lane.build.container or launcher.sets_gpus_itself(lane)):
        return dict(env) | choosing_env(lane.twin.device)
    others = {name: value for name, value in env.items() if name not in (NVIDIA_VARIABLE, *CHOOSING_VARIABLES)}
    return others | (choosing_env("cpu") if lane.twin.device == "cpu" else {})


def for_client(lane: Lane, env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that may be set on the program that starts the engine."""
    if not (lane.build.container or launcher.starts_container(lane)):
        return dict(env)
    # A launcher's variables may be meant for its Docker client; a described container's never are.
    docker_own = [name for name in env if name.startswith("DOCKER_") and lane.build.container]
    harmful = [name for name in env if name in docker_own or _AFFECTS_CLIENT.fullmatch(name)]
    return {name: value for name, value in env.items() if name not in harmful or holds_secret(name, value)}


def in_container(
    lane: Lane, run: DockerRun, port: int, env: Mapping[str, str], entrypoint: Sequence[str] | None
) -> Command:
    """Return the command that runs a container. `port` is this machine's, and names the container."""
    by_name = for_client(lane, env)
    variables = [name if name in by_name else f"{name}={value}" for name, value in env.items()]
    stop, run = described.stop_command(run, port), described.named(run, port, variables, entrypoint)
    if run.program[0] == "sudo" and by_name:
        run = replace(run, program=("sudo", f"--preserve-env={','.join(by_name)}", *run.program[1:]))
    if host := lane.twin.host:
        argv = ssh.command(host, ssh.supervised(run.words, stop), port)
        return Command(argv, stop=shlex.join(ssh.command(host, stop)), stdin=ssh.exports(by_name))
    return Command(
        run.words, by_name, stop=stop, repeat_stop=True, container=[*run.program, described.container_name(port)]
    )


def as_process(lane: Lane, words: Sequence[str], env: Mapping[str, str], port: int | None = None) -> Command:
    """Return the command that runs a process, here or over ssh, which forwards `port` to the engine's."""
    if host := lane.twin.host:
        remote = ssh.supervised(words, port=None if port is None else ssh.remote_port(port))
        return Command(ssh.command(host, remote, port), stdin=ssh.exports(env))
    return Command(words, env)


def by_launcher(
    lane: Lane, port: int, model: str, args: Sequence[str], env: Mapping[str, str], key_variable: str
) -> Command:
    by_name = for_client(lane, env)
    inline = [name for name in env if name not in by_name]
    argv = launcher.start_command(lane, port, model, args, env, key_variable, inline)
    stop = launcher.stop_command(lane, port)
    if launcher.is_ssh(lane):
        return Command(ssh.with_supervisor(argv), stop=stop, stdin=ssh.exports(by_name))
    return Command(argv, by_name, stop=stop, repeat_stop=launcher.stops_container(lane))


def engine_port(lane: Lane, port: int) -> int:
    """Return the port that the engine itself listens on, when this machine reaches it at `port`."""
    return ssh.remote_port(port) if lane.twin.host else port


def is_private(lane: Lane) -> bool:
    """Return whether the engine's port is closed to other machines, and to containers that are not Lanewright's."""
    if container := lane.build.container:
        return container.network in (None, "host")
    return launcher.is_private(lane) if lane.build.launcher else True
