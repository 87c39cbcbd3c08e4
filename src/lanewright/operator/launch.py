"""Turn a Lane's spec into its engine's command line.

A spec is someone else's text. Nothing here opens a path that it names, runs a program, asks a hub, or looks at this
process's environment: the pod does all that, with its own rights.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lanewright.config.document import Document, Keys
from lanewright.config.load import lane_of
from lanewright.engines.base import Build, Engine
from lanewright.engines.flags import options
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import BuildChoice, Lane, Launcher
from lanewright.models.resolve import HUB_NAME, Model
from lanewright.operator import images
from lanewright.operator.names import MODELS, PORT, Object
from lanewright.operator.spec import LaneSpec
from lanewright.servers.containers.images import image_version
from lanewright.servers.launch.arguments import effective_knobs, emit_knobs
from lanewright.servers.launch.launch import Launch

_ELSEWHERE = Launcher(start="{port} {args}", stop="-")  # never run: it keeps an engine from looking for a local build


@dataclass(frozen=True)
class PodLaunch(Launch):
    """The arguments and environment of an engine that runs in a pod."""

    model_words: Sequence[str] = ()

    @property
    def api_key(self) -> str | None:
        return self.key or next(iter(self.lane.env.get(self.engine.api_key_variable, "").split(",")), None) or None

    @property
    def env(self) -> dict[str, str]:
        # Other pods may reach this one, so it opens no routes that only a proof or sleep_mode needs.
        env = self.engine.twin_env(self.lane, {}) | self.lane.env | self.engine.verbose_env(self.lane.env)
        return env | ({self.engine.api_key_variable: self.key} if self.key else {})

    @property
    def arguments(self) -> list[str]:
        return [*self.model_words, "--host", "0.0.0.0", "--port", str(PORT), *self.flags]

    def argv(self, port: int, args: list[str] | None = None) -> list[str]:
        return [*self.build.command, *self.arguments]


def lane_data(spec: LaneSpec, name: str) -> Object:
    """Return the spec as the data of a lane file."""
    data = spec.model_dump(mode="json", include={"engine", "model", "knobs", "args", "build", "gate"})
    twin = spec.twin.model_dump(include={"schedule", "boot_timeout", "request_timeout"})
    env = {variable: value.replace("$", "$$") for variable, value in spec.env.items()}  # so none is expanded
    return data | {"name": spec.name or name, "env": env, "twin": twin}


def places(data: Any, prefix: str, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    yield keys, ".".join([prefix, *keys])
    if len(keys) < 2 and isinstance(data, dict):
        for key, value in data.items():
            yield from places(value, prefix, (*keys, key))


def pod_launch(spec: LaneSpec, name: str, image: str | None = None, change: Object | None = None) -> PodLaunch:
    """Validate a spec and build its launch.

    `image` is the spec's own image, pinned. An error in a setting from a Canary's `change` names that field.
    """
    data = lane_data(spec, name)
    where = dict(places(data, "spec")) | {keys: place for keys, place in places(change, "spec.change") if keys}
    lane = lane_of(Document(data, where), Path(f"/lanes/{name}"))
    _refuse_keys(lane, spec)
    engine = _without_files(lane.engine)
    version = image_version(spec.image) or spec.build.version
    asked = lane.model_copy(update={"build": BuildChoice(version=version, launcher=_ELSEWHERE)})
    image = image or spec.image
    command = spec.command or engine.image_command(spec.image)
    build = Build(command, image, engine.expected_build(asked).dialect, images.digest(image))
    knobs = effective_knobs(lane, engine)
    referred = {knob: references(value) for knob, value in knobs.items() if engine.knobs[knob].refers_to}
    for knob, values in referred.items():
        fetched = engine.knobs[knob].refers_to == "model" and engine.fetches_models
        for value in values:
            if not (value.startswith("/") or (fetched and HUB_NAME.fullmatch(value))):
                raise _not_a_path(value, lane.where("knobs", knob))
    emitted = emit_knobs(lane, engine, build, knobs)
    words = _model_words(lane, engine, build)
    return PodLaunch(lane, engine, build, Model(lane.model), knobs, emitted, referred, model_words=words)


def references(value: Any) -> list[str]:
    """List the files or models in one knob's value."""
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _not_a_path(value: str, where: str) -> LanewrightError:
    remedy = f"give the whole path in the pod, where the volume is {MODELS}"
    return LanewrightError(f"{value!r:.80} is nothing that a pod can load", where=where, remedy=remedy)


def _model_words(lane: Lane, engine: Engine, build: Build) -> list[str]:
    if lane.model.startswith("/"):
        return engine.model_words(lane.model, build)
    match = HUB_NAME.fullmatch(lane.model)
    if not match or lane.model.lower().endswith(".gguf"):
        raise _not_a_path(lane.model, lane.where("model"))
    gguf = engine.model_format == "gguf"
    if match["revision" if gguf else "quant"]:
        what = f"{engine.name} cannot fetch a hub model by its {'revision' if gguf else 'quantisation'}"
        raise LanewrightError(what, where=lane.where("model"), remedy="put the files in the volume")
    if gguf:
        return ["--hf-repo", lane.model]
    return [*engine.model_words(match["repo"], build), *(["--revision", match["revision"]] * bool(match["revision"]))]


def _refuse_keys(lane: Lane, spec: LaneSpec) -> None:
    variable = ENGINES[lane.engine].api_key_variable
    for option in options(lane.args):
        if re.fullmatch(r"--api-key(-file)?", option.flag):
            remedy = f"give the key as secrets.env.{variable}"
            raise LanewrightError(f"args has {option.flag}", where=lane.where("args"), remedy=remedy)
    for name in lane.env.keys() & spec.secrets.env.keys():
        raise LanewrightError(f"{name} is in secrets.env too", where=lane.where("env", name), remedy="keep one")


@functools.cache
def _without_files(name: str) -> Engine:
    """Return the engine without the proof of a template file, which would read that path on the operator's disk."""
    knobs = dict(ENGINES[name].knobs)
    if knob := knobs.get("chat_template_file"):
        remedy = "the operator cannot read the volume; compare /props with the file yourself"
        knobs[knob.name] = replace(knob, read=lambda *_: None, if_unknown=remedy)
    return replace(ENGINES[name], knobs=knobs)
