"""The commands that start and stop the container that a lane describes."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.servers.containers.docker_run import (
    DockerRun,
    RunOption,
    option,
    parse_docker_run,
    parse_options,
    values_of,
)
from lanewright.servers.containers.gpus import gpus_option, named_gpus
from lanewright.servers.containers.mounts import Mounts, mount_option

# On Docker's default network, every other container could reach the engine's port.
NETWORK = "lanewright"
_GRACE_SECONDS = 10
_SET_BY_LANEWRIGHT = "--detach --interactive --tty --rm --replace --name --publish --publish-all --restart".split()
_KEYS = {"--network": "network", "--entrypoint": "entrypoint"}

# A volume there keeps compiled kernels and downloaded weights from one container to the next.
CACHE_FOLDER = "/var/cache/lanewright"

# Each variable, with where its cache is when it is not set.
_DRIVER_CACHES = {
    "CUDA_CACHE_PATH": "/root/.nv/ComputeCache",
    "MESA_SHADER_CACHE_DIR": "/root/.cache/mesa_shader_cache",
}
# With any of these, the hub's cache is somewhere that the user chose, or the weights are in the image.
_HUB_IS_PLACED = {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HOME", "HF_HUB_OFFLINE"}


def described_run(lane: Lane) -> DockerRun:
    """Return the lane's container as it is written, without a name, a port or the engine's flags."""
    container = lane.build.container
    assert container
    run = parse_docker_run([*container.program.split(), "run"])
    if run is None:
        where, remedy = lane.where("build", "container", "program"), "write docker, podman, nerdctl or sudo docker"
        raise LanewrightError(f"{container.program!r} does not run containers", where=where, remedy=remedy)
    options = [mount_option(mount, None if lane.twin.host else lane.folder) for mount in container.mounts]
    options += [gpus_option(container.gpus)] if container.gpus else []
    options += [option("--device", device) for device in container.devices]
    options += [*_other_options(lane, container.options), option("--network", container.network or NETWORK)]
    return replace(run, options=tuple(options), image=container.image)


def _other_options(lane: Lane, words: Sequence[str]) -> list[RunOption]:
    options, rest = parse_options(words)
    where = lane.where("build", "container", "options")
    if rest:
        what = "options has a word that is neither an option of `docker run` nor its value"
        raise LanewrightError(what, where=where, remedy="put the engine's flags in args")
    for flag in (each.flag for each in options):
        if flag in _SET_BY_LANEWRIGHT:
            remedy = "remove it; each container gets a name and a loopback port of its own, and runs in the foreground"
            raise LanewrightError(f"options has {flag}", where=where, remedy=remedy)
        if flag in _KEYS:
            raise LanewrightError(f"options has {flag}", where=where, remedy=f"use build.container.{_KEYS[flag]}")
    return options


def container_name(port: int) -> str:
    return f"lanewright-{port}"


def named(run: DockerRun, port: int, variables: Sequence[str], entrypoint: Sequence[str] | None) -> DockerRun:
    """Add a name, the variables and an entrypoint. Variables go by name, so that no value is in the process list."""
    # The image's own health check would ask the image's usual port.
    options = [option("--rm"), option("--name", container_name(port)), option("--no-healthcheck")]
    options += [RunOption("--env", name, (f"--env={name}",)) for name in variables]
    options += [*run.options, *([] if entrypoint is None else [option("--entrypoint", "".join(entrypoint[:1]))])]
    return replace(run, options=tuple(options), command=(*(entrypoint or ())[1:], *run.command))


def listening_host(run: DockerRun) -> str:
    return "127.0.0.1" if option("--network", "host") in run.options else "0.0.0.0"


def serving(run: DockerRun, port: int, words: Sequence[str]) -> DockerRun:
    """Have the engine answer on this port of the host's loopback, and on no other address of the host."""
    publish = [] if option("--network", "host") in run.options else [option("--publish", f"127.0.0.1:{port}:{port}")]
    return replace(run, options=(*run.options, *publish), command=(*run.command, *words))


def stop_command(run: DockerRun, port: int) -> str:
    """Return a shell command that lets the engine clean up, and succeeds if the container is then gone."""
    docker, name = shlex.join(run.program), container_name(port)
    return (
        f"{docker} stop -t {_GRACE_SECONDS} {name}; {docker} rm --force {name}; "
        f"left=$({docker} ps --quiet --filter 'name=^{name}$') && test -z \"$left\""
    )


def cache_volume(run: DockerRun) -> str:
    """Return the cache volume's name. Each user has one, since none can write in another's folders."""
    users = [re.sub(r"\W", "-", user) for user in values_of(run.options, "--user")[-1:]]
    return "-".join(["lanewright-cache", *users])


def cache_options(run: DockerRun, env: Mapping[str, str], of_engine: Mapping[str, str]) -> list[RunOption]:
    """Return options for the caches that neither `env`, which includes the image's, nor a mount has placed."""
    caches = dict(_DRIVER_CACHES) if named_gpus(run, env) != [] else {}
    caches |= of_engine
    mounts = Mounts(run.options)
    given = {*env, *(value.partition("=")[0] for value in values_of(run.options, "--env"))}
    if mounts.mention("huggingface") or _HUB_IS_PLACED & given or values_of(run.options, "--env-file"):
        given.add("HF_HOME")
    names = [name for name, default in caches.items() if name not in given and not mounts.holding(default)]
    if not names:
        return []
    variables = [option("--env", f"{name}={CACHE_FOLDER}/{name.partition('_')[0].lower()}") for name in names]
    return [option("--volume", f"{cache_volume(run)}:{CACHE_FOLDER}"), *variables]
