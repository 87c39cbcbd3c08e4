"""Everything that is needed to start a lane's engine."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lanewright.redact import Redactor, masked_env, secrets_in
from lanewright.serving import launcher
from lanewright.serving.engines.base import Build, Engine, Request
from lanewright.serving.engines.flags import last_value
from lanewright.serving.lanes.document import read_bytes
from lanewright.serving.lanes.model import Lane
from lanewright.serving.models.resolve import Model
from lanewright.serving.runtimes.devices import device_env
from lanewright.serving.runtimes.local import Command


def lane_redactor(*lanes: Lane) -> Redactor:
    secrets: set[str] = set()
    for lane in lanes:
        shell = [lane.build.launcher.stop] if lane.build.launcher else []
        shell += [lane.twin.production.stop, lane.twin.production.start] if lane.twin.production else []
        for words in (lane.args, launcher.start_words(lane), shell):
            secrets |= secrets_in(lane.env, words)
    return Redactor(secrets)


@dataclass(frozen=True)
class Launch:
    lane: Lane
    engine: Engine
    build: Build
    model: Model
    knobs: Mapping[str, Any]  # with models and files as the engine is given them
    emitted: Mapping[str, list[str]]
    digests: Mapping[str, list[str]] = field(default_factory=dict)  # of what a knob refers to, else its name
    for_users: bool = False  # it then opens no routes that only a proof needs

    @cached_property
    def redactor(self) -> Redactor:
        return lane_redactor(self.lane)

    @property
    def _request(self) -> Request:
        return Request(self.knobs, self.lane.args, self.build.dialect)

    @property
    def env(self) -> dict[str, str]:
        """What the engine gets on top of this process's environment."""
        knobs, sleep = self.knobs, self.engine.operation.own_sleep
        if self.for_users:
            knobs = {sleep.knob: True} if sleep and knobs.get(sleep.knob) else {}
        return self.engine.twin_env(self.lane, knobs) | self.lane.env | device_env(self.lane.twin)

    @property
    def api_key(self) -> str | None:
        variable = self.engine.api_key_variable
        words = [*launcher.start_words(self.lane), *self.lane.args]
        keys = last_value(words, "--api-key") or self.lane.env.get(variable) or os.environ.get(variable)
        if (file := last_value(self.lane.args, "--api-key-file")) and (self.lane.folder / file).is_file():
            keys = read_bytes(self.lane.folder / file).decode(errors="replace")
        return next(iter((keys or "").replace(",", " ").split()), None)

    def serves_same_model(self, other: Launch) -> bool:
        def adapters(launch: Launch) -> list[str]:
            names = [name for name in launch.digests if launch.engine.knobs[name].changes_model]
            return [digest for name in names for digest in launch.digests[name]]

        if self.model.digest and other.model.digest:
            same = self.model.digest == other.model.digest
        else:  # a launcher's engine fetched its own
            same = (self.lane.engine, self.lane.model) == (other.lane.engine, other.lane.model)
        return same and adapters(self) == adapters(other)

    @property
    def flags(self) -> list[str]:
        """All but the model and the address."""
        once_each = dict.fromkeys(tuple(words) for words in self.emitted.values())  # knobs may share a flag
        knobs = [word for words in once_each for word in words]
        return [*knobs, *self.engine.evidence_words(self.lane, self._request), *self.lane.args]

    def argv(self, port: int, args: list[str] | None = None) -> list[str]:
        args = self.flags if args is None else args
        model = self.engine.model_words(self.model.argument, self.build)
        if chosen := self.lane.build.launcher:
            args = args if "{model}" in chosen.start else [*model, *args]
            return launcher.start_command(self.lane, port, self.model.argument, args, self.env)
        return [*self.build.command, *model, "--host", "127.0.0.1", "--port", str(port), *args]

    def command(self, port: int, args: list[str] | None = None) -> Command:
        """`args`, if given, take the place of every flag that the lane would pass."""
        stray = self.engine.setting_variables
        inherited = {name: value for name, value in os.environ.items() if not (stray and name.startswith(stray))}
        stop = launcher.stop_command(self.lane, port)
        return Command(self.argv(port, args), inherited | self.env, self.lane.folder, self.redactor, stop)

    def hazards(self) -> list[str]:
        found = list(self.engine.hazards(self._request, self.model.facts))
        asked, most = self.knobs.get("max_context", 0), self.model.facts.context
        if most and asked > most:
            found.append(
                ("max_context", f"max_context {asked} is beyond the model's {most}, so expect a cap or a refusal")
            )
        placed = [(self.lane.where("knobs", knob), text) for knob, text in found]
        for name, knob in self.engine.retired_variables.items():
            if name in self.lane.env:
                placed.append((self.lane.where("env", name), f"newer builds ignore {name}; use the knob {knob}"))
        for name in self.lane.env:
            if launcher.drops(self.lane, name):
                text = f"the launcher does not pass {name} on; {launcher.PASS_ENV_ON}"
                placed.append((self.lane.where("env", name), text))
        return [f"{where}: {text}" for where, text in placed]

    def describe(self, port: int) -> dict[str, Any]:
        """As JSON, with secrets masked."""
        described: dict[str, Any] = self.redactor.data(
            {
                "argv": self.argv(port),
                "env": masked_env(self.env),
                "stop": launcher.stop_command(self.lane, port),
                "build": {"label": self.build.label, "digest": self.build.digest},
                "model": {"name": self.lane.model, "path": self.model.argument, "digest": self.model.digest},
                "knobs": self.knobs,
                "knob_digests": self.digests,
            }
        )
        return described
