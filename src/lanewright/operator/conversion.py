"""From a lane file to a Lane's spec: its paths as a pod has them, and its secrets as references."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from lanewright.config.document import Document
from lanewright.config.load import lane_of
from lanewright.engines.flags import options
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.resolve import locate
from lanewright.operator.names import MODELS, Object, dig
from lanewright.operator.spec import LONGEST_NAME
from lanewright.redact import MASK, masked_env
from lanewright.servers.launch.invocation import docker_run_of
from lanewright.servers.launch.launch import lane_redactor

_KEPT = {"twin": {"schedule", "boot_timeout", "request_timeout"}, "serve": {"drain_timeout"}}


@dataclass(frozen=True)
class Options:
    """What a lane file does not say."""

    image: str | None = None
    gpus: int = 0
    vendor: str = "nvidia"
    node: str | None = None
    claim: str | None = None
    host_path: str | None = None


@dataclass
class Converted:
    name: str  # of the resource
    spec: Object  # which lacks `image` where nothing named one
    warnings: list[str] = field(default_factory=list)
    is_manifest: bool = False
    namespace: str | None = None


def resource_name(name: str) -> str:
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return (plain if plain[:1].isalpha() else f"lane-{plain}")[:LONGEST_NAME].rstrip("-")


def from_lane_file(document: Document, path: Path, chosen: Options) -> Converted:
    written = dig(document.data, "env")
    env = (
        {name: value for name, value in written.items() if isinstance(value, str)} if isinstance(written, dict) else {}
    )
    inherited = [name for name, value in env.items() if re.search(r"(?<!\$)(\$\$)*\$\{\w+\}", value)]
    for name in inherited:  # its value must reach no manifest
        del written[name]
    for name in env.keys() - inherited:
        written[name] = re.sub(
            r"\$\$|\$\{\w+:-([^}]*)\}", lambda match: "$$" if match[1] is None else match[1], env[name]
        )
    lane = lane_of(document, path)
    engine, found = ENGINES[lane.engine], Converted(resource_name(lane.name), {})
    hidden = [*inherited, *(name for name, value in masked_env(lane.env).items() if value == MASK)]
    args = _without_keys(lane.args)
    hidden += [engine.api_key_variable] * (args != list(lane.args))
    if lane_redactor(lane).data(plain := [*args, *(v for k, v in lane.env.items() if k not in hidden)]) != plain:
        raise LanewrightError(
            "args or env holds a secret", where=lane.where("args"), remedy="give it a variable of its own"
        )
    knobs = {
        name: _in_pod(value, lane, chosen, found) if engine.knobs[name].refers_to else value
        for name, value in lane.knobs.items()
    }
    container = docker_run_of(lane)
    sections = lane.model_dump(mode="json", include={"gate": True, **_KEPT}, exclude_defaults=True)
    spec = {
        "name": lane.name if lane.name != found.name else None,
        "engine": lane.engine,
        "model": _in_pod(lane.model, lane, chosen, found),
        "knobs": knobs,
        "args": args,
        "env": {name: value for name, value in lane.env.items() if name not in hidden},
        "build": lane.build.version and {"version": lane.build.version},
        "image": container and container.image,
        "secrets": hidden and {"env": {name: {"name": found.name, "key": name} for name in hidden}},
        **sections,
    }
    found.spec = {key: value for key, value in spec.items() if value}
    if hidden:
        found.warnings.append(f"secrets are never printed, so the Secret {found.name} must hold {', '.join(hidden)}")
    if dropped := _dropped(lane):
        found.warnings.append(f"a Lane has no {', '.join(dropped)}; docs/reference/kubernetes.md says what it has")
    return found


def _dropped(lane: Lane) -> list[str]:
    only_image = {"build": {"container": {"image"}}}
    given = lane.model_dump(include={"twin", "serve", "build"}, exclude=only_image, exclude_defaults=True)
    kept = _KEPT | {"build": {"version"}}
    return [
        f"{section}.{key}"
        for section, keys in given.items()
        for key in keys
        if key not in kept[section] and keys[key] != {}
    ]


def _without_keys(args: Sequence[str]) -> list[str]:
    found, dropped = options(args), set[int]()
    for option, end in zip(found, [*(each.position for each in found[1:]), len(args)], strict=False):
        dropped.update(range(option.position, end) if option.flag in ("--api-key", "--api-key-file") else ())
    return [word for position, word in enumerate(args) if position not in dropped]


def _in_pod(value: Any, lane: Lane, chosen: Options, found: Converted) -> Any:
    if isinstance(value, dict):
        return {key: _in_pod(item, lane, chosen, found) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_pod(item, lane, chosen, found) for item in value]
    engine, path = ENGINES[lane.engine], PurePosixPath(value)
    if locate(value, engine.model_format, lane.folder).repo and path.suffix not in (".jinja", ".json"):
        if engine.model_format == "gguf":
            found.warnings.append(f"llama.cpp will fetch {value} itself, so it must hold GGUF files: no pod converts")
        return value
    if chosen.host_path and path.is_relative_to(chosen.host_path):
        return str(MODELS / path.relative_to(chosen.host_path))
    if path.is_relative_to(MODELS):
        return value
    inside = not (path.is_absolute() or ".." in path.parts or value.startswith("~"))
    moved = str(PurePosixPath(MODELS) / (path if inside else path.name))
    found.warnings.append(f"the volume must have {value} as {moved}")
    return moved
