"""Everything that is needed to start a lane's engine."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lanewright.config.document import read_bytes
from lanewright.engines.base import Build, Engine
from lanewright.engines.flags import last_value, mentions, options
from lanewright.engines.knob import KnobContext
from lanewright.lane import Lane
from lanewright.models.resolve import Model
from lanewright.redact import Redactor, inherited_env, masked_env, secrets_in
from lanewright.servers.containers import described
from lanewright.servers.containers.docker_run import DockerRun
from lanewright.servers.containers.gpus import on_device
from lanewright.servers.containers.mounts import Mounts, mount_option
from lanewright.servers.launch import invocation, launcher
from lanewright.servers.launch.arguments import doubtful_values
from lanewright.servers.processes.local import Command


def lane_redactor(*lanes: Lane) -> Redactor:
    secrets: set[str] = set()
    for lane in lanes:
        shell = [lane.build.launcher.stop] if lane.build.launcher else []
        shell += [lane.twin.production.stop, lane.twin.production.start] if lane.twin.production else []
        container = lane.build.container
        in_container = [*container.options, *(container.entrypoint or ()), *container.command] if container else []
        for words in (lane.args, launcher.start_words(lane), in_container, shell, [lane.imported.flags or ""]):
            secrets |= secrets_in(lane.env, words)
    return Redactor(secrets)


@dataclass(frozen=True)
class Launch:
    """A lane with its build, model and flags resolved: all that is needed to start its engine."""

    lane: Lane
    engine: Engine
    build: Build
    model: Model
    knobs: Mapping[str, Any]  # with models and files as the engine is given them
    emitted: Mapping[str, list[str]]
    digests: Mapping[str, list[str]] = field(default_factory=dict)  # of what a knob refers to, else its name
    for_users: bool = False  # it then opens no routes that only a proof needs
    key: str | None = None  # for an engine whose lane gives it none
    to_prove: Collection[str] = ()  # the knobs, flags and variables for whose proof it may open such routes
    file_args: Mapping[str, str] = field(default_factory=dict)  # words of args that name a file, as the engine sees it
    companions: tuple[str, ...] = ()  # flags for the files that come with a hub model
    mounts: tuple[str, ...] = ()  # that show a container the files which its own mounts do not
    image_env: Mapping[str, str] = field(default_factory=dict)
    store_env: Mapping[str, str] = field(default_factory=dict)  # leads an engine to the store that was made for it

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor([*lane_redactor(self.lane).secrets, *filter(None, [self.key]), *self._key_words[1:]])

    @property
    def _knob_context(self) -> KnobContext:
        return KnobContext(self.knobs, self.lane.args, self.build.dialect)

    @property
    def is_private(self) -> bool:
        return invocation.is_private(self.lane)

    @property
    def env(self) -> dict[str, str]:
        """The engine's variables. A process of this machine also inherits the others."""
        lane, engine, sleep = self.lane, self.engine, self.engine.serving_traits.own_sleep
        if self.for_users:
            to_prove: Collection[str] = [sleep.knob] if sleep and self.knobs.get(sleep.knob) else []
        else:
            to_prove = self.to_prove if self.is_private else []
        env = engine.build_env(self.build) | engine.twin_env(lane, to_prove) | lane.env | engine.verbose_env(lane.env)
        env |= {**engine.variables(self.knobs), **self.store_env}
        # A key that is only in this process's environment would not reach it by itself.
        if (key := self.key or (lane.runs_elsewhere and self._inherited_key)) and not lane.env.get(
            engine.api_key_variable
        ):
            env[engine.api_key_variable] = key
        return invocation.on_its_device(lane, env)

    @property
    def _inherited_key(self) -> str | None:
        return os.environ.get(self.engine.api_key_variable)

    @property
    def api_key(self) -> str | None:
        lane, container = self.lane, self.lane.build.container
        words = [*launcher.start_words(lane), *lane.args]
        keys = last_value(words, "--api-key") or lane.env.get(self.engine.api_key_variable) or self._inherited_key
        if file := last_value(lane.args, "--api-key-file"):
            mounted = Mounts(described.described_run(lane).options).host_path(file) if container else None
            if os.path.isfile(path := mounted or lane.folder / file):  # noqa: PTH113 - Path.is_file can raise
                keys = read_bytes(path).decode(errors="replace")
        return next(iter((keys or self.key or "").replace(",", " ").split()), None)

    @property
    def _key_words(self) -> list[str]:
        flag, words = self.engine.key_flag, [*launcher.start_words(self.lane), *self.lane.args]
        return [flag, self.api_key] if flag and self.api_key and not mentions(words, flag) else []

    @property
    def flags(self) -> list[str]:
        """The engine's flags, without the model and the address."""
        as_flags = (words for name, words in self.emitted.items() if self.engine.knobs[name].via == "flag")
        once_each = dict.fromkeys(map(tuple, as_flags))  # knobs may share a flag
        knobs = [word for words in once_each for word in words]
        args = [self.file_args.get(word, word) for word in self.engine.verbose_args(self.lane.args)]
        return [*knobs, *self.engine.evidence_words(self.lane, self._knob_context), *args, *self.companions]

    @property
    def container(self) -> DockerRun:
        """The lane's described container, on its device, with its caches and its files."""
        run = on_device(described.described_run(self.lane), self.lane.twin.device)
        run = replace(run, options=(*run.options, *(mount_option(mount, None) for mount in self.mounts)))
        caches = described.cache_options(run, {**self.image_env, **self.env}, self.engine.cache_variables)
        return replace(run, options=(*run.options, *caches))

    def _host(self) -> str:
        return described.listening_host(self.container) if self.lane.build.container else "127.0.0.1"

    def env_at(self, port: int) -> dict[str, str]:
        """Return the engine's variables, with its address if it takes that as one."""
        name = self.engine.address_variable
        return self.env | ({name: f"{self._host()}:{invocation.engine_port(self.lane, port)}"} if name else {})

    def _invocation(self, port: int, args: list[str] | None) -> Command:
        lane, args, env = self.lane, [*self.flags, *self._key_words] if args is None else args, self.env_at(port)
        model = self.engine.model_words(self.model.argument, self.build)
        if chosen := lane.build.launcher:
            args = args if "{model}" in chosen.start else [*model, *args]
            return invocation.by_launcher(lane, port, self.model.argument, args, env, self.engine.api_key_variable)
        own_port = invocation.engine_port(lane, port)
        words = [*model, *self.engine.address_words(self._host(), own_port), *args]
        if container := lane.build.container:
            run = described.serving(replace(self.container, command=container.command), own_port, words)
            return invocation.in_container(lane, run, port, env, container.entrypoint)
        return invocation.as_process(lane, [*self.build.command, *words], env, port)

    def argv(self, port: int, args: list[str] | None = None) -> list[str]:
        return list(self._invocation(port, args).argv)

    def command(self, port: int, args: list[str] | None = None) -> Command:
        """Return the command that starts the engine. `args` replace every flag that the lane would pass."""
        return self.as_command(self._invocation(port, args))

    def as_command(self, call: Command) -> Command:
        """Give a command the lane's folder and secrets, and what it may inherit of this process's variables."""
        stray = self.engine.setting_variables
        inherited = {name: value for name, value in inherited_env().items() if not (stray and name.startswith(stray))}
        return replace(call, env=inherited | dict(call.env), cwd=self.lane.folder, redactor=self.redactor)

    def known_issues(self) -> list[str]:
        found = list(self.engine.known_issues(self._knob_context, self.model.facts))
        kept = options(self.engine.verbose_args(self.lane.args))
        for flag in sorted({option.flag for option in options(self.lane.args)} - {option.flag for option in kept}):
            found.append(("args", f"{flag} is left out, since it would hide the evidence that proofs read"))
        asked, most = self.knobs.get("max_context", 0), self.model.facts.context
        if most and asked > most:
            found.append(
                ("max_context", f"max_context {asked} is beyond the model's {most}, so expect a cap or a refusal")
            )
        placed = [(self.lane.where("knobs", knob), text) for knob, text in found]
        placed += doubtful_values(self.lane, self.engine, self.build, self.knobs)
        for name, knob in self.engine.retired_variables.items():
            if name in self.lane.env:
                placed.append((self.lane.where("env", name), f"newer builds ignore {name}; use the knob {knob}"))
        for name in self.lane.env:
            if launcher.drops(self.lane, name):
                text = f"the launcher does not pass {name} on; {launcher.PASS_ENV_ON}"
                placed.append((self.lane.where("env", name), text))
        return [*self.lane.warnings, *(f"{where}: {text}" for where, text in placed)]

    def describe(self, port: int) -> dict[str, Any]:
        """Return the launch as JSON, with secrets masked."""
        described: dict[str, Any] = self.redactor.data(
            {
                "argv": self.argv(port),
                "env": masked_env(self.env_at(port)),
                "stop": self._invocation(port, None).stop if self.lane.runs_elsewhere else None,
                "build": {"label": self.build.label, "digest": self.build.digest},
                "model": {"name": self.lane.model, "path": self.model.argument, "digest": self.model.digest},
                "knobs": self.knobs,
                "knob_digests": self.digests,
                "mounts": self.mounts,
            }
        )
        return described
