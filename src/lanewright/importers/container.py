"""A container as a compose service or a `docker run` line gives it, and the same as a lane describes it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from lanewright.config.document import read_text
from lanewright.config.variables import OPEN, expand_set, expanded_text
from lanewright.errors import LanewrightError
from lanewright.servers.containers.docker_run import DockerRun, RunOption, option, parse_docker_run, values_of
from lanewright.servers.containers.gpus import NVIDIA_VARIABLE, gpus_of_request
from lanewright.servers.containers.mounts import Mounts, mount_option

# A twin has a name and a port of its own, runs in the foreground, and never restarts.
_NOT_FOR_TWINS = (
    "--detach --interactive --tty --rm --replace --name --publish --publish-all --restart --cidfile --ip --ip6 --label "
    "--label-file --network-alias --mac-address --attach -a --pull --log-driver --log-opt --no-healthcheck --link"
).split()
_DOCKER_SOCKET = "/var/run/docker.sock"
_DESCRIBED = ("--volume", "--mount", "--gpus", "--device", "--network")
_RELATIVE = {"--volume": r"^(\.[^:]*):", "--mount": r"(?:^|,)(?:source|src)=(\.[^,]*)", "--env-file": r"^([\w.].*)"}


def readable_text(path: Path) -> str | None:
    """Return the text of a file that another one names, or None if it is not a small text file here."""
    with suppress(LanewrightError):
        return read_text(path) if os.path.isfile(path) else None  # noqa: PTH113 - Path.is_file can raise
    return None


@dataclass
class ImportedContainer:
    """A container as a compose service or a `docker run` line gives it."""

    image: str = ""
    program: Sequence[str] = ("docker",)
    entrypoint: list[str] | None = None
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    options: list[RunOption] = field(default_factory=list)  # of `docker run`, kept for twins
    name: str | None = None
    env_files: list[Path] = field(default_factory=list)  # some of `env` came from these
    dotenv: Path | None = None  # a compose project's
    recipe: str = ""  # the Dockerfile and its arguments, where Compose builds the image
    notes: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # the text of those that the source itself puts in it
    base: str = ""  # the image that this one is built from

    def read(self, inside: str, folder: Path) -> str | None:
        """Return the text of one of the container's files, if it can be seen from here."""
        with suppress(LanewrightError):
            here = self.host_path(inside, folder)
            return self.files.get(inside) or (readable_text(Path(here)) if here else None)
        return self.files.get(inside)

    def anchor(self, cwd: str) -> None:
        """Make the relative paths of its mounts and --env-file start at this folder."""

        def anchored(each: RunOption) -> RunOption:
            value = each.value
            if relative := re.search(_RELATIVE.get(each.flag, "(?!)"), value):
                path = os.path.normpath(f"{cwd}/{relative[1]}")
                return option(each.flag, value[: relative.start(1)] + path + value[relative.end(1) :])
            return each

        self.options = [anchored(each) for each in self.options]

    @property
    def workdir(self) -> str | None:
        return next(reversed(values_of(self.options, "--workdir", "-w")), None)

    def host_path(self, inside: str, folder: Path) -> PurePath | None:
        """Return where a mounted folder puts this path of the container's."""
        mounts = [expand_set(each) for each in values_of(self.options, "--volume", "--mount")]
        return Mounts([mount_option(each, folder) for each in mounts if not OPEN.search(each)]).host_path(inside)


def from_docker_run(words: Sequence[str], env: dict[str, str]) -> ImportedContainer | None:
    """Return None if the words are another command."""
    run = parse_docker_run(words)
    if run is None:
        return None
    if not run.image:
        raise LanewrightError("this `docker run` names no image", remedy="check its line continuations")
    container = ImportedContainer(run.image, run.program, command=list(run.command))
    if run.program == ("sudo", "docker") and os.access(_DOCKER_SOCKET, os.W_OK):  # a twin cannot type a password
        container.program = ("docker",)
        container.notes.append("it ran under sudo, which this user does not need for Docker")
    container.name = next(iter(values_of(run.options, "--name")), None)
    for each in run.options:
        name, given, text = each.value.partition("=")
        if each.flag == "--env" and (given or name in env or name in os.environ):
            container.env[name] = text if given else env.get(name, f"${{{name}}}")
        elif each.flag == "--entrypoint":
            container.entrypoint = [each.value] if each.value else []
        elif each.flag not in _NOT_FOR_TWINS and not each.flag.startswith("--health-"):
            container.options.append(each if len(each.words) == 1 and not each.value else option(each.flag, each.value))
    return container


def describe(container: ImportedContainer, env: dict[str, str]) -> dict[str, Any]:
    """Return the lane's build.container. A choice of GPUs moves out of `env`."""
    if not container.image:
        raise LanewrightError("this container names no image", remedy="give it an `image:`")
    run = DockerRun(tuple(container.program), tuple(container.options), container.image)

    def values(*flags: str) -> list[str]:
        return [expanded_text(value) for value in values_of(run.options, *flags)]

    gpus = [gpus_of_request(value) for value in values("--gpus")]
    if gpus:  # Docker itself sets that variable from --gpus
        env.pop(NVIDIA_VARIABLE, None)
    networks = [network for network in values("--network") if network not in ("bridge", "default")]
    for network in (network for network in networks if network != "host"):
        container.notes.append(f"twins are not on the network {network}; build.container.network can name one")
    described = {
        "image": expanded_text(run.image),
        "mounts": values("--volume", "--mount"),
        "gpus": "all" if "all" in gpus else ",".join(gpus),
        "devices": values("--device"),
        "entrypoint": container.entrypoint and [expanded_text(word) for word in container.entrypoint],
        "command": [expanded_text(word) for word in container.command],
        "network": "host" * ("host" in networks),
        "options": [expanded_text(word) for each in run.options if each.flag not in _DESCRIBED for word in each.words],
        "program": " ".join(run.program) * (run.program != ("docker",)),
    }
    return {key: value for key, value in described.items() if value or (key == "entrypoint" and value is not None)}
