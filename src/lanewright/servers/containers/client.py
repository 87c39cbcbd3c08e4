"""Ask Docker, here or on twin.host, for what a lane's container needs: its image, its network and its cache."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from urllib.parse import urlsplit

from lanewright import paths
from lanewright.engines.exit_causes import NO_DOCKER
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress, one_at_a_time
from lanewright.redact import Redactor, inherited_env, secrets_in
from lanewright.servers.containers.described import NETWORK
from lanewright.servers.containers.docker_run import DockerRun, values_of
from lanewright.servers.launch import ssh
from lanewright.servers.processes.local import Command, CommandOutput, run_setup_command

_ANSWER_SECONDS = 120
_PULL_SECONDS = 6 * 3600  # vLLM's image is over 10 GB


@dataclass(frozen=True)
class Image:
    """What Docker says of an image that has been pulled."""

    id: str
    entrypoint: tuple[str, ...]
    env: dict[str, str]


class Docker:
    """The Docker client that runs a lane's container, here or over ssh."""

    def __init__(self, lane: Lane, run: DockerRun) -> None:
        self._lane, self._run = lane, run
        self._where = lane.where("build", "container" if lane.build.container else "launcher")
        # A launcher's variables are also its client's.
        own = {name: value for name, value in lane.env.items() if lane.build.launcher and name.startswith("DOCKER_")}
        self._env = inherited_env() | own

    def _argv(self, *words: str) -> list[str]:
        command, host = [*self._run.program, *words], self._lane.twin.host
        return ssh.command(host, shlex.join(command)) if host else command

    def ask(self, *words: str) -> CommandOutput:
        """Raise if Docker cannot be reached. The text is the answer, or else the error."""
        argv = self._argv(*words)
        try:
            done = subprocess.run(
                argv,
                env=self._env,
                cwd=self._lane.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_ANSWER_SECONDS,
                start_new_session=True,  # so sudo cannot ask for a password that a watchdog could not give
            )
        except OSError as error:
            what = f"cannot run {argv[0]} ({error.strerror})"
            raise LanewrightError(what, where=self._where, remedy=NO_DOCKER.remedy) from error
        except subprocess.TimeoutExpired as error:
            what = f"Docker gave no answer in {_ANSWER_SECONDS} s"
            raise LanewrightError(what, where=self._where, remedy="make `docker ps` work") from error
        answer = CommandOutput(done.returncode, done.stderr if done.returncode else done.stdout)
        if done.returncode:
            self._raise_if_unreachable(answer)
        return answer

    def _raise_if_unreachable(self, answer: CommandOutput) -> None:
        if self._lane.twin.host and answer.exit_code == ssh.FAILED:
            raise ssh.unreachable(self._lane.twin.host, answer.last_line).at(self._lane.where("twin", "host"))
        if answer.last_line.startswith("sudo:"):
            remedy = "let this user run Docker without sudo, or without a password"
            raise LanewrightError(answer.last_line, where=self._where, remedy=remedy)
        if re.search(NO_DOCKER.pattern, answer.text) or answer.exit_code == 127:
            raise LanewrightError(NO_DOCKER.cause, where=self._where, remedy=NO_DOCKER.remedy)

    def image(self) -> Image | None:
        """Return None if it has not been pulled."""
        answer = self.ask("image", "inspect", "--format", "{{json .}}", self._run.image)
        try:
            found = json.loads(answer.text)
            config, digest = found.get("Config") or {}, f"sha256:{found['Id'].removeprefix('sha256:')}"
        except (ValueError, LookupError, AttributeError):
            return None
        env = dict(pair.partition("=")[::2] for pair in config.get("Env") or ())
        return Image(digest, tuple(config.get("Entrypoint") or ()), env)

    def pull(self, progress: Progress) -> None:
        name, platforms = self._run.image, values_of(self._run.options, "--platform")
        argv = self._argv("pull", *(f"--platform={platform}" for platform in platforms[-1:]), name)
        command = Command(argv, self._env, self._lane.folder, Redactor(secrets_in(self._lane.env, [])))
        pulled = run_setup_command(command, progress, f"pulling {name}", _PULL_SECONDS)
        if pulled.exit_code != 0:
            raise LanewrightError(
                f"{name} is not here, and cannot be pulled ({pulled.last_line})",
                where=self._lane.where("build", "container", "image") if self._lane.build.container else self._where,
                remedy="check the name, or `docker login`",
            )
        progress.note(f"pulled {name}")

    def refuse_if_remote(self) -> None:
        """Raise if the daemon is on another machine, where the engine's port and GPUs would be out of reach."""
        answer = self.ask("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
        host = urlsplit(answer.last_line).hostname if answer.exit_code == 0 else None
        if host not in (None, "localhost", "127.0.0.1", "::1"):
            raise LanewrightError(
                f"Docker runs on {host}, where neither the engine's port nor its GPUs can be seen from here",
                where=self._where,
                remedy="name that machine in twin.host; or unset DOCKER_HOST, or change the Docker context",
            )

    def make_network(self) -> None:
        if self.ask("network", "inspect", NETWORK).exit_code == 0:
            return
        # Old daemons let two commands that run at once each make a network of the same name.
        with one_at_a_time(paths.cache() / "devices" / "network", Progress()):
            if self.ask("network", "inspect", NETWORK).exit_code != 0:
                made = self.ask("network", "create", NETWORK)
                if made.exit_code != 0:
                    what = f"cannot make the network {NETWORK} ({made.last_line})"
                    raise LanewrightError(what, where=self._where, remedy="name another in build.container.network")

    def has_volume(self, name: str) -> bool:
        return self.ask("volume", "inspect", name).exit_code == 0

    def gives_gpus_unasked(self) -> bool:
        return self.ask("info", "--format", "{{.DefaultRuntime}}").last_line == "nvidia"
