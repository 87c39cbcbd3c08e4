"""Which build runs a lane, wherever it runs, and which flags that build knows."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from lanewright import paths
from lanewright.engines.base import Build, Engine
from lanewright.engines.exit_causes import NO_DOCKER
from lanewright.engines.flags import SupportedFlags
from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.lane import Lane
from lanewright.models.digest import text_digest
from lanewright.progress import Progress
from lanewright.servers.containers.client import Docker, Image
from lanewright.servers.containers.images import image_version
from lanewright.servers.launch import launcher, ssh
from lanewright.servers.launch.invocation import docker_run_of
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.local import run_setup_command
from lanewright.servers.processes.ports import free_port

_HELP_SECONDS = 300  # vLLM imports torch first, in a container perhaps without compiled modules
_TAKES_MODEL_FIRST = re.compile(r"""\bserve($|\s+"?\$\{?@)""")


def expected_build(lane: Lane, engine: Engine, image: Image | None = None) -> Build:
    """Start and download nothing. `image` is the lane's own, where Docker has been asked."""
    if container := lane.build.container:
        entrypoint = container.entrypoint if container.entrypoint is not None else image.entrypoint if image else ()
        model_first = bool(_TAKES_MODEL_FIRST.search(" ".join([*entrypoint, *container.command])))
        dialect, digest = engine.expected_build(_with_version_of_image(lane)).dialect, image.id if image else None
        return Build((), f"{engine.name} in {container.image}", dialect, digest, model_first=model_first)
    build = engine.expected_build(lane)
    if lane.twin.host and (path := lane.build.executable):
        return replace(build, command=(path, *build.command[1:]), label=f"{engine.name} at {lane.twin.host}:{path}")
    return replace(build, digest=build.digest or launcher.image_digest(lane))


def assumed_dialect(lane: Lane, engine: Engine, build: Build) -> SupportedFlags:
    """Return the flags that a build is taken to have when its --help cannot be read."""
    return engine.assumed_dialect(_with_version_of_image(lane)) if lane.runs_elsewhere else build.dialect


def _with_version_of_image(lane: Lane) -> Lane:
    version = lane.build.version or (lane.build.container and image_version(lane.build.container.image))
    return lane.model_copy(update={"build": lane.build.model_copy(update={"version": version})})


def docker_of(lane: Lane) -> Docker | None:
    run = docker_run_of(lane)
    return Docker(lane, run) if run and run.image and "{" not in "".join([*run.program, run.image]) else None


def fetched_image(lane: Lane, docker: Docker, progress: Progress) -> Image | None:
    """Pull the image if need be, and make what else a described container needs of Docker."""
    if (image := docker.image()) is None:
        docker.pull(progress)
        image = docker.image()
    if container := lane.build.container:
        docker.refuse_if_remote()
        if container.network is None:
            docker.make_network()
    return image


def asked_dialect(launch: Launch, image: Image | None, progress: Progress) -> SupportedFlags | None:
    """Return the flags that the build's own --help lists, remembered by the build's digest."""
    lane, digest = launch.lane, image.id if image else launch.build.digest
    started_by = lane.build.container or lane.build.launcher  # one image may hold several programs
    key = digest and (json.dumps([digest, lane.engine, started_by.model_dump()]) if started_by else digest)
    memo = paths.cache() / "help" / text_digest(key) if key else None
    if memo and memo.exists():
        return SupportedFlags.from_help(memo.read_text(encoding="utf-8"))
    command = replace(launch.command(free_port(), [launch.engine.help_flag]), stop_after_exit=False)
    try:
        answer = run_setup_command(command, progress, f"asking {launch.build.label} for its flags", _HELP_SECONDS)
    except LanewrightError as error:
        raise error.at(lane.where("build")) from None
    if re.search(NO_DOCKER.pattern, answer.text):
        raise LanewrightError(NO_DOCKER.cause, where=lane.where("build", "launcher"), remedy=NO_DOCKER.remedy)
    dialect = SupportedFlags.from_help(answer.text)
    if dialect is None and not lane.build.launcher:
        _raise_if_it_cannot_start(lane, answer.exit_code, answer.last_line)
    if memo and dialect:
        write_atomically(memo, answer.text)
    return dialect


def _raise_if_it_cannot_start(lane: Lane, exit_code: int | None, said: str) -> None:
    """Raise if the engine cannot start at all, before production has been stopped for it."""
    if lane.twin.host and exit_code == ssh.FAILED:
        raise ssh.unreachable(lane.twin.host, said).at(lane.where("twin", "host"))
    if lane.runs_elsewhere and exit_code in (125, 126, 127):  # Docker's own errors, and a program that is not there
        remedy = "check the lane's build section; `lanewright render` shows the command"
        raise LanewrightError(f"the engine cannot be started ({said})", where=lane.where("build"), remedy=remedy)
